"""Whatever in the manual is not run just as it stands, and why. All else must run, and exit with 0."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Variation:
    """Changes to a documented command, which is parsed as it stands and then run with them."""

    start: str
    why: str
    add: str = ""
    drop: str = ""
    status: int = 0
    runs: bool = True

    def covers(self, command):
        return re.match(self.start, str(command).removeprefix("spareplan "))


VARIATIONS = [
    Variation(r"demo", "tests/demo plays it; it takes a minute", runs=False),
    Variation(r".* --watch", "it would never end", drop="--watch"),
    Variation(r"serve", "it would never end", add="--once"),
    Variation(
        r"(status|defrag|serve|runs?)\b(?!.* --engine)", "there is no Slurm here", add="--engine local"
    ),
    Variation(r"run ", "it would train on a cluster, or for minutes", add="--dry-run"),
    Variation(r"doctor", "it would ask this machine's own scheduler", add="--engine local"),
    Variation(r"init .*--discover", "it needs a scheduler, as in tests/engines", drop="--discover"),
    Variation(r"submit ", "it needs Slurm, as in tests/control/supervisor", runs=False),
    Variation(r"runs (show|logs) ", "it needs a run, as in tests/control/supervisor", runs=False),
    Variation(r"run .*--slices 72", "the local engine takes at most 1,024 nodes", add="--slices 4"),
    Variation(r"plan .*--optimise", "a full search is slow", add="--runs 20 --threads 1"),
    Variation(
        r"simulate (?!.*--(jobs|dask))", "the default is thousands of runs", add="--runs 4 --threads 1"
    ),
    Variation(r"simulate .*--jobs", "a month of jobs is slow", add="--runs 1 --duration 6h"),
    Variation(r"simulate .*--dask", "it needs Dask's servers on a fixed port", runs=False),
    Variation(r"ckpt sync .*--nodes", "it needs an agent on each node", add="--node-rank 0 --dry-run"),
    Variation(r"health check - --node", "the kernel log here shows a lost GPU", status=1),
    Variation(r"health check before.prom", "the scrapes here have no series on a GPU's health", status=3),
    Variation(r"health probe .*--gpus", "it needs GPUs; tests/health has stand-ins", runs=False),
    Variation(r"health check .*--drain", "it needs Slurm, as in tests/health", runs=False),
    Variation(r"drill run (node-swap --engine local|restore)", "there is no terminal to ask at", add="--yes"),
    Variation(
        r"drill run .*--harm-production", "it needs a live run, as in tests/recovery/drills", runs=False
    ),
    Variation(r"audit", "no drill is on record", status=1),
    Variation(r"fail(over|back)(?!.* --(dry-run|status))", "tests/sites moves real jobs", add="--dry-run"),
    Variation(r"weights (follow|status)", "one pass does not finish the rollout", status=1),
]

NOT_OURS = {
    r"make (demo|test|test-quick)$": "CI runs it, or all that it runs",
    r"pip install |python3? -m venv |\. \S+/activate$": "tests/test_package.py installs the package",
    r"python examples/validation/compare\.py": "tests/cli/test_simulate.py holds the page to its output",
    r"torchrun .*examples/train\.py": "tests/training runs the example",
    r"SPAREPLAN_CRASH_ROUNDS=": "it is a longer run of a test of this suite",
    r"(docker|kubectl (apply|-n)) ": "it needs a cluster that can run pods",
    r"dask ": "it is a server",
    r"(head[= ]|srun torchrun|stop=|trap |rm -f \$stop|srun python|wait$)": "it is a batch script for Slurm",
    r"export PATH=": "it would put this machine's own programs in reach",
}
"""Other programs are never run. Where a page uses their output, fixtures.py writes it."""

OTHERS_FLAGS = {
    "salloc and sbatch": "--begin --dependency --hold --deadline --time-min --nodelist --segment "
    "--reservation --requeue --nice --constraint --priority --output --error --signal --signal=USR1@120 "
    "--gpus --gpus-per-task --no-requeue --input --export-file",
    "srun and its plugins": "--cpu-bind --container-image",
    "run on Kubernetes": "--image --namespace --priority-class --service-account --cpu --memory "
    "--node-selector --env --volume --no-wrapper --imex-channel --resource-claim --rdma --network",
    "torchrun": "--nproc-per-node --nnodes --standalone",
    "trainers": "--output_dir",
    "model servers": "--model-id --model-repository",
    "examples/train.py": "--every --folder --pace",
    "the benchmarks": "--seconds --inputs --ignore-checksum --peer --rounds",
}
"""Flags that stand alone in a sentence, and are not in any command's help."""

SCRIPTS_RUN_ELSEWHERE = {
    "checkpoint-format.md": "tests/checkpoints/catalog/test_listing.py restores with it",
    "checkpoint-stores.md": "tests/checkpoints/transfer/test_compression.py decodes with it",
}

ONLY_SHOWN = ("", "text", "ini", "mermaid")
"""Output, diagrams, and other programs' configuration."""
