"""A node's own fault, through the real `serve` on the pretend cluster."""

from dataclasses import replace

from spareplan.engines.local.remediation import LocalRemediator
from spareplan.fleet.snapshot import NodeState
from spareplan.health.drain_reasons import parse_drain_reason
from tests.control.remediation.serving import COMMANDS, Serve, alert

RUN = "--slices 1 --slice 2 --spares 1 --resumable --checkpoint-signal USR1"


def rewrite(stage, node, **changes):
    with stage.racks.ledger() as ledger:
        ledger.nodes[node] = replace(ledger.nodes[node], **changes)


def test_a_gpu_fault_goes_drain_swap_reset_test_return_and_to_inspection_when_it_comes_back(on_local):
    run = on_local.run(RUN)
    serve = Serve(on_local, commands=COMMANDS)
    before = run.working()
    node = before[1].node

    serve.alert(fault := alert(node=node))
    assert run.working(without=[node])[1].rack == before[1].rack
    serve.hears("Back in service")
    assert serve.commands() == [f"reset {node}", f"test {node}"]
    serve.wait(lambda: serve.actions() == ["drain", "reset", "test", "resume"], "the journal")

    serve.alert(fault, alert("inspect", node="r3n18"))
    serve.hears("Drained r3n18")
    assert node not in serve.out(), "the alert that was repaired still fires, and must drain nothing"

    serve.alert(alert(node=node))
    serve.wait(lambda: "waiting/" in serve.out().get(node, ""), "the node to wait for a person")
    assert parse_drain_reason(serve.out()[node]).action == "inspect"
    assert len(serve.commands()) == 2


def test_a_kill_during_a_reset_or_a_reboot_repeats_neither_nor_the_drain(on_local):
    holds = [on_local.work / f"hold-{name}" for name in ("reset", "reboot")]
    for hold in holds:
        hold.touch()
    try:
        serve = Serve(on_local, commands=COMMANDS)
        serve.alert(*(faults := [alert(node="r1n01"), alert("reboot", node="r1n02")]))
        serve.wait(lambda: len(serve.commands()) == 2, "the reset and the reboot")
        serve.restart()
        serve.alert(*faults, alert("inspect", node="r3n18"))
        serve.hears("Drained r3n18")
        for node in ("r1n01", "r1n02"):
            mark = parse_drain_reason(serve.out()[node])
            rewrite(on_local, node, reason=str(replace(mark, stage_at=mark.stage_at - 3600)))
        serve.hears("Back in service", times=2)
    finally:
        for hold in holds:
            hold.unlink()
    assert sorted(serve.commands()) == ["reboot r1n02", "reset r1n01", "test r1n01", "test r1n02"]
    assert serve.said.count("Drained r1n0") == 2


def test_advice_pause_and_an_admins_reason_each_keep_hands_off(on_local):
    on_local.drain("r1n02")
    (on_local.work / "fail-reset").write_text("the GPU is in use")
    serve = Serve(on_local, commands={"reset": COMMANDS["reset"]}, mode="advise")
    serve.alert(alert(node="r1n01"), alert(node="r1n02"))
    serve.hears("Advice: r1n01 must leave service")
    assert serve.out() == {"r1n02": "Pretend maintenance"}

    file = on_local.work / "site.yaml"
    file.write_text(file.read_text().replace('"advise"', '"act"'))
    serve.post("api/v1/pause", {"paused": True})
    serve.process.signal("TERM")
    assert serve.process.wait() == 0
    serve.start()
    serve.alert(alert(node="r2n01"))
    serve.hears("Advice: r2n01 must leave service")
    assert list(serve.out()) == ["r1n02"]

    rival = serve.launch("serve", "--cluster", "site.yaml", "--listen", "off")
    serve.post("api/v1/pause", {"paused": False})
    # Nobody has sent this alert again since the restart.
    serve.hears("The reset of r1n01 failed: it ended with status 1 (the GPU is in use)")
    assert serve.out()["r1n02"] == "Pretend maintenance"
    assert "reset r1n02" not in serve.commands()
    assert (rival.wait(), "another `spareplan serve` is acting" in rival.output) == (2, True)


def test_the_breaker_holds_in_a_storm_and_a_reset_lets_through_only_what_still_fires(on_local):
    serve = Serve(on_local, guards={"most_drained": "5%"})
    nodes = [f"r1n{number:02d}" for number in range(1, 11)]
    storm = [alert("inspect", name=f"Fault{n}", node=nodes[n % 10]) for n in range(1000)]
    serve.alert(*storm)
    serve.hears("The breaker allows 3 nodes")
    serve.wait(lambda: len(serve.out()) == 3, "three drains")
    serve.wait(lambda: "The breaker allows" in str(on_local.events("incident")), "the journal")
    serve.restart()  # The breaker's incident must then end with the reset, and not after the warm-up.
    serve.alert(*storm)
    serve.wait(lambda: b"spareplan_breaker_holding 1" in serve.get("metrics"), "a first decision")

    standing, *recovered = (node for node in nodes if node not in serve.out())
    resolved = (n for n in range(1000) if nodes[n % 10] in recovered)
    serve.alert(*(alert("inspect", name=f"Fault{n}", node=nodes[n % 10], firing=False) for n in resolved))
    assert len(serve.out()) == 3
    serve.post("api/v1/breaker/reset", {})
    serve.hears(f"Drained {standing}")
    serve.hears("The breaker no longer keeps")
    assert len(serve.out()) == 4


def test_an_engine_changes_no_node_whose_reason_has_changed_since_the_look(on_local):
    remediator = LocalRemediator(on_local.work / "state")
    seen = remediator.observe().cluster.snapshot.nodes[:2]
    rewrite(on_local, "r1n01", state=NodeState.DRAINING, reason="the admin's")
    assert remediator.drain(seen, "ours") == ["r1n02"]
    assert remediator.resume(seen) == []
