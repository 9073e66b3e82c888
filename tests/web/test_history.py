"""The pages of runs, nodes, the fleet and the journal, and their API routes."""

import html
import os
import re
import shutil
import threading
import time
from urllib.parse import urljoin

import pytest

from spareplan.fleet.snapshot import Job, JobState, Node, NodeState, Snapshot
from spareplan.health.decisions.incidents import incident_event
from spareplan.health.drain_reasons import DrainReason, RepairStage
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import NodeEvent, RunEvent, node_down, node_up
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, parse_duration
from spareplan.web.shared_reads import SharedReads, StillReadingError
from tests.labs.started import wait_until
from tests.web.past import a_finished_run, engine_controls, weeks_of_work
from tests.web.scenes import (
    BEARER,
    TOKEN,
    cluster_file,
    controller,
    served,
    show,
    show_a_bad_day,
    snapshot,
    timeline,
)

RUN = "run-3fa9c1"
MARKUP = "<img src=x onerror=alert(1)>"
PAGES = ("/runs", f"/runs/{RUN}", "/nodes", "/nodes/r001n05", "/fleet", "/journal")


def get(client, address, status=200):
    """On a loaded machine, a first read can outlast its request."""
    answer = wait_until(
        lambda: [it] if "still being read" not in (it := client.get(address)).text else None, address
    )
    assert answer[0].status_code == status, text_of(answer[0])
    return answer[0]


def text_of(answer):
    without_tags = re.sub(r"<[^>]*>", " ", re.sub(r"(?s)<template.*?</template>", "", answer.text))
    return " ".join(html.unescape(without_tags).split())


def links_of(answer):
    return {
        urljoin(str(answer.url), html.unescape(it))
        for it in re.findall(r'(?:href|src)="([^"#]+)', answer.text)
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Nine weeks of work. The newest run's folder is elsewhere, so only the journal leads to it."""
    folder = tmp_path_factory.mktemp("site")
    file = cluster_file(folder, more=f"state_dir: {folder}\n")
    (folder / "rehearsal.sqlite").symlink_to("journal.sqlite")
    with controller(folder, file) as live:
        weeks_of_work(folder, live.journal.database, 3)
        a_finished_run(folder / "elsewhere", live.journal.database)
        with served(live, controls=engine_controls(folder)) as server:
            yield server


@pytest.fixture
def client(site):
    show_a_bad_day(site.live, 3)
    return site.client


@pytest.fixture
def command(site, cli, monkeypatch):
    monkeypatch.chdir(site.live.journal.database.path.parent)
    return lambda *arguments: cli(*arguments, "--engine", "local")


def test_a_run_s_route_gives_what_the_command_does_and_its_page_shows_it(client, command):
    shown = command("runs", "show", RUN, "--json").json

    assert get(client, f"/api/v1/runs/{RUN}").json() == shown
    page, printed = text_of(get(client, f"/runs/{RUN}")), " ".join(command("runs", "show", RUN).out.split())
    rows = re.findall(
        r"(?:Steps that were kept|Waiting for nodes|Noticing failures) [\d.]+ \w+ [\d.]+%", printed
    )
    assert len(rows) == 3
    assert all(row in page for row in rows)
    assert f"Goodput {shown['goodput']:.1%}" in page
    assert "Node lost: r001n05" in page
    assert "Generation 1 stopped at step 1,980, and lost 180 steps." in page
    assert re.search(r"Rank 11 Stands out .* in read_shard .* Ranks 0-10,12-15 .* in all_reduce", page)


def test_a_node_s_route_gives_what_the_command_does_and_its_page_says_who_stood_in(client, command):
    shown = command("nodes", "show", "r001n05", "--json").json

    answer = get(client, "/api/v1/nodes/R001N05").json()
    assert answer == shown | {"state": "down", "reason": "Xid 79"}
    assert f"r001n17 stood in for it, in {RUN}" in text_of(get(client, "/nodes/r001n05")).replace(" ,", ",")
    assert re.search("Open incident.* Xid 79: GPU 2 has fallen", text_of(get(client, "/nodes/r001n05")))
    assert "It stood in for r001n05" in text_of(get(client, "/nodes/r001n17"))


def test_the_fleet_s_route_gives_what_the_command_does_and_a_week_without_evidence_is_unknown(
    client, command
):
    shown = command("journal", "weeks", "--runs-dir", "runs", "--json").json

    answer = get(client, "/api/v1/fleet").json()
    assert (answer["weeks"][:-1], answer["origins"]) == (shown["weeks"][:-1], shown["origins"])
    assert (answer["weeks"][0]["goodput"], answer["weeks"][0]["cost"]["total"]) == (None, None)
    page = text_of(get(client, "/fleet"))
    assert f"Goodput {shown['overall']['goodput']:.1%} plan {shown['planned_goodput']:.1%}" in page
    assert "Unknown: nothing was watched or measured." in page
    assert "A GPU-hour assumed" in page


def test_finished_runs_are_listed_newest_first_as_by_the_command_and_can_be_searched(client, command):
    listed = get(client, "/api/v1/runs").json()

    assert listed["runs"] == command("runs", "list", "--json").json["runs"][::-1]
    assert [it["run"] for it in listed["runs"]][:2] == [RUN, "run-000004"]
    assert get(client, "/api/v1/runs?offset=1&limit=1").json()["runs"] == listed["runs"][1:2]
    assert [it["run"] for it in get(client, "/api/v1/runs?find=PRETRAIN").json()["runs"]] == [RUN]
    assert "No run matches." in text_of(get(client, "/runs?find=&state=failed"))


def test_every_link_leads_somewhere_and_no_text_has_a_mark_an_id_or_a_backtick(site, client):
    incident = timeline("r001n05", reason="Xid 79. Run `nvidia-smi -r`.").incident
    mark = str(
        DrainReason(
            incident.subject, incident.opened_at, "xid", incident.action, "Xid", RepairStage.WAITING, 1
        )
    )
    site.live.journal.database.add([incident_event(incident), node_down("r002n01", mark, time.time() - 60)])
    seen = snapshot(3, {"r002n01": (NodeState.DRAINING, mark)})
    stalled = Job(f"ada/{RUN}", JobState.RUNNING, ("r003n18",), slices=1, slice=1, stalled="no spare is left")
    show(site.live, Snapshot(seen.nodes, (*seen.jobs, stalled)))

    links = set()
    for address in ("/", *PAGES, "/nodes/r002n01", "/runs/8", "/journal?kind=incident"):
        page = get(client, address)
        assert not re.findall(
            rf"`|\(v1 |{incident.id}|\b(?:node-lost|node-down|None\b(?![. ]))", text_of(page)
        ), address
        assert page.text.count('<nav aria-label="Pages">') == page.text.count("<nav") == 1
        links |= links_of(page)
    assert {f"{site.url}{it}" for it in (*PAGES, f"/runs/ada/{RUN}")} <= links
    alike = {re.sub(r"\d", "", link): link for link in sorted(links)}
    for link in alike.values():
        get(client, link)
    assert "Timeline" in text_of(get(client, f"/runs/ada/{RUN}"))


def test_evicting_finds_the_run_of_a_job_that_slurm_lists_as_user_and_run(site, client):
    show(site.live, Snapshot((), (Job("ada/run-000004", JobState.RUNNING),)))
    asked = {"run": "ada/run-000004", "node": "r001n01", "dry_run": True}

    assert (
        "run-000004 has ended"
        in client.post("/api/v1/runs/evict", json=asked, headers=BEARER).json()["detail"]
    )


def test_an_unknown_name_gets_a_404_page_and_never_becomes_a_path(site, client):
    folder = site.live.journal.database.path.parent
    unlisted = a_finished_run(folder / "unlisted", None, "run-aaaaaa").path
    for name in (str(unlisted), "..%2Funlisted%2Frun-aaaaaa", f"x/{RUN}", "%00", ""):
        assert "Not found" in text_of(get(client, f"/runs/{name}", 404))
        assert get(client, f"/api/v1/runs/{name}", 404).json()["detail"]
    page = get(client, "/nodes/r001n5", 404)
    assert "No node 'r001n5' is known, or on record. Did you mean" in text_of(page)
    assert f"{site.url}/static/history.css" in links_of(page)
    assert get(client, "/api/v1/nodes/r001n5", 404).json()["detail"]
    assert "Not found" in client.get("/no/such/page", headers={"accept": "text/html"}).text
    for address in ("/journal?since=yesterday", "/journal?before=x", "/fleet?weeks=0", "/runs?state=x"):
        assert "That cannot be shown" in text_of(get(client, address, 400))


def test_paging_neither_repeats_nor_skips_while_events_are_added(tmp_path):
    def waits(first, last):
        return [
            RunEvent(kind="wait", run="r", text=f"#{n}.", at=1e9 + n // 7, key=n) for n in range(first, last)
        ]

    with controller(tmp_path) as live, served(live) as server:
        journal, seen = live.journal.database, []
        journal.add([*waits(0, 250), node_down("n1", "A fan", 1e9)])
        address = "/journal?kind=wait&node=&job=r&text=%23&since=2001-09-09&until=2001-09-09"
        while address:
            page = get(server.client, address)
            seen += re.findall(r"#(\d+)\.", text_of(page))
            journal.add(waits(1000 + len(seen), 1030 + len(seen)))
            address = (
                html.unescape(older[1]) if (older := re.search(r'rel="next" href="(.*?)"', page.text)) else ""
            )
        assert sorted(map(int, seen)) == list(range(250))
        for query, count in (("node=N1", 1), ("text=a+FAN", 1), ("node=n", 0), ("until=2001-09-09 01:46", 0)):
            assert len(get(server.client, f"/api/v1/journal?{query}").json()["events"]) == count, query


def test_the_pages_take_the_dashboard_s_sign_in_which_leads_back_to_them(site):
    with served(site.live, exposed=True) as server:
        client = server.client
        for address in PAGES:
            assert client.get(address).status_code == 303
            assert client.get(f"/api/v1{address}").status_code == 401
        assert client.get("/api/v1/journal", headers=BEARER).status_code != 401
        form = client.get("/nodes/r001n05?offset=1", follow_redirects=True)
        assert form.url.path == "/login"
        (wanted,) = re.findall(r'name="next" type="hidden" value="(.*?)"', form.text)
        for given, place in (
            (wanted, "./nodes/r001n05?offset=1#"),
            ("//example.invalid", "./#"),
            ("runs#x", "./#"),
        ):
            assert (
                client.post("/login", data={"token": TOKEN, "next": given})
                .headers["location"]
                .startswith(place)
            )
        get(client, "/nodes/r001n05")


def test_with_nothing_on_record_each_page_says_so_and_nothing_looks_healthy(tmp_path):
    with controller(tmp_path) as live, served(live, controls=engine_controls(tmp_path)) as server:
        for address, said in (
            ("/runs", "No run was found."),
            ("/nodes", "The nodes are unknown."),
            ("/fleet", "Goodput unknown Cost of failures unknown Outages unknown"),
            ("/journal", "Nothing has been recorded yet."),
        ):
            assert said in text_of(get(server.client, address))
        show(live, snapshot(1), trouble="slurmctld does not answer")
        assert get(server.client, "/api/v1/nodes/r001n01").json()["state"] is None


def test_users_text_stays_text_and_a_run_whose_folder_is_gone_keeps_its_page(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("=== rank 0 ===\nnot for the page")
    with controller(tmp_path) as live, served(live, controls=engine_controls(tmp_path)) as server:
        journal, client = live.journal.database, server.client
        folder = a_finished_run(tmp_path / "elsewhere", journal, name=MARKUP)
        folder.keep_stacks(2, {0: f"</pre>{MARKUP}\u202e"})
        (folder.path / "logs" / "stacks-3.txt").symlink_to(secret)
        os.mkfifo(folder.path / "logs" / "stacks-4.txt")
        journal.add([node_down(MARKUP, MARKUP, time.time()), RunEvent(kind="wait", run=MARKUP, text=MARKUP)])
        show(live, Snapshot((Node(MARKUP, MARKUP, NodeState.DOWN, MARKUP),)))
        for address in (
            "/runs",
            f"/runs/{RUN}",
            f"/runs/{MARKUP}",
            "/nodes",
            f"/nodes/{MARKUP}",
            f"/journal?kind={MARKUP}",
        ):
            page = get(client, address)
            assert MARKUP in text_of(page), address
            assert "<img" not in page.text
        assert "not for the page" not in get(client, f"/runs/{RUN}").text

        shutil.rmtree(folder.path)
        wait_until(lambda: client.get(f"/api/v1/runs/{RUN}").status_code == 503, "the folder to be missed")
        assert re.search("timeline are unknown.*Rank 4 moves", text_of(get(client, f"/runs/{RUN}")))


def test_a_node_and_the_fleet_read_no_event_of_other_nodes_and_older_weeks(site, client, monkeypatch):
    long_ago, built, build = time.time() - 400 * DAY, [], NodeEvent.from_row
    ends = (
        node_down("old", "Fan", long_ago + n) if n % 2 else node_up("old", long_ago + n)
        for n in range(1, 201)
    )
    site.live.journal.database.add(ends)
    read_all = JournalDatabase.events

    def spied(row):
        built.extend([row] * (row.subject == "old" and threading.current_thread().name == "background"))
        return build(row)

    def no_reading_of_all(*arguments, **options):
        assert threading.current_thread().name != "background"
        return read_all(*arguments, **options)

    monkeypatch.setattr(NodeEvent, "from_row", spied)
    monkeypatch.setattr(JournalDatabase, "events", no_reading_of_all)
    for address in (*PAGES, "/fleet?weeks=11"):
        get(client, address)
    assert len(built) <= 2
    assert get(client, "/api/v1/nodes/old").json()["outages"] == 100


def test_a_read_that_hangs_is_made_once_and_its_result_is_given_when_it_comes():
    reads, released, begun = SharedReads(0.01), threading.Event(), []

    def hung():
        begun.append(None)
        return released.wait(120)

    def answer(key, read):
        try:
            return reads.get(key, read, 600)
        except StillReadingError:
            return None

    assert [answer("runs", hung) for _ in range(3)] == [None] * 3
    assert wait_until(lambda: answer("node", lambda: "another read"), "another read") == "another read"
    released.set()
    assert wait_until(lambda: answer("runs", hung), "the read")
    assert len(begun) == 1
    with pytest.raises(InputError):
        SharedReads(120).get("run", lambda: parse_duration("soon"), 0)
