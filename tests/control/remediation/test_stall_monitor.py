"""When on-call hears of a stalled run or of a store, and when it is told that either has ended."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from spareplan.checkpoints.catalog.restore_tests import LastTest
from spareplan.control.attention import AttentionInputs, needs_attention
from spareplan.control.remediation.handling import HandlingEvent, HandlingKind
from spareplan.control.remediation.stall_monitor import StallMonitor
from spareplan.control.tiers import TierState, TierStatus
from spareplan.engines.runs.stalls import NO_SUPERVISOR
from spareplan.fleet.snapshot import Job, JobState, NodeState, Snapshot
from spareplan.health.decisions.steps import Notify
from spareplan.system.units import DAY, MINUTE
from tests.health.world import RULES, START, World, of_type

WORKING = Job("1", JobState.RUNNING, ("r1n01",))
LATE_AFTER_S = 22.5 * MINUTE


def stalled(id_, why="no spare for rank 0"):
    return replace(WORKING, id=str(id_), stalled=why)


class Site(World):
    """A cluster with one store, whose newest copy was saved at `saved_at`."""

    saved_at, state, last_test = None, None, None

    def crash(self):
        super().crash()
        self.monitor = StallMonitor(None, RULES)

    @property
    def tiers(self):
        tier = TierStatus("shared", self.state or TierState.EMPTY, "/near", last_test=self.last_test)
        if self.state or self.saved_at is None:
            return [tier]
        age_s, saved_at = self.now - self.saved_at, datetime.fromtimestamp(self.saved_at, UTC)
        state = TierState.LATE if age_s >= LATE_AFTER_S else TierState.GOOD
        return [replace(tier, state=state, saved_at=saved_at, age_s=age_s, late_after_s=LATE_AFTER_S)]

    @property
    def snapshot(self):
        return Snapshot(tuple(self.nodes.values()), tuple(self.jobs))

    def decide(self):
        snapshot = self.snapshot if self.fresh else None
        self.monitor.report(self.finding_store, snapshot, self.tiers, self.incidents, self.now)
        return super().decide()

    def told(self, minutes):
        """The subject, rule and status of each notification in that time."""
        news = (step.incident for step in of_type(self.passes(minutes, MINUTE), Notify))
        return [f"{it.subject.name} {it.rule} {it.status}" for it in news]

    def items(self, **more):
        inputs = AttentionInputs(self.now, None, self.snapshot, self.tiers, self.incidents, **more)
        return needs_attention(inputs).items


@pytest.fixture
def site():
    return Site(racks=1)


@pytest.mark.parametrize(
    ("afterwards", "note"), [([WORKING], "It no longer shows."), ([], "The job has left the queue.")]
)
def test_a_stall_is_told_once_and_outlasts_a_restart(site, afterwards, note):
    site.jobs = [stalled(1)]
    assert site.told(5) == []
    assert site.told(1) == ["1 run-stalled open"]
    site.crash()
    site.jobs = [stalled(1, NO_SUPERVISOR)]
    assert site.told(10) == []
    assert "starts a new supervisor" in site.incidents[0].runbook
    site.jobs = afterwards
    assert site.told(10) == ["1 run-stalled cleared"]
    assert site.incidents[0].note == note


def test_a_run_without_a_spare_is_told_which_nodes_would_help():
    site = Site(racks=3)
    site.jobs = [replace(stalled(1), nodes=("r1n01", "r2n01", "r2n02"), spare_nodes=("r2n02",))]
    for node in ("r1n02", "r1n05", "r2n03", "r3n01"):
        site.set(node, NodeState.DOWN)
    site.told(6)
    assert "where it has no spare: r1n[02,05]." in site.items()[0].next_step
    assert site.items()[0].next_step in site.incidents[0].runbook


def test_a_stall_does_not_grow_longer_while_the_engine_is_silent(site):
    site.jobs = [stalled(1)]
    assert site.told(1) == []
    site.fresh = False
    assert site.told(10) == []


def test_runs_that_stall_together_share_an_incident_and_end_no_other(site):
    site.saved_at = START
    site.jobs = [stalled(0)]
    assert site.told(6) == ["0 run-stalled open"]
    site.jobs = [stalled(number) for number in range(8)]
    assert site.told(6) == ["cluster run-stalled open"]
    own, shared = (incident.id for incident in site.incidents)
    assert [item.incident for item in site.items()] == [own, *[shared] * 7]


def test_a_stalled_run_stays_listed_when_its_incident_is_closed(site):
    site.saved_at = START
    site.jobs = [stalled(1)]
    site.told(6)
    [it] = site.incidents
    closed = HandlingEvent(
        kind=HandlingKind.CLOSED, subject="", incident=it.id, rule=it.rule, action=it.action, by="a", text=""
    )
    assert [item.title for item in site.items(handling={it.id: [closed]})] == ["Run 1 is stalled"]


def test_a_store_is_told_of_only_for_what_it_missed_while_a_job_ran(site):
    site.jobs = [WORKING]
    assert site.told(60) == [], "every new store is empty"
    site.saved_at = site.now
    site.told(1)
    site.jobs = []
    assert site.told(120) == [], "the run has finished"
    assert [item.title for item in site.items()] == ["The shared checkpoint store is late"]
    site.crash()
    assert site.told(10) == []
    site.jobs = [WORKING]
    assert site.told(25) == [], "the next job has had no time to miss one"
    assert site.told(5) == ["/near store-late open"]
    site.jobs = []
    site.crash()
    assert site.told(10) == [], "what that job did is still not in the store"
    site.saved_at = site.now
    assert site.told(1) == ["/near store-late cleared"]


@pytest.mark.parametrize(("state", "rule"), [(TierState.UNKNOWN, "unknown"), (TierState.EMPTY, "emptied")])
def test_a_late_store_that_gets_worse_is_not_said_to_be_mended(site, state, rule):
    site.jobs, site.saved_at = [WORKING], START - DAY
    assert site.told(6) == ["/near store-late open"]
    site.state = state
    assert site.told(6) == [f"/near store-{rule} open"]
    site.crash()
    assert site.told(10) == []
    site.state = None
    assert site.told(10) == [f"/near store-{rule} cleared"]


def test_a_late_store_is_told_of_though_every_other_listing_fails(site):
    site.jobs, site.saved_at, told = [WORKING], START - DAY, []
    for site.state in (None, TierState.UNKNOWN) * 6:
        told += site.told(1)
    assert told == ["/near store-late open"]


def test_a_failed_test_restore_is_told_of_even_if_the_store_is_idle_and_late(site):
    site.saved_at = START - DAY
    site.last_test = LastTest(False, "A file differs.", "step-1", datetime.fromtimestamp(START, UTC))
    assert site.told(1) == ["/near store-test-failed open"]
    site.last_test = replace(site.last_test, passed=True)
    assert site.told(1) == ["/near store-test-failed cleared"]
