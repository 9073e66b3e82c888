"""Unchanged sbatch scripts through `spareplan submit`, on a real Slurm with no topology."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.control.supervisor.stages import SlurmStage
from tests.labs.slurm import slurm_lab
from tests.labs.started import wait_until

pytestmark = pytest.mark.slurm
TRAINER = Path(__file__).with_name("trainer.py")
HEAD = """export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((21000 + RANDOM % 999))"""
BY_PROCID = (
    "bash -c 'RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS SPAREPLAN_NODE=$SLURMD_NODENAME exec \"$@\"' task"
)


@pytest.fixture
def stage(request):
    with slurm_lab(1, 5, topology="none", **getattr(request, "param", {})) as lab:
        stage = SlurmStage(lab)
        (stage.work / "job").mkdir()
        (stage.work / "job").chmod(0o777)
        yield stage


def spareplan(stage, *arguments):
    return stage.lab.run("spareplan", *arguments, env=stage.variables)


def submit(stage, script, *flags, arguments=()):
    (stage.work / "job.sbatch").write_text(f"#!/bin/bash\n{script}\n")
    done = spareplan(stage, "submit", *flags, "job.sbatch", *arguments)
    assert done.status == 0, done.err
    assert "the whole script will run again" in done.err
    return done.out.strip()


def wait(stage, run, condition, patience_s=120):
    log = stage.work / "spareplan-runs" / run / "logs"
    return wait_until(
        condition, lambda: "\n".join(path.read_text()[-3000:] for path in log.glob("*.log")), patience_s
    )


def text_of(path):
    return path.read_text() if path.exists() else ""


def ended(stage, run, patience_s=120):
    roster = stage.work / "spareplan-runs" / run / "roster.json"
    wait(stage, run, lambda: json.loads(roster.read_text())["ending"] and not stage.allocations(), patience_s)
    return json.loads(spareplan(stage, "runs", "show", run, "--json").out)


@pytest.mark.parametrize("stage", [{}, {"lab": "slurm-22.05"}], indirect=True, ids=["24.11", "22.05"])
def test_one_task_for_each_gpu_survives_the_loss_of_its_head_node(stage):
    script = f"""#SBATCH --job-name=llm -N 2  # two nodes
#SBATCH --ntasks-per-node=2 --gpus-per-task=1
#SBATCH -o logs/%x-%j.out -e logs/%x.err --time=30 --comment="project x"
{HEAD}
echo "on $(hostname), head $MASTER_ADDR, $SLURM_NNODES nodes, $SLURM_NTASKS tasks, $1"
echo complaint >&2
srun bash -c 'echo "task $SLURM_PROCID $SLURMD_NODENAME gpu $CUDA_VISIBLE_DEVICES"'
srun {BY_PROCID} {sys.executable} {TRAINER} job 100000
echo finished"""
    run = submit(stage, script, "--spares", "1", arguments=["--lr"])
    (job,) = stage.allocations()
    output = stage.work / "logs" / f"llm-{job}.out"
    wait(stage, run, lambda: "step 12 " in text_of(output))

    stage.cut_power("r1n01")
    wait(stage, run, lambda: text_of(output).count("began with") == 8)
    (stage.work / "job" / "enough").touch()
    shown = ended(stage, run)

    assert (shown["exit_status"], shown["name"]) == (0, "llm")
    assert [(each["cause"], each["node"]) for each in shown["interruptions"]] == [("node-lost", "r1n01")]
    lines = output.read_text().splitlines()
    assert [line for line in lines if line.startswith("on ")] == [
        "on r1n01, head r1n01, 2 nodes, 4 tasks, --lr",
        "on r1n02, head r1n02, 2 nodes, 4 tasks, --lr",
    ]
    tasks = [line for line in lines if line.startswith("task ")]
    assert sorted(tasks[4:]) == [f"task {task} r1n0{2 + task // 2} gpu {task % 2}" for task in range(4)]
    assert lines[-1] == "finished"
    assert (stage.work / "logs" / "llm.err").read_text().count("complaint") == 2
    assert (stage.work / "logs" / "llm.err").read_text().count(f"To see why: spareplan runs show {run}") == 1
    of_one_rank = spareplan(stage, "runs", "logs", run, "--rank", "1")
    assert (of_one_rank.status, "all write to one log" in of_one_rank.err) == (2, True)


def test_a_script_sees_the_variables_that_sbatch_gives_it(stage):
    script = "#SBATCH -N2 --ntasks-per-node=2 -c2 --gres=gpu:4 --mem=500 -t30 -D job -e errors\n"
    script += "env | grep -E '^(SLURM|[a-z]+=)' >$1"
    own = dict.fromkeys(("name", "out", "err", "folder", "job", "gpus", "others"), "the user's")
    stage.variables = stage.variables | own
    ended(stage, submit(stage, script, "--spares", "1", arguments=["ours"]))
    plain = stage.lab.output("sbatch", "--parsable", "job.sbatch", "theirs", env=own)
    stage.lab.wait_for_job(plain, "COMPLETED")

    ours, theirs = (
        dict(line.split("=", 1) for line in (stage.work / "job" / name).read_text().splitlines())
        for name in ("ours", "theirs")
    )
    # The first two only tell srun what it does anyway, and the third repeats SLURM_CPUS_PER_TASK.
    assert theirs.keys() - ours.keys() <= {"SLURM_OOM_KILL_STEP", "SLURM_PRIO_PROCESS", "SLURM_TRES_PER_TASK"}
    differing = {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
    assert {
        name for name in differing if not re.search("JOB_?ID|_TIME|_PID|NODELIST|NODENAME|_ADDR", name)
    } == set()
    assert ours["SLURM_SUBMIT_DIR"] == str(stage.work)


def test_a_bad_node_is_swapped_though_the_script_ends_in_an_echo_and_the_run_gets_its_spare_back(stage):
    (stage.work / "job" / "bad-r1n02").touch()
    script = f"#SBATCH -N2 -n2\n{HEAD}\nsrun {BY_PROCID} {sys.executable} {TRAINER} job 100000\necho finished"
    # The peer takes longer to fail than the node that breaks, as it does under NCCL.
    script = script.replace('exec "$@"', '"$@" || { [ -e job/bad-$SLURMD_NODENAME ] || sleep 1; exit 1; }')
    run = submit(stage, script, "--spares", "1", "--checkpoints", "job/out")

    wait(
        stage,
        run,
        lambda: len(stage.busy() - {"r1n02"}) == 3 and any((stage.work / "job").glob("out/step-*")),
    )
    (stage.work / "job" / "enough").touch()
    shown = ended(stage, run)

    assert shown["exit_status"] == 0
    assert ("bad-node", "r1n02") in [(each["cause"], each["node"]) for each in shown["interruptions"]]
    assert len(list(stage.work.glob("slurm-*.out"))) == 1


def test_a_task_on_a_spare_is_stopped_and_tasks_are_fenced_on_a_node_that_lives_on(stage):
    script = """#SBATCH --nodes=2
/usr/bin/srun -N1 -n1 -w r1n03 sleep 600; echo "stray ended with $?"
srun --export=NONE /bin/bash -c 'echo $$ >job/pid-$SLURMD_NODENAME; trap "" TERM; /bin/sleep 600'"""
    run = submit(stage, script, "--spares", "1")
    pid = int(wait(stage, run, lambda: text_of(stage.work / "job" / "pid-r1n02")))

    stage.lose_daemon("r1n02")

    wait(stage, run, lambda: not stage.alive(pid))
    assert "stray ended with 137" in next(stage.work.glob("slurm-*.out")).read_text()
    assert spareplan(stage, "runs", "cancel", run).status == 0
    assert {"exit_status": 143, "state": "cancelled"}.items() <= ended(stage, run).items()


def test_slurms_refusal_comes_at_once_and_run_points_a_batch_script_to_submit(stage):
    (stage.work / "job.sbatch").write_text("#!/bin/bash\n#SBATCH -N2 -p nowhere\nsrun python train.py\n")

    refused = spareplan(stage, "submit", "--preflight", "job.sbatch")
    misused = spareplan(stage, "run", "--slice", "2", "--", "bash", "job.sbatch")

    assert (refused.status, misused.status) == (2, 2)
    assert "invalid partition" in refused.err.lower()
    assert "spareplan submit" in misused.err
    assert not stage.allocations("all")


TORCH = """import os, pathlib, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
ranks = torch.ones(1)
while not pathlib.Path("job/enough").exists():
    dist.all_reduce(ranks := torch.ones(1))
    pathlib.Path(f"job/trains-{os.environ['SLURMD_NODENAME']}").write_text(str(int(ranks)))
    time.sleep(0.2)
os._exit(0)
"""
LAUNCHERS = {
    "torchrun": "srun torchrun --nnodes $SLURM_NNODES --nproc-per-node 1 --rdzv-backend c10d "
    "--rdzv-endpoint $MASTER_ADDR:$MASTER_PORT --rdzv-id $SLURM_JOB_ID train.py",
    "accelerate": "srun bash -c 'accelerate launch --multi_gpu --num_machines 2 --num_processes 2 "
    "--machine_rank $SLURM_PROCID --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT train.py'",
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_usual_launchers_survive_the_loss_of_their_head_node(stage, launcher):
    (stage.work / "train.py").write_text(TORCH)
    run = submit(
        stage, f"#SBATCH --nodes=2 --ntasks-per-node=1\n{HEAD}\n{LAUNCHERS[launcher]}", "--spares", "1"
    )
    wait(stage, run, lambda: text_of(stage.work / "job" / "trains-r1n01") == "2", 300)

    stage.fail("r1n01")

    wait(stage, run, lambda: text_of(stage.work / "job" / "trains-r1n03") == "2", 300)
    assert spareplan(stage, "runs", "cancel", run).status == 0
    assert [each["cause"] for each in ended(stage, run)["interruptions"]] == ["node-lost"]


@pytest.mark.parametrize("stage", [{"plugins": ["container"]}], indirect=True)
def test_a_container_option_reaches_a_script_its_tasks_and_the_workers_of_run(stage):
    script = """#SBATCH -N2 --container-image=outer
echo "$IN_CONTAINER" >job/script-$(hostname)
srun --container-image=inner bash -c 'echo "$IN_CONTAINER" >job/task-$SLURMD_NODENAME; sleep 600'"""
    run = submit(stage, script, "--spares", "1")
    wait(stage, run, lambda: text_of(stage.work / "job" / "task-r1n02"))

    stage.fail("r1n01")

    assert wait(stage, run, lambda: text_of(stage.work / "job" / "task-r1n03")) == "inner\n"
    assert text_of(stage.work / "job" / "script-r1n02") == "outer\n"
    assert spareplan(stage, "runs", "cancel", run).status == 0
    ended(stage, run)

    plain = stage.run("--slice 2 --spares 1 --container-image=nemo --checkpoint-signal USR1")
    stage.drain(node := plain.working()[0].node)
    workers = plain.working(without=[node], after=1)
    assert {each.variables["IN_CONTAINER"] for each in workers.values()} == {"nemo"}
    assert "SLURM_NTASKS" not in workers[1].variables
    assert "The checkpoint is saved" in plain.said
    plain.finish()
