"""Reading #SBATCH lines."""

from pathlib import Path

import pytest

from spareplan.engines.slurm.batch_script import read_script, starts_steps
from spareplan.formats.slurm_options import last_value
from spareplan.system.errors import InputError


def read(*lines, overrides=(), environment=None):
    return read_script(
        Path("job.sbatch"), "\n".join(["#!/bin/bash", *lines, ""]), overrides, environment or {}
    )


@pytest.mark.parametrize(
    "lines",
    [
        ["#SBATCH --nodes=4 --ntasks-per-node=8", "#SBATCH --partition=gpu"],
        ["#SBATCH -N4  # four", "", "# a remark", "##SBATCH -N9", "#SBATCH\t--ntasks-per-node 8 -p gpu"],
        ["#SBATCH -N 4-4 --ntasks-per-node=8 -pgpu", "module load cuda", "#SBATCH -N9"],
        ["#SBATCH --ntasks=32 --ntasks-per-node=8 --requeue --partition 'gpu'"],
    ],
)
def test_the_usual_spellings_give_one_shape(lines):
    reading = read(*lines)

    assert (reading.nodes, reading.batch.variables["SLURM_TASKS_PER_NODE"]) == (4, "8(x4)")
    assert reading.options[-1].endswith("gpu")
    assert not any("requeue" in word or "-N" in word for word in reading.options)


def test_the_command_line_wins_and_a_signal_becomes_the_save_before_the_limit():
    reading = read("#SBATCH -N2 -J a --signal=B:USR1@120", overrides=["--nodes", "8", "--segment=4"])

    assert (reading.nodes, reading.segment, reading.name) == (8, 4, "a")
    assert (reading.signal, reading.save_before_s) == ("USR1", 120)


def test_sbatchs_variables_win_over_the_script_and_lose_to_the_command_line():
    variables = {"SBATCH_ACCOUNT": "lab", "SBATCH_TIMELIMIT": "60", "SBATCH_QOS": "low", "SBATCH_GRES": ""}
    reading = read("#SBATCH -t 30 --gres=gpu:8", overrides=["--qos=high"], environment=variables)

    values = [last_value(reading.options, name) for name in ("--account", "--time", "--qos", "--gres")]
    assert values == ["lab", "60", "high", "gpu:8"]


@pytest.mark.parametrize(
    ("line", "option"),
    [("-N2 --gpus=h100:16", "--gpus-per-node=h100:8"), ("-N2 -n8 --gpus-per-task=2", "--gpus-per-node=8")],
)
def test_gpus_are_asked_for_by_the_node_so_that_spares_have_them_too(line, option):
    assert read(f"#SBATCH {line}").options == (option,)


@pytest.mark.parametrize(
    ("export", "names"),
    [("NONE", {"HOME"}), ("A,C=3", {"HOME", "A", "C"}), ("ALL,C=3", {"HOME", "A", "B", "C"})],
)
def test_export_chooses_the_environment(export, names):
    assert (
        set(read(f"#SBATCH --export={export}", environment={"HOME": "/", "A": "1", "B": "2"}).environment)
        == names
    )


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("#SBATCH --array=1-9", "job array"),
        ("#SBATCH -a 1-9", "job array"),
        ("#SBATCH hetjob", "heterogeneous"),
        ("#SBATCH --no-requeue", "--no-requeue"),
        ("#SBATCH --nodes=2-8", "one whole number"),
        ("#SBATCH --ntasks=64", "how many nodes"),
        ("#SBATCH --job-name='open", "cannot be read"),
        ("#SBATCH --exclusive gpu", "not an option"),
        ("#SBATCH -N2\r", "DOS line breaks"),
        ('sbatch --dependency=afterany:$SLURM_JOB_ID "$0"', "resubmits"),
        ("[ -e done ] || sbatch ./job.sbatch", "resubmits"),
        ("trap 'scontrol requeue $SLURM_JOB_ID' USR1", "requeues itself"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(line, named):
    with pytest.raises(InputError, match=named):
        read(line)


@pytest.mark.parametrize(
    ("deletion", "option"),
    [
        ('rm -rf "$OUT"', "--output_dir ${OUT}"),
        ("mkdir -p logs; rm -r logs/old ./runs/llm/*", "--save runs/llm/"),
        ("[ -d $RUN ] && /bin/rm -f -R $RUN", "trainer.default_root_dir=$RUN/checkpoints"),
    ],
)
def test_a_script_that_would_delete_its_checkpoints_at_each_restart_is_refused(deletion, option):
    training = ("srun python train.py \\", f"  {option}")
    with pytest.raises(InputError, match="line 4 saves there") as refusal:
        read(deletion, *training)
    assert refusal.value.line == 2
    assert read(f'[ -n "$SLURM_RESTART_COUNT" ] || {deletion}', *training).nodes == 1
    assert read(*training, deletion).nodes == 1


@pytest.mark.parametrize("deletion", ["rm -rf out/logs", "rm -f out", "rm -rf ou /tmp/cache", "# rm -rf out"])
def test_a_script_may_delete_other_things(deletion):
    assert read(deletion, "srun python train.py --output_dir out --cache_dir /tmp/cache").nodes == 1


@pytest.mark.parametrize("log", ["logs/%j-%t", "logs/train.log"])
def test_a_steps_log_is_no_checkpoint(log):
    assert read("rm -rf logs; mkdir logs", f"srun --output={log} python train.py --save out").nodes == 1


@pytest.mark.parametrize("mention", ['echo "restart $SLURM_RESTART_COUNT"', "# See SLURM_RESTART_COUNT."])
def test_printing_the_restart_count_does_not_guard_a_deletion(mention):
    with pytest.raises(InputError, match="saves there"):
        read(mention, "rm -rf out", "srun python train.py --output_dir out")


def test_an_exported_value_stays_out_of_the_runs_public_files():
    assert "secret" not in repr(read("#SBATCH --export=ALL,HF_TOKEN=secret").batch)


def test_a_script_may_submit_another_and_speak_of_itself():
    assert (
        read("# usage: sbatch job.sbatch", 'echo "again: sbatch $0"', "sbatch evaluate-job.sbatch").nodes == 1
    )


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("srun python a.py", True),
        ("cd x && time /usr/bin/srun a", True),
        ("# srun a", False),
        ("echo no srun here", False),
    ],
)
def test_a_call_of_srun_is_told_from_a_mention(line, found):
    assert starts_steps(line) is found
