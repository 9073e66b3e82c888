PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests on Slurm and those on Kubernetes mostly wait, so two cores keep four workers busy.
WORKERS ?= 4

.PHONY: demo test lint docs pictures clean

demo: $(VENV)/.installed
	$(BIN)/spareplan plan examples/nvl72.yaml --out build/demo
	@echo "Next, see a training job survive five faults, in about a minute: $(BIN)/spareplan demo"

test: lint
	scripts/install-labs
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup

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

$(VENV)/.tools: requirements-dev.txt $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	touch $@
