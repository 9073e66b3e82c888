import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from spareplan.history.drill_records import Measurement, merged, read_records, write_record
from tests.recovery.drills.records import record

VERSION_1 = Path(__file__).with_name("drill-records-1")
"""Written by a drill on the lab's dummy UPS, with invented names, and never to be changed."""


def version_1():
    return json.loads(next(VERSION_1.iterdir()).read_text())


def test_a_record_of_version_1_opens():
    (found,) = read_records(VERSION_1).records
    assert (found.drill, found.setting, found.outcome, found.by) == ("power", "live", "passed", "Grace")
    assert found.started_at.replace(microsecond=0) == datetime.fromisoformat(found.id[:16]).astimezone(UTC)
    assert found.measurements[0].recovery_s == found.units[0].figures["on_battery_s"]
    assert (found.steps[1].name, found.steps[1].by) == ("prepare", "Ada")


def test_a_record_reads_back_as_it_was_written(tmp_path):
    written = replace(
        record("restore"), measurements=(Measurement(workload="é\n\udce9", recovery_s=0.1, lost_work_s=None),)
    )
    write_record(tmp_path, written)
    assert read_records(tmp_path).records == (written,)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "Upgrade Spareplan"),
        ({"version": True}, "not a drill record"),
        ({"setting": "dreamt"}, "setting is wrong"),
        ({"id": "../x"}, "id is wrong"),
        ({"started_at": "2026-01-01T10:00:00"}, "started_at is wrong"),
        ({"measurements": [{"workload": "a", "recovery_s": -1, "lost_work_s": 0}]}, "recovery_s is wrong"),
        (
            {"measurements": [{"workload": "a", "recovery_s": float("nan"), "lost_work_s": 0}]},
            "recovery_s is wrong",
        ),
    ],
)
def test_a_bad_record_is_reported_and_hides_no_other(tmp_path, change, words):
    write_record(tmp_path, record("restore"))
    (tmp_path / "bad.json").write_text(json.dumps(version_1() | change))
    found = read_records(tmp_path)
    assert (len(found.records), "bad.json" in found.problems[0], words in found.problems[0]) == (
        1,
        True,
        True,
    )


def test_a_key_that_a_later_version_adds_is_passed_over(tmp_path):
    (tmp_path / "later.json").write_text(json.dumps(version_1() | {"witness": "Ada"}), encoding="utf-16")
    assert read_records(tmp_path) == read_records(VERSION_1)


def test_of_two_copies_the_one_that_ended_stands():
    ended = record("power")
    assert merged([ended, replace(ended, ended_at=None)], ()).records == (ended,)
