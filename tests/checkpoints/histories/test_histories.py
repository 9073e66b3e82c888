"""A few seeded histories. `benchmarks/checkpoint_histories.py` plays ten thousand."""

import re
from pathlib import Path

import pytest

from spareplan.checkpoints.scanning import losses, shared_state
from spareplan.checkpoints.scanning.lineage import Lineages
from spareplan.checkpoints.syncing import retention, source_pruning
from tests.checkpoints.histories import no_evidence
from tests.checkpoints.histories.history import play

# fmt: off
ONCE_FAILED = (
    2462, 2844, 3671, 3673, 3686, 3695, 4665, 4806, 5153, 5715, 5823, 5913, 6649, 6691, 6833, 6976,
    7068, 7339, 7478, 7615, 7653, 7660, 7841, 8111, 8352, 8642, 8679, 8965, 9028, 9107, 9226, 9343,
)
# fmt: on


@pytest.mark.parametrize("seed", [*range(80), *ONCE_FAILED])
def test_no_history_loses_mixes_up_or_half_restores_a_save(seed):
    outcome = play(seed)
    assert not outcome.violation, "\n".join([*outcome.log, outcome.violation])


@pytest.mark.parametrize(
    ("invariant", "owner", "name", "broken"),
    [
        (1, losses, "_judged", lambda record, *_: record),
        (2, Lineages, "continued_by", lambda self, *_, **__: next(iter(self.heads()), None)),
        (3, source_pruning, "_own_entries", lambda draft: draft.own_entries),
        (4, shared_state, "attach", lambda saves, *_: (saves, [])),
        (5, retention, "_successors", lambda *_: ((), "broken")),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_each_invariant_fails_once_the_engine_is_broken(monkeypatch, invariant, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    violations = (play(seed).violation or "" for seed in range(80))
    assert any(it.startswith(f"invariant {invariant}:") for it in violations)


def test_the_manual_names_every_history_that_is_excused_and_no_other():
    page = (Path(__file__).parents[3] / "docs" / "design" / "checkpoint-design.md").read_text()
    named = re.findall(r"`([a-z]+(?:_[a-z]+){2,})`", page.partition("## Where the files give no evidence")[2])
    assert sorted(named) == sorted(predicate.__name__ for predicate in no_evidence.ALL)


def test_a_save_that_stalled_does_not_go_for_two_mixes_that_took_less_time():
    outcome = play(1214)
    assert not outcome.violation
    assert "successor_is_not_whole" not in outcome.excused


@pytest.mark.parametrize("seed", [983, 2016, 4674, 8550])
def test_a_marker_that_is_older_than_the_weights_lets_no_whole_save_go(seed):
    outcome = play(seed)
    assert not outcome.violation
    assert "successor_is_not_whole" not in outcome.excused
