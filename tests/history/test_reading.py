import json
from datetime import UTC, date, datetime, timedelta
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spareplan.formats.log_options import LogOptions
from spareplan.history.log import SkippedRows
from spareplan.history.node_sets import HostGroup
from spareplan.history.reading import merge_faults, read_groups, read_log
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, HOUR

HEADER = "node,start,end,cause\n"
EVENTS = "Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User\n"


@pytest.fixture
def read(tmp_path):
    def run(text, nodes=10, **options):
        path = tmp_path / "faults.csv"
        path.write_text(text, encoding="utf-8")
        return read_log(path, nodes, LogOptions(**options))

    return run


def spans(log, unit=DAY):
    outages = log.outages
    columns = zip(outages.node, outages.start_s / unit, outages.end_s / unit, strict=True)
    return [(outages.node_names[node], start, end) for node, start, end in columns]


def test_the_real_log_has_its_published_counts(shared_data):
    log = read_log(shared_data / "faults/infinitehbd.json", 400)
    outages = log.outages
    uptime_s = 400 * outages.window_s - (outages.end_s - outages.start_s).sum()
    assert (sum(log.faults_by_cause.values()), len(outages), len(outages.node_names)) == (584, 582, 231)
    assert (outages.start_s == outages.end_s).sum() == 14
    assert (round(outages.window_s / DAY), round(uptime_s / 582 / DAY)) == (349, 234)
    assert (log.faults_by_cause["GPU"], log.faults_by_cause["Fan"], log.skipped) == (158, 33, ())


@pytest.mark.parametrize("name", ["sacctmgr-show-event.txt", "sacctmgr-show-event-format.txt"])
def test_cold_starts_and_cluster_rows_are_no_outages(shared_data, name):
    log = read_log(shared_data / "slurm/24.11" / name, 54)
    assert len(log.outages) == 7
    assert [(each.rows, each.first_line) for each in log.skipped] == [(1, 2), (54, 3)]


def test_only_states_out_of_service_are_outages_and_an_unknown_end_is_open(read):
    states = ["DOWN*", "DRAIN", "DRNG", "FAIL", "IDLE*", "IDLE~", "MAINT", "FUTR", "POWERED_DOWN"]
    rows = [f'c|n{i}|2025-01-0{i + 1}T00:00:00|Unknown|{s}|"a | b|root|\n' for i, s in enumerate(states)]
    log = read(EVENTS.replace("\n", "|\n") + "".join(rows))
    assert spans(log) == [(f"n{i}", i, inf) for i in range(5)]
    assert log.faults_by_cause == {'"a | b': 5}


def test_aligned_events_read_unless_a_node_name_was_cut(read):
    text = (
        "   Cluster   NodeName           TimeStart             TimeEnd  State     Reason\n"
        "---------- ---------- ------------------- ------------------- ------ ----------\n"
        "       lab gpu-a-0001 2025-01-01T00:00:00 2025-01-03T00:00:00  DOWN* Not respo+\n"
    )
    assert spans(read(text)) == [("gpu-a-0001", 0, 2)]
    with pytest.raises(InputError, match=r":3: sacctmgr cut .* -P"):
        read(text.replace("0001", "000+"))


def test_overlapping_and_touching_faults_merge_whatever_their_case(read):
    log = read(HEADER + "n1,1,3,GPU\nN1,2,4,fan\nn1,4,5,gpu\nn2,2,,\nn1,6,6,Gpu\n")
    assert spans(log) == [("n1", 1, 5), ("n2", 2, inf), ("n1", 6, 6)]
    assert log.faults_by_cause == {"GPU": 3, "fan": 1, "unknown": 1}


def test_the_words_of_a_ticket_that_is_not_closed_mean_still_down(read):
    log = read(HEADER + "a,1,Still open,\nb,2,In Progress,\nc,3,unresolved,\n")
    assert spans(log) == [("a", 1, inf), ("b", 2, inf), ("c", 3, inf)]


def test_a_cause_is_one_whatever_its_unicode_form_or_full_stop(read):
    log = read(HEADER + "a,1,2,Lüfter\nb,1,2,Lu\u0308fter\nc,1,2,LÜFTER.\n")
    assert log.faults_by_cause == {"Lüfter": 3}


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20), st.integers(0, 5)), max_size=15))
def test_merging_keeps_every_moment_down_and_leaves_gaps_between_outages(faults):
    node, start, length = np.array(faults, dtype=np.int32).reshape(-1, 3).T
    first, end = merge_faults(node, start.astype(float), (start + length).astype(float))

    def half_steps(*columns):
        return [(n, t) for n, a, b in zip(*columns, strict=True) for t in range(2 * a, 2 * int(b) + 1)]

    merged = half_steps(node[first], start[first], end)
    assert sorted(merged) == sorted(set(half_steps(node, start, start + length)))
    assert list(start[first]) == sorted(start[first])


def test_causes_are_excluded_before_merging_and_an_idle_pattern_is_noted(read):
    rows = "n1,1,2,gpu\nn1,2,5,Planned Maintenance\nn1,5,6,fan\nn2,7,9,fw update\n"
    log = read(HEADER + rows, exclude=("MAINT", "fw*", "flood"))
    assert (spans(log), log.outages.window_s) == ([("n1", 1, 2), ("n1", 5, 6)], 9 * DAY)
    assert sum("No cause matches 'flood'" in note for note in log.notes) == 1


UPGRADE = "".join(f"n{it},20,22,Firmware upgrade\n" for it in range(4))


def test_planned_work_on_several_nodes_at_once_is_no_burst_of_failures(read):
    others = "n5,1,2,gpu\nn6,5,6,maintenance\nn7,20,21,GPU failed after upgrade\n"
    log = read(HEADER + others + UPGRADE)
    assert [node for node, *_ in spans(log)] == ["n5", "n6", "n7"]
    assert log.skipped == (SkippedRows("planned work on 4 or more nodes at once", 4, 5),)
    assert len(read(HEADER + others + UPGRADE, count_planned=True).outages) == 7


@pytest.mark.parametrize(
    "rows",
    [
        UPGRADE.replace("Firmware upgrade", "Unplanned maintenance"),
        UPGRADE.replace("Firmware upgrade", "Corrective maintenance"),
        "".join(f"n{it},{it},{it + 1},maintenance\n" for it in range(8)),
        "".join(f"n{it},{it},,maintenance\n" for it in range(8)),
    ],
    ids=["unplanned", "corrective", "one at a time", "never closed"],
)
def test_other_maintenance_counts(read, rows):
    assert len(read(HEADER + rows).outages) == rows.count("\n")


@pytest.mark.parametrize("usually_down", [0.5, 2, 20])
def test_repairs_that_are_filed_as_maintenance_and_overlap_by_chance_count(tmp_path, usually_down):
    random, path = np.random.default_rng(0), tmp_path / "log.csv"
    starts = np.sort(random.uniform(0, 365, 400))
    ends = starts + random.exponential(usually_down * 365 / 400, 400)
    repairs = [f"n{it},{starts[it]},{ends[it]},GPU swap scheduled\n" for it in range(400)]
    upgrade = [f"n{it},200,200.001,Firmware upgrade\n" for it in range(400, 1000)]
    path.write_text("".join((HEADER, *repairs, *upgrade)))

    # Those that overlap the upgrade cannot be told from it.
    beside_it = np.count_nonzero((starts <= 200) & (ends > 200))
    assert read_log(path, 1000).faults_by_cause == {"GPU swap scheduled": 400 - beside_it}


def test_a_tickets_subcategory_is_part_of_its_cause(read):
    tickets = (
        "Short description,Host,Category,Subcategory,Opened,Resolved\n"
        "Xid 79,n1,Hardware,GPU,1,2\nburn-in,n2,Hardware,,3,4\nno boot,n3,Hardware.,PSU,5,6\n"
    )
    assert set(read(tickets).faults_by_cause) == {"Hardware: GPU", "Hardware", "Hardware: PSU"}
    assert set(read(tickets, exclude=("burn-in", "psu")).faults_by_cause) == {"Hardware: GPU"}
    assert read(tickets, columns={"cause": "Category"}).faults_by_cause == {"Hardware": 3}


REPAIRED = "".join(f"n{it % 5},{10 * it},{10 * it + 2},gpu\n" for it in range(1, 13))


def test_a_fault_that_nobody_closed_does_not_keep_its_node_down_for_ever(read):
    log = read(HEADER + "n1,3,,gpu\n" + REPAIRED)
    assert (spans(log)[0], len(log.outages)) == (("n1", 3, 5), 13)
    assert any("left open by mistake" in note for note in log.notes)


@pytest.mark.parametrize("rows", ["n9,3,,gpu\n", "n9,121,,gpu\nn9,121.1,121.2,fan\n"], ids=["alone", "young"])
def test_a_fault_that_may_still_stand_stays_open(read, rows):
    assert [end for node, _, end in spans(read(HEADER + rows + REPAIRED)) if node == "n9"] == [inf]


def dated_rows(first, count, days_apart):
    starts = (first + timedelta(days=days_apart * it) for it in range(count))
    return "".join(f"n{it % 9},{at},{at + timedelta(minutes=5)},gpu\n" for it, at in enumerate(starts))


@pytest.mark.parametrize("year", [2015, 2052])
def test_a_mistyped_year_does_not_stretch_the_window(read, year):
    rows = dated_rows(datetime(2025, 1, 1, tzinfo=UTC), 30, 10)
    log = read(HEADER + rows + dated_rows(datetime(year, 3, 1, tzinfo=UTC), 1, 0))
    assert log.outages.window_s == read(HEADER + rows).outages.window_s
    assert any(f"such as {year}-03-01" in note for note in log.notes)


def test_one_burst_does_not_shrink_the_window_of_a_quiet_log(read):
    early, burst = (datetime(year, 1, 1, tzinfo=UTC) for year in (2024, 2025))
    assert read(HEADER + dated_rows(early, 1, 0) + dated_rows(burst, 40, 0.01)).outages.window_s > 366 * DAY


def test_a_window_keeps_earlier_starts_and_censors_later_ends(read):
    log = read(HEADER + "a,1,2,x\nb,3,6,x\nc,7,12,x\nd,11,12,x\n", since="5", until="10")
    assert spans(log) == [("b", -2, 1), ("c", 2, inf)]
    assert (log.outages.offset_s, log.faults_by_cause) == (5 * DAY, {"x": 1})
    assert log.skipped == (SkippedRows("outside the window", 2, 2),)


def test_a_date_can_anchor_bare_times(read):
    log = read(HEADER + "a,1,2,x\n", since="2025-01-01", until="2025-01-11")
    assert (log.outages.opened_at, log.outages.window_s) == (datetime(2025, 1, 1, tzinfo=UTC), 10 * DAY)


@pytest.mark.parametrize("window", [{"until": "30"}, {"since": "2025-01-01", "until": "2025-01-31"}])
@pytest.mark.parametrize("text", [HEADER, EVENTS, "[]"])
def test_a_log_with_no_failures_reads_given_a_window(read, text, window):
    outages = read(text, **window).outages
    assert (len(outages), outages.window_s) == (0, 30 * DAY)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Node Name;Down;Up\nn1;14.03.2025 10:00;14.03.2025 12:30\n", {}),
        ("HOST\tFailed at\tDowntime (h)\nn1\t2025-03-14 10:00\t2,5\n", {}),
        ("host,down_time,up_time\nn1,2025-03-14 10:00,2025-03-14 12:30\n", {}),
        ("node,start,duration\nn1,1741946400,0-02:30:00\n", {}),
        ("node,start,duration\nn1,2025-03-14 10:00,2h 30min\n", {}),
        ("node,Start date,Start time,End date,End time\nn1,3/14/25,10:00 AM,3/14/25,12:30 PM\n", {}),
        ("node,start (CET),end (CET)\nn1,2025-03-14 11:00,2025-03-14 13:30\n", {}),
        ("a,b,c\nn1,2025-03-14 10:00,150 min\n", {"columns": {"node": "A", "start": "b", "duration": "c"}}),
        ("host,time,state\nn1,2025-03-14 12:30,UP\nn1,2025-03-14 10:00,down\n", {}),
        ('{"faults": [{"node": "n1", "start": 1741946400000, "end": 1741955400000}]}', {}),
    ],
)
def test_one_outage_reads_alike_in_every_layout(read, text, options):
    log = read(text, **options)
    assert spans(log, HOUR) == [("n1", 0, 2.5)]
    assert log.outages.opened_at == datetime(2025, 3, 14, 10, tzinfo=UTC)


def test_nested_events_pair_by_their_fault_and_any_label_excludes(read):
    events = [(1, "start", "GPU"), (2, "start", "Test"), (3, "end", "Test"), (8, "end", "GPU")]
    text = "\n".join(
        json.dumps(
            {
                "node_id": "n1",
                "event_time": time,
                "event_type": f"fault_{kind}",
                "fault_type": {"Level": f"level of {cause}", "Class": cause, "Desc": f"about {cause}"},
            }
        )
        for time, kind, cause in events
    )
    assert spans(read(text, exclude=("about test",))) == [("n1", 1, 8)]
    assert spans(read(text, exclude=("level of gpu",))) == [("n1", 2, 3)]


def test_skipped_rows_are_counted_by_reason_with_their_first_line(read):
    log = read(HEADER + "a,1,2,x\n\nb,soon,2,x\nc,1,2,x\nd,3,2,x\n,1,2,x\ne,1,2,x\nf,1,2,x, y\n")
    assert log.rows == 7
    assert set(log.skipped) == {
        SkippedRows("start is not a time", 1, 4),
        SkippedRows("ends before it starts", 1, 6),
        SkippedRows("no node", 1, 7),
    }


def test_a_row_of_several_nodes_is_one_row_whether_it_is_read_or_skipped(read):
    log = read(HEADER + "a,1,2,x\nb,3,4,x\nn[1-8],soon,6,x\n")
    assert (log.rows, [(each.rows, each.first_line) for each in log.skipped]) == (3, [(1, 4)])


def test_a_forgotten_end_is_noted(read):
    assert any("first on line 2" in note for note in read(HEADER + "a,1,,x\na,5,6,x\n").notes)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEADER, {}, "--since and --until"),
        (HEADER + "a,1,2,x\nb,1,2,x\n", {"nodes": 1}, "names 2 nodes"),
        (HEADER + "a,1,2,x\nb,?x,2,x\nc,?y,2,x\n", {}, ":3: 2 of 3 rows"),
        (HEADER + "a,1,5,2,5,gpu\n", {}, "more cells"),
        (HEADER + "a,01/02/2025,03/02/2025,x\n", {}, ":2: .*--date-order.*date_order"),
        (HEADER + "a,100,900000,x\n", {}, "--time-unit.*time_unit"),
        (HEADER + "n[01-18] and n20,1,2,x\n", {}, "several nodes"),
        (HEADER + "a,1,2,x\n", {"since": "5", "until": "3"}, "closes 2 d before"),
        (HEADER + "a,1,2,x\n", {"until": "later"}, "--until"),
        (HEADER + "a,1,2,x\n", {"timezone": "../Mars"}, "--timezone"),
        (HEADER + "a,1,2,x\n", {"columns": {"nod": "a"}}, "Did you mean 'node'"),
        ("box,start,end\na,1,2\n", {}, "--column node=HEADER"),
        ("node;start;end\na;1,250;2,500\n", {}, "--decimal"),
        ("node,start,duration\na,2025-01-01,3\n", {}, "--time-unit"),
        (EVENTS + "a|n|1|2|DOWN|x|u\nb|n|1|2|DOWN|x|u\n", {}, "several clusters"),
    ],
)
def test_what_cannot_be_settled_is_refused_with_its_remedy(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


TICKETS = """\
Host,Created,Resolved,{header}
a,2026-01-01,2026-01-03,Done
b,2026-01-02,{end},{state}
c,2026-01-05,2026-01-09,Done
"""


@pytest.mark.parametrize("end", ["", "2026-01-08"])
@pytest.mark.parametrize("header", ["State", "Status", "Resolution", "Close code"])
@pytest.mark.parametrize("state", ["Canceled", "CANCELLED", "Duplicate", "Closed - duplicate", "Won't Do"])
def test_a_void_ticket_is_left_out_and_counted(read, header, state, end):
    log = read(TICKETS.format(header=header, state=state, end=end))
    assert spans(log) == [("a", 0, 2), ("c", 4, 8)]
    assert log.skipped == (SkippedRows("ticket cancelled, rejected or a duplicate", 1, 3),)


@pytest.mark.parametrize("state", ["Open", "Waiting for vendor", "Reopened", "Not resolved", ""])
def test_a_live_ticket_with_no_end_is_still_down(read, state):
    assert ("b", 1, inf) in spans(read(TICKETS.format(header="State", state=state, end="")))


def test_a_closed_ticket_with_no_end_is_a_failure_of_the_mean_length(read):
    log = read(TICKETS.format(header="State", state="Closed Complete", end=""))
    assert spans(log) == [("a", 0, 2), ("b", 1, 4), ("c", 4, 8)]
    assert any("closed ticket has no end (1 such ticket, first on line 3)" in note for note in log.notes)


def test_the_state_is_found_beside_an_event_column_or_by_its_role(read):
    text = "node,start,end,action,{}\na,1,2,reboot,Done\nb,1,,none,Cancelled\n"
    assert spans(read(text.format("status"))) == [("a", 1, 2)]
    assert spans(read(text.format("phase"), columns={"status": "phase"})) == [("a", 1, 2)]


TRAYS = "Alder,3,1,4\nAlder,17,2,5\nAlder,40,3,6\nAlder,9,31,32\n"


def test_a_system_of_trays_is_not_one_node(read):
    log = read("System,tray no,start,end\n" + TRAYS)
    assert log.outages.node_names == ("Alder/3", "Alder/17", "Alder/40", "Alder/9")
    assert any("'System' and 'tray no' together" in note for note in log.notes)


@pytest.mark.parametrize("header", ["Rack,Tray", "Rack,Node", "System,Node", "Chassis,Blade"])
def test_the_same_place_in_two_racks_is_two_nodes(read, header):
    log = read(f"{header},start,end\nr1,3,1,4\nr2,3,2,5\nr1,3,7,8\n")
    assert spans(log) == [("r1/3", 1, 4), ("r2/3", 2, 5), ("r1/3", 7, 8)]


@pytest.mark.parametrize(
    "text",
    [
        "Rack,Host,start,end\nr1,gpu1,1,2\nr2,gpu1,3,4\nr2,gpu2,3,4\n",
        "Name,Tray,start,end\ngpu1,3,1,2\ngpu1,3,3,4\ngpu2,3,3,4\n",
    ],
)
def test_a_name_of_its_own_needs_no_other_column(read, text):
    assert read(text).outages.node_names == ("gpu1", "gpu2")


@pytest.mark.parametrize(
    ("other", "message"), [("Unit", "every row has the same 'System'"), ("Failed node", "either 'System' or")]
)
def test_a_doubtful_column_for_the_node_is_a_question(read, other, message):
    text = f"System,{other},start,end\n" + TRAYS
    with pytest.raises(InputError, match=f"{message}.*--column node=HEADER"):
        read(text)
    assert len(read(text, columns={"node": other}).outages) == 4


def test_a_vague_header_for_the_node_is_noted(read):
    log = read("System,start,end\nbox,1,2\nbox,3,4\n", nodes=1)
    assert "The column 'System' was taken to name the node." in log.notes


SPACED = {
    "left": """\
Node name  Start             End               Cause
n1         2026-01-01 00:00  2026-01-02 12:00  GPU fell off, twice
n2         2026-01-03 00:00                    Fan
""",
    "right": """\
Faults, by node
 node            start              end               cause
   n1 2026-01-01 00:00 2026-01-02 12:00 GPU fell off, twice
   n2 2026-01-03 00:00                                  Fan
""",
    "single spaces": """\
node start end cause
n1 2026-01-01 00:00 2026-01-02 12:00 GPU fell off, twice
n2 2026-01-03 00:00 - Fan
""",
    "ragged": """\
node  start  end  cause
n1  1767225600  1767355200  GPU fell off, twice
n2  1767398400  open  Fan
""",
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", SPACED.values(), ids=SPACED)
def test_cells_between_spaces_are_read(read, text, line_end):
    log = read(text.replace("\n", line_end))
    assert spans(log) == [("n1", 0, 1.5), ("n2", 2, inf)]
    assert log.faults_by_cause == {"Fan": 1, "GPU fell off, twice": 1}


@pytest.mark.parametrize(
    "text",
    [
        '```json\n[{"node": "n1", "start": 1, "end": 2}]\n```\n',
        '// exported on Monday\n{"node": "n1", "start": 1, "end": 2}\n',
        "\x1b[1mnode  start  end\x1b[0m\r----  -----  ---\rn1    1      2\r",
        "Custom field\uff08Host\uff09,start,end\nn1,\uff11\uff0e\uff10,\uff12\n",
        "node  start  end of repair\nn1    1      2.00000000\n",
        "node,start,duration\n,d,h\nn1,1,24\n",
    ],
)
def test_what_pasting_and_typing_add_changes_nothing(read, text):
    log = read(text)
    assert (spans(log), log.skipped) == ([("n1", 1, 2)], ())


@pytest.mark.parametrize(
    "file",
    [
        *(f"slurm/26.05/{name}" for name in ("sinfo-R.txt", "sinfo.txt", "sinfo.json")),
        *(f"slurm/24.11/scontrol-show-node.{form}" for form in ("txt", "json")),
        "slurm/sinfo-all.txt",
    ],
)
def test_a_listing_of_slurms_nodes_is_named_as_a_snapshot(shared_data, file):
    with pytest.raises(InputError, match=r"a snapshot of the nodes now.*sacctmgr -P show event"):
        read_log(shared_data / file, 54)


SITES = "node,start,end,cause,Site\na01,1,2,gpu,north\nA02.lab.example,3,4,fan,South\nb01,5,9,gpu,east\n"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"only_nodes": ("a[01-04]",)}, [1, 3]),
        ({"only_nodes": ("a01.lab.example", "b*")}, [1, 5]),
        ({"only_nodes": ("a[05-08]",)}, []),
        ({"where": ("site=south",)}, [3]),
        ({"where": ("Site=north", "Site=south")}, [1, 3]),
        ({"where": ("Site != *th",)}, [5]),
        ({"where": ("Site=*th", "cause=GPU")}, [1]),
    ],
)
def test_rows_are_chosen_by_node_or_column_and_the_window_stays_whole(read, options, kept):
    log = read(SITES, nodes=4, **options)
    assert ([start for _, start, _ in spans(log)], log.outages.window_s) == (kept, 9 * DAY)
    assert sum(each.rows for each in log.skipped) == 3 - len(kept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only_nodes": ("a[1-9],x",)}, "no node in the log is named like --only-nodes.*a01"),
        ({"only_nodes": ("a[01-04]",)}, "lists 4 nodes, but the fleet is given as 10"),
        ({"where": ("Site=nrth",)}, "no row meets 'Site=nrth'.*'north'"),
        ({"where": ("Sight=north",)}, "no column named 'Sight'.*Site"),
        ({"where": ("north",)}, "not HEADER=VALUE"),
    ],
)
def test_a_slip_in_the_choice_of_rows_is_refused(read, options, message):
    with pytest.raises(InputError, match=message):
        read(SITES, **options)


def test_where_chooses_one_of_slurms_clusters(read):
    text = EVENTS + "a|n|1|2|DOWN|x|u\nb|n|3|4|DOWN|x|u\n"
    assert spans(read(text, where=("Cluster=b",))) == [("n", 3, 4)]


def test_where_keeps_the_end_of_an_event_that_it_chose(read):
    text = "node,time,event,cause\na,1,down,gpu\na,2,up,\nb,3,down,fan\nb,4,up,\n"
    assert spans(read(text, where=("cause=gpu",))) == [("a", 1, 2)]


def test_each_group_has_its_own_rows_and_its_own_time_in_service(tmp_path):
    path = tmp_path / "faults.csv"
    rows = ("a1,2026-01-01,2026-01-02", "h1,2026-01-21,2026-01-23", "x1,2026-01-30,2026-01-31")
    path.write_text("\n".join(("node,start,end", *rows)))
    groups = [
        HostGroup("old", ("a[1-4]",), 4, until=date(2026, 1, 10)),
        HostGroup("new", ("h[1-2]",), 2, since=date(2026, 1, 11)),
        HostGroup("sound", ("s1",), 1),
        HostGroup("ordered", ("b1",), 1, since=date(2026, 6, 1)),
    ]
    old, new, sound, ordered = read_groups(path, groups)
    assert [(spans(log), log.outages.window_s / DAY) for log in (old, new, sound)] == [
        ([("a1", 0, 1)], 10),
        ([("h1", 10, 12)], 20),
        ([], 30),
    ]
    assert (ordered, new.outages.nodes) == (None, 2)
    assert SkippedRows("node in no pool", 1, 4) in new.skipped
    assert any("No row names a host of 'sound'" in note for note in sound.notes)
