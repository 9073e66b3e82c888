import threading
import time

import pytest

from spareplan.spec.loading import load_cluster
from spareplan.system.errors import InputError
from spareplan.web import tiers
from spareplan.web.polling import BackgroundReader
from tests.labs.started import wait_until
from tests.web.scenes import cluster_file, controller, saved, served


def listed(client, unread=0):
    def read():
        found = client.get("/api/v1/checkpoints").json()["tiers"]
        return sum(it["reason"] == "Not read yet." for it in found) == unread and found

    return wait_until(read, "the stores to be listed")


def test_each_store_is_good_late_empty_or_unknown(tmp_path):
    saved(tmp_path, ["near", "far"], 2400, 1800)
    (tmp_path / "new").mkdir()
    storage = "storage: {shared: {stores: [near, new, gone]}, remote: {stores: far, every: 1h}}"
    with controller(tmp_path, cluster_file(tmp_path, 3, storage)) as live, served(live) as server:
        found, page = listed(server.client), server.client.get("/").text
    assert [it["state"] for it in found] == ["unwatched", "late", "empty", "unknown", "good"]
    assert [it["age_s"] is None for it in found] == [True, False, True, True, False]
    assert (found[1]["name"], found[1]["missed_intervals"]) == ("step-200", 2)
    assert 1800 <= found[1]["age_s"] < 2100
    assert "2 missed" in page


def test_a_store_is_not_late_merely_because_its_next_listing_is_not_yet_due(tmp_path, monkeypatch):
    monkeypatch.setattr(tiers, "_MOST_PERIOD_S", 1000)
    monkeypatch.setattr(tiers, "_LEAST_PERIOD_S", 1000)
    saved(tmp_path, ["near"], 660, 60)
    stop = threading.Event()
    watch = tiers.TierWatch(load_cluster(cluster_file(tmp_path, 3, "storage: {local: {stores: near}}")), stop)

    def state(after_s):
        return next(watch.tiers(time.time() + after_s)).state

    wait_until(lambda: state(0) == "good", "the store to be listed")
    stop.set()
    assert (state(1000), state(2000)) == ("good", "late")


def test_a_store_that_hangs_holds_up_neither_the_page_nor_another_store(tmp_path, monkeypatch):
    saved(tmp_path, ["near", "far"], 60)
    over, list_copies = threading.Event(), tiers.list_copies

    def hanging(stores):
        if stores[0].endswith("far"):
            over.wait()
        return list_copies(stores)

    monkeypatch.setattr(tiers, "list_copies", hanging)
    file = cluster_file(tmp_path, 3, "storage: {local: {stores: near}, remote: {stores: far}}")
    try:
        with controller(tmp_path, file) as live, served(live) as server:
            assert [it["state"] for it in listed(server.client, unread=1)] == ["good", "unwatched", "unknown"]
            assert "remote tier: unknown" in server.client.get("/").text
    finally:
        over.set()


def test_a_reading_that_is_not_renewed_turns_unknown():
    stop, reads = threading.Event(), []

    def read():
        reads.append("good")
        return "good" if len(reads) == 1 else stop.wait()

    poll = BackgroundReader(read, 0, 0.05, stop)
    wait_until(lambda: len(reads) == 2 and poll.latest().value is None, "the reading to lapse")
    assert poll.latest().unknown_because.startswith("No answer for")
    stop.set()


def test_an_address_that_is_no_store_is_refused_with_its_line(tmp_path):
    file = cluster_file(tmp_path, 3, "storage: {remote: {stores: 'ftp://user:secret@localhost/a'}}")
    with controller(tmp_path, file) as live, pytest.raises(InputError) as refusal, served(live):
        pass
    assert refusal.value.line == 9
    assert "secret" not in str(refusal.value)
