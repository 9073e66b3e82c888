"""The shell scripts through which an agent starts a worker whose processes are Slurm steps.

That is so for a submitted batch script, whose own srun starts its tasks, and for a command that was given
options that only srun can honour, such as a container's image.
"""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from spareplan.engines.agent.steps import LAUNCHER
from spareplan.engines.runs.folder import SCRIPT
from spareplan.engines.runs.spec import BatchSettings, RunSpec

SRUN = "bin/srun"
"""In the run's folder."""

# The variables of the agents' own step would shape every step that is started from here.
# Those that are set before the user's command starts begin with sp_, or they would replace the user's own.
_PREAMBLE = """#!/bin/bash
sp_gpus=$SLURM_STEP_GPUS
for sp_name in ${!SLURM_@} ${!SRUN_@}; do
    case $sp_name in
    SLURM_JOB_ID | SLURM_JOBID | SLURM_JOB_PARTITION | SLURM_JOB_ACCOUNT | SLURM_JOB_QOS | SLURM_JOB_USER) ;;
    SLURM_JOB_UID | SLURM_JOB_GID | SLURM_JOB_START_TIME | SLURM_JOB_END_TIME | SLURM_JOB_RESERVATION) ;;
    SLURM_CONF | SLURM_CONF_SERVER | SLURM_JWT | SLURM_JOB_NODELIST | SLURM_TOPOLOGY_ADDR*) ;;
    SLURM_CLUSTER_NAME | SLURM_CPUS_ON_NODE | SLURM_GPUS_ON_NODE | SLURM_MEM_PER_NODE) ;;
    *) unset "$sp_name" ;;
    esac
done
unset SPAREPLAN_AGENT
"""
_ONE_TASK = 'srun --overlap --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" --whole --export=ALL'
_COUNTS_TASKS = (
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_PROCID",
    "SLURM_NODEID",
    "SLURM_NNODES",
    "SLURM_LOCALID",
)

# As under sbatch, the script itself runs in the container, and sees the job's variables, not its step's. It
# travels in a variable, which needs no mount and which other users cannot read.
_IN_A_STEP = 'unset ${!SLURM_@}; eval "$SPAREPLAN_JOB"; export -n SPAREPLAN_SCRIPT; eval "$SPAREPLAN_SCRIPT"'

_BATCH = """
# The script runs on the first node. Its srun starts the tasks on the others, whose agents watch them.
[ "$SPAREPLAN_RANK" = 0 ] || exec sleep infinity
unset RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE NODE_RANK MASTER_ADDR MASTER_PORT ${!PET_@}
unset SPAREPLAN_RANK SPAREPLAN_NODE SPAREPLAN_RACK SPAREPLAN_SLICE SPAREPLAN_WORKER_ID

sp_others=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | grep -vxFf <(tr , '\\n' <<<"$SPAREPLAN_NODES"))
export SPAREPLAN_OTHER_NODES=${sp_others//$'\\n'/,} SPAREPLAN_SRUN=$(type -P srun)
export SPAREPLAN_SRUN_STATUS=$sp_folder/srun-status SLURM_OVERLAP=1
SLURM_JOB_NODELIST=$(scontrol show hostlist "$SPAREPLAN_NODES")
export SLURM_NODELIST=$SLURM_JOB_NODELIST SLURM_NNODES=$SPAREPLAN_WORLD_SIZE
export SLURM_JOB_NUM_NODES=$SLURM_NNODES SLURM_JOB_CPUS_PER_NODE="$SLURM_CPUS_ON_NODE(x$SLURM_NNODES)"
export SLURM_NODEID=0 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_GTIDS=0 SLURM_TASK_PID=$$ ENVIRONMENT=BATCH
[ -z "$sp_gpus" ] || export SLURM_JOB_GPUS=$sp_gpus
[ "$SPAREPLAN_GENERATION" = 1 ] || export SLURM_RESTART_COUNT=$((SPAREPLAN_GENERATION - 1))
# A function too, since `module load` and `conda activate` may put the real one first on the path.
eval "srun() { $(printf %q "$sp_folder/bin/srun") \\"\\$@\\"; }"
export -f srun
export PATH=$sp_folder/bin:$PATH

chmod 700 "$sp_folder/private/script"
# The output keeps the name that the run's first allocation gave it.
[ -s "$sp_folder/first-job" ] || echo "$SLURM_JOB_ID" >"$sp_folder/first-job"
sp_job=$(<"$sp_folder/first-job")
append() { trap '' TERM; mkdir -p -- "$(dirname -- "$1")"; exec tee --output-error=warn -a -- "$1"; }
exec 3> >(append @OUTPUT@)
sp_out=$!
@ERROR@
[ "$SPAREPLAN_GENERATION" = 1 ] ||
    echo "spareplan: the script starts again. To see why: spareplan runs show $SPAREPLAN_RUN" >&4
: >"$SPAREPLAN_SRUN_STATUS"
@START@ >&3 2>&4 3>&- 4>&-
status=$?

# What the script left running may hold its output open, so the copies get only a moment to finish.
exec 3>&- 4>&-
for _ in {1..20}; do kill -0 $sp_out $sp_err 2>/dev/null && sleep 0.05; done
# A closing `echo` must not hide that the training failed.
last=$(<"$SPAREPLAN_SRUN_STATUS")
if [ $status = 0 ] && [ "${last:-0}" != 0 ]; then
    echo "spareplan: the script ended with status 0, but its last srun with $last"
    status=$last
fi
exit $status
"""

_SRUN = """#!/bin/bash
# srun for a submitted script: on the working nodes only, and beside their agents.
"$SPAREPLAN_SRUN" --overlap ${SPAREPLAN_OTHER_NODES:+"--exclude=$SPAREPLAN_OTHER_NODES"} "$@" <&0 &
pid=$!
for name in HUP INT TERM USR1 USR2; do trap "kill -$name $pid; stopped=$name" $name; done
while wait $pid; status=$?; kill -0 $pid 2>/dev/null; do :; done
# One that the script itself has ended, as it may a server, did not fail.
[ "$stopped" = TERM ] || echo $status >"$SPAREPLAN_SRUN_STATUS"
exit $status
"""


def launcher_files(spec: RunSpec, folder: Path) -> dict[Path, str]:
    """The launcher, which the agent gives the run's command as arguments, and what it needs."""
    in_a_step = f"{_ONE_TASK} {shlex.join(spec.step_options)}"
    if spec.batch is None:
        # Frameworks that find these prefer them to RANK, and here they would describe a job of one task.
        unset = " ".join(f"-u {name}" for name in _COUNTS_TASKS)
        return {folder / LAUNCHER: f'{_PREAMBLE}exec {in_a_step} env {unset} "$@"\n'}
    script = shlex.quote(str(folder / SCRIPT))
    start = f'{script} "${{@:2}}"'
    if spec.step_options:
        start = (
            f"SPAREPLAN_SCRIPT=$(<{script}) SPAREPLAN_JOB=$(declare -p ${{!SLURM_@}}) "
            f'command {in_a_step} bash -c {shlex.quote(_IN_A_STEP)} "$@"'
        )
    variables = {"SLURM_JOB_NAME": spec.name, **spec.batch.variables}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    error = f"exec 4> >(append {_file_name(spec.batch.error, spec)} >&2)\nsp_err=$!"
    body = {
        "OUTPUT": _file_name(spec.batch.output, spec),
        "ERROR": error if _has_own_error_file(spec.batch) else "exec 4>&3",
        "START": start,
    }
    batch = re.sub("@(OUTPUT|ERROR|START)@", lambda found: body[found[1]], _BATCH)
    return {
        folder / LAUNCHER: f"{_PREAMBLE}sp_folder={shlex.quote(str(folder))}\n{exports}{batch}",
        folder / SRUN: _SRUN,
    }


def _has_own_error_file(batch: BatchSettings) -> bool:
    return batch.error not in ("", batch.output)


def _file_name(pattern: str, spec: RunSpec) -> str:
    """One shell word for a pattern of sbatch's, such as logs/%x-%j.out."""
    job = '"$sp_job"'
    fields = {"j": job, "J": job, "A": job, "x": shlex.quote(spec.name), "u": '"$SLURM_JOB_USER"', "%": "%"}
    fields |= {"N": '"$SLURMD_NODENAME"', "n": "0", "t": "0", "s": "batch", "a": "4294967294"}
    pieces = re.split(r"%\d*([jJAxuNntsa%])", pattern)
    return "".join(
        fields[piece] if index % 2 else shlex.quote(piece) for index, piece in enumerate(pieces) if piece
    )
