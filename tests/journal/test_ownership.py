"""A journal on a file system whose locks stop at the host."""

import os

import pytest

from spareplan.journal import ownership
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import EventRow


@pytest.mark.parametrize(
    ("options", "is_shared"),
    [("rw,vers=3,nolock,local_lock=all", False), ("rw,localflock", False), ("rw,local_lock=none", True)],
)
def test_two_hosts_write_one_file_only_if_their_locks_are_shared(tmp_path, monkeypatch, options, is_shared):
    device = tmp_path.stat().st_dev
    (mounts := tmp_path / "mountinfo").write_text(
        f"21 1 {os.major(device)}:{os.minor(device)} / /home rw - nfs server:/ {options}\n"
    )
    monkeypatch.setattr(ownership, "_MOUNTS", mounts)
    journal, other = (JournalDatabase(tmp_path / it) for it in ("journal.sqlite", "journal.n1.sqlite"))
    for number, host in enumerate(("login", "n1", "login")):
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        journal.add_rows([EventRow(str(number), number + 1.0, "note", host, "", {})], ())
        assert journal.events()[0].subject == "login"

    assert [it.subject for it in journal.events()] == ["login", *["n1"] * is_shared, "login"]
    assert other.path.exists() is not is_shared
    if not is_shared:
        assert journal.merge([other]) == 1
