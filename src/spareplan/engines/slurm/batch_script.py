"""Reading an sbatch script: its #SBATCH lines as a run's shape and options, and what a run cannot honour."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from spareplan.engines.runs.launch import ScriptReading
from spareplan.engines.runs.spec import BatchSettings
from spareplan.formats.slurm_options import SlurmOption, read_options, words_of
from spareplan.system.errors import InputError, quoted

_ONCE = "After a failure, Spareplan runs the whole script again."
_REFUSED = {
    "--array": ("a job array", "Submit each of its tasks by itself."),
    "--no-requeue": ("--no-requeue", f"{_ONCE} Remove the line if that is safe."),
    "--wrap": ("--wrap", "Put the command in a script, or use `spareplan run`."),
    "--input": ("--input", "Redirect the input inside the script."),
    "--export-file": ("--export-file", "Use --export, or set the variables in the script."),
    "--test-only": ("--test-only", "Use --dry-run."),
    "--wait": ("#SBATCH --wait", "Give --wait to `spareplan submit` instead."),
}
_OURS_ALREADY = ("--requeue", "--open-mode", "--no-kill", "--parsable", "--get-user-env")
"""A run does what these ask for in any case."""
_INTERPRETED = (
    *("--nodes", "--ntasks", "--segment", "--gpus", "--gpus-per-task", "--ntasks-per-gpu", "--job-name"),
    *("--output", "--error", "--chdir", "--signal", "--export", "--comment"),
)
_FOR_SRUN = {
    "--ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "--cpus-per-task": "SLURM_CPUS_PER_TASK",
    "--cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "--gpus": "SLURM_GPUS",
    "--gpus-per-node": "SLURM_GPUS_PER_NODE",
    "--gpus-per-task": "SLURM_GPUS_PER_TASK",
    "--ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "--distribution": "SLURM_DISTRIBUTION",
    "--gpu-bind": "SLURM_GPU_BIND",
    "--gpu-freq": "SLURM_GPU_FREQ",
    "--mem-bind": "SLURM_MEM_BIND",
    "--tres-bind": "SLURM_TRES_BIND",
    "--cpu-freq": "SLURM_CPU_FREQ_REQ",
    "--threads-per-core": "SLURM_THREADS_PER_CORE",
    "--hint": "SLURM_HINT",
}
"""The variables by which sbatch hands these options on to the script's srun."""
_ONLY_FOR_SRUN = ("--gpu-bind", "--gpu-freq", "--mem-bind", "--tres-bind", "--cpu-freq")
_FROM_VARIABLES = {
    "SBATCH_" + name.upper().replace("-", "_"): f"--{name}"
    for name in (
        *("account", "partition", "qos", "reservation", "wckey", "constraint", "clusters", "network"),
        *("gres", "gres-flags", "gpus", "gpus-per-node", "gpus-per-task", "gpu-bind", "gpu-freq"),
        *("cpus-per-gpu", "mem-per-cpu", "mem-per-gpu", "mem-bind", "hint", "threads-per-core"),
        *("distribution", "container", "job-name", "output", "error", "input", "export", "signal"),
    )
} | {"SBATCH_TIMELIMIT": "--time", "SBATCH_MEM_PER_NODE": "--mem", "SBATCH_ARRAY_INX": "--array"}
"""The variables that sbatch takes for options, and that salloc does not read."""
_LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "SLURM_CONF", "PYTHONPATH")
_SIGNAL = re.compile(r"(?:[BR]+:)?(\w+)(?:@(\d{1,5}))?")
_REMOVES = re.compile(r"(?:^|[;&|(]|\b(?:then|do)\s)\s*(?:\S*/)?rm\s([^;&|<>)]*)")
_SAVES_INTO = re.compile(
    r"(?:^|\s)(?:--(?:out|output|save|checkpoints?|ckpt)|[-+\w.]*\b(?:out|output|save|checkpoints?|ckpt|root|dump"
    r"|default_root)[-_.](?:dir|path|folder))[= ]\s*([^\s;&|]+)"
)
"""A trainer's usual option for its folder, such as --output_dir, --save or checkpoint.folder."""
_LOG_FILE = re.compile(r"%\d*[AaJjNnstux]|\.(?:log|out|err|txt)$")
"""What srun's own --output names."""
_STARTS_STEPS = re.compile(r"(?:^|[;&|(]|\b(?:exec|time|then|do)\s)\s*(?:\S*/)?srun\s")


def read_script(
    path: Path, text: str, overrides: Sequence[str], environment: Mapping[str, str]
) -> ScriptReading:
    """As for sbatch, SBATCH_ variables win over the script's lines, and `overrides` over both."""
    if not text.startswith("#!"):
        raise InputError("is no batch script: its first line must be like #!/bin/bash", path=path)
    if "\r\n" in text:
        raise InputError(
            "has DOS line breaks, which sbatch refuses too", path=path, hint="Run dos2unix on it."
        )
    _refuse_resubmitting(path, text)
    _refuse_emptying_the_output(path, text)
    from_variables = [
        f"{it}={environment[name]}" for name, it in _FROM_VARIABLES.items() if environment.get(name)
    ]
    options = [*_directives(path, text), *read_options(from_variables), *read_options(overrides)]
    for option in options:
        if option.name in _REFUSED:
            what, hint = _REFUSED[option.name]
            raise InputError(f"{what} cannot be submitted through Spareplan", path=path, hint=hint)
    given = {option.name: option.value for option in options}
    nodes, tasks = _shape(path, given)
    passed = [each for each in options if each.name not in (*_OURS_ALREADY, *_INTERPRETED, *_ONLY_FOR_SRUN)]
    variables = {name: given[option] for option, name in _FOR_SRUN.items() if option in given}
    if tasks:
        per_node = _spread(tasks, nodes)
        variables |= {
            "SLURM_NTASKS": str(tasks),
            "SLURM_NPROCS": str(tasks),
            "SLURM_TASKS_PER_NODE": per_node,
        }
    if "--export" in given:
        # Only the names, since values may be secrets. Those are in the environment, which is kept private.
        variables["SLURM_EXPORT_ENV"] = ",".join(
            item.partition("=")[0] for item in given["--export"].split(",")
        )
    signal = _SIGNAL.fullmatch(given.get("--signal", ""))
    if "--signal" in given and not signal:
        raise InputError(f"--signal={given['--signal']} is not like USR1@120", path=path)
    return ScriptReading(
        nodes=nodes,
        segment=_whole(path, given, "--segment"),
        name=given.get("--job-name") or path.name,
        directory=given.get("--chdir", "."),
        signal=signal[1] if signal else None,
        save_before_s=float(signal[2] or 60) if signal else None,
        options=(*words_of(passed), *_gpus_per_node(path, given, nodes, tasks)),
        environment=_exported(given.get("--export", "ALL"), environment),
        batch=BatchSettings(
            given.get("--output") or "slurm-%j.out",
            given.get("--error", ""),
            variables,
            given.get("--comment", ""),
        ),
    )


def starts_steps(text: str) -> bool:
    """Whether a shell script calls srun."""
    return any(_STARTS_STEPS.search(line) for _, line in _commands(text))


def _directives(path: Path, text: str) -> Iterator[SlurmOption]:
    """As for sbatch, those after the first command are comments."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if not re.match(r"#SBATCH\s", line):
            continue
        try:
            words = shlex.split(re.sub(r"""\s#[^"']*$""", "", line))[1:]
            if words and words[0].lower() in ("hetjob", "packjob"):
                raise InputError(
                    "a heterogeneous job cannot be submitted through Spareplan",
                    hint="Submit its parts apart.",
                )
            yield from read_options(words)
        except ValueError as error:
            raise InputError(f"this #SBATCH line cannot be read: {error}", path=path, line=number) from None
        except InputError as error:
            if "is not an option" in error.problem:
                error.hint = "Write each option like --time=1:00:00."
            raise error.at(path, number) from None


def _commands(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate((re.sub(r"(^|\s)#.*", "", line) for line in text.split("\n")), 1)
    return ((number, line) for number, line in lines if not re.match(r"\s*(echo|printf)\s[^;&|]*$", line))


def _refuse_resubmitting(path: Path, text: str) -> None:
    itself = rf"\$\{{?(0|BASH_SOURCE)|(?<![\w.-]){re.escape(path.name)}\b"
    for number, line in _commands(text):
        if re.search(rf"\bscontrol\s+requeue|\bsbatch\s.*({itself})", line):
            raise InputError(
                "a script that resubmits or requeues itself cannot be submitted through Spareplan",
                path=path,
                line=number,
                hint="Remove that line, and give --continue N to go on past the time limit.",
            )


def _refuse_emptying_the_output(path: Path, text: str) -> None:
    """Refuse `rm -r` of a folder that a later line gives the trainer to save into.

    Under sbatch that clears the last job's saves once. Here it would delete this run's at every restart.
    """
    if any("SLURM_RESTART_COUNT" in line for _, line in _commands(text)):
        return
    deleted: dict[str, int] = {}
    for number, line in _commands(text):
        plain = re.sub(r"""["'{}]""", "", line)
        for folder in (_as_folder(it) for it in _SAVES_INTO.findall(plain) if not _LOG_FILE.search(it)):
            if above := next((it for it in deleted if f"{folder}/".startswith(f"{it}/")), None):
                raise InputError(
                    f"it deletes {quoted(above)}, and line {number} saves there. {_ONCE} "
                    "That would delete the run's checkpoints",
                    path=path,
                    line=deleted[above],
                    hint='Remove the line, or put [ -n "$SLURM_RESTART_COUNT" ] || before it.',
                )
        for arguments in map(str.split, _REMOVES.findall(plain)):
            if any(re.fullmatch(r"-\w*[rR]\w*|--recursive", it) for it in arguments):
                deleted |= {_as_folder(it): number for it in arguments if not it.startswith("-")}


def _as_folder(word: str) -> str:
    return word.removesuffix("/*").removeprefix("./").rstrip("/")


def _whole(path: Path, given: Mapping[str, str], name: str) -> int | None:
    if name not in given:
        return None
    # A range of one size, as in 4-4, is that size. A type may stand before a number of GPUs.
    sizes = set(given[name].rpartition(":")[2].split("-"))
    if len(sizes) != 1 or not re.fullmatch(r"[1-9]\d{0,6}", size := sizes.pop()):
        raise InputError(f"{name} is {quoted(given[name])}, and must be one whole number", path=path)
    return int(size)


def _shape(path: Path, given: Mapping[str, str]) -> tuple[int, int | None]:
    """The number of nodes, and that of tasks if the script states one."""
    nodes, tasks, per_node = (
        _whole(path, given, name) for name in ("--nodes", "--ntasks", "--ntasks-per-node")
    )
    if nodes is None and tasks and per_node:
        nodes = -(-tasks // per_node)
    if nodes is None and (max(tasks or 1, _whole(path, given, "--gpus") or 1) > 1):
        raise InputError("does not say how many nodes it needs", path=path, hint="Give --nodes.")
    return nodes or 1, tasks or (per_node and per_node * (nodes or 1))


def _spread(tasks: int, nodes: int) -> str:
    """Tasks on each node, as Slurm writes them: 3(x2),2."""
    least, more = divmod(tasks, nodes)
    groups = ((least + 1, more), (least, nodes - more))
    return ",".join(f"{each}(x{times})" if times > 1 else str(each) for each, times in groups if times)


def _gpus_per_node(path: Path, given: Mapping[str, str], nodes: int, tasks: int | None) -> list[str]:
    """GPUs for the job or for a task, as GPUs by the node, since a spare needs what any working node has."""
    name = next((each for each in ("--gpus", "--gpus-per-task") if each in given), None)
    if name is None or "--gpus-per-node" in given or "gpu" in given.get("--gres", ""):
        return []
    stated, kind = _whole(path, given, name) or 0, given[name].rpartition(":")[0]
    per_node = -(-stated // nodes) if name == "--gpus" else stated * -(-(tasks or nodes) // nodes)
    return [f"--gpus-per-node={kind}:{per_node}" if kind else f"--gpus-per-node={per_node}"]


def _exported(export: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The environment under `--export`. Without ALL, it keeps only what a login would set."""
    items = [item.partition("=") for item in export.split(",")]
    names = {*_LOGIN_VARIABLES, *(name for name, _, _ in items)}
    kept = {
        name: value for name, value in environment.items() if name in names or items[0][0].upper() == "ALL"
    }
    return kept | {name: value for name, has_value, value in items if has_value}
