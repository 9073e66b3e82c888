"""The kit's stock, as its keeper records it."""

import time
from datetime import timedelta

import pytest

from spareplan.control.inventory.orders import utc_today
from spareplan.engines.local.cluster import LocalCluster
from spareplan.engines.simulator import even_racks
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import PartEvent, WatchSpan, node_down, node_up
from spareplan.system.units import DAY

FILE = """
version: 1
state_dir: state
cluster: {racks: 3, nodes_per_rack: 18, engine: local}
reliability: {node_mtbf: 490d, node_repair: 10d}
parts:
  - {name: gpu, per_node: 4, annual_failure_rate: 9%, unit_cost: 9, lead_time: 90d, stock: 8, part_number: G1}
  - {name: cable, per_node: 4, annual_failure_rate: 1%, unit_cost: 1, lead_time: 9d}
workloads:
  - {name: train, kind: training, nodes: 48, spares: 6}
"""


@pytest.fixture
def racks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spareplan.yaml").write_text(FILE)
    racks = LocalCluster(tmp_path / "state")
    racks.lay_out(even_racks(3, 18))
    return racks


def stock(cli):
    return {part["name"]: part["on_hand"] for part in cli("kit", "--json").json["parts"]}


def test_stock_follows_what_is_used_received_and_counted_and_a_key_counts_once(cli, racks, tmp_path):
    assert (stock(cli), cli("kit").status) == ({"gpu": 8, "cable": None}, 0)
    for _ in range(2):
        used = cli("kit", "use", "g1", 2, "--node", "r1n01", "--key", "T-1")
    assert "recorded before" in used.err
    assert "holds 6 of gpu, and the plan counts on 8" in used.err
    # 216 GPUs at 9% a year lose 0.37 a week, and a Poisson count of that mean stays within 2.
    assert "holds 1 of gpu, and the coming week may take 2" in cli("kit", "use", "gpu", 5).err
    assert cli("kit").status == 1
    cli("kit", "receive", "gpu", 8)
    counted = cli("kit", "count", "cable", 4, "--json").json
    assert (counted["part"], counted["recorded"], counted["on_hand"]) == ("cable", True, 4)
    (tmp_path / "spareplan.yaml").write_text(FILE.replace("stock: 8", "stock: 9"))
    assert (stock(cli), cli("kit").status) == ({"gpu": 9, "cable": 4}, 0)


def kit(cli):
    return cli("kit", "--json").json


def reorder(cli):
    return {it["part"]: it["quantity"] for it in kit(cli)["reorder"]}


def outstanding(cli):
    return {it["id"]: it["outstanding"] for it in kit(cli)["orders"]}


@pytest.mark.parametrize(
    ("part", "quantity", "why"),
    [("cable", 1, "1 was used while its stock was unknown"), ("gpu", 9, "the records held only 8")],
)
def test_using_what_the_records_do_not_hold_makes_the_stock_unknown_until_it_is_counted(
    cli, racks, part, quantity, why
):
    used = cli("kit", "use", part, quantity, "--json").json
    assert (used["on_hand"], used["needs_count"], len(used["warnings"])) == (None, True, 1)
    shown = cli("kit")
    assert (shown.status, why in shown.out, "kit count" in shown.out) == (1, True, True)
    assert "holds 0" not in shown.out
    assert (stock(cli)[part], reorder(cli)) == (None, {})
    assert "unknown, and so is what to order" in cli("kit", "order", part).err

    assert f"holds at least 20 of {part}" in cli("kit", "receive", part, 20).err
    assert [it["under"] for it in kit(cli)["warnings"]] == ["unknown"]
    cli("kit", "count", part, 21)
    assert (stock(cli)[part], cli("kit").status) == (21, 0)


def test_the_first_releases_zero_is_an_empty_shelf_only_where_the_file_says_so(cli, racks, tmp_path):
    old = {"kind": "part-received", "quantity": 2, "node": "", "note": "", "stated": 0, "text": ""}
    events = [PartEvent(part=part, **old) for part in ("gpu", "cable")]
    JournalDatabase(tmp_path / "state" / "rehearsal.sqlite").add(events)
    (tmp_path / "spareplan.yaml").write_text(FILE.replace("stock: 8", "stock: 0"))
    assert [(it["on_hand"], it["needs_count"]) for it in kit(cli)["parts"]] == [(2, False), (2, True)]


def test_what_is_used_is_reordered_once_and_deliveries_close_the_orders(cli, racks):
    assert "Order 3 now" in cli("kit", "use", "gpu", 3).err
    arrives = str(utc_today() + timedelta(days=90))
    assert [(it["quantity"], it["cost"], it["part_number"]) for it in kit(cli)["reorder"]] == [(3, 27, "G1")]
    first, again = (cli("kit", "order", "gpu", "--order", it, "--json").json for it in ("PO-1", "po-1"))
    assert (first["recorded"], again["recorded"], again["order"]["quantity"]) == (True, False, 3)
    assert first["order"]["due"] >= arrives
    assert (reorder(cli), cli("kit").status) == ({}, 0)
    assert "calls for no order" in cli("kit", "order", "gpu").err

    cli("kit", "use", "gpu", 2)
    assert reorder(cli) == {"gpu": 2}
    cli("kit", "order", "gpu", "--order", "PO-2")
    cli("kit", "receive", "gpu", 1, "--order", "PO-2")
    assert outstanding(cli) == {"PO-1": 3, "PO-2": 1}
    cli("kit", "receive", "gpu", 2)
    assert outstanding(cli) == {"PO-1": 1, "PO-2": 1}
    for _ in range(2):
        cli("kit", "receive", "gpu", "--order", "PO-1")
    assert (outstanding(cli), stock(cli)["gpu"]) == ({"PO-2": 1}, 7)
    assert "has arrived" in cli("kit", "cancel", "gpu", "--order", "PO-1").err
    cli("kit", "cancel", "gpu", "--order", "PO-2")
    assert (outstanding(cli), reorder(cli), stock(cli)["gpu"]) == ({}, {"gpu": 1}, 7)


def test_a_late_order_is_a_warning_and_is_not_doubled(cli, racks):
    cli("kit", "use", "gpu", 3)
    cli("kit", "order", "gpu", "--order", "PO-1", "--due", "2020-01-31")
    late = cli("kit")
    assert (late.status, "PO-1 was due on 2020-01-31" in late.out, reorder(cli)) == (1, True, {})
    cli("kit", "order", "gpu", "--order", "PO-1", "--due", "2999-01-31")
    assert (cli("kit").status, outstanding(cli)) == (0, {"PO-1": 3})


def test_a_part_under_support_is_claimed_and_one_off_sale_is_not_reordered(cli, racks, tmp_path):
    cli("kit", "use", "gpu", 3)
    (tmp_path / "spareplan.yaml").write_text(FILE + "support: {turnaround: 2d, covers: [gpu]}")
    (claim,) = kit(cli)["reorder"]
    assert (claim["quantity"], claim["cost"], claim["under_support"]) == (3, 0, True)
    assert claim["expected_on"] <= str(utc_today() + timedelta(days=2))
    (tmp_path / "spareplan.yaml").write_text(FILE.replace("stock: 8", "stock: 8, end_of_sale: 2020-01-31"))
    assert (reorder(cli), "its sale ended on 2020-01-31" in cli("kit").out) == ({}, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("use", "gpus"), "Did you mean 'gpu'"),
        (("receive", "gpu", 0), "no quantity"),
        (("receive", "gpu", "--order", "PO-9"), "gpu has no order 'PO-9'"),
        (("order", "gpu", 0), "no quantity"),
        (("order", "gpu", 1, "--due", "1/2/27"), "not a date"),
        (("--json", "use", "gpu"), "belong after"),
    ],
)
def test_a_mistake_records_nothing(cli, racks, arguments, said):
    refused = cli("kit", *arguments)
    assert (refused.status, said in refused.err, stock(cli)["gpu"]) == (2, True, 8)


def test_spare_nodes_fall_under_the_plan_then_the_forecast_then_run_out(cli, racks):
    seen = []
    for node in range(1, 8):
        racks.drain(f"r1n{node:02d}")
        supplies = cli("kit", "--json").json
        seen.append((supplies["spare_nodes"]["left"], [it["under"] for it in supplies["warnings"]]))
    assert seen[:2] == [(5, []), (4, ["plan"])]
    assert seen[-2:] == [(0, ["forecast"]), (-1, ["forecast"])]
    assert "The workloads lack 1 node" in cli("kit").out


def test_the_weeks_forecast_comes_from_the_journal_once_it_is_long_enough(cli, racks, tmp_path):
    calm, now = cli("kit", "--json").json["spare_nodes"]["week_forecast"], time.time()
    starts = [(f"r1n{node:02d}", now - week * 7 * DAY) for week in range(1, 8) for node in range(1, 13)]
    outages = [it for node, at in starts for it in (node_down(node, "gpu", at), node_up(node, at + 3 * DAY))]
    JournalDatabase(tmp_path / "state" / "rehearsal.sqlite").add(
        outages, [WatchSpan("w", now - 56 * DAY, now, 54)]
    )
    assert calm < 6 < 12 <= cli("kit", "--json").json["spare_nodes"]["week_forecast"]


def test_the_journal_says_who_ran_each_command(cli, racks, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    for line in ("count gpu 3", "order gpu 2 --order PO-1", "cancel gpu --order PO-1"):
        assert cli("kit", *line.split()).status == 0
    assert [it["details"]["by"] for it in cli("journal", "show", "--json").json["events"]] == ["ada"] * 3
