"""What `runs show` tells the owner of a run."""

import re
import time
from dataclasses import replace

import pytest

from spareplan.engines.runs.catalog import FolderRun
from spareplan.engines.runs.detail import Steps
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.history import Cause, Generation, Interruption, RunHistory
from spareplan.engines.runs.roster import RankAssignment, Roster
from spareplan.engines.runs.spec import RunSpec


@pytest.fixture
def shown(cli, tmp_path, monkeypatch):
    """The words for a supervised run whose last step was so long ago."""
    monkeypatch.setattr(FolderRun, "is_supervised", lambda _: True)
    folder = RunFolder(tmp_path / "run-1a2b3c")
    folder.create(RunSpec("run-1a2b3c", "local", ("train",), "/", 1, 1, 0, 0, ""), {})
    folder.publish(Roster(posts=(RankAssignment("n1", "r1", "1", ""),), generation=1))

    def show(quiet_s, **more):
        now = time.time()
        began = now - 1000
        steps = Steps(first=1, first_at=began + 1, last=100, last_at=now - quiet_s, stride=1)
        history = RunHistory(began, began, generations=(Generation(1, began, steps=steps),), written_at=now)
        folder.write_history(replace(history, **more))
        done = cli("runs", "show", folder.path, "--engine", "local")
        assert done.status == 0, done.err
        return " ".join(done.out.split())

    return show


def test_a_run_that_has_stood_still_for_minutes_says_so_before_it_counts_as_hung(shown):
    said = re.search(r"running, at step 100 It has printed no step for ([\d.]+) min\.", shown(480))
    assert float(said[1]) >= 8
    assert "no step" not in shown(5)


def test_every_cause_is_told_in_words(shown):
    told = shown(5, interruptions=tuple(Interruption(cause, "n1", "Why.", 1.0, 1) for cause in Cause))

    assert "generation 1: a node was lost (n1). Why." in told
    assert [cause for cause in Cause if f": {cause} " in told] == []
