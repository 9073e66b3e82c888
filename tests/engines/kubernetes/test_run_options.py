"""A run's options on their way to the operator, and its summary on the way back."""

import json
from dataclasses import replace

import pytest

from spareplan.engines.kubernetes.manifest import check_spec
from spareplan.engines.kubernetes.objects import AgentMessage
from spareplan.engines.kubernetes.summary import RunSummary, bounded, read_summary, stacks_text, write_summary
from spareplan.engines.kubernetes.workload_options import read_options, write_options
from spareplan.engines.runs.detail import NO_DETAIL, Steps
from spareplan.engines.runs.history import Cause, Generation, Interruption, RunHistory
from spareplan.engines.runs.spec import RunSpec
from spareplan.engines.runs.stacks import StackGroup, stacks_in_annotation
from spareplan.system.errors import InputError

SPEC = RunSpec("team/llm", "kubernetes", (), "", 2, 16, 2, 1, name="llm")
REPORTING = ("--image", "any", "--service-account", "worker", "--volume", "data=/data")


def test_every_option_reaches_the_operator():
    spec = replace(SPEC, tasks_per_node=4, warm=True, progress=r" it (\d+) ", hang_after_s=90, stop_grace_s=0)
    spec = replace(spec, checkpoints="/data/out", store="s3://saves/llm", keep=3, allow_nan=("*.mask", "a b"))
    spec = replace(spec, no_pair_tests=True)
    assert read_options(write_options(spec)).spec(spec.id, spec.name, spec.workers) == spec


@pytest.mark.parametrize(
    ("name", "text"),
    [("progress", "("), ("hang-after", "0s"), ("checkpoints", "out"), ("store", "/far"), ("keep", "0")],
)
def test_a_bad_annotation_is_named(name, text):
    with pytest.raises(InputError, match=name):
        read_options({f"spareplan.io/{name}": text})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"checkpoints": "/home/ann/out"}, "on no volume"),
        ({"checkpoints": "/data/../out"}, "on no volume"),
        ({"checkpoints": "/data/out", "store": "/far"}, "--store: .* on no volume"),
        ({"hang_after_s": 60, "options": REPORTING[:2]}, "needs pods that may report"),
        ({"warm": True, "options": (*REPORTING, "--no-wrapper")}, "--warm needs the node agent"),
        ({"options": (*REPORTING, "--rdma", "4")}, "not a resource and its count"),
        ({"options": (*REPORTING, "--rdma", "rdma/ib=0")}, "not a resource and its count"),
        ({"continuations": 2}, "no time limit"),
    ],
)
def test_what_cannot_work_in_pods_is_refused_before_anything_is_submitted(changes, words):
    check_spec(replace(SPEC, options=REPORTING, checkpoints="/data/out"))
    with pytest.raises(InputError, match=words):
        check_spec(replace(SPEC, **{"options": REPORTING, **changes}))


def test_a_dry_run_shows_no_secret(cli):
    shown = cli(
        "run", "--engine", "kubernetes", "--slice", 2, "--image", "any", "--dry-run", "--json", "--", "a"
    )
    assert [each["kind"] for each in shown.json["manifests"]] == ["ConfigMap", "Job"]


def test_a_report_with_damaged_detail_still_counts():
    said = AgentMessage.model_validate_json(json.dumps({"status": 3, "detail": {"progress": "none"}}))
    assert (said.status, said.detail) == (3, NO_DETAIL)


def history(generations):
    def generation(number):
        at = 1.7e9 + number * 3601.123456
        steps = Steps(
            number * 97, at + 7.654321, number * 97 + 99, at + 3500.1, 1, True, at % 7, at % 5, at % 3
        )
        return Generation(
            number, at, 0.0, f"/data/out/checkpoint-{number * 97}", at + 3550.7, steps, at + 3000
        )

    numbers = range(1, generations + 1)
    stops = (
        Interruption(Cause.CRASH, None, str(7**number)[-1500:], 1.7e9 + number, number) for number in numbers
    )
    return RunHistory(1.7e9, 1.7e9, generations=tuple(map(generation, numbers)), interruptions=tuple(stops))


def test_the_summary_and_stacks_of_a_long_and_large_run_fit_the_jobs_annotations():
    summary = RunSummary(tuple(f"gpu-node-{rank:05}" for rank in range(2304)), history=bounded(history(2000)))
    stacks = stacks_text(7, {rank: ("odd" if rank == 2000 else "usual") * 3000 for rank in range(2304)})
    assert len(write_summary(summary)) + len(stacks) < 200 << 10
    assert read_summary(write_summary(summary), "Job") == summary
    assert stacks.startswith("Generation 7, rank 2000:\nodd")
    (hang,) = stacks_in_annotation(stacks, 2304)
    assert (hang.generation, hang.whole, hang.groups[0]) == (7, False, StackGroup((2000,), "odd" * 3000))


def test_a_history_that_was_cut_gives_no_goodput():
    assert (bounded(history(500)).submitted_at, bounded(history(501)).submitted_at) == (1.7e9, None)


@pytest.mark.parametrize("text", ["?", "AAAA", "eJwDAAAAAAE="])
def test_a_damaged_summary_is_named(text):
    with pytest.raises(InputError, match="Job a/b"):
        read_summary(text, "Job a/b")
