import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spareplan.health.finding_store import FindingStore
from spareplan.health.findings import Action, Subject, SubjectKind, gravest
from spareplan.health.sources.alertmanager import judge_alerts, parse_webhook
from spareplan.health.sources.metrics import MetricHistory
from spareplan.health.sources.nut import judge_ups, parse_ups
from spareplan.health.sources.redfish import CoolingHistory, parse_resource
from spareplan.health.xids import parse_xid
from tests.health.world import CDU, RULES, START, gpu_scrape, kernel, link_scrape, samples

XID = "NVRM: Xid (PCI:0000:53:00): "
UNIT = "ThermalEquipment/CDUs/1"
CONNECTOR = f"{UNIT}/SecondaryCoolantConnectors/1"


def test_the_public_logs_read_as_their_sources_say(shared_data):
    def xids(name):
        return tuple(filter(None, map(parse_xid, (shared_data / "kernel" / name).read_text().splitlines())))

    forms = xids("xid-line-forms.log")
    assert [xid.code for xid in forms] == [94, 94, 95, 14, 79, 149, 154, 154, 12028, 20034]
    assert [xid.fatal for xid in forms[5:]] == [True, None, None, False, True]
    assert [xid.recovery for xid in forms[6:8]] == [4, 1]
    assert [RULES.for_xid(xid).action for xid in forms] == [
        *["restart-job", "restart-job", "reset", "record", "reboot"],
        *["reset", "reset", "reset", "record", "reset"],
    ]
    assert [(xid.code, xid.address) for xid in xids("dmesg-xid-119.log")] == [(119, "0000:9b:00")] * 5
    assert xids("kmsg-no-xid.log") == ()


@pytest.mark.parametrize(
    ("log", "action"),
    [
        (f"6,3964,206764307,-;{XID}79, gone", "reboot"),
        (f"Feb  3 16:24:18 n1 kernel: [ 12.5] {XID}48, pid=1, name=Fatal, DBE", "reset"),
        ("NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:01): 95, pid=1, Uncontained", "reset"),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", "reboot"),
        (
            "[ 1.5] NVRM: The NVIDIA GPU 0000:b3:00.0\n"
            " NVRM: (PCI ID: 10de:26b5) installed in this system has\n"
            " NVRM: fallen off the bus and is not responding to commands.",
            "reboot",
        ),
        (f"{XID}45, pid=1, name=a, Ch 00000008 caused by previous Xid 79", "reboot"),
        (f"{XID}13, pid=1, name=Xid 79, Graphics Exception", "restart-job"),
        (f"{XID}185, something new", "record"),
        (f"{XID}145, RLW_SRC_TRACK Nonfatal XC0 i0 Link -1 (0x7 0x0)", "record"),
        (f"{XID}149, pid=4, name=a, NETIR_LINK_DOWN  Fatal   XC0 i0 Link 08 (0x7 0x0)", "reset"),
        (f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", "reboot"),
        (
            f"{XID}149, NETIR Fatal XC0 i0 Link 08 (0x7 0x0)\n"
            f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)\n"
            f"{XID}154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
            "record",
        ),
        (f"[ 9.1] {XID}79, gone\n[    0.000000] Linux version 6.1.0", "record"),
        ("nvidia-nvswitch0: SXid (PCI:0000:00:00.0): 23001, Fatal, egress", "reboot"),
        ("nvidia-nvswitch0: SXid (PCI:0000:00:00.0): 20034, Non-fatal, Link 3", "record"),
        (f"[ 1.0] a\r[ 2.0] {XID}79, gone\0".replace(" ", "\xa0").encode(), "reboot"),
        (f"{XID}79, gone\r\n".encode("utf-16"), "reboot"),
        ("[ 1.5] NVRM: Xid (PCI:0000:5", "unknown"),
        (f"[ 1.0] a\n{chr(0) * 300}[ 2.0] {XID}79, gone", "reboot"),
    ],
)
def test_each_form_of_line_is_judged(check, log, action):
    assert check(log).action == action


def test_a_line_from_before_the_boot_is_only_recorded():
    def action(prefix):
        return gravest(kernel(f"{prefix} {XID}79, gone", booted_at=START - 1000))

    def stamp(ago_s):
        return f"{datetime.fromtimestamp(START - ago_s).astimezone():%b %d %H:%M:%S} n1 kernel:"

    assert action(stamp(2000)) == action(stamp(200 * 86400)) == action("[5000.0]") == "record"
    assert action(stamp(500)) == action("[500.0]") == "reboot"


def test_a_log_of_several_hosts_is_judged_by_host(check):
    log = f"Feb  3 16:24:18 n1.example kernel: {XID}79, gone\nFeb  3 16:24:19 n2 kernel: eth0 up\n"
    assert [(it.subject.name, it.action) for it in check(log).findings] == [
        ("n1.example", "reboot"),
        ("n2", "none"),
    ]
    assert [check(log, node=node).action for node in ("n1", "n2", "n3")] == ["reboot", "none", "unknown"]


@pytest.mark.parametrize(
    "content",
    ["", "\n", "hello", "{", "{}", "[]", '{"a":' * 9999, b"\x1f\x8b\0\xff" * 9, "# HELP up x\nup 1\n"],
)
def test_an_empty_or_unrecognised_file_is_unknown(check, content):
    assert check(content).action is Action.UNKNOWN


def test_twenty_identical_scrapes_are_stale_and_not_healthy(check):
    assert [it.rule for it in check(*[gpu_scrape(5)] * 20).findings] == ["stale"]
    assert check(*[gpu_scrape(5, ROW_REMAP_FAILURE=1)] * 20).action is Action.UNKNOWN
    assert check(*map(gpu_scrape, range(20))).action is Action.NONE


def test_two_exporters_that_call_themselves_localhost_are_two_nodes(check):
    found = check(gpu_scrape(1, XID_ERRORS=79), gpu_scrape(1, uuid="GPU-b")).findings
    assert [it.action for it in found] == ["reboot", "none"]
    assert found[0].subject != found[1].subject


def test_a_scrape_without_infiniband_series_is_unknown_and_not_down(check):
    assert check("node_boot_time_seconds 1.7e9\n").action is Action.UNKNOWN
    assert check(link_scrape(), "node_boot_time_seconds 1.7e9\n").action is Action.UNKNOWN


@pytest.mark.parametrize("blank", [2147483632, 2147483634, 9223372036854775794, 2.0**47, "<<<NULL>>>", "NaN"])
def test_a_blank_marker_is_unknown(check, blank):
    assert check(gpu_scrape(1, XID_ERRORS=blank, ROW_REMAP_FAILURE=blank, GPU_TEMP=blank)).action == "unknown"


@pytest.mark.parametrize(
    ("scrapes", "rule"),
    [
        ([gpu_scrape(1, ROW_REMAP_FAILURE=1)], "row-remap-failure"),
        ([gpu_scrape(1), gpu_scrape(2, XID_ERRORS=62), gpu_scrape(3, XID_ERRORS=45)], "xid-reset"),
        ([gpu_scrape(1), gpu_scrape(2, XID_ERRORS=79), gpu_scrape(3)], "fine"),
        ([gpu_scrape(1, XID_ERRORS=149)], "xid-undecoded"),
        (['DCGM_EXP_XID_ERRORS_COUNT{gpu="0",xid="79",window_size_in_ms="300000"} 1'], "xid-off-bus"),
        ([gpu_scrape(1)[:-30]], "no-data"),
        ([link_scrape(), link_scrape(state_id=1)], "rail-lost"),
        ([link_scrape(state_id=1, port_data_received_bytes_total=9e12)], "rail-lost"),
        ([link_scrape() + 'node_infiniband_state_id{device="unused",port="1"} 1'] * 2, "fine"),
        ([link_scrape(), link_scrape(rate_bytes_per_second=2.5e10)], "rail-slow"),
        ([link_scrape(link_downed_total=count) for count in (7, 8, 10)], "link-flapping"),
        ([link_scrape(link_downed_total=count) for count in (700, 700, 5, 5)], "fine"),
        ([link_scrape(symbol_error_total=count) for count in (0, 50)], "link-errors"),
        ([link_scrape(symbol_error_total=count) for count in (0, 5000)], "link-failing"),
        ([link_scrape(packet_sequence_errors_total=count) for count in (0, 5000)], "fabric-errors"),
    ],
)
def test_scrapes_are_judged_in_turn(check, scrapes, rule):
    assert check(*scrapes).findings[0].rule == rule


def test_rises_count_only_within_their_window_and_since_the_boot():
    slow, rebooted = MetricHistory("a"), MetricHistory("b")
    for poll in range(6):
        text = link_scrape(link_downed_total=poll)
        assert gravest(slow.judge(samples(text), RULES, poll * 2000)) is Action.NONE
        text += f"node_boot_time_seconds {poll // 2 * 100}\n"
        assert gravest(rebooted.judge(samples(text), RULES, poll * 30)) is Action.NONE


@pytest.fixture
def unit(shared_data):
    """DMTF's cooling unit, by the path of each document."""
    root = shared_data / "redfish/cooling-unit"
    return {str(path.parent.relative_to(root)): json.loads(path.read_text()) for path in root.rglob("*.json")}


@pytest.mark.parametrize(
    ("path", "change", "rule"),
    [
        (UNIT, {}, "pump-degraded"),
        (UNIT, {"Status": {"State": "Disabled", "Health": "OK"}}, "cooling-critical"),
        (f"{UNIT}/Pumps/1", {"Status": {"Health": "Critical"}}, "pump-failed"),
        (CONNECTOR, {"SupplyPressurekPa": {"Reading": 20}}, "pressure-low"),
        (CONNECTOR, {"FlowLitersPerMinute": {"Reading": 0}}, "flow-low"),
        (CONNECTOR, {"SupplyTemperatureCelsius": {"Reading": 61}}, "coolant-hot"),
        (CONNECTOR, {"SupplyPressurekPa": {"Reading": None}}, "no-data"),
        ("Chassis/CDU/Sensors/SecondaryReturnTemp", {"Reading": 85}, "coolant-critical"),
        ("Chassis/CDU/Sensors/SystemRelativeHumidity", {"Reading": 85}, "cooling-critical"),
        ("Chassis/CDU/LeakDetectors/Moisture", {"DetectorState": "Critical"}, "leak"),
        ("Chassis/CDU/LeakDetectors/Moisture", {"DetectorState": None}, "leak-detector"),
        (f"{UNIT}/Reservoirs/1", {"FluidLevelStatus": "Critical"}, "coolant-level-low"),
    ],
)
def test_a_change_to_the_public_cooling_unit_is_found(check, unit, path, change, rule):
    unit[path] |= change
    found = check(*map(json.dumps, unit.values())).findings
    assert {it.rule for it in found} - {"pump-degraded"} == {rule} - {"pump-degraded"}
    assert {it.subject for it in found} == {Subject(SubjectKind.CDU, "1")}
    assert any("Pump 2 has failed" in it.reason for it in found)


def test_a_falling_pressure_is_seen_before_it_is_low(unit):
    history = CoolingHistory("1")
    for now, reading, action in ((0, 103, "none"), (5, 95, "none"), (10, 65, "inspect")):
        document = unit[CONNECTOR] | {"SupplyPressurekPa": {"Reading": reading}}
        assert gravest(history.judge([parse_resource(document)], RULES, now)) == action


@pytest.mark.parametrize(
    ("keys", "action"),
    [
        (["LeakDetectedCritical"], "evacuate"),
        (["LeakDetectedCritical", "LeakDetectedNormal"], "none"),
        (["LeakDetectedCritical", "LeakDetectorFailure", "PumpRestored"], "evacuate"),
        (["LeakDetectorDisconnected"], "unknown"),
        (["PressureCritical", "PressureAboveLowerCriticalThreshold"], "record"),
        ([], "unknown"),
    ],
)
def test_redfish_events_are_judged_by_key_and_a_later_one_stands(check, keys, action):
    assert (
        check(json.dumps({"Events": [{"MessageId": f"Environmental.1.4.{key}"} for key in keys]})).action
        == action
    )


def test_one_dry_detector_does_not_clear_a_wet_one(check):
    said = (("LeakDetectedCritical", "Floor"), ("LeakDetectedNormal", "Tray"))
    events = [{"MessageId": f"Environmental.1.4.{key}", "MessageArgs": [name]} for key, name in said]
    assert check(json.dumps({"Events": events})).action == "evacuate"


_KEYS = [
    "Status",
    "Conditions",
    "Reading",
    "Members",
    "Events",
    "alerts",
    "status",
    "labels",
    "data",
    "result",
]
_JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["firing", "success", "#a.Sensor", ""]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*_KEYS, "@odata.type"]), inner)
    ),
    max_leaves=8,
)


@given(_JSON)
def test_misshapen_json_never_crashes_or_takes_a_node_out(check, document):
    assert not check(json.dumps(document)).action.grave


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("ups.status: OL CHRG NEWTOKEN\nups.load: 023.4", ["fine"]),
        ("ups.status: OB DISCHRG\r\nbattery.runtime: 900\r\n", ["on-battery"]),
        ("ups.status: OB LB", ["battery-low", "on-battery"]),
        ("ups.status: OL LB", ["ups-warning", "fine"]),
        ("ups.status: FSD OL", ["power-off"]),
        ("ups.status: WAIT", ["no-data"]),
        ("battery.charge: 100", ["no-data"]),
        ("ERR DATA-STALE\n", ["no-data"]),
        ("Error: Driver not connected", ["no-data"]),
    ],
)
def test_a_ups_status_is_a_set_of_tokens(text, rules):
    assert [finding.rule for finding in judge_ups("ups1", parse_ups(text), RULES)] == rules


def alert(status="firing", starts=-60, ends=None, **labels):
    def stamp(offset_s):
        return (
            datetime.fromtimestamp(START + offset_s, UTC).isoformat() if offset_s else "0001-01-01T00:00:00Z"
        )

    body = {
        "status": status,
        "labels": {"alertname": "A"} | labels,
        "startsAt": stamp(starts),
        "endsAt": stamp(ends),
    }
    return judge_alerts(
        parse_webhook({"version": "4", "status": "firing", "alerts": [body]}), RULES, START, {"n1"}
    )


def test_an_alert_acts_only_if_asked_and_on_what_it_names():
    assert [
        (it.subject.name, it.action)
        for it in alert(instance="n1.example:9100", rack="r1", severity="critical")
    ] == [("n1", "record")]
    assert [
        (it.subject, it.action) for it in alert(instance="bms:80", cdu="cdu1", spareplan_action="evacuate")
    ] == [(CDU, "evacuate")]
    assert alert(node="n1", spareplan_action="reset", spareplan_incident="ours") == []


def test_a_retried_alert_does_not_undo_its_resolution_and_a_new_one_does():
    finding_store, labels = FindingStore(RULES), {"node": "n1", "spareplan_action": "reset"}
    for findings in (alert(**labels), alert("resolved", ends=-30, **labels), alert(**labels)):
        finding_store.record_pushed(findings, START)
    assert [it.action for it in finding_store.findings(START)] == ["none"]
    finding_store.record_pushed(alert(starts=-10, **labels), START)
    assert [it.action for it in finding_store.findings(START)] == ["reset"]


def test_a_source_that_falls_silent_turns_unknown():
    finding_store = FindingStore(RULES)
    finding_store.record_poll("cdu1", [RULES["leak"].found(CDU, "Wet")], START, valid_s=30)
    assert [gravest(finding_store.findings(START + later_s)) for later_s in (30, 31)] == [
        "evacuate",
        "unknown",
    ]


def test_a_runbook_link_is_kept_whole_or_not_at_all():
    def runbook(link):
        alert = {"status": "firing", "annotations": {"runbook": "Call storage.", "runbook_url": link}}
        return parse_webhook({"version": "4", "status": "firing", "alerts": [alert]}).alerts[0].runbook

    link = "https://wiki.example/" + "a" * 500
    assert runbook(link) == f"Call storage. {link}"
    assert "https:" not in runbook(link + "a" * 500)
