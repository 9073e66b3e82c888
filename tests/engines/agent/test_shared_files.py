"""How a run's files are opened on NFS. `benchmarks/nfs.py` shows on real NFS that this is what it takes."""

import fcntl
import os

import pytest

from spareplan.engines.agent import shared_files
from spareplan.engines.agent.shared_files import is_on_nfs, open_shared
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.lease import supervising
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.spec import RunSpec


def mount_as(kind, folder, monkeypatch):
    device = folder.stat().st_dev
    (mounts := folder / "mountinfo").write_text(
        "20 1 0:999999 / /home rw - nfs4 other:/home rw\n"
        f"21 1 {os.major(device)}:{os.minor(device)} / /a\\040-\\040b rw shared:4 - {kind} server:/ rw\n"
    )
    monkeypatch.setattr(shared_files, "_MOUNTS", mounts)


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """The name and flags of each file that is opened, in a folder that passes for NFS."""
    mount_as("nfs4", tmp_path, monkeypatch)
    calls, real = [], os.open

    def note(path, flags, *more, **named):
        calls.append((os.path.basename(path), flags))  # noqa: PTH119
        return real(path, flags & ~os.O_DIRECT, *more, **named)

    monkeypatch.setattr(os, "open", note)
    return calls


@pytest.mark.parametrize(("kind", "is_nfs"), [("nfs", True), ("nfs4", True), ("lustre", False)])
def test_nfs_is_told_by_the_mount_of_the_folders_device(tmp_path, monkeypatch, kind, is_nfs):
    mount_as(kind, tmp_path, monkeypatch)

    assert is_on_nfs(tmp_path) is is_nfs


def test_the_roster_is_read_after_its_folder_and_without_a_delegation(tmp_path, opened):
    folder = RunFolder(tmp_path / "run")
    folder.create(RunSpec("run", "local", ("true",), "/", 1, 2, 0, 0), {})
    with supervising(folder.path) as lease, folder.publishing(lease.drafts, lambda _: None):
        folder.publish(Roster(serial=7))
        opened.clear()

        assert folder.roster().serial == 7
        lease.check()

    assert [(name, bool(flags & os.O_DIRECT)) for name, flags in opened] == [
        *(("run", False), ("roster.json", True)),
        *(("supervisors", False), ("2", True)),
    ]


def test_the_secrets_are_read_without_a_delegation_since_another_host_may_delete_them(tmp_path, opened):
    folder = RunFolder(tmp_path / "run")
    folder.create(RunSpec("run", "local", ("true",), "/", 1, 2, 0, 0), {"NAME": "value"})
    folder.keep_script(b"true")
    opened.clear()

    assert RunFolder(folder.path).environment() == {"NAME": "value"}
    folder.hold_secrets({})

    direct = [name for name, flags in opened if flags & os.O_DIRECT]
    assert direct == ["environment.json", "secret", "environment.json", "secret", "script"]


def test_a_log_is_still_appended_to(tmp_path, opened):
    (tmp_path / "log").write_bytes(b"a")

    with open_shared(tmp_path / "log", "ab") as log:
        assert fcntl.fcntl(log, fcntl.F_GETFL) & os.O_APPEND
        log.write(b"b")

    assert opened[-1][1] & (os.O_APPEND | os.O_DIRECT) == os.O_DIRECT
    assert (tmp_path / "log").read_bytes() == b"ab"
