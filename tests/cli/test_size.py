"""The right answers were computed with SciPy, apart from this code."""

import pytest

NVL72 = ("size", "slices", "--racks", 128, "--nodes-per-rack", 18, "--unavailability", "2%")
HEADER = "name,per_node,annual_failure_rate,unit_cost,lead_time"


def test_usable_and_promised_nodes_of_128_racks(cli):
    answer = cli(*NVL72, "--json").json
    sizes = {row["size"]: (round(row["usable_nodes"], 1), row["promised_nodes"]) for row in answer["slices"]}
    assert sorted(sizes) == list(range(1, 19))
    assert [sizes[size] for size in (18, 17, 16, 9, 8)] == [
        (1601.6, 1386),
        (2068.3, 1955),
        (2037.3, 2000),
        (1952.8, 1845),
        (2042.7, 2024),
    ]
    assert (answer["choice"]["size"], round(answer["choice"]["holds_from"], 4)) == (16, 0.0065)


@pytest.mark.parametrize(("speed", "chosen"), [("8=100%", 8), ("8=90%", 16)])
def test_the_slice_is_chosen_by_its_speed_too(cli, speed, chosen):
    answer = cli(*NVL72, "--slice", 8, "--slice", 16, "--speed", speed, "--json").json
    assert answer["choice"]["size"] == chosen


def test_racks_of_different_sizes_come_from_a_topology(cli, tmp_path):
    (path := tmp_path / "topology.conf").write_text("BlockName=a Nodes=n[1-18]\nBlockName=b Nodes=n[19-28]\n")
    rows = cli("size", "slices", "--topology", path, "--unavailability", 0, "--json").json["slices"]
    assert [rows[size - 1]["promised_nodes"] for size in (1, 9, 10, 18)] == [28, 27, 20, 18]


@pytest.mark.parametrize(
    ("nodes", "target", "spares", "coverage"),
    [
        (8, "99%", 2, 0.999136),
        (64, "99%", 5, 0.997384),
        (64, "99.9%", 6, 0.999490),
        (2048, "99%", 58, 0.992511),
        (25000, "99.9%", 582, 0.999045),
    ],
)
def test_spare_nodes(cli, nodes, target, spares, coverage):
    flags = ("--nodes", nodes, "--mtbf", "490d", "--repair", "10d", "--target", target)
    answer = cli("size", "spares", *flags, "--json").json
    assert (answer["spares"], round(answer["coverage"], 6)) == (spares, coverage)


@pytest.mark.parametrize(
    ("row", "nodes", "target", "stock", "fill_rate", "wait_h"),
    [
        ("gpu,8,3%,35000,120d", 8, "95%", 3, 0.9737, 20.83),
        ("psu,6,5%,900,14d", 8, "95%", 2, 0.9960, 0.45),
        ("gpu,4,2%,35000,90d", 2304, "99%", 63, 0.9921, 0.76),
    ],
)
def test_stock(cli, tmp_path, row, nodes, target, stock, fill_rate, wait_h):
    (path := tmp_path / "parts.csv").write_text(f"{HEADER}\n{row}\n")
    (part,) = cli("size", "kit", path, "--nodes", nodes, "--fill-rate", target, "--json").json["parts"]
    assert (part["stock"], round(part["fill_rate"], 4)) == (stock, fill_rate)
    assert round(part["mean_wait_s"] / 3600, 2) == wait_h


@pytest.mark.parametrize(
    ("nodes", "stall", "interval_s", "goodput"),
    [(2048, "60s", 1535.3, 0.89925), (2048, "3s", 350.2, 0.95494), (25000, "60s", 411.7, 0.53107)],
)
def test_checkpoint_interval(cli, nodes, stall, interval_s, goodput):
    flags = ("--nodes", nodes, "--mtbf", "490d", "--stall", stall, "--restart", "10min")
    answer = cli("size", "interval", *flags, "--json").json
    assert (round(answer["interval_s"], 1), round(answer["goodput"], 5)) == (interval_s, goodput)


def test_persisting_stalls_a_synchronous_save_and_bounds_an_asynchronous_one(cli):
    flags = ("size", "interval", "--nodes", 2048, "--mtbf", "490d", "--stall", "3s", "--restart", "10min")
    assert round(cli(*flags, "--persist", "57s", "--sync", "--json").json["interval_s"], 1) == 1535.3
    assert cli(*flags, "--persist", "10min", "--json").json["interval_s"] == 600


def test_a_vast_rack_gets_a_short_table_and_every_size_in_json(cli):
    vast = ("size", "slices", "--racks", 1, "--nodes-per-rack", 1000, "--unavailability", "1%", "--slice", 1)
    said, answer = cli(*vast).out, cli(*vast, "--json").json
    assert (len(said.splitlines()) < 100, "--json has the sizes above 72" in said) == (True, True)
    assert len(answer["slices"]) == 1000
    assert answer["choice"]["candidates"][-1]["usable_nodes"] == pytest.approx(990, abs=1e-9)


def test_each_answer_also_reads_as_text(cli, tmp_path):
    (path := tmp_path / "parts.csv").write_text(f"{HEADER}\ngpu,8,3%,35000,120d\n")
    job = ("--nodes", 2048, "--mtbf", "490d")
    assert "Use slices of 16" in cli(*NVL72).out
    assert "58 spares" in cli("size", "spares", *job, "--repair", "10d").out
    assert "To buy: 105,000" in cli("size", "kit", path, "--nodes", 8).out
    assert "every 25.6 min" in cli("size", "interval", *job, "--stall", "60s", "--restart", "10min").out


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("spares --nodes 8 --mtbf 490 --repair 10d", "--mtbf: the duration '490' needs a unit"),
        ("spares --nodes 8 --mtbf 0s --repair 10d", "--mtbf: '0s' is no time at all"),
        ("spares --nodes 8 --mtbf 490d --repair 10d --target 100%", "under 100%"),
        ("spares --nodes 0 --mtbf 490d --repair 10d", "--nodes"),
        ("spares --nodes 9000 --mtbf 1s --repair 10d", "over 1,000,000 spares"),
        ("slices --racks 4 --unavailability 2%", "--nodes-per-rack"),
        ("slices --racks 4 --nodes-per-rack 18 --unavailability 2", "write 2%"),
        ("slices --racks 4 --nodes-per-rack 18 --unavailability 1", "write 1%"),
        ("slices --racks 4 --nodes-per-rack 18 --unavailability 2% --slice 19", "larger than the largest"),
        ("slices --racks 999999 --nodes-per-rack 18 --unavailability 2%", "above the limit"),
        ("kit none.csv --nodes 8", "none.csv: cannot be read"),
        ("kit none.csv --nodes 8 --fill-rate 95% --budget 9k", "Give one of them"),
    ],
)
def test_a_bad_flag_is_named(cli, arguments, says):
    outcome = cli("size", *arguments.split(), "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert says in outcome.err
