"""The decisions about preflight commands, pair tests and probation, with agents that are played."""

import random
from dataclasses import replace

import pytest

from spareplan.control.supervisor.notices import notices, stall_reason
from spareplan.control.supervisor.probation import ProbationTracker
from spareplan.control.supervisor.state import Hang
from spareplan.control.supervisor.transitions import next_transitions
from spareplan.engines.runs.detail import NodeTestReport, PairTimes
from spareplan.engines.runs.spec import OnSwap
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import NodeTestEvent, NodeTestKind, NodeTestOutcome, node_down, node_up
from spareplan.placement.probation import Probation
from spareplan.system.units import DAY, HOUR
from tests.control.supervisor.model import ECHO, Model
from tests.labs.started import wait_until

EVERY_NODE = {f"r{rack}n{node:02d}" for rack in (1, 2, 3) for node in range(1, 19)}


class Proving(Model):
    """Its agents fail the preflight command on the `bad` nodes, and give no answer on the `busy` ones."""

    def __init__(self, bad=(), preflight="check", racks=1, nodes_per_rack=12, **more):
        super().__init__(racks, nodes_per_rack, preflight=preflight, **more)
        self.bad, self.busy, self.slow, self.broken = set(bad), set(), set(), set()
        self.pair_status, self.probation, self.step_s = 0, Probation(), 0.0
        self.preflights, self.pairs, self.events, self.ever_held, self.passed = [], [], [], set(), set()

    def situation(self):
        return replace(super().situation(), probation=self.probation, unexplained_step_s=self.step_s)

    def supervise(self, most=1000):
        changes = list(next_transitions(self.situation()))[:most]
        self.events += [event for change in changes for event in change.node_tests]
        self.ever_held |= self.held
        return super().supervise(most)

    def obey(self, *nodes):
        earlier = {key: report.detail.node_test for key, report in self.reports.items()}
        self.ledger.schedule(self.at)
        super().obey(*nodes)
        requests = {(each.allocation, each.node): each for each in self.roster.node_tests.requests}
        starting = {post.node for post in self.roster.posts if post.running}
        for key in (key for key in self.node_keys() if key in self.reports and key[1] not in self.dark):
            answer, request = earlier.get(key) or NodeTestReport(0), requests.get(key)
            is_free = key[1] not in self.busy | starting and (not nodes or key[1] in nodes)
            if request and request.serial != answer.serial and is_free:
                assert key[1] not in dict(self.working()).values(), "a test ran beside a worker"
                answer = self._pair_test(request) if request.pair else self._preflight(request)
            report = self.reports[key]
            self.reports[key] = replace(report, detail=replace(report.detail, node_test=answer))
        if self.spec.preflight:
            assert self.passed >= set(self.nodes), "a worker runs on a node that never passed"

    def _preflight(self, request):
        self.preflights.append(request.node)
        if request.node in self.bad:
            self.passed.discard(request.node)
            return NodeTestReport(request.serial, 1, line="GPU 3 is missing")
        self.passed.add(request.node)
        return NodeTestReport(request.serial)

    def _pair_test(self, request):
        pair = {each.node for each in self.roster.node_tests.requests if each.pair.port == request.pair.port}
        if not request.pair.rank:
            self.pairs.append(pair)
        if self.pair_status or pair & self.broken:
            return NodeTestReport(request.serial, self.pair_status or 1, line="it went wrong")
        return NodeTestReport(request.serial, times=PairTimes(1.0, 2.0 if pair & self.slow else 1.0, 0.0))

    @property
    def held(self):
        return {node for _, node in self.node_keys()}

    @property
    def nodes(self):
        return [node for _, node in self.working()]

    def after(self, seconds):
        self.at += seconds
        return self.settle()

    def outcomes(self, kind, outcome):
        return sorted({each.node for each in self.events if (each.kind, each.outcome) == (kind, outcome)})

    def all_time_out(self):
        """Every rank ends with an error that only says that a peer is gone."""
        return self.crash(0, ECHO)


def test_a_node_that_fails_gets_no_worker_and_is_replaced():
    run = Proving(bad=["r1n02"]).settle()

    assert run.nodes == ["r1n01", "r1n05", "r1n03", "r1n04"]
    assert run.held == {"r1n01", "r1n03", "r1n04", "r1n05", "r1n06", "r1n07"}
    assert run.outcomes("preflight", "failed") == ["r1n02"]
    assert (run.roster.generation, run.causes()) == (1, [])


def test_sound_nodes_are_tested_once_and_only_spares_again():
    run = Proving().settle()
    assert sorted(run.preflights) == sorted(run.held)

    run.after(HOUR - 1)
    assert len(run.preflights) == 6
    run.after(1)

    assert run.preflights[6:] == ["r1n05", "r1n06"]
    assert (run.roster.excluded, run.roster.generation, len(run.ever_held)) == ((), 1, 6)


def test_a_run_without_a_preflight_command_tests_nothing_after_one_failure():
    run = Proving(preflight=None).settle().all_time_out().after(DAY)

    assert (run.roster.generation, run.roster.node_tests, run.events) == (2, Model().roster.node_tests, [])


@pytest.mark.parametrize("spares", [1, 2, 4])
def test_spares_that_go_bad_are_replaced_while_the_workers_go_on(spares):
    run = Proving(spares=spares).settle()
    run.bad = run.held - set(run.nodes)

    run.after(HOUR)

    assert not run.held & run.bad
    assert (len(run.held), run.roster.generation) == (4 + spares, 1)


def test_a_swap_does_not_wait_for_a_spare_that_is_being_tested_again():
    run = Proving(spares=1).settle()
    run.busy = {"r1n05"}
    run.after(HOUR).fail("r1n01")

    assert run.settle().nodes[0] == "r1n05"
    assert "r1n05" not in [each.node for each in run.roster.node_tests.requests]


def test_a_rank_waits_for_the_first_new_node_that_passes():
    run = Proving(spares=0).settle()
    run.bad = run.busy = {"r1n05"}
    run.fail("r1n01")
    assert stall_reason(run.settle().situation()) == "the preflight command has yet to pass on r1n05"

    run.busy = set()

    assert run.settle().nodes[0] == "r1n06"
    assert not any("r1n05 in rack1 takes" in line for line in run.said)


def test_a_draining_node_works_on_until_its_replacement_has_passed():
    run = Proving(spares=0).settle()
    run.busy = {"r1n05"}
    run.drain("r1n01")
    assert run.settle().after(60).nodes[0] == "r1n01"

    run.busy = set()

    assert run.settle().after(60).nodes[0] == "r1n05"


def test_a_node_that_never_answers_has_failed():
    run = Proving()
    run.busy = {"r1n02"}
    assert run.settle().after(600).nodes == []

    assert "r1n05" in run.after(121).nodes
    assert "gave no result" in run.roster.excluded[0].reason


@pytest.mark.parametrize("shape", [{}, {"slice": 1, "spares": 0}, {"one_allocation": True}])
def test_a_command_that_fails_everywhere_ends_the_run_on_its_first_nodes(shape):
    run = Proving(bad=EVERY_NODE, **shape).settle()

    assert run.roster.ending.status == 2
    assert "ended with status 1: GPU 3 is missing" in run.roster.ending.reason
    assert len(run.preflights) == len(run.ever_held) == run.spec.workers + run.spec.spares
    assert {each.outcome for each in run.events} == {"unknown"}, "no node is put on probation for it"
    assert not run.held


def test_a_command_that_passes_on_one_node_alone_ends_the_run_too():
    run = Proving(bad=EVERY_NODE - {"r1n01"}).settle()

    assert "failed on 5 of the 6 nodes" in run.roster.ending.reason
    assert len(run.ever_held) == 6


def test_a_command_that_breaks_later_costs_two_nodes_and_stops_no_worker():
    run = Proving(nodes_per_rack=18).settle()
    run.bad = EVERY_NODE
    for _ in range(10):
        run.after(HOUR)

    assert (len(run.ever_held), len(run.nodes), run.roster.generation) == (8, 4, 1)
    assert "so it may be broken" in dict(notices(run.situation())).popitem()[1]

    run.bad = set()
    run.after(300).fail("r1n01")
    assert run.settle().nodes[0] == "r1n07"


def test_a_command_that_has_broken_ends_the_run_once_a_rank_needs_a_node():
    run = Proving(nodes_per_rack=18).settle()
    run.bad = EVERY_NODE
    run.after(HOUR).fail("r1n01")

    assert "failed on all" in run.settle().roster.ending.reason
    assert len(run.ever_held) <= 9


def test_many_bad_nodes_in_a_row_are_told_from_a_broken_command_by_the_workers_nodes():
    run = Proving(spares=0).settle()
    run.bad = {"r1n05", "r1n06", "r1n07", "r1n08"}
    run.fail("r1n01")

    assert run.settle().nodes[0] == "r1n09"
    assert run.outcomes("preflight", "failed") == sorted(run.bad)


@pytest.mark.parametrize("is_repaired", [True, False])
def test_a_node_that_failed_comes_back_after_its_repair_or_a_day(is_repaired):
    run = Proving(bad=["r1n05"], nodes_per_rack=5, spares=1).settle()
    run.bad = set()
    assert "r1n05" not in run.after(DAY / 2).held

    if is_repaired:
        run.probation = Probation(repaired_at={"r1n05": run.at})

    assert "r1n05" in run.after(1 if is_repaired else DAY / 2).after(5).held
    assert run.preflights.count("r1n05") == 2


def test_a_whole_request_keeps_its_place_until_the_node_that_it_excludes_would_start_the_run():
    run = Proving(bad=["r1n02"], nodes_per_rack=4, spares=0, one_allocation=True).settle()
    run.bad, (request,) = set(), run.ledger.entries
    run.fail("r1n01")
    assert run.after(DAY).ledger.entries == [request]

    run.repair("r1n01")

    assert len(run.settle().nodes) == 4


@pytest.mark.parametrize("seed", range(30))
def test_no_worker_starts_on_an_unproven_node_whatever_fails_and_whenever_the_supervisor_dies(seed):
    dice = random.Random(seed)
    run = Proving(racks=3, nodes_per_rack=8, on_swap=dice.choice(list(OnSwap)))
    for _ in range(60):
        node = dice.choice(sorted(run.ledger.nodes))
        if dice.random() < 0.05:
            run.bad.add(node)
        dice.choice([run.fail, run.drain, *[run.repair] * 8])(node)
        run.at += dice.choice([0.1, 5, HOUR])
        run.obey(*dice.sample(sorted(run.ledger.nodes), 16))
        run.supervise(dice.randint(1, 4))
    for node in run.ledger.nodes:
        run.repair(node)
    run.bad = set()

    assert len(run.after(DAY).after(300).after(5).nodes) == 4, run.said[-20:]


@pytest.mark.parametrize("fault", ["slow", "broken"])
@pytest.mark.parametrize("rank", range(8))
def test_pair_tests_find_the_one_node_among_eight_and_use_no_retry(fault, rank):
    run = Proving(slice=8, spares=1, retries=0).settle()
    node = run.node(rank)
    setattr(run, fault, {node})

    run.all_time_out()

    assert run.node(rank) == "r1n09"
    assert (len(run.nodes), run.causes()) == (8, [("bad-node", node)])
    assert run.outcomes("pair-test", "failed") == [node]
    assert len(run.outcomes("pair-test", "passed")) == 8
    assert len(run.pairs) == 4 + 3


@pytest.mark.parametrize("fault", ["slow", "broken"])
def test_without_a_preflight_command_pair_tests_follow_a_restart_that_did_not_help(fault):
    run = Proving(preflight=None, slice=8, spares=1).settle()
    setattr(run, fault, {"r1n03"})
    assert run.all_time_out().pairs == []

    run.all_time_out().after(5)

    assert run.outcomes("pair-test", "failed") == ["r1n03"]
    assert (run.node(2), len(run.nodes), run.preflights) == ("r1n09", 8, [])


def test_without_a_preflight_command_a_slowdown_stops_no_worker():
    run = Proving(preflight=None).settle().after(100)
    run.step_s, run.saved_at = 2.0, run.at

    assert (run.settle().after(5).pairs, run.roster.generation) == ([], 1)


def test_pair_tests_follow_a_hang_in_which_no_rank_differs():
    run = Proving().settle()
    run.broken, run.hang = {"r1n03"}, Hang(1, -1, "It is hung.")

    assert run.settle().causes() == [("bad-node", "r1n03")]


def test_pair_tests_of_sound_nodes_blame_none_and_are_not_repeated_until_there_is_progress():
    run = Proving().settle().all_time_out().all_time_out()
    assert (len(run.pairs), run.roster.retries, run.roster.excluded) == (3, 2, ())

    run.train(1, 50)
    run.settle().all_time_out()

    assert len(run.pairs) == 6
    assert {each.outcome for each in run.events} == {"passed"}


def test_a_run_that_declines_pair_tests_only_restarts():
    run = Proving(no_pair_tests=True).settle()
    run.broken = {"r1n03"}

    run.all_time_out().all_time_out().after(5)

    assert (run.pairs, run.roster.retries, run.roster.excluded) == ([], 2, ())


def test_an_error_of_the_programs_own_starts_no_pair_test():
    run = Proving().settle().crash(1, "Traceback (most recent call last):\nKeyError: 'labels'\n")

    assert (run.pairs, run.roster.generation) == ([], 2)


def test_when_every_pair_fails_no_node_is_blamed():
    run = Proving().settle()
    run.pair_status = 1

    run.all_time_out()

    assert (run.roster.excluded, run.roster.retries) == ((), 1)
    assert len(run.outcomes("pair-test", "unknown")) == 6


def test_without_pytorch_the_run_says_so_once_and_goes_on():
    run = Proving().settle()
    run.pair_status = 69
    run.all_time_out().train(1, 50)
    run.settle().all_time_out()

    assert sum("need PyTorch" in line for line in run.said) == 1
    assert (run.roster.generation, run.outcomes("pair-test", "failed")) == (3, [])


def test_a_node_that_dies_during_the_tests_does_not_condemn_its_partner():
    run = Proving().settle()
    run.busy = {"r1n01", "r1n02"}
    run.all_time_out().fail("r1n01")

    assert run.settle().nodes == ["r1n05", "r1n02", "r1n03", "r1n04"]
    assert run.roster.excluded == ()


def test_a_slow_node_with_no_spare_keeps_its_rank_until_there_is_one():
    run = Proving(nodes_per_rack=5, spares=0)
    run.fail("r1n05")
    run.settle().slow = {"r1n02"}
    assert "r1n02" in run.all_time_out().nodes

    run.repair("r1n05")

    assert run.settle().after(5).nodes[1] == "r1n05"


def slowed_down(slow):
    run = Proving().settle().after(100)
    run.slow, run.step_s = slow, 2.0
    assert run.after(100).pairs == [], "a stop would lose the work since the last save"
    run.saved_at = run.at
    return run.settle().after(5)


def test_a_slowdown_that_no_rank_explains_is_tested_for_after_a_save():
    run = slowed_down({"r1n04"})

    assert run.causes()[0] == ("bad-node", "r1n04")
    assert "r1n04" not in run.nodes


def test_a_slowdown_of_the_programs_own_costs_one_restart():
    run = slowed_down(set())
    run.saved_at = run.at

    assert run.settle().after(5).causes() == [("slow", None)]
    assert (len(run.nodes), run.roster.generation, run.roster.excluded) == (4, 2, ())


@pytest.mark.parametrize(
    ("repaired_days_ago", "order"),
    [
        ({}, ["r1n05", "r1n06", "r1n07"]),
        ({"r1n05": 0.5}, ["r1n06", "r1n07", "r1n05"]),
        ({"r1n05": 0.5, "r1n06": 9, "r1n07": 3}, ["r1n06", "r1n07", "r1n05"]),
        ({"r1n05": 15}, ["r1n05", "r1n06", "r1n07"]),
    ],
)
def test_the_spare_that_was_repaired_last_is_used_last_but_is_used(repaired_days_ago, order):
    run = Proving(preflight=None, nodes_per_rack=7, spares=3).settle()
    run.probation = Probation({node: -days * DAY for node, days in repaired_days_ago.items()})
    for node in ("r1n01", "r1n02", "r1n03"):
        run.fail(node)
        run.settle()

    assert run.nodes[:3] == order


def test_a_node_on_probation_starts_as_a_spare():
    run = Proving(preflight=None)
    run.probation = Probation(failed_test_at={"r1n02": -HOUR})

    assert run.settle().nodes == ["r1n01", "r1n03", "r1n04", "r1n05"]


def test_probation_comes_from_the_journals_recent_repairs_and_failed_tests_alone(tmp_path):
    journal, now = JournalDatabase(tmp_path / "journal"), 100 * DAY
    tests = (
        NodeTestEvent(kind=NodeTestKind.PREFLIGHT, node=str(outcome), outcome=outcome, text="", at=now - HOUR)
        for outcome in NodeTestOutcome
    )
    often_long_ago = (node_up("old", day * DAY) for day in range(50))
    journal.add([*tests, *often_long_ago, node_down("down", "", now - 5), node_up("repaired", now - DAY)])
    tracker = ProbationTracker(journal)

    wait_until(lambda: tracker.current(["old"], now).repaired_at, "the journal to be read")

    assert tracker.current(["old"], now) == Probation({"repaired": now - DAY}, {"failed": now - HOUR})
