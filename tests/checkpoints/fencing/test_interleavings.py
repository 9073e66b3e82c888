"""The old agent and a take-over, each broken into by the other between any two requests to the store."""

import contextlib
import itertools
import os
import random
import shutil
import time

import pytest

from spareplan.checkpoints.catalog.listing import list_copies
from spareplan.checkpoints.fencing.takeover import take_over
from spareplan.checkpoints.stores import NoAnswerError
from spareplan.checkpoints.stores.folder import FolderStore
from tests.checkpoints.copies import files_in


class Interruption:
    """Runs something just before the Nth change to any store, or listing of its manifests or epochs."""

    def __init__(self, monkeypatch):
        self._left, self._then = 0, None
        for name in ("entries", "write", "delete"):
            monkeypatch.setattr(FolderStore, name, self._counted(getattr(FolderStore, name)))

    def _counted(self, method):
        def call(store, key, *rest):
            if method.__name__ != "entries" or key in ("manifests", "epochs"):
                self._left -= 1
                if self._left == 0:
                    self._then()
            return method(store, key, *rest)

        return call

    def everywhere(self, store, action, then):
        """Yields after each try, from the same state of the store, until the action ends uninterrupted."""
        before, self._then = files_in(store.path), then
        for count in itertools.count(1):
            self._left = count
            action()
            if self._left > 0:
                self._left = 0
                return
            yield count
            shutil.rmtree(store.path)
            for key, content in before.items():
                store.put(key, content)


@pytest.fixture
def interruption(monkeypatch, primary, far):
    """With `--keep 1`, the agent is about to copy step 2 and delete step 1."""
    primary.stores = [far.address]
    primary.save(1)
    primary.sync()
    primary.save(2)
    return Interruption(monkeypatch)


def test_whenever_the_fence_comes_the_agent_cannot_change_what_is_restored(interruption, primary, far):
    inherited, statuses = [], set()

    def fence():
        inherited.append(take_over([far.address], "standby").epoch.heads[0].step)

    for _ in interruption.everywhere(far, primary.sync, fence):
        assert primary.restorable() == (inherited[-1], "primary")
        statuses |= {copy.status for copy in list_copies([far.address]).copies}
    assert set(inherited) == {1, 2}
    assert "superseded" in statuses, "no commit came late, so nothing was shown about one"


def test_whenever_the_agent_prunes_the_take_over_inherits_a_copy_that_stays(interruption, primary, far):
    inherited = []

    def fence():
        inherited.append(take_over([far.address], "standby").epoch.heads[0].step)

    for _ in interruption.everywhere(far, fence, primary.sync):
        assert primary.restorable() == (inherited[-1], "primary")
    assert set(inherited) == {1, 2}


def test_a_take_over_that_dies_anywhere_is_finished_by_the_next(interruption, near, far):
    def die():
        raise NoAnswerError("the link is cut")

    def attempt():
        shutil.rmtree(near.path / "epochs", ignore_errors=True)
        with contextlib.suppress(NoAnswerError):
            take_over([far.address, near.address], "standby")

    for _ in interruption.everywhere(far, attempt, die):
        epoch = take_over([far.address, near.address], "standby").epoch
        assert (epoch.number, epoch.heads[0].step) == (1, 1)
        assert list_copies([near.address]).holder == list_copies([far.address]).holder == epoch


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPAREPLAN_FENCE_LIVES", "2"))))
def test_through_any_history_the_stores_give_the_holders_last_save(
    seed, primary, standby, near, far, machine, monkeypatch
):
    draw, now_ns = random.Random(seed), time.time_ns
    primary.run = standby.run = "" if seed % 2 else "big"
    holder, deposed, saves = primary, standby, itertools.count()
    primary.save()
    primary.sync()
    expected = (1, "primary")
    for _ in range(12):
        event = draw.choice(["train", "train", "zombie", "zombie", "switch", "switch", "forget"])
        print(event, holder.name, expected)
        if event == "train":
            for _ in range(draw.randint(1, 2)):
                holder.save(by=(saver := f"{holder.name}, save {next(saves)}"))
            assert holder.sync(keep=draw.randint(1, 2)).exit_status == 0
            expected = holder.step, saver
        elif event == "zombie" and list_copies([far.address]).holder:
            deposed.save(deposed.step + draw.randint(1, 5), by="zombie")
            with monkeypatch.context() as patch:
                ahead_ns = draw.choice([0, 10**14])
                patch.setattr(time, "time_ns", lambda ahead_ns=ahead_ns: now_ns() + ahead_ns)
                if deposed is primary:
                    primary.sync([near.address], keep=draw.choice([1, None]))
                assert deposed.sync(named=draw.random() < 0.5).exit_status == 1
        elif event == "switch":
            holder, deposed = deposed, holder
            holder.take_over()
            assert holder.sync().exit_status == 0
        elif event == "forget":
            draw.choice([primary, standby]).sync(dry_run=True)
            machine.forget()
        assert primary.restorable() == expected
    if holder.run:
        for _ in range(2):
            holder.save()
        assert holder.sync(keep=1, keep_lines=1).skipped == ()
        assert [copy.step for copy in list_copies([far.address]).copies] == [holder.step]
