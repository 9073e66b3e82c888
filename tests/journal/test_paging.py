import itertools
import json
import math
import random
from pathlib import Path

import pytest

from spareplan.journal import paging
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import GenerationEvent, NodeTestEvent, RunEvent, node_down
from spareplan.journal.paging import EventFilter, EventPosition
from spareplan.system.errors import InputError
from tests.journal.old_journals import counted_steps, in_every_state, stored

OLD_ROWS = [json.loads(line) for line in Path(__file__).with_name("version-1.jsonl").read_text().splitlines()]


def actions(count):
    """Several share each time, so that pages end among equals."""
    rng = random.Random(1)
    return [
        RunEvent(
            kind=rng.choice(("swap", "lose", "start")),
            run=f"run-{rng.randrange(3)}",
            nodes=tuple(rng.sample(("n1", "n10", "n2", "n3"), 2)),
            text=rng.choice(("It is 100% done.", "It is 100 done.", "A Spare_node.")),
            at=1000 + number // 4,
            key=number,
        )
        for number in range(count)
    ]


def every_page(journal, wanted, limit):
    before = None
    while True:
        page = journal.page(wanted, before, limit)
        assert len(page.events) <= limit
        yield from page.events
        if page.older is None:
            return
        before = EventPosition.parse(str(page.older))


def test_every_mix_of_filters_pages_through_exactly_its_events(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "MOST_EXAMINED", 12)
    events = actions(60)
    plain, *indexed = in_every_state(tmp_path, map(stored, events))
    choices = (
        ((), ("swap", "lose", "swap")),
        ("", "N1"),
        ("", "run-1"),
        (0, 1003),
        (math.inf, 1012),
        ("", "0% D"),
    )
    for number, wanted in enumerate(itertools.starmap(EventFilter, itertools.product(*choices))):
        expected = [
            it.row()
            for it in events
            if it.kind in (wanted.kinds or (it.kind,))
            and wanted.node.lower() in ("", *it.nodes)
            and wanted.job in ("", it.run)
            and wanted.since <= it.at < wanted.until
            and wanted.text.lower() in it.text.lower()
        ]
        newest_first = [it.id for it in sorted(expected, key=lambda it: (it.at, it.id), reverse=True)]
        for journal in (plain, indexed[number % 2]):
            assert [it.id for it in every_page(journal, wanted, 7)] == newest_first, wanted


def test_the_first_releases_events_are_found_by_node_and_by_job(tmp_path):
    for journal in in_every_state(tmp_path, OLD_ROWS):
        for wanted, times in (
            (EventFilter(node="r1n01"), [12, 9, 8, 7, 3, 2, 1]),
            (EventFilter(node="r1n02"), [7]),
            (EventFilter(node="7"), []),
            (EventFilter(job="7"), [8, 6, 5]),
            (EventFilter(job="9"), [6, 5, 4]),
            (EventFilter(job="a1"), []),
        ):
            assert [it.at for it in journal.search(wanted)] == times
        assert journal.counts()["response"] == 2


def test_reading_a_journal_without_an_index_does_not_change_it(tmp_path):
    plain, *_ = in_every_state(tmp_path, OLD_ROWS)
    before = plain.path.read_bytes()
    assert len(plain.search(EventFilter(), 5)) == 5
    assert plain.path.read_bytes() == before


def test_a_number_that_json_lacks_neither_fails_a_write_nor_hides_the_event(tmp_path):
    journal = JournalDatabase(tmp_path / "journal")
    test = NodeTestEvent(kind="pair-test", node="a", peers=("b",), outcome="failed", took_s=math.inf, text="")
    figures = GenerationEvent(run="r", generation=1, workers=1, ran_s=math.nan, node="b", text="")
    assert journal.add([test, figures, node_down("n\udcff", "", 1)]) == 3
    assert len(journal.search(EventFilter(node="b"))) == 2
    assert len(journal.search(EventFilter(node="n\udcff"))) == 1


def test_a_page_takes_no_more_work_in_a_journal_ten_times_as_long(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "MOST_EXAMINED", 50)
    short, long = JournalDatabase(tmp_path / "short"), JournalDatabase(tmp_path / "long")
    short.add(actions(400))
    long.add(actions(4000))
    choices = ((), ("swap", "lose"), ("end",)), ("", "n1", "none"), ("", "run-1", "none"), ("", "none")
    for kinds, node, job, text in itertools.product(*choices):
        work = []
        for journal in (short, long):
            with counted_steps(monkeypatch) as steps:
                journal.page(EventFilter(kinds, node, job, text=text), limit=10)
            work.append(len(steps))
        assert work[1] < 1.5 * work[0], (kinds, node, job, text)


@pytest.mark.parametrize("text", ["", "12", "nan_a", "x_a"])
def test_a_made_up_position_is_refused(text):
    with pytest.raises(InputError, match="no place in the journal"):
        EventPosition.parse(text)


def test_the_command_filters_by_node_job_and_text(tmp_path, cli):
    plain, *_ = in_every_state(tmp_path, OLD_ROWS)
    for flags, times in (
        (("--node", "R1N01", "--last", 3), [8, 9, 12]),
        (("--job", "7", "--kind", "response"), [8]),
        (("--text", "fell OFF"), [7]),
    ):
        assert [
            it["at"] for it in cli("journal", "show", plain.path, *flags, "--json").json["events"]
        ] == times
