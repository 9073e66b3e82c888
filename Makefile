PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests on Slurm and those on Kubernetes mostly wait, so two cores keep four workers busy.
WORKERS ?= 4

# `make test-quick` runs every test but these: those that need a real server, and those that are slow or
# import PyTorch, Dask or Playwright.
SERVER_MARKERS := browser or facility or kubernetes or s3 or sites or slurm
NOT_QUICK := benchmarks checkpoints compatibility demo fuzzing sites training \
	simulation/test_workers.py test_package.py \
	web/test_page.py web/test_controls_in_a_browser.py web/test_history_in_a_browser.py \
	control/supervisor/test_cuts.py control/supervisor/test_proving.py \
	control/supervisor/test_standby.py control/supervisor/test_surviving.py \
	health/test_probe.py engines/agent/test_activity.py engines/agent/test_worker_start.py

.PHONY: demo test test-quick lint docs pictures clean

demo: $(VENV)/.installed
	$(BIN)/spareplan plan examples/nvl72.yaml --out build/demo
	@echo "Next, see a training job survive eight faults, in about a minute: $(BIN)/spareplan demo"

test: lint
	scripts/install-labs
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup

test-quick: $(VENV)/.quick-tools
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup -q -rfE -m "not ($(SERVER_MARKERS))" \
		$(NOT_QUICK:%=--ignore tests/%) --deselect tests/test_docs.py::test_every_block_runs_or_loads

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python -m scripts.refresh_commands

pictures: $(VENV)/.tools
	$(BIN)/python -m scripts.refresh_pictures

clean:
	rm -rf build $(VENV)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Spareplan needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.quick-tools: requirements-quick.txt $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements-quick.txt
	touch $@

$(VENV)/.tools: requirements-dev.txt requirements-quick.txt $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	touch $@
