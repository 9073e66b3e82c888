"""Reading the activity of real processes: it sees where they are and whether they move, and it harms none."""

import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from spareplan.engines.agent import activity
from spareplan.engines.agent.orders import WorkerSettings
from spareplan.engines.agent.processes import descendants, signal_all
from spareplan.engines.agent.stack_reader import StackReader, ThreadState, sample_stacks
from spareplan.engines.agent.worker_start import shared_environment
from spareplan.engines.runs.protocol import WorkerState
from tests.engines.agent.test_in_a_folder import WORKING, node  # noqa: F401
from tests.labs.started import wait_until

PRELUDE = """
import ctypes, os, signal, subprocess, sys, time, warnings
def ready(): print("ready", flush=True)
libc, lock = ctypes.CDLL(None), ctypes.create_string_buffer(64)
def native_wait(): libc.pthread_mutex_lock(lock); libc.pthread_mutex_lock(lock)
def native_spin(): libc.pthread_spin_lock(lock); libc.pthread_spin_lock(lock)
"""
STILL = {
    "blocked": "def fetch(): ready(); time.sleep(600)\nfetch()",
    "blocked in native code": "ready(); native_wait()",
    "printing warnings": """
        log = open("train.log", "a", buffering=1)
        ready()
        while True:
            time.sleep(0.2); print("retrying", time.time(), file=sys.stderr); log.write("retrying\\n")
        """,
    "spinning in Python": "ready()\nwhile True: pass",
    "spinning in native code": "ready(); native_spin()",
}
MOVING = {
    "compiling in a child": "ready(); subprocess.run(['sh', '-c', 'while :; do :; done'])",
    "compiling in native code": """
        ready()
        exec(compile("native_spin()", "/site-packages/triton/compiler/compiler.py", "exec"))
        """,
    "running one child after another": "ready()\nwhile True: subprocess.run(['sleep', '0.3'])",
    "loading one large file": """
        open("data", "wb").truncate(1 << 30)
        data = open("data", "rb", buffering=0)
        import threading
        def load():
            while data.read(10): time.sleep(0.1)
        threading.Thread(target=load).start()
        ready(); time.sleep(600)
        """,
    "loading small files in a forked child": """
        open("image", "w").write("pixels")
        if os.fork(): ready(); time.sleep(600)
        while True: open("image").read(); time.sleep(0.2)
        """,
    "saving": """
        save = open("model.pt", "wb", buffering=0)
        ready()
        while True: save.write(b"0"); time.sleep(0.2)
        """,
    "evaluating in Python": """
        def score(n): return sum(divmod(n, k)[1] for k in range(1, 9))
        ready()
        while True:
            for n in range(99):
                score(n)
        """,
    "evaluating in long native calls at one line": """
        import hashlib
        ready()
        while True: hashlib.pbkdf2_hmac("sha256", b"", b"", 400_000)
        """,
}


@pytest.fixture
def start(tmp_path):
    started = []

    def start(source, python=sys.executable, *, wait=True, **variables):
        script = tmp_path / f"script{len(started)}.py"
        script.write_text(PRELUDE + textwrap.dedent(source))
        process = subprocess.Popen(
            [python, script],
            cwd=tmp_path,
            env=shared_environment(WorkerSettings()) | {"RANK": "3"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        started.append(process)
        assert not wait or process.stdout.readline() == b"ready\n"
        return process

    yield start
    for process in started:
        if process.poll() is None:
            signal_all([process.pid, *descendants(process.pid)], signal.SIGKILL)
        process.wait()
        process.stdout.close()


def fingerprints_agree(processes):
    def twice(process):
        first, second = activity.take([process.pid]), activity.take([process.pid])
        assert process.poll() is None
        return first["fingerprint"] == second["fingerprint"]

    with ThreadPoolExecutor(len(processes)) as pool:
        return dict(zip(processes, pool.map(twice, processes.values()), strict=True))


def test_a_rank_that_is_stuck_stands_still_whatever_it_prints_or_burns(start):
    processes = {name: start(source) for name, source in STILL.items()}
    assert fingerprints_agree(processes) == dict.fromkeys(STILL, True)


def test_work_that_prints_nothing_does_not_stand_still(start):
    processes = {name: start(source) for name, source in MOVING.items()}
    assert fingerprints_agree(processes) == dict.fromkeys(MOVING, False)


def test_stacks_name_the_rank_and_the_line_also_after_handlers_were_put_back(start, python):
    restore = """
        for number in (signal.SIGURG, signal.SIGWINCH): signal.signal(number, signal.getsignal(number))
        def barrier(): ready(); native_wait()
        barrier()
        """
    found = activity.take([start(restore, python).pid])

    assert found["stacks"].startswith("rank 3 (pid ")
    assert 'script0.py", line 9, in barrier\n' in found["stacks"]
    assert found["signature"].endswith("native_wait < barrier < <module>")
    assert found["ranks"] == {"3": found["signature"]}
    assert (found["waiting"], found["frozen"]) == (1, False)


def test_a_launcher_and_a_loader_are_in_the_stacks_but_not_in_the_signature(start, tmp_path):
    (tmp_path / "task.py").write_text(
        PRELUDE + "forked, told = os.pipe()\ndef load(): os.write(told, b'.'); time.sleep(600)\n"
        "def train(): os.read(forked, 1); ready(); time.sleep(600)\n"
        "train() if os.fork() else load()"
    )
    found = activity.take([start("subprocess.run([sys.executable, 'task.py'])").pid])

    assert (found["signature"], found["waiting"]) == ("train < <module>", 0)
    assert "in load\n" in found["stacks"]
    assert "subprocess.py" in found["stacks"]


def test_stacks_are_bounded_and_every_task_keeps_its_innermost_frames(start):
    deep = "def {0}(n): {0}(n - 1) if n else (ready(), time.sleep(600))\n{0}(300)"
    names = [f"f{index}" + "x" * 100 for index in range(8)]
    stacks = activity.take([start(deep.format(name)).pid for name in names])["stacks"]

    assert len(stacks.encode()) <= 16_000
    assert all(name in stacks for name in names)


def test_a_program_that_is_not_python_or_has_replaced_itself_is_left_alone(start):
    process = start("os.execvp('sh', ['sh', '-c', 'echo ready; exec sleep 600'])")
    found = activity.take([process.pid])

    assert (found["stacks"], found["signature"], found["waiting"]) == ("", "", None)
    assert process.poll() is None


def test_a_stopped_process_is_said_to_be_stopped(start):
    process = start("ready(); time.sleep(600)")
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: ThreadState.of(process.pid).state == "T", "the process to stop")
    found = activity.take([process.pid])
    assert ("No stack: it is stopped" in found["stacks"], found["frozen"]) == (True, True)


def test_nothing_is_written_to_a_file_that_took_the_stack_files_number(start, tmp_path):
    process = start(
        "os.closerange(3, 99); files = [open('data', 'w') for _ in range(9)]; ready(); time.sleep(600)"
    )
    activity.take([process.pid])
    process.send_signal(signal.SIGURG)
    activity.take([process.pid])

    assert (tmp_path / "data").read_text() == ""
    assert process.poll() is None


def test_asking_without_pause_harms_no_process_that_computes_forks_or_exits(start, python):
    process = start(
        """
        import threading
        def down(n): return 1 + sum(map(down, [n - 1])) if n else 0
        def churn():
            while True: down(50)
        threading.Thread(target=churn, daemon=True).start()
        ready()
        for _ in range(8):
            assert all(down(200) == 200 for _ in range(300))
            subprocess.run([sys.executable, "-c", "import os; os.execvp('true', ['true'])"], check=True)
        """,
        python,
    )
    answers = 0
    while process.poll() is None:
        readers = list(filter(None, map(StackReader.find, [process.pid, *descendants(process.pid)])))
        answers += len(sample_stacks(readers))
        for reader in readers:
            reader.close()
    assert (process.returncode, answers > 5) == (0, True)


def test_the_sitecustomize_that_was_there_still_runs_and_the_path_is_as_it_was(tmp_path, python, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('the site')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [python, "-c", "import sys, sitecustomize; print(sys.path, sitecustomize.__file__)"]

    chained = subprocess.check_output(
        command, env=shared_environment(WorkerSettings()), stderr=subprocess.STDOUT
    )
    assert chained == subprocess.check_output(command)
    assert chained.startswith(b"the site\n")


def test_a_run_that_saves_on_one_of_the_readers_signals_is_never_sent_it(start):
    process = start(
        "signal.signal(signal.SIGURG, lambda *_: os._exit(9)); ready(); time.sleep(600)",
        SPAREPLAN_CHECKPOINT_SIGNAL="SIGURG",
    )
    assert activity.take([process.pid])["signature"] == ""
    assert process.poll() is None


def test_the_rank_that_a_real_collective_waits_for_differs_and_training_goes_on(start, tmp_path):
    pytest.importorskip("torch")
    source = """
        import torch, torch.distributed as dist
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        def load_batch():
            while not os.path.exists("go"): time.sleep(0.1)
        ready()
        if rank: load_batch()
        total = torch.ones(1); dist.all_reduce(total); print(total.item())
        dist.destroy_process_group()
        """
    ranks = [start(source, wait=False, RANK=rank, GLOO_SOCKET_IFNAME="lo") for rank in "01"]
    assert [each.stdout.readline() for each in ranks] == [b"ready\n"] * 2

    waiting, late = (activity.take([each.pid]) for each in ranks)
    assert (waiting["signature"].split()[0], waiting["waiting"]) == ("all_reduce", 1)
    assert (late["signature"], late["waiting"]) == ("load_batch < <module>", 0)
    assert activity.take([ranks[0].pid])["fingerprint"] == waiting["fingerprint"]

    (tmp_path / "go").touch()
    assert [(each.stdout.read(), each.wait()) for each in ranks] == [(b"2.0\n", 0)] * 2


def test_the_agent_answers_each_request_once_and_none_about_an_earlier_worker(node, python):  # noqa: F811
    (node.path / "train.py").write_text(
        "import os, time\ndef fetch(): open('pid', 'w').write(str(os.getpid())); time.sleep(600)\nfetch()"
    )
    node.begin(str(python), "train.py")
    first = node.process()

    def answer():
        return node.report(WorkerState.RUNNING).detail.activity

    node.folder.publish(replace(WORKING, serial=2, activity_request=7))
    found = wait_until(answer, "a reading")
    assert (found.serial, found.signature) == (7, "fetch < <module>")
    assert first.alive

    node.folder.publish(
        replace(WORKING, serial=3, activity_request=8, posts=(replace(WORKING.posts[0], generation=2),))
    )
    wait_until(lambda: node.report(WorkerState.RUNNING).generation == 2, "the next generation")
    time.sleep(2)
    assert answer() is None


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({"SLURM_PROCID": "5"}, "5"),
        ({"SLURM_PROCID": "5", "NODE_RANK": "1", "LOCAL_RANK": "2"}, "1.2"),
        ({}, ""),
    ],
)
def test_a_task_without_torchruns_rank_goes_by_another_or_by_none(variables, rank):
    command = [sys.executable, "-c", "print(flush=True); input()"]
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as task:
        task.stdout.readline()
        assert activity._Process(task.pid).rank == rank
        task.communicate(b"\n")
