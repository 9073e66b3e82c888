"""What `serve`, `status` and `incidents` read of a long journal: all that still holds, and no more."""

import random
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from spareplan.control.attention_sources import is_watched, read_open_incidents
from spareplan.control.inventory import stock
from spareplan.control.manual.incidents import list_incidents
from spareplan.control.nodes.interruptions import read_interruptions, read_stand_ins
from spareplan.control.nodes.repairs import repairs_by_incident
from spareplan.control.outage_log import OutageLog
from spareplan.control.remediation.handling import HandlingKind, read_handling
from spareplan.control.remediation.history import IncidentHistory
from spareplan.engines.scheduler import ClusterObservation
from spareplan.fleet.parts import Part
from spareplan.fleet.snapshot import Node, NodeState, Snapshot
from spareplan.health.decisions.incidents import IncidentEvent, IncidentStatus, LastReturn, read_incidents
from spareplan.health.findings import Subject, SubjectKind
from spareplan.journal import database
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import (
    BreakerResetEvent,
    NodeEvent,
    OrderEvent,
    PartEvent,
    RepairEvent,
    RunEvent,
    WatchSpan,
    node_down,
    node_up,
)
from spareplan.journal.writer import Journal
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, WEEK
from tests.journal.generated_journal import busy_site, change, fault, response, revisions, said
from tests.journal.old_journals import counted_steps, in_every_state, stored, write_as_the_first_release
from tests.labs.holdings import holdings

NOW = float(int(time.time()))
LONG_AGO = NOW - 335 * DAY
NODES = [f"n{number}" for number in range(6)]
GPU = Part("gpu", per_node=4, annual_failure_rate=0.02, unit_cost=1, lead_time_s=1, swap_time_s=1)
WAITING, REPAIRED = fault("old1", int(LONG_AGO)), fault("old2", int(LONG_AGO))
STILL_HOLD = [
    *revisions(WAITING, (IncidentStatus.OPEN, LONG_AGO), (IncidentStatus.WAITING, LONG_AGO + 1)),
    *revisions(REPAIRED, (IncidentStatus.OUT, LONG_AGO), (IncidentStatus.RETURNED, LONG_AGO + 9)),
    response(WAITING, "drain", LONG_AGO),
    said(WAITING, HandlingKind.ACKNOWLEDGED, LONG_AGO + 5),
    said(WAITING, HandlingKind.SILENCED, NOW - 29 * DAY, until=NOW + DAY),
    RepairEvent(subject="old1", incident=WAITING.id, ticket="T-1", text="", at=LONG_AGO + 6),
    BreakerResetEvent(drains=(("old1", WAITING.opened_at),), text="", at=LONG_AGO + 7),
    node_down("old1", "Xid 79", LONG_AGO),
    change("counted", 7, LONG_AGO, part="psu"),
]


def site(days):
    """Three incidents a day. The last 40 days are the same in a journal of any length."""
    yield from map(stored, STILL_HOLD)
    yield from busy_site(NODES, 3 * (days - 40), NOW - days * DAY, NOW - 40 * DAY)
    yield from busy_site(NODES, 120, NOW - 40 * DAY, NOW)


def history_of(journal):
    with Journal(journal.path, print) as opened:
        return IncidentHistory(opened, pytest.fail, WEEK)


def observed(at, **states):
    nodes = (Node(name, "rack1", state=states.get(name, NodeState.UP)) for name in (*NODES, "old1"))
    return ClusterObservation(at, Snapshot(tuple(nodes)))


def test_what_is_eleven_months_old_and_still_holds_is_read_with_or_without_the_index(tmp_path):
    for journal in in_every_state(tmp_path, site(60)):
        history, every = history_of(journal), read_incidents(journal.read(IncidentEvent))
        recent = {id_: it for id_, it in every.items() if not it.closed or it.changed_at > time.time() - WEEK}
        assert (history.incidents, len(recent) > 20) == (recent, True)
        assert history.incidents[WAITING.id].status is IncidentStatus.WAITING
        assert history.last_returns[REPAIRED.subject] == LastReturn(LONG_AGO + 9, "xid-79", LONG_AGO)
        assert f"{WAITING.id} drain {LONG_AGO}" in history.done
        assert history.excused == {("old1", WAITING.opened_at)}
        (listed,) = list_incidents(journal, NOW).incidents
        assert (listed.id, listed.acknowledged_by) == (WAITING.id, "ada")
        assert listed.silenced_until.timestamp() == NOW + DAY
        assert repairs_by_incident(journal, [WAITING.id])[WAITING.id][0].ticket == "T-1"
        assert [it.node for it in journal.latest_of_nodes_down()] == ["old1"]
        assert stock.read_shelf(journal, replace(GPU, name="psu")).on_hand == 7


def test_a_history_that_has_run_for_months_holds_what_a_new_one_would_load(tmp_path):
    rows = list(site(60))
    source = write_as_the_first_release(tmp_path / "source", rows)
    with Journal(tmp_path / "live", print) as journal:
        history = IncidentHistory(journal, lambda _: None, WEEK)
        for event in source.read(IncidentEvent):
            history.revise(event.incident)
            history.prune(event.at)
        history.prune(time.time())
    loaded = history_of(source)
    assert (history.incidents, history.last_returns) == (loaded.incidents, loaded.last_returns)
    assert 1 < len(history.last_returns) <= len(NODES) + 1


def test_no_reader_does_more_work_in_a_journal_ten_times_as_long(tmp_path, monkeypatch):
    def watch(journal):
        with Journal(journal.path, print) as opened:
            OutageLog(opened, print, 60).reconcile(observed(NOW, old1=NodeState.DOWN), paused=False)

    readers = {
        "history": history_of,
        "open incidents": read_open_incidents,
        "watched": lambda journal: is_watched(journal, NOW),
        "handling": lambda journal: read_handling(journal, [WAITING.id]),
        "repairs": lambda journal: repairs_by_incident(journal, [WAITING.id]),
        "latest events": lambda journal: journal.events(last=200),
        "stand-ins": lambda journal: read_stand_ins(journal, NOW - 30 * DAY),
        "changes of stock": stock.count_kit_events,
        "outage log": watch,
    }
    work = {name: [] for name in readers}
    for days in (50, 500):
        journal = write_as_the_first_release(tmp_path / f"{days}", site(days))
        journal.add(watches=[WatchSpan(str(day), NOW - day * DAY, NOW - day * DAY, 6) for day in range(days)])
        for name, read in readers.items():
            with counted_steps(monkeypatch) as steps:
                read(journal)
            work[name].append(len(steps))
    assert {name: steps for name, steps in work.items() if steps[1] > 1.2 * steps[0]} == {}


def test_the_stock_is_what_every_event_gives_though_uses_before_a_count_are_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BATCH", 4)
    rng, parts, unread = random.Random(0), [GPU, replace(GPU, name="psu")], 0
    for trial in range(8):
        events = []
        for number in range(60):
            at, part, kind = number // 3, rng.choice(parts).name, rng.choice("uuuuurroox" + "c" * (trial % 2))
            order = {"order": f"PO-{rng.randrange(4)}", "revision": number, "due": "2027-01-01", "text": ""}
            if kind in "ox":
                kind = "part-ordered" if kind == "o" else "part-order-cancelled"
                events.append(OrderEvent(kind=kind, part=part, quantity=5, at=at, key=number, **order))
            else:
                kind = {"u": "used", "r": "received", "c": "counted"}[kind]
                events.append(replace(change(kind, rng.randrange(1, 4), at, part, stated=3), key=number))
        (journal := JournalDatabase(tmp_path / str(trial))).add(events)
        rows = sorted(journal.events(), key=lambda row: (row.at, row.kind in PartEvent.kinds()))
        whole = [(PartEvent if it.kind in PartEvent.kinds() else OrderEvent).from_row(it) for it in rows]
        shelves = stock.read_shelves(journal, parts)
        assert shelves == stock.replay(parts, whole)
        assert all(
            it.open_orders == [o for o in it.orders.values() if o.outstanding] for it in shelves.values()
        )
        unread += len(whole) - len(list(stock.kit_events(journal, parts)))
    assert unread > 20


def test_the_stand_ins_of_the_page_are_those_of_the_whole_record(tmp_path):
    rng, journal = random.Random(0), JournalDatabase(tmp_path / "journal")
    kinds = {"lose": 1, "swap": 2, "start": 0, "move": 3}
    journal.add(
        RunEvent(kind=kind, run=run, nodes=tuple(rng.sample(NODES, kinds[kind])), text="", at=at, key=at)
        for at in range(200)
        for run in [rng.choice(("moves", "Moves", "swaps"))]
        for kind in [rng.choice(list(kinds)[: 4 if run == "moves" else 3])]
    )
    stand_ins = read_stand_ins(journal, 0)
    assert stand_ins == list(read_interruptions(journal, ()).stand_ins)
    assert {len(it.by) for it in stand_ins} == {1, 3}


def test_the_outage_log_forgets_nodes_that_are_back_and_still_keeps_their_events_in_order(tmp_path):
    with Journal(tmp_path / "journal", print) as journal:
        journal.database.add([node_down("n0", "", 10), node_up("n0", 500)])
        log = OutageLog(journal, lambda _: None, 1e9)

        def look(at, **states):
            log.reconcile(observed(at, **states), paused=False)
            assert journal.flush()
            return holdings(log)

        at_first = look(20)
        assert look(30, **dict.fromkeys(NODES, NodeState.DOWN)) > at_first
        look(600)
        assert look(700) == at_first
    kinds = [it.kind for it in journal.database.read(NodeEvent) if it.node == "n0"]
    assert kinds == ["node-down", "node-up"] * 2


def test_the_index_names_each_incident_as_the_incident_does(tmp_path):
    subjects = (
        Subject(SubjectKind.NODE, "n\udcff é"),
        Subject(SubjectKind.UPS, ""),
        Subject(SubjectKind.JOB, "a/b"),
    )
    incidents = [replace(WAITING, subject=it, topic=topic) for it in subjects for topic in ("", 'a "b"')]
    journal = JournalDatabase(tmp_path / "journal")
    for incident in incidents:
        journal.add([*revisions(incident, (IncidentStatus.OUT, 1), (IncidentStatus.RETURNED, 2))[::-1]])
        assert journal.incident(IncidentEvent, incident.id).incident.revision == 1
    assert journal.recent_incidents(IncidentEvent) == []
    assert history_of(journal).last_returns.keys() == set(subjects)


def test_a_damaged_incident_is_reported_and_not_taken_for_closed(tmp_path):
    for journal in in_every_state(tmp_path, [("a", 1.0, "incident", "n1", "", '{"incident": ')]):
        with pytest.raises(InputError, match="cannot be read"):
            read_open_incidents(journal)


def test_a_journal_that_cannot_be_written_is_read_whole(tmp_path, monkeypatch):
    """Root may write any file, so SQLite itself is told that this one is read-only."""
    journal, connect = write_as_the_first_release(tmp_path / "journal", site(45)), sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda address, **it: connect(address.split("?")[0] + "?mode=ro", **it)
    )
    with pytest.raises(InputError, match="cannot be written"):
        journal.add()
    assert [it.id for it in read_open_incidents(journal)[0]] == [WAITING.id]
    with closing(connect(journal.path)) as connection:
        assert (
            sum(journal.counts().values()) == connection.execute("SELECT count(*) FROM events").fetchone()[0]
        )


def test_a_journal_with_no_room_for_its_index_still_takes_events(tmp_path, monkeypatch):
    journal, told = write_as_the_first_release(tmp_path / "journal", map(stored, STILL_HOLD)), []
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=8192))
        with Journal(journal.path, pytest.fail) as opened:
            opened.prepare_to_read_back(told.append)
            opened.record(node_down("n1", "", NOW))
    assert (journal.lacks_index(), ["needs free space" in it for it in told]) == (True, [True])
    journal.add()
    assert not journal.lacks_index()
    assert {it.node for it in journal.latest_of_nodes_down()} == {"old1", "n1"}


def test_serve_indexes_the_first_releases_journal_before_it_reads_it_and_says_so_once(
    tmp_path, cli, monkeypatch
):
    monkeypatch.setenv("SPAREPLAN_STATE_DIR", str(tmp_path))
    journal = write_as_the_first_release(tmp_path / "rehearsal.sqlite", map(stored, STILL_HOLD))
    before = journal.events()
    said = [cli("serve", "--once", "--engine", "local").err for _ in range(2)]
    assert ["Indexing" in each for each in said] == [True, False]
    assert journal.events() == before
