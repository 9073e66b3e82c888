"""A run's folder: its files, its logs and its lease."""

import json
import os
import shutil
import threading

import pytest

from spareplan.engines.agent.standby import FolderWatch
from spareplan.engines.runs import stalls
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.lease import SupersededError, supervising
from spareplan.engines.runs.logs import LogFollower
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.system.errors import InputError

SPEC = RunSpec("run", "local", ("echo", "naïve", os.fsdecode(b"\xff")), "/", 1, 2, 0, 0)
ELSEWHERE = json.dumps({"host": "login2", "machine": "another", "pid": 1, "started": "1"})


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.create(SPEC, {"TOKEN": "secret"})
    return folder


def test_a_run_is_read_back_as_written_and_only_its_owner_can_reach_its_environment(folder):
    assert (folder.spec(), folder.environment()) == (SPEC, {"TOKEN": "secret"})
    holders = [path for path in folder.path.rglob("*.json") if "secret" in path.read_text()]
    assert [path.parent.stat().st_mode & 0o077 for path in holders] == [0]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{"version": 2}', "newer"),
        ('{"version": 1, "posts": 3}', "damaged"),
        ("", "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_roster_that_cannot_be_trusted_is_refused(folder, content, problem):
    (folder.path / "roster.json").write_text(content)
    with pytest.raises(InputError, match=problem):
        folder.roster()


def test_logs_come_in_whole_lines_from_where_they_stood(folder):
    folder.log(1).write_bytes(b"old\n")
    logs = LogFollower(folder, 2)
    folder.log(1).write_bytes(b"old\n10%\r20%\rhal")

    assert list(logs.lines()) == [(1, b"10%"), (1, b"20%")]
    assert list(logs.lines(last=True)) == [(1, b"hal")]


def test_a_supervisor_on_another_machine_keeps_the_run_while_it_beats(folder):
    (held := folder.path / "supervisors" / "1").parent.mkdir()
    held.write_text(ELSEWHERE)
    done = threading.Event()

    def beat():
        while not done.wait(0.05):
            held.touch()

    threading.Thread(target=beat, daemon=True).start()
    with pytest.raises(InputError, match="process 1 on login2"), supervising(folder.path):
        pass
    done.set()


def test_a_supervisor_that_was_given_up_for_dead_may_not_act_again(folder):
    with supervising(folder.path) as first:
        first.check()
        (folder.path / "supervisors" / "1").write_text(ELSEWHERE)
        with supervising(folder.path, silence_s=0) as second:
            second.check()
            with pytest.raises(SupersededError):
                first.check()


def test_a_supervisor_that_stalled_after_its_check_cannot_publish_over_its_successor(folder):
    successor = RunFolder(folder.path)
    with supervising(folder.path) as first, folder.publishing(first.drafts, lambda _: None):
        first.check()
        with (
            supervising(folder.path, standby_for=1) as second,
            successor.publishing(second.drafts, lambda _: None),
        ):
            successor.publish(Roster(serial=7))
            with pytest.raises(InputError, match="cannot be written"):
                folder.publish(Roster(serial=2))

    assert folder.roster().serial == 7


def test_of_two_standbys_one_gets_the_lease_and_yields_it_to_any_other_supervisor(folder):
    with supervising(folder.path, standby_for=0) as standby:
        with pytest.raises(InputError, match="just taken"), supervising(folder.path, standby_for=0):
            pass
        with supervising(folder.path), pytest.raises(SupersededError):
            standby.check()


def test_a_folder_whose_file_system_is_away_is_not_taken_for_deleted(folder):
    mounted, unmounted = FolderWatch(folder.path), FolderWatch(folder.path)
    unmounted._device += 1
    assert not mounted.is_deleted()

    shutil.rmtree(folder.path)

    assert (mounted.is_deleted(), unmounted.is_deleted()) == (True, False)


def test_two_loops_that_ask_at_once_both_learn_that_a_run_has_no_supervisor(monkeypatch):
    reader, begun, asked, wait = stalls.LeaseReader(), threading.Event(), threading.Event(), stalls.wait

    def slow_lease(_):
        begun.set()
        return not asked.wait(120)

    def noted_wait(*arguments):
        if threading.current_thread() is not first:
            asked.set()
        return wait(*arguments)

    monkeypatch.setattr(stalls, "_LOOK_S", 120)
    monkeypatch.setattr(stalls, "seems_supervised", slow_lease)
    monkeypatch.setattr(stalls, "wait", noted_wait)
    (first := threading.Thread(target=reader.supervised, args=(["run"],), daemon=True)).start()
    begun.wait(120)
    assert reader.supervised(["run"]) == {"run": False}
