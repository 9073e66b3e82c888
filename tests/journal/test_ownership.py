"""A journal on a file system whose locks stop at the host."""

import os

import pytest

from spareplan.journal import ownership
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import node_down
from spareplan.journal.writer import Journal


def mount(folder, monkeypatch, options):
    device = folder.stat().st_dev
    (mounts := folder / "mountinfo").write_text(
        f"21 1 {os.major(device)}:{os.minor(device)} / /home rw - nfs server:/ {options}\n"
    )
    monkeypatch.setattr(ownership, "_MOUNTS", mounts)


@pytest.mark.parametrize(
    ("options", "is_shared"),
    [("rw,vers=3,nolock,local_lock=all", False), ("rw,localflock", False), ("rw,local_lock=none", True)],
)
def test_two_hosts_write_one_file_only_if_their_locks_are_shared(tmp_path, monkeypatch, options, is_shared):
    mount(tmp_path, monkeypatch, options)
    journal, other = (JournalDatabase(tmp_path / it) for it in ("journal.sqlite", "journal.n1.sqlite"))
    warnings = []
    for number, host in enumerate(("login", "n1", "login")):
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        with Journal(journal.path, warnings.append) as writer:
            writer.record(node_down(host, "", number + 1.0))
        assert journal.events()[0].subject == "login"

    assert [it.subject for it in journal.events()] == ["login", *["n1"] * is_shared, "login"]
    assert [other.path.name in warning for warning in warnings] == [True] * (not is_shared)
    if not is_shared:
        assert journal.merge([other]) == 1


@pytest.mark.parametrize("command", ["kit count psu 3", "serve --once"])
def test_what_must_be_read_back_is_refused_on_another_host(tmp_path, monkeypatch, cli, command):
    mount(tmp_path, monkeypatch, "rw,nolock")
    (file := tmp_path / "site.yaml").write_text(
        "version: 1\npreset: hgx\ncluster: {nodes: 8, engine: local}\n"
        "parts: [{name: psu, per_node: 2, annual_failure_rate: 2%, lead_time: 30d, unit_cost: 500}]\n"
    )
    monkeypatch.setattr("socket.gethostname", lambda: "login")
    assert cli(*command.split(), "--cluster", file).status == 0
    monkeypatch.setattr("socket.gethostname", lambda: "n1")
    refused = cli(*command.split(), "--cluster", file)
    assert refused.status == 2
    assert "only login may write the journal" in refused.err
