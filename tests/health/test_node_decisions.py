from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spareplan.fleet.snapshot import NodeState, Snapshot
from spareplan.health.decisions.incidents import IncidentStatus, LastReturn
from spareplan.health.decisions.inputs import CommandOutcome
from spareplan.health.decisions.steps import (
    DrainNodes,
    Notify,
    RepairCommand,
    RequestSave,
    ResumeNodes,
    RunCommand,
)
from spareplan.health.drain_reasons import DrainReason, RepairStage, parse_drain_reason
from spareplan.health.findings import Action, Subject, SubjectKind
from spareplan.health.sources.alertmanager import judge_alerts, parse_webhook
from spareplan.health.sources.metrics import MetricHistory
from spareplan.health.sources.progress import FlappingSource, JobProgress, judge_progress
from tests.health.world import CDU, RULES, START, World, acts, gpu_scrape, of_type, samples

FATAL_149 = "149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6 0x0)"
FATAL_145 = "145, RLW_SRC_TRACK Fatal XC0 i0 Link 03 (0x00000007 0x0)"
NEEDS_RESET = "154, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)"


def commands(world):
    return [command.value for _, command in world.ran]


def test_a_gpu_fault_is_drained_then_reset_once_empty_then_tested_and_returned():
    world = World()
    world.run_job("7", ["r1n01"])
    world.logs("r1n01", "119, Timeout")
    assert [type(step) for step in acts(world.passes(5))] == [DrainNodes]
    assert "Xid 119" in world.nodes["r1n01"].reason
    world.jobs.clear()
    assert [type(step) for step in acts(world.passes(9))] == [RunCommand, RunCommand, ResumeNodes]
    assert (commands(world), world.out) == (["reset", "test"], [])
    assert [incident.status for incident in world.incidents] == [IncidentStatus.RETURNED]
    assert world.passes(3) == []


def test_a_rebooted_node_is_tested_only_after_its_grace():
    world = World()
    world.logs("r1n01", "79, GPU has fallen off the bus.")
    world.passes(20)
    assert commands(world) == ["reboot"]
    world.passes(20)
    assert (commands(world), world.out) == (["reboot", "test"], [])


def test_a_failing_test_moves_from_reset_to_reboot_to_inspection():
    world = World()
    world.results[RepairCommand.TEST] = CommandOutcome.FAILED
    world.logs("r1n01", "119, Timeout")
    steps = world.passes(20, apart_s=60)
    assert commands(world) == ["reset", "test", "reboot", "test"]
    assert parse_drain_reason(world.nodes["r1n01"].reason).action is Action.INSPECT
    assert of_type(steps, Notify)[-1].incident.runbook.startswith("Inspect")


def test_a_fault_that_returns_goes_to_inspection():
    world = World()
    world.logs("r1n01", "119, Timeout")
    world.passes(8)
    world.logs("r1n01", "119, Timeout")
    world.passes(8)
    assert (commands(world), world.out) == (["reset", "test"], ["r1n01"])
    assert (world.incidents[-1].action, world.incidents[-1].status) == (
        Action.INSPECT,
        IncidentStatus.WAITING,
    )


def test_without_the_sites_commands_a_node_waits_for_a_person_who_may_return_it():
    world = World(commands=frozenset())
    world.logs("r1n01", "119, Timeout")
    world.passes(5)
    assert world.incidents[0].note == "The site has given no reset command."
    world.set("r1n01", NodeState.UP)
    assert not acts(world.passes(5))
    assert world.incidents[0].status is IncidentStatus.RETURNED


@pytest.mark.parametrize(("signals", "out"), [((), []), (("no-data",), ["r1n01"])])
def test_without_a_test_a_node_returns_only_on_good_signals(signals, out):
    world = World(commands=frozenset({RepairCommand.RESET}))
    world.logs("r1n01", "119, Timeout")
    world.shows("r1n01", *signals)
    world.passes(10, apart_s=300)
    assert world.out == out


@pytest.mark.parametrize("line", ["13, Graphics Exception", "31, MMU Fault", "43, stopped", "94, Contained"])
def test_an_applications_own_fault_never_drains(line):
    world = World()
    world.logs("r1n01", line)
    assert world.passes(3, apart_s=600) == []


def test_a_condition_drains_only_once_it_has_lasted():
    world = World()
    world.shows("r1n01", "rail-lost")
    assert world.passes(6) == []
    world.passes()
    assert world.out == ["r1n01"]


@pytest.mark.parametrize("reporting", [1, 54])
def test_nvlink_down_for_one_poll_after_boot_drains_nothing(reporting):
    world = World()
    nodes = list(world.nodes)[:reporting]
    for node in nodes:
        world.booted_at[node] = world.now - 60
        world.shows(node, "dcgm-health")
        world.logs(node, "74, NVLink: link down")
    steps = world.passes()
    for node in nodes:
        world.shows(node)
    assert steps + world.passes(4, apart_s=300) == []


def test_a_condition_that_outlasts_the_grace_after_boot_drains():
    world = World()
    world.booted_at["r1n01"] = world.now
    world.shows("r1n01", "rail-lost")
    assert world.passes(5, apart_s=60) == []
    assert of_type(world.passes(), DrainNodes)


@pytest.mark.parametrize("cause_is_late", [False, True])
def test_one_fatal_149_and_a_rack_of_145s_is_one_incident_and_one_suspect(cause_is_late):
    world = World()
    peers = world.rack("rack1")[1:]
    for node in peers:
        world.logs(node, FATAL_145)
        world.logs(node, NEEDS_RESET)
    steps = world.passes(2 if cause_is_late else 0)
    world.logs("r1n01", FATAL_149)
    steps += world.passes(4)
    world.crash()
    steps += world.passes(10, apart_s=300)
    assert [step.nodes for step in of_type(steps, DrainNodes)] == [("r1n01",)]
    assert [(it.subject.name, list(it.nodes)) for it in world.incidents] == [("r1n01", peers)]


@pytest.mark.parametrize(("is_remembered", "out"), [(True, []), (False, ["r1n01", "r1n02"])])
def test_a_fault_and_its_echo_that_are_still_in_the_logs_were_answered_by_a_repair_long_ago(
    is_remembered, out
):
    world = World(commands=frozenset())
    world.logs("r1n01", "79, GPU has fallen off the bus.")
    world.logs("r1n02", FATAL_145)
    if is_remembered:
        spreading = next(name for name, rule in RULES.by_name.items() if rule.spreads)
        world.last_returns[Subject(SubjectKind.NODE, "r1n01")] = LastReturn(START + 600, spreading, START)
    world.now += 300 * 86400
    world.passes(5)
    assert world.out == out


def test_a_fatal_145_in_another_rack_is_its_own_fault():
    world = World(commands=frozenset())
    world.logs("r1n01", FATAL_149)
    world.logs("r2n01", FATAL_145)
    world.passes(5)
    assert world.out == ["r1n01", "r2n01"]


def test_a_breaker_reset_after_ten_nodes_failed_and_recovered_does_nothing():
    world = World(most_drained=0)
    failed = world.rack("rack1")[:10]
    for node in failed:
        world.shows(node, "rail-lost")
    steps = world.passes(3, apart_s=60)
    assert [(it.incident.topic, it.incident.status) for it in of_type(steps, Notify)] == [
        ("breaker", IncidentStatus.HELD)
    ]
    for node in failed:
        world.shows(node)
    world.policy = replace(world.policy, most_drained=1)
    assert not acts(steps + world.passes(3))
    assert all(incident.closed for incident in world.incidents)


def test_the_breaker_holds_drains_and_never_an_emergency_checkpoint():
    world = World(most_drained=0)
    world.run_job("7", ["r1n01"])
    world.shows("r1n01", "leak")
    assert [(type(step), step.job) for step in acts(world.passes(3))] == [(RequestSave, "7")]


@pytest.mark.parametrize("first", ["admin", "spareplan"])
def test_an_admins_reason_is_untouched_and_the_node_stays_out(first):
    world = World()
    world.run_job("7", ["r1n01"])
    world.shows("r1n01", "double-bit-errors")
    world.passes(3 if first == "spareplan" else 0, apart_s=60)
    reason = f"{world.nodes['r1n01'].reason} ticket 4711".strip()
    world.set("r1n01", NodeState.DRAINING, reason)
    world.jobs.clear()
    steps = world.passes(3, apart_s=60)
    world.shows("r1n01")
    assert not acts(steps + world.passes(5, apart_s=600))
    assert (world.out, world.nodes["r1n01"].reason) == (["r1n01"], reason)


def test_while_the_engine_hangs_nothing_is_drained():
    world = World()
    world.logs("r1n01", "79, GPU has fallen off the bus.")
    world.fresh = False
    steps = world.passes(3)
    assert not acts(steps)
    assert "unknown" in of_type(steps, Notify)[0].incident.note
    world.fresh = True
    assert of_type(world.passes(), DrainNodes)


def test_the_same_fault_on_every_idle_node_is_an_alert_and_no_drain():
    world = World()
    world.run_job("7", list(world.nodes)[4:])
    for node in list(world.nodes)[:4]:
        world.shows(node, "row-remap-failure")
    steps = world.passes(3)
    assert not acts(steps)
    assert ["r1n[01-04]" in step.incident.note for step in of_type(steps, Notify)] == [True]


@pytest.mark.parametrize("line", ["119, Timeout", "79, GPU has fallen off the bus."])
@pytest.mark.parametrize("stop_after", range(1, 9))
def test_a_controller_that_stops_between_acting_and_recording_acts_once(line, stop_after):
    world, taken = World(), []
    world.logs("r1n01", line)
    for _ in range(60):
        for step in world.decide():
            world.carry_out(step)
            taken.append(step)
            if len(taken) == stop_after:
                world.crash()
                break
            world.done.add(step.key)
        world.now += 60
    assert len(of_type(taken, DrainNodes)) == len(of_type(taken, ResumeNodes)) == 1
    assert len([command for command in commands(world) if command != "test"]) == 1
    assert [incident.status for incident in world.incidents] == [IncidentStatus.RETURNED]


def test_a_drain_by_the_nodes_own_check_is_adopted_from_its_reason_alone():
    world, node = World(), Subject(SubjectKind.NODE, "r1n01")
    mark = DrainReason(
        node, int(START), "xid-reset", Action.RESET, "Xid 119", RepairStage.DRAINED, int(START)
    )
    world.set("r1n01", NodeState.DRAINING, str(mark))
    world.passes(5)
    assert (commands(world), world.out, len(world.incidents)) == (["reset", "test"], [], 1)


def test_a_gauge_that_still_reads_79_after_the_repair_drains_no_second_time():
    world, history, steps = World(), MetricHistory("r1n01"), []
    for poll in range(40):
        if poll == 25:
            world.crash()
            history = MetricHistory("r1n01")
        scrape = gpu_scrape(poll, XID_ERRORS=79 if poll else 0)
        world.polled["dcgm"] = history.judge(samples(scrape), RULES, world.now)
        steps += world.passes(apart_s=60)
    assert (len(of_type(steps, DrainNodes)), commands(world), world.out) == (1, ["reboot", "test"], [])


def test_a_node_that_drops_out_five_times_is_reported_as_flapping_and_left_alone():
    world, source, steps = World(), FlappingSource(), []
    world.run_job("7", ["r1n01"])
    for state in [NodeState.UNKNOWN, NodeState.UP] * 5:
        world.set("r1n01", state)
        world.polled["engine"] = source.judge(Snapshot(tuple(world.nodes.values())), RULES, world.now)
        steps += world.passes(apart_s=45)
    assert not acts(steps)
    assert ["flapping" in step.reason for step in of_type(steps, Notify)] == [True]


def test_a_job_without_progress_is_reported_as_hung():
    world, long_ago = World(), START - 3600
    jobs = [
        JobProgress("hung", long_ago, long_ago),
        JobProgress("working", long_ago, START - 60),
        JobProgress("restarted", START - 60, long_ago),
        JobProgress("saves-rarely", long_ago, long_ago, usual_gap_s=3000),
        JobProgress("silent", long_ago, None),
    ]
    world.polled["jobs"] = judge_progress(jobs, RULES, world.now)
    steps = world.passes(2)
    assert [step.incident.subject for step in of_type(steps, Notify)] == [Subject(SubjectKind.JOB, "hung")]
    assert not acts(steps)


def test_nodes_without_data_are_one_notice_and_no_drain():
    world = World()
    for node in world.nodes:
        world.shows(node, "no-data")
    steps = world.passes(3, apart_s=300)
    assert (len(of_type(steps, Notify)), acts(steps)) == (1, [])


@pytest.mark.parametrize(("nodes_hit", "drained"), [(2304, 0), (500, 231)])
def test_a_storm_of_10000_alerts_stays_within_the_breaker(nodes_hit, drained):
    world = World(racks=128, commands=frozenset())
    names = [*list(world.nodes)[:nodes_hit], "stranger"]
    labels = (
        {"alertname": f"A{n}", "node": names[n % len(names)], "spareplan_action": "reset"}
        for n in range(10_000)
    )
    webhook = parse_webhook({"alerts": [{"status": "firing", "labels": it} for it in labels]})
    world.finding_store.record_pushed(judge_alerts(webhook, RULES, world.now, world.nodes), world.now)
    world.passes(3)
    assert len(world.out) == drained
    assert len(world.incidents) == drained + 2


SIGNALS = ("rail-lost", "double-bit-errors", "row-remap-failure", "no-data", "fine", "leak")


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 17), st.sampled_from((*SIGNALS, "admin", "crash", "cdu"))), max_size=25)
)
def test_whatever_happens_admins_drains_stand_and_the_breaker_holds(happenings):
    world, admins = World(racks=2), set()
    for index, what in happenings:
        node = list(world.nodes)[2 * index]
        if what == "admin":
            world.set(node, NodeState.DRAINING, "mine")
            admins.add(node)
        elif what == "crash":
            world.crash()
        elif what == "cdu":
            world.shows(CDU, *["pressure-low"] * (index % 2))
        else:
            world.shows(node, what)
        world.passes(2, apart_s=400)
        assert all(world.nodes[name].reason == "mine" for name in admins)
        marks = [mark for name in world.out if (mark := parse_drain_reason(world.nodes[name].reason))]
        assert sum(mark.subject.kind is SubjectKind.NODE for mark in marks) <= 4


@given(st.text(), st.text())
def test_a_mark_is_read_back_whatever_the_names(name, text):
    mark = DrainReason(
        Subject(SubjectKind.CDU, name), 5, "leak", Action.EVACUATE, text, RepairStage.WAITING, 9
    )
    assert replace(parse_drain_reason(str(mark)), text=text) == mark


def fire(world, **labels):
    body = {"version": "4", "status": "firing", "alerts": [{"status": "firing", "labels": labels}]}
    world.finding_store.record_pushed(
        judge_alerts(parse_webhook(body), RULES, world.now, world.nodes), world.now
    )


@pytest.mark.parametrize("fresh", [True, False])
@pytest.mark.parametrize("by_an_admin", [True, False])
def test_a_job_on_a_node_that_is_draining_already_still_saves_in_an_emergency(by_an_admin, fresh):
    world = World()
    world.run_job("7", ["r1n01"])
    if by_an_admin:
        world.set("r1n01", NodeState.DRAINING, "new firmware")
    world.logs("r1n01", "119, Timeout")
    assert not of_type(world.passes(3), RequestSave)
    world.fresh = fresh
    fire(world, node="r1n01", spareplan_action="evacuate")
    assert [step.job for step in of_type(world.passes(), RequestSave)] == ["7"]
    assert (world.nodes["r1n01"].reason == "new firmware") == by_an_admin


def test_an_alert_about_another_machine_does_not_drain_the_node_that_hosts_its_exporter():
    world = World()
    fire(world, node="login1", instance="r1n01:8080", spareplan_action="reboot")
    steps = world.passes(3)
    assert not acts(steps)
    assert [step.incident.subject.name for step in of_type(steps, Notify)] == ["login1"]


@pytest.mark.parametrize(("polls_without", "drains"), [(2, 1), (20, 2)])
def test_a_gauge_that_drops_out_for_a_moment_after_the_repair_is_no_new_fault(polls_without, drains):
    world, history, steps = World(), MetricHistory("r1n01"), []
    for poll in range(60):
        scrape = gpu_scrape(poll, XID_ERRORS=119 if poll else 0)
        if 20 <= poll < 20 + polls_without:
            scrape = scrape.partition("\n")[2]
        world.polled["dcgm"] = history.judge(samples(scrape), RULES, world.now)
        steps += world.passes(apart_s=30)
    assert len({step.incident.id for step in of_type(steps, DrainNodes)}) == drains
