"""Testing a run's nodes in pairs, when it cannot tell which of them is at fault. Nothing here does any I/O.

The tests delay a restart, so a run with --preflight makes them more readily than others. They follow:

- a crash or a hang in which no rank stands out, once until the run next makes progress. Without --preflight,
  the run first tries a plain restart;
- with --preflight, a lasting rise in the step time that no rank explains, if a spare is at hand and the stop
  loses no work.

`placement.pairing` chooses the pairs and reads their results.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from spareplan.control.supervisor.preflight import ANSWER_S, failure_of
from spareplan.control.supervisor.roster_edits import (
    RENDEZVOUS_PORTS,
    Transition,
    with_failed_tests,
    with_node_tests,
    without_blame,
)
from spareplan.control.supervisor.slowness import RISE
from spareplan.control.supervisor.state import RunState
from spareplan.engines.agent import PAIR_TEST_S
from spareplan.engines.runs.history import Cause, Interruption
from spareplan.engines.runs.roster import NodeTestRequest, PairRole, PairTests, Roster
from spareplan.engines.runs.spec import OnSwap
from spareplan.fleet.snapshot import NodeState
from spareplan.formats import hostlist
from spareplan.journal.events import NodeTestEvent, NodeTestKind, NodeTestOutcome, RunEventKind
from spareplan.placement import pairing
from spareplan.placement.pairing import NodePair, PairResult
from spareplan.system.words import count, duration, printable


def after_failure(run: RunState) -> Transition | None:
    """Begin the tests for a crash or a hang that no rank explains, if they could tell anything new."""
    crash, last = run.roster.crash, run.roster.last_failure
    if not crash or crash.pairs_tested or (last and last.pairs_tested) or not _are_possible(run):
        return None
    if last is None and not run.spec.preflight:
        return None
    reason = "No node stands out in this failure, so the run tests its nodes in pairs."
    return Transition(RunEventKind.TEST, reason, with_node_tests(run, pairs=PairTests()))


def next_step(run: RunState) -> Transition | None:
    """The next change that the tests call for."""
    if (pairs := run.roster.node_tests.pairs) is None:
        return _after_slowdown(run)
    requests = run.roster.node_tests.requests
    if not pairs.round:
        return None if run.running or not run.answered(run.assigned_ranks) else _first_round(run)
    if gone := [each.node for each in requests if not run.has_node_of(each)]:
        reason = f"The pair tests are called off, since the run has lost {hostlist.compress(gone)}."
        return Transition(RunEventKind.TEST, reason, with_node_tests(run, pairs=None, requests=()))
    for request in requests:
        if (report := run.answer_to(request)) and report.status == os.EX_UNAVAILABLE:
            said = printable(report.line)
            reason = f"Pair tests need PyTorch, so this run makes none. On {request.node}: {said}"
            return Transition(RunEventKind.NOTICE, reason, _over(run, can_test_pairs=False))
    results = [_result(run, *each) for each in zip(requests[::2], requests[1::2], strict=True)]
    if None in results:
        return None
    finished = tuple(filter(None, results))
    return _second_round(run, finished) if pairs.round == 1 else _verdict(run, pairs.first_round, finished)


def _are_possible(run: RunState) -> bool:
    is_allowed = run.spec.on_swap is OnSwap.RESTART and not run.spec.no_pair_tests
    return is_allowed and run.roster.node_tests.can_test_pairs and len(_racks(run)) >= pairing.FEWEST_NODES


def _after_slowdown(run: RunState) -> Transition | None:
    """A slowdown that the tests have not explained is the program's own, until steps slow down further."""
    step_s = run.unexplained_step_s
    if not step_s or step_s < RISE * run.roster.node_tests.tested_step_s or not run.running:
        return None
    has_spare = any(run.state(node) is NodeState.UP for node in run.idle)
    if not (run.spec.preflight and has_spare and run.can_stop_without_loss and _are_possible(run)):
        return None
    reason = "No rank explains the slow steps, so the run will test its nodes in pairs."
    return Transition(
        RunEventKind.TEST, reason, with_node_tests(run, pairs=PairTests(), tested_step_s=step_s)
    )


def _racks(run: RunState) -> dict[str, str]:
    """The rack of each node that can take part."""
    nodes = (node for node in run.held if run.keeps_an_agent(node) and run.has_agent(node))
    return {node: run.seen.rack(node) for node in nodes if run.state(node) is NodeState.UP}


def _first_round(run: RunState) -> Transition:
    if len(racks := _racks(run)) < pairing.FEWEST_NODES:
        return Transition(RunEventKind.TEST, "Too few nodes are left for pair tests.", _over(run))
    pairs = pairing.first_pairs(racks)
    roster = with_node_tests(run, pairs=PairTests(1), requests=tuple(_requests(run, pairs)))
    return Transition(RunEventKind.TEST, f"Testing {count(len(pairs), 'pair')} of nodes.", roster)


def _second_round(run: RunState, first_round: tuple[PairResult, ...]) -> Transition:
    racks = _racks(run) | {node: run.seen.rack(node) for each in first_round for node in each.nodes}
    if not (pairs := pairing.second_pairs(racks, first_round)):
        return _verdict(run, first_round, ())
    roster = with_node_tests(run, pairs=PairTests(2, first_round), requests=tuple(_requests(run, pairs)))
    nodes = tuple(node for node, _ in pairs)
    reason = f"Testing {hostlist.compress(nodes)} with nodes from pairs that did well."
    return Transition(RunEventKind.TEST, reason, roster, nodes)


def _requests(run: RunState, pairs: Sequence[NodePair]) -> Iterator[NodeTestRequest]:
    """The two requests of each pair, side by side. Pairs may share a host, so each has a port of its own."""
    serial = run.roster.serial + 1
    first_port = zlib.crc32(f"{run.spec.id}/{serial}".encode())
    for index, pair in enumerate(pairs):
        address = run.seen.addresses.get(pair[0], pair[0])
        port = RENDEZVOUS_PORTS[(first_port + index) % len(RENDEZVOUS_PORTS)]
        for rank, node in enumerate(pair):
            yield NodeTestRequest(node, run.held[node], serial, run.seen.at, PairRole(rank, address, port))


def _result(run: RunState, *requests: NodeTestRequest) -> PairResult | None:
    """None while the pair is at work. One node's failure ends it, since the other would only wait."""
    first, second = (each.node for each in requests)
    result = PairResult((first, second), run.seen.rack(first) == run.seen.rack(second))
    reports = {each.node: report for each in requests if (report := run.answer_to(each))}
    for node, report in reports.items():
        if report.times is None:
            return replace(result, failure=f"on {node} it {failure_of(report) or 'printed no times'}")
    if len(reports) == len(requests):
        times = [report.times for report in reports.values() if report.times]
        return replace(
            result,
            product_s=max(each.product_s for each in times),
            all_reduce_s=max(each.all_reduce_s for each in times),
            noise_s=max(each.noise_s for each in times),
        )
    if (waited_s := run.seen.at - requests[0].asked_at) >= PAIR_TEST_S + ANSWER_S:
        return replace(result, failure=f"it gave no result in {duration(waited_s)}")
    return None


def _verdict(
    run: RunState, first_round: Sequence[PairResult], second_round: Sequence[PairResult]
) -> Transition:
    at_fault, bad = pairing.at_fault(first_round, second_round), pairing.complaints(first_round, first_round)
    events = tuple(_events(run, first_round, second_round, at_fault))
    if not at_fault:
        unsettled = [each.node for each in events if each.outcome is NodeTestOutcome.UNKNOWN]
        reason = "The pair tests found no node at fault."
        if unsettled:
            pair, complaint = next(iter((bad or pairing.complaints(second_round, first_round)).items()))
            reason = (
                f"So many pairs did badly that the tests name no node, and the cause may be one that "
                f"{hostlist.compress(unsettled)} share, such as the network. "
                f"The pair of {pair[0]} and {pair[1]} {complaint}."
            )
        return Transition(RunEventKind.TEST, reason, _over(run), node_tests=events)
    partners = {each.nodes[0]: each.nodes[1] for each in second_round}
    reasons = {
        node: f"its pair test with {partners[node]}, a sound node, {why}" for node, why in at_fault.items()
    }
    # A node that is only slow keeps its rank until there is another, as a draining one does.
    unusable = [each.nodes[0] for each in second_round if each.failure and each.nodes[0] in at_fault]
    nodes, roster = tuple(at_fault), _over(run, tested_step_s=0.0)
    blamed = next((node for node in nodes if node in run.assigned_nodes), None)
    roster = with_failed_tests(
        replace(run, roster=without_blame(roster) if blamed else roster), reasons, unusable
    )
    reason = " ".join(f"Keeping {node} out of the run, since {why}." for node, why in reasons.items())
    interruption = Interruption(Cause.BAD_NODE, blamed, reason) if blamed else None
    return Transition(RunEventKind.EXCLUDE, reason, roster, nodes, interruption, node_tests=events)


def _over(run: RunState, **changes: float | bool) -> Roster:
    """The roster once the tests have ended, in which a failure is not tested for again."""
    roster = with_node_tests(run, pairs=None, requests=(), **changes)
    return replace(roster, crash=roster.crash and replace(roster.crash, pairs_tested=True))


def _events(
    run: RunState,
    first_round: Sequence[PairResult],
    second_round: Sequence[PairResult],
    at_fault: Mapping[str, str],
) -> Iterator[NodeTestEvent]:
    """A node has passed if any of its pairs was good."""
    results = [*first_round, *second_round]
    bad = pairing.complaints(results, first_round)
    pairs_of: dict[str, list[NodePair]] = {}
    for result in results:
        for node in result.nodes:
            pairs_of.setdefault(node, []).append(result.nodes)
    for node, pairs in pairs_of.items():
        peers = tuple(other for pair in pairs for other in pair if other != node)
        outcome, what = NodeTestOutcome.PASSED, "passed its pair test"
        if all(pair in bad for pair in pairs):
            last = f"With {peers[-1]}, it {bad[pairs[-1]]}"
            outcome, what = NodeTestOutcome.UNKNOWN, f"was in no good pair, like many other nodes. {last}"
            if node in at_fault:
                outcome, what = NodeTestOutcome.FAILED, f"failed its pair tests. {last}"
        yield NodeTestEvent(
            kind=NodeTestKind.PAIR_TEST,
            node=node,
            outcome=outcome,
            peers=peers,
            text=f"{node} {what}.",
            at=run.seen.at,
            key=run.roster.node_tests.requests[0].serial,
        )
