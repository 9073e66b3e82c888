import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spareplan.history.drill_records import DrillOutcome, DrillSetting
from spareplan.recovery.audit.store_checks import StandbyContents
from spareplan.recovery.drills.schedule import schedule
from spareplan.spec.audit import AuditSpec, Profile
from spareplan.spec.drills import Drill
from spareplan.spec.loading import load_cluster
from spareplan.system.units import DAY, HOUR
from tests.recovery.audit.fixtures import (
    HELD,
    NOW,
    OTHER_DRILLS,
    copied,
    drilled,
    judged,
    named,
    restored,
    site_file,
)

BOTH = ("job", "chat")
SLOW = 6 * HOUR + 1
BESIDE, PRETEND = {"setting": DrillSetting.BESIDE}, {"setting": DrillSetting.PRETEND}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return load_cluster(site_file(tmp_path_factory.mktemp("site")))


def bound(cluster, *profiles, **stated):
    return replace(cluster, audit=AuditSpec(profiles=profiles, **stated))


@pytest.mark.parametrize(
    ("losses", "status", "measured_s"),
    [
        ([], "unproven", None),
        ([drilled(took=6 * HOUR)], "met", 6 * HOUR),
        ([drilled(setting=DrillSetting.REAL)], "met", HOUR),
        ([drilled(took=SLOW)], "missed", SLOW),
        ([drilled(days=9), drilled(took=SLOW)], "missed", SLOW),
        ([drilled(days=9, took=SLOW), drilled()], "met", HOUR),
        ([drilled(days=9), drilled(outcome=DrillOutcome.FAILED)], "missed", HOUR),
        ([drilled(days=9), drilled(ended_at=None)], "unproven", HOUR),
        ([drilled(days=9), drilled(outcome=DrillOutcome.ABANDONED, took=None)], "unproven", None),
        ([drilled(days=9), drilled(took=None)], "unproven", None),
        ([drilled(days=365)], "met", HOUR),
        ([drilled(days=366)], "unproven", HOUR),
        ([drilled(**BESIDE)], "rehearsed", HOUR),
        ([drilled(days=9), drilled(took=SLOW, **BESIDE)], "missed", SLOW),
        ([drilled(days=9, took=SLOW), drilled(**BESIDE)], "missed", SLOW),
        ([drilled(days=9), drilled(took=60, **BESIDE)], "met", HOUR),
        ([drilled(**PRETEND)], "rehearsed", HOUR),
        ([drilled(took=SLOW, **PRETEND)], "unproven", SLOW),
        ([drilled(days=9), drilled(took=SLOW, **PRETEND)], "met", HOUR),
    ],
)
def test_the_latest_loss_of_the_real_site_decides_an_objective(cluster, losses, status, measured_s):
    audit = judged(cluster, *losses)
    recovery = audit.objectives[0]
    assert (recovery.status, recovery.measured_s, audit.passed) == (status, measured_s, status == "met")
    assert (recovery.evidence.record in [it.id for it in losses]) if losses else not recovery.evidence


@pytest.mark.parametrize(
    ("records", "status", "due"),
    [
        ([], "unproven", "2027-06-01"),
        ([drilled(Drill.POWER, 91)], "met", "2027-06-01"),
        ([drilled(Drill.POWER, 92)], "missed", "2027-05-31"),
        ([drilled(Drill.POWER, **BESIDE)], "met", "2027-08-30"),
        ([drilled(Drill.POWER, **PRETEND)], "rehearsed", "2027-06-01"),
        (
            [drilled(Drill.POWER, 9), drilled(Drill.POWER, outcome=DrillOutcome.FAILED)],
            "missed",
            "2027-06-01",
        ),
        (
            [drilled(Drill.POWER, 9), drilled(Drill.POWER, outcome=DrillOutcome.UNKNOWN)],
            "unproven",
            "2027-06-01",
        ),
    ],
)
def test_a_drill_is_met_until_it_is_overdue_or_fails(cluster, records, status, due):
    power = named(judged(cluster, others=records).drills, "power")
    assert (power.status, str(power.due)) == (status, due)


@pytest.mark.parametrize(
    ("held", "test", "copy"),
    [
        ("The store did not answer.", "unproven", "unproven"),
        (StandbyContents(), "unproven", "missed"),
        (StandbyContents((restored(run="other"),), (copied(run="other"),)), "unproven", "missed"),
        (StandbyContents((restored(30, run=""),), (copied(30, run=""),)), "met", "met"),
        (StandbyContents((restored(31),), (copied(31),)), "missed", "missed"),
        (StandbyContents((restored(passed=False), restored(2)), (copied(-5), copied(9))), "missed", "met"),
        (
            StandbyContents((restored(),), (copied(-5), copied(99)), ("A record is damaged.",)),
            "unproven",
            "unproven",
        ),
    ],
)
def test_the_standby_needs_a_fresh_test_and_a_young_copy_of_each_job(cluster, held, test, copy):
    audit = judged(cluster, drilled(), held=held)
    assert (audit.restore_tests[0].status, audit.copies[0].status) == (test, copy)


def test_a_restore_test_outside_a_drill_neither_claims_training_nor_passes_the_audit_alone(cluster):
    audit = judged(cluster, drilled(), others=[it for it in OTHER_DRILLS if it.drill is not Drill.RESTORE])
    assert "Only the restore drill checks that training goes on" in audit.restore_tests[0].reason
    assert (audit.restore_tests[0].status, named(audit.drills, "restore").status) == ("met", "unproven")
    assert not audit.passed


def test_the_nothing_that_a_service_is_taken_to_lose_is_not_shown_as_measured(cluster):
    lost = judged(bound(cluster, Profile("p", BOTH, lost_work_s=0.0)), drilled()).objectives[3]
    assert (lost.workload, lost.status, lost.measured_s) == ("chat", "not-applicable", None)


def test_a_standby_on_the_local_engine_is_only_rehearsed(cluster):
    audit = judged(replace(cluster, engine="local"), drilled())
    assert (audit.restore_tests[0].status, audit.copies[0].status) == ("rehearsed", "rehearsed")


def test_each_profile_is_judged_by_its_own_limits_and_a_blank_one_is_never_met(cluster):
    profiles = (
        Profile("loose", BOTH, "clause 1", recovery_s=9 * HOUR),
        Profile("tight", ("job",), "clause 2", recovery_s=HOUR / 2),
        Profile("uncited", BOTH, recovery_s=9 * HOUR),
        Profile("blank", BOTH, "clause 3"),
    )
    audit = judged(bound(cluster, *profiles), drilled())
    assert [it.status for it in audit.profiles] == ["met", "missed", "unproven", "unproven"]
    assert [(it.status, it.governed_by) for it in audit.objectives[::2]] == [
        ("missed", "tight"),
        ("met", None),
    ]
    assert not judged(bound(cluster, profiles[-1]), drilled()).passed


def test_a_profile_brings_back_a_drill_that_the_file_turns_off_or_has_no_equipment_for(cluster):
    off = replace(
        cluster, drills=replace(cluster.drills, every_s=dict.fromkeys(cluster.drills.every_s, math.inf))
    )
    off = replace(off, facility=replace(off.facility, cdus=()))
    asks = Profile("p", BOTH, drills_every_s={Drill.POWER: 7 * DAY, Drill.COOLING: 7 * DAY})
    audit = judged(bound(off, asks), drilled(days=400), others=[drilled(Drill.POWER, 8)])
    statuses = [named(audit.drills, name).status for name in ("power", "cooling", "lose-site")]
    assert (statuses, audit.objectives[0].status) == (["missed", "unproven", "not-applicable"], "unproven")


def test_distance_and_exchanges_are_judged_on_what_the_file_states(cluster):
    near = Profile("near", BOTH, min_distance_km=50, max_distance_km=120, min_exchanges=2)
    far = Profile("far", BOTH, min_distance_km=100, min_exchanges=1)
    assert {it.status for it in judged(bound(cluster, near, far)).siting} == {"unproven"}
    stated = bound(
        cluster, near, far, distance_km=99, primary_exchanges=("a", "b"), standby_exchanges=("a", "A")
    )
    found = [(it.status, it.governed_by) for it in judged(stated).siting]
    assert found == [("missed", "far"), ("met", "near"), ("met", "near"), ("missed", "near")]
    assert judged(replace(stated, sites=None)).siting[1].status == "missed"


HOURS = st.none() | st.sampled_from([0.0, HOUR / 2, HOUR, 6 * HOUR, 9 * HOUR])
PROFILES = st.lists(
    st.builds(
        Profile,
        name=st.sampled_from("abcd"),
        workloads=st.sampled_from([("job",), ("chat",), BOTH]),
        citation=st.just("clause 1"),
        recovery_s=HOURS,
        lost_work_s=HOURS,
        drills_every_s=st.dictionaries(st.just(Drill.LOSE_SITE), st.sampled_from([5 * DAY, 900 * DAY])),
    ),
    unique_by=lambda profile: profile.name,
)
LOSSES = st.lists(
    st.builds(
        drilled,
        days=st.sampled_from([1, 2, 9, 100, 400]),
        took=st.sampled_from([HOUR, SLOW, None]),
        setting=st.sampled_from([DrillSetting.LIVE, *DrillSetting]),
        outcome=st.sampled_from([DrillOutcome.PASSED, DrillOutcome.PASSED, *DrillOutcome]),
    ),
    unique_by=lambda record: record.started_at,
    max_size=4,
)


def passing(audit):
    return {it.title for it in audit.findings if it.status.passes and not it.title.startswith("Profile")}


@given(PROFILES, LOSSES)
def test_the_strictest_limit_governs_and_no_profile_turns_a_miss_into_a_pass(cluster, profiles, losses):
    audit = judged(bound(cluster, *profiles), *losses)
    limits = {
        it.name: it.recovery_s for it in profiles if "job" in it.workloads and it.recovery_s is not None
    }
    limits[None] = 6 * HOUR
    recovery = audit.objectives[0]
    assert recovery.limit_s == limits[recovery.governed_by] == min(limits.values())
    assert passing(audit) <= passing(judged(bound(cluster, *profiles[1:]), *losses))


@given(LOSSES, st.data())
def test_evidence_that_is_lost_never_turns_a_miss_into_a_pass(cluster, losses, data):
    before = judged(cluster, *losses)
    left = [record for record in losses if data.draw(st.booleans())]
    held = data.draw(st.sampled_from([HELD, StandbyContents(), "The store did not answer."]))
    unread = judged(cluster, *left, held=held, problems=("A record cannot be read.",))
    assert not unread.passed
    assert passing(unread) <= passing(before)
    # A record that is gone without a trace can be answered for only while the later ones remain.
    newest = sorted(losses, key=lambda record: record.started_at)[data.draw(st.integers(0, len(losses))) :]
    assert passing(judged(cluster, *newest, held=held)) <= passing(before)


@given(PROFILES, LOSSES, st.sampled_from([Drill.LOSE_SITE, Drill.POWER]))
def test_a_drill_that_the_schedule_calls_current_is_one_that_the_audit_finds_met(
    cluster, profiles, losses, drill
):
    site = bound(cluster, *profiles)
    records = sorted((replace(each, drill=drill) for each in losses), key=lambda each: each.started_at)
    found = named(judged(site, others=records).drills, drill)
    listed = next(each for each in schedule(site, records, NOW) if each.drill is drill)
    assert (listed.every_s, listed.due, listed.governed_by) == (found.every_s, found.due, found.governed_by)
    assert (listed.standing == "current") == (found.status == "met")


@given(LOSSES)
def test_no_rehearsal_proves_the_loss_of_the_site(cluster, losses):
    audit = judged(cluster, *losses)
    for finding in (*audit.objectives, named(audit.drills, "lose-site")):
        assert finding.status != "met" or finding.evidence.setting in (DrillSetting.LIVE, DrillSetting.REAL)


@pytest.mark.parametrize(("at_risk_s", "status"), [(1, "met"), (20 * DAY, "missed"), (None, "unproven")])
def test_a_planned_switchover_is_judged_by_what_a_loss_would_have_cost(cluster, at_risk_s, status):
    record = drilled()
    planned = [replace(it, lost_work_s=0, planned=True, at_risk_s=at_risk_s) for it in record.measurements]
    lost_work = judged(cluster, replace(record, measurements=tuple(planned))).objectives[1]
    assert (lost_work.name, lost_work.status, lost_work.measured_s) == ("lost_work", status, at_risk_s)
