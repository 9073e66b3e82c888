"""How a real agent starts its worker: as several tasks, and warm with the same results as cold."""

import json
import os
import signal
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import pytest

from spareplan.engines.agent import WORKER_ID_VARIABLE
from spareplan.engines.agent.processes import descendants, started_with
from spareplan.engines.runs.processes import ProcessIdentity
from spareplan.engines.runs.protocol import WorkerState
from spareplan.engines.runs.roster import RankAssignment
from spareplan.engines.runs.spec import RunSpec
from tests.engines.agent.test_in_a_folder import WORKING, AgentFixture
from tests.labs.started import wait_until

HEAVY = """
import os
open("imports", "a").write("heavy\\n")
THREADS = os.environ.get("HEAVY_THREADS")
print("heavy: a warning at import")
"""
"""An installed package. It leaves a line in `imports` each time that it is imported."""


class Worker(AgentFixture):
    """Rank 1 of 2, restarted by hand."""

    generation = 0

    def write(self, name, source):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(source))

    def wait_as_spare(self, *command, **more):
        self.folder.create(
            RunSpec("run", "local", tuple(map(str, command)), str(self.path), 1, 2, 1, 0, **more), {}
        )
        self.agent()

    def run(self, state=WorkerState.EXITED):
        """The report and the output of one more generation."""
        wait_until(self.latest, "the agent")
        log = self.folder.log(1)
        before = log.stat().st_size if log.exists() else 0
        self.generation += 1
        own = replace(WORKING.posts[0], generation=self.generation)
        posts = (RankAssignment("n0", "r1", "127.0.0.1", "7"), own)
        self.folder.publish(replace(WORKING, serial=self.generation, posts=posts))
        wait_until(
            lambda: (self.latest().generation, self.latest().state) == (self.generation, state), "the worker"
        )
        return self.latest(), log.read_bytes()[before:].decode() if log.exists() else ""

    def latest(self):
        return self.folder.reports().get(("7", "n1"))

    @property
    def imports(self):
        return len((self.path / "imports").read_text().split())


@pytest.fixture
def make_worker(tmp_path, monkeypatch):
    made = []

    def make(python=sys.executable):
        worker = Worker(tmp_path / str(len(made)), python)
        worker.write("site-packages/heavy.py", HEAVY)
        monkeypatch.setenv("PYTHONPATH", str(worker.path / "site-packages"))
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        made.append(worker)
        return worker

    yield make
    for agent in (agent for worker in made for agent in worker.agents):
        agent.terminate()
        agent.wait()


@pytest.fixture
def worker(make_worker):
    return make_worker()


def printed(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith(("{", "["))]


SHOW_VARIABLES = "import heavy, json, os\nos.write(1, (json.dumps(dict(os.environ)) + '\\n').encode())"


@pytest.mark.parametrize("warm", [False, True])
def test_each_task_has_torchruns_variables(worker, warm):
    worker.write(
        "train.py",
        SHOW_VARIABLES.replace("dict(os.environ)", "{k: v for k, v in os.environ.items() if len(v) < 30}"),
    )
    worker.wait_as_spare(sys.executable, "train.py", tasks_per_node=2, warm=warm)
    report, output = worker.run()

    shared = {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "1", "GROUP_WORLD_SIZE": "2"}
    shared |= {"ROLE_WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "OMP_NUM_THREADS": "1"}
    shared |= {"TORCHELASTIC_RUN_ID": "none", "SPAREPLAN_RANK": "1", "SPAREPLAN_WORLD_SIZE": "2"}
    tasks = sorted(printed(output), key=lambda each: each["RANK"])
    assert [(each["RANK"], each["ROLE_RANK"], each["LOCAL_RANK"]) for each in tasks] == [
        ("2", "2", "0"),
        ("3", "3", "1"),
    ]
    assert all(shared.items() <= each.items() for each in tasks)
    assert (report.status, report.detail.start.warm) == (0, warm)


@pytest.mark.parametrize("warm", [False, True])
def test_the_first_task_to_fail_ends_the_worker_with_its_status(worker, warm):
    worker.write(
        "train.py",
        "import heavy, os, time\nos._exit(7) if os.environ['LOCAL_RANK'] == '1' else time.sleep(600)",
    )
    worker.wait_as_spare(sys.executable, "train.py", tasks_per_node=3, warm=warm)
    assert worker.run()[0].status == 7


SELF_PORTRAIT = """
    '''The docstring.'''
    import os
    os.environ["HEAVY_THREADS"] = "4"
    import atexit, json, multiprocessing, signal, sys, threading, time
    import heavy
    from project.model import WIDTH

    def double(n): return 2 * n

    if __name__ == "__main__":
        main = {name: str(value).split(" at 0x")[0] for name, value in vars(sys.modules["__main__"]).items()}
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            doubled = pool.apply(double, [WIDTH])
        status = dict(line.split(":") for line in open("/proc/self/status") if line.startswith("Sig"))
        unclosed = open("unclosed", "w")
        unclosed.write("flushed at exit")
        print(json.dumps({
            "argv": sys.argv, "whole": getattr(sys, "orig_argv", None), "path": sys.path, "main": main,
            "flags": str(sys.flags), "environment": {**os.environ, "SPAREPLAN_WORKER_ID": "differs"},
            "at import": heavy.THREADS, "hash": hash("a"),
            "signals": [status["SigBlk"], status["SigIgn"]], "leader": os.getsid(0) == os.getpid(),
            "stdin": sys.stdin.read(), "doubled": doubled, "folder": os.getcwd(),
        }))
        atexit.register(print, "at exit")
        threading.Thread(target=lambda: (time.sleep(0.2), print("a thread", file=sys.stderr))).start()
        raise ValueError("the end")
    """


@pytest.mark.parametrize(
    "target", [["project/../train.py"], ["-m", "project.train"]], ids=["script", "module"]
)
def test_a_warm_task_cannot_be_told_from_a_cold_one(make_worker, python, target, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "5")
    outputs = []
    for warm in (False, True):
        worker = make_worker(python)
        for name in ("train.py", "project/train.py"):
            worker.write(name, SELF_PORTRAIT)
        worker.write("project/model.py", "import heavy\nWIDTH = 8")
        worker.wait_as_spare(python, "-W", "ignore", "-B", *target, "--lr", "a b", warm=warm)
        report, output = worker.run()
        assert (report.status, report.detail.start.warm, report.detail.start.why_cold) == (1, warm, "")
        assert (worker.path / "unclosed").read_text() == "flushed at exit"
        outputs.append(output.replace(str(worker.path), "FOLDER"))

    cold, warm = outputs
    assert printed(warm) == printed(cold)
    assert (printed(cold)[0]["at import"], printed(cold)[0]["doubled"]) == ("4", 16)
    rest = [[line for line in each.splitlines() if not line.startswith("{")] for each in outputs]
    assert rest[1] == rest[0]
    assert rest[0][-3:] == ["ValueError: the end", "a thread", "at exit"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("sys.exit('why')", 1),
        ("os.kill(os.getpid(), 15)", 143),
        ("raise KeyboardInterrupt", 130),
    ],
)
def test_a_warm_task_ends_with_the_status_of_a_cold_one(worker, ending, status):
    worker.write("train.py", f"import heavy, os, sys\n{ending}")
    worker.wait_as_spare(sys.executable, "train.py", warm=True)
    report, _ = worker.run()
    assert (report.status, report.detail.start.warm) == (status, True)


def test_packages_are_imported_once_and_the_users_own_code_at_every_start(worker):
    worker.write("train.py", "from model import WIDTH\ndef main(): print([WIDTH])\nmain()")
    worker.write("model.py", "import heavy\nWIDTH = 8")
    worker.wait_as_spare(sys.executable, "train.py", warm=True, tasks_per_node=1)
    assert printed(worker.run()[1]) == [[8]]

    worker.write("model.py", "import heavy\nWIDTH = 1024")
    report, output = worker.run()
    assert (printed(output), report.detail.start.warm, worker.imports) == ([[1024]], True, 1)


@pytest.mark.parametrize(
    ("file", "source", "reason"),
    [
        ("site-packages/heavy.py", "THREADS = 'new'", "site-packages/heavy.py has changed"),
        ("site-packages/other.py", "", "packages have been installed or removed"),
        (
            "train.py",
            "import os\nos.environ['HEAVY_THREADS'] = 'new'\nimport heavy",
            "the script's imports have changed",
        ),
    ],
)
def test_after_a_change_on_disk_one_start_is_cold_and_says_why(worker, file, source, reason):
    worker.write("train.py", "import heavy")
    worker.wait_as_spare(sys.executable, "train.py", warm=True)
    assert worker.run()[0].detail.start.warm

    worker.write(file, source)
    report, output = worker.run()
    assert (report.status, report.detail.start.warm) == (0, False)
    assert report.detail.start.why_cold.endswith(reason)
    assert output.startswith(f"spareplan: starting cold: {report.detail.start.why_cold}\n")
    assert worker.run()[0].detail.start.warm


def test_a_new_file_that_hides_an_imported_package_is_used(worker):
    worker.write("train.py", "import heavy")
    worker.wait_as_spare(sys.executable, "train.py", warm=True)
    worker.run()
    worker.write("heavy.py", "print([1])")
    assert printed(worker.run()[1]) == [[1]]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import os\nRANK = os.getenv('RANK')", "reads $RANK (in unsafe)"),
        ("import os\n'SPAREPLAN_CHECKPOINT' in os.environ", "reads $SPAREPLAN_CHECKPOINT (in unsafe)"),
        ("import os\nSAVED = dict(os.environ)", "keeps a copy of the environment"),
        ("import os\nos.environ['MASTER_PORT'] = '5'", "sets $MASTER_PORT"),
        (
            "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()",
            "starts a thread",
        ),
        ("import subprocess\nCHILD = subprocess.Popen(['sleep', '99'])", "starts a process"),
        ("FILE = open(__file__)", "unsafe.py open"),
        (
            "import sys, unsafe\nsys.modules['torch.cuda'] = unsafe\nis_initialized = lambda: True",
            "starts using a GPU",
        ),
    ],
)
def test_an_import_that_a_fork_cannot_take_over_is_left_to_the_task(worker, source, reason):
    worker.write("site-packages/unsafe.py", f"{source}\nimport os\nIMPORTED_BY = os.getpid()")
    worker.write("train.py", "import heavy, os\nimport unsafe\nassert unsafe.IMPORTED_BY == os.getpid()")
    worker.wait_as_spare(sys.executable, "train.py", warm=True)
    report, output = worker.run()

    assert (report.status, report.detail.start.warm) == (0, True)
    assert report.detail.start.why_cold.startswith("`import unsafe` ")
    assert report.detail.start.why_cold.endswith(reason)
    assert output.startswith("spareplan: starting partly warm: `import unsafe`")


@pytest.mark.parametrize(
    ("script", "warm"),
    [
        ("import os\nos.environ['HEAVY_THREADS'] = str(4)\nimport heavy", False),
        (
            "import os\ndef set_up(): os.environ.update(HEAVY_THREADS='4')\ndone = set_up()\nimport heavy",
            False,
        ),
        ("import set_up\nimport heavy", False),
        ("import os\nos.environ.setdefault('HEAVY_THREADS', '4')\nimport heavy", True),
        (
            "import os\ndef main():\n os.environ['HEAVY_THREADS'] = '4'\n import heavy\n"
            "if __name__ == '__main__': main()",
            True,
        ),
        (
            "import os\nos.environ['HEAVY_THREADS'] = '4'\ntry: import absent\n"
            "except ImportError: import heavy",
            True,
        ),
    ],
)
def test_a_variable_that_the_script_sets_before_an_import_is_seen_by_it(worker, script, warm):
    worker.write("set_up.py", "import os\nfor name in ['HEAVY_THREADS']: os.environ[name] = '4'")
    worker.write("train.py", f"{script}\nimport heavy\nassert heavy.THREADS == '4'")
    worker.wait_as_spare(sys.executable, "train.py", warm=True)
    report, _ = worker.run()

    assert (report.status, report.detail.start.warm) == (0, warm)
    assert warm or report.detail.start.why_cold.endswith(".py may change what the imports after it do")


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["sh", "-c", "true"], "sh is not a Python program"),
        ([sys.executable, "-c", "pass"], "Python is given -c"),
        ([sys.executable, "-I", "plain.py"], "Python is given -I"),
        ([sys.executable, "plain.py"], "the script begins with no import of an installed package"),
        ([sys.executable, "ranked.py"], "`import ranks` reads $LOCAL_RANK (in ranks)"),
        (["./torchrun", "--max-restarts=3", "plain.py"], "torchrun is given --max-restarts"),
        (
            ["./torchrun", "--standalone", "plain.py"],
            "torchrun is given another number of nodes than the run has",
        ),
        (["./accelerate", "launch", "plain.py"], "accelerate starts the tasks; use --tasks-per-node"),
    ],
)
def test_what_cannot_be_warm_starts_cold_and_says_why(worker, command, reason):
    worker.write("plain.py", "import json")
    worker.write("ranked.py", "import ranks")
    worker.write("site-packages/ranks.py", "import os\nos.environ['LOCAL_RANK']")
    for launcher in ("torchrun", "accelerate"):
        worker.write(launcher, f"#!{sys.executable}\n")
        (worker.path / launcher).chmod(0o755)
    worker.wait_as_spare(*command, warm=True)
    report, output = worker.run()

    assert (report.status, report.detail.start.warm) == (0, False)
    assert output == f"spareplan: starting cold: {reason}\n"


def test_a_plain_call_of_torchrun_becomes_warm_tasks(worker):
    worker.write(
        "train.py",
        "import heavy, os, sys\nos.write(1, f'[{os.environ[\"RANK\"]}, {sys.argv[2]}]\\n'.encode())",
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc_per_node", "2"]
    worker.wait_as_spare(*command, "train.py", "--nnodes", "9", warm=True)
    report, output = worker.run()
    assert (sorted(printed(output)), report.detail.start.warm) == ([[2, 9], [3, 9]], True)


def test_warm_tasks_draw_their_own_random_numbers_unless_an_import_chose_the_seed(make_worker):
    pytest.importorskip("torch")
    draws = {}
    for seeds in ("", "random.seed(1); numpy.random.seed(1); torch.manual_seed(1)"):
        worker = make_worker()
        worker.write("site-packages/seeding.py", f"import random, numpy.random, torch\n{seeds}")
        worker.write(
            "train.py",
            """
            import os
            from seeding import random, numpy, torch
            os.write(1, f"{[random.random(), numpy.random.rand(), torch.rand(1).item()]}\\n".encode())
            """,
        )
        worker.wait_as_spare(sys.executable, "train.py", warm=True, tasks_per_node=2)
        (report, first), (_, second) = worker.run(), worker.run()
        assert (report.detail.start.warm, report.detail.start.why_cold) == (True, "")
        draws[bool(seeds)] = [set(each) for each in zip(*printed(first + second), strict=True)]

    assert [len(each) for each in draws[False]] == [4, 4, 4]
    assert draws[True] == [{0.13436424411240122}, {0.417022004702574}, {0.7576315999031067}]


def test_the_server_outlasts_signals_to_the_whole_job_and_nothing_outlasts_the_agent(worker):
    worker.write(
        "train.py",
        """
        import heavy, os, signal, time
        signal.signal(signal.SIGUSR1, lambda *_: open("saved", "w"))
        open("id", "w").write(os.environ["SPAREPLAN_WORKER_ID"])
        open("pid", "w").write(str(os.getpid()))
        time.sleep(600)
        """,
    )
    worker.wait_as_spare(sys.executable, "train.py", warm=True)
    worker.run(WorkerState.RUNNING)
    task, agent = worker.process(), worker.agents[0]
    assert task.pid in started_with({WORKER_ID_VARIABLE: (worker.path / "id").read_text()})

    for pid in descendants(agent.pid):
        os.kill(pid, signal.SIGUSR1)
    wait_until((worker.path / "saved").exists, "the task to hear the signal")
    assert worker.run(WorkerState.RUNNING)[0].detail.start.warm
    assert (task.alive, worker.imports) == (False, 1)

    family = [ProcessIdentity.of(pid) for pid in descendants(agent.pid)]
    assert sum(b"warm_server" in command_line(each.pid) for each in family) == 2
    agent.kill()
    wait_until(lambda: not any(each.alive for each in family), "the server and the task to die")


def test_a_server_that_is_killed_is_replaced_once_between_two_starts(worker):
    worker.write("train.py", "import heavy")
    worker.wait_as_spare(sys.executable, "train.py", warm=True)

    def kill_server(imports):
        wait_until(
            lambda: worker.imports == imports and not worker.latest().detail.start.importing, "imports"
        )
        time.sleep(0.5)
        (server,) = (pid for pid in descendants(worker.agents[0].pid) if b"warm_server" in command_line(pid))
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: not ProcessIdentity.of(server).alive, "the server to die")

    worker.run()
    kill_server(1)
    assert worker.run()[0].detail.start.warm
    kill_server(2)
    kill_server(3)
    assert [worker.run()[0].detail.start.warm for _ in range(2)] == [False, True]


def command_line(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes()
