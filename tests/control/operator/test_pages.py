"""The pages of the real `serve`, under the shipped role, for a run in another namespace than its own."""

import httpx
import pytest

from spareplan.engines.kubernetes.api import path
from tests.conftest import ROOT
from tests.control.operator.training import Training, causes
from tests.labs.kubelet import PYTHON
from tests.labs.kubernetes import DEPLOY

pytestmark = pytest.mark.kubernetes


def test_a_run_has_one_name_and_its_account_and_a_second_job_of_that_name_counts_too(lab, cli):
    serve = lab.serve("--listen", "127.0.0.1:0")
    lab.kubectl("apply", "-n", lab.namespace, "-f", DEPLOY / "examples" / "worker-account.yaml")
    flags = f"--slice 2 --spares 1 --image {PYTHON} --service-account spareplan-worker"
    name, bad_nodes = f"{lab.namespace}/train", []
    serve.wait_for("The dashboard is at ")
    url = serve.output.partition("The dashboard is at ")[2].split()[0]

    with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:

        def read(route, **query):
            """On a loaded machine, a read can outlast its request."""
            answer = lab.wait(
                lambda: (it := client.get(route, params=query)).status_code != 503 and it, route
            )
            assert answer.is_success, answer.text
            return answer

        def events(kind):
            return read("api/v1/journal", kind=kind).json()["events"]

        for job in (1, 2):
            run = Training(lab, cli, f"{flags} --env PYTHONPATH={ROOT / 'src'}".split())
            bad_nodes.append(run.training(1)[0]["node"])
            run.tell(f"ecc-{bad_nodes[-1]}")
            run.training(2)
            run.finish(2)

            shown = read(f"api/v1/runs/{name}").json()
            assert causes(shown) == [("bad-node", bad_nodes[-1])]
            assert 0 < shown["goodput"] < 1
            assert "Where the time went" in read(f"runs/{name}").text
            lab.wait(lambda job=job: len(events("generation")) == 2 * job, "each generation's figures")
            lab.api.delete(path("jobs", lab.namespace, "train"), propagationPolicy="Background")
            lab.wait(lambda: not lab.records() and not lab.pods(), "the Job to go")
            for pattern in ("at-*", "ecc-*", "last-step", "starts"):
                for file in lab.work.glob(pattern):
                    file.unlink()

        assert [it["subject"] for it in events("swap")] == [name, name]
        assert read("api/v1/fleet").json()["overall"]["interruptions"] == 2
        assert read(f"api/v1/nodes/{bad_nodes[0]}").json()["interruptions"] == bad_nodes.count(bad_nodes[0])
