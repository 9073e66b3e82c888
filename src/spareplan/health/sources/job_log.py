"""What the end of a failed worker's output says about the cause: its node, a peer, or its own program.

Each line is held against `RULES`, and the first rule that matches gives it a kind. Then:

1. An error after which training went on for several steps was survived, and does not count.
2. Within one process the first error counts, since the later ones come from cleaning up.
3. Among processes, the kind that comes first in `JobLogKind` decides.

HARDWARE takes a node out of the run, so it needs a message that no program can cause, on a line that reports
an error. Whatever a bug and a broken node can both cause is UNKNOWN. The supervisor imports this module, so
it needs no third-party library. `JobLogFiles` turns the verdict into a finding, by the rules' `job_errors`.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING

from spareplan.health.findings import Coverage, Finding, Subject, SubjectKind
from spareplan.health.sources.kernel_lines import is_system_line
from spareplan.system import words

if TYPE_CHECKING:
    from spareplan.health.signal_file import SignalFile
    from spareplan.health.sources import CheckRequest


class JobLogKind(StrEnum):
    """The kind of failure that a job's log shows."""

    HARDWARE = "hardware"
    """A GPU, an NVLink or a network adapter of this node has failed."""
    PROGRAM = "program"
    """The program raised an error of its own."""
    UNKNOWN = "unknown"
    """The failure may have begun here, and the log does not tell a bug from a bad node."""
    ECHO = "echo"
    """This worker failed because a peer died or hung, or because it was stopped."""


@dataclass(frozen=True)
class JobLogVerdict:
    """What a job's log says about why it failed."""

    kind: JobLogKind
    line: str = ""
    """The line that decided, without the launcher's prefixes. Empty if the log shows no error."""
    signature: str = ""
    """That error without ranks, pids, addresses or times, so that it is equal wherever it recurs."""
    rule: str = ""
    rank: str = ""
    """The rank before that line, if it has one."""


@dataclass(frozen=True)
class JobLogRule:
    """A pattern in a job's log, and the kind of failure that it shows."""

    name: str
    kind: JobLogKind
    pattern: str
    """Searched for in one line, without its prefixes."""
    only_with: str = ""
    """Another rule that must match too. Alone, this line is a circumstance that a job can live with."""
    undone_by: str = ""
    """A pattern for a later line that shows the fault to have passed."""
    last_resort: bool = False
    """The line only wraps or summarises another, so it counts only where no other line does."""


_EXCEPTION = r"(?:[A-Za-z_]\w*\.)*(?:[A-Z]\w*)?(?:Error|Exception|BadZipFile)(?::|$)"
# How a line starts that reports an error, and does not merely quote one as a sample or a warning may.
_REPORTED = (
    rf"^(?:{_EXCEPTION}|what\(\):|(?:NCCL WARN )?Cuda failure|CUDA (?:driver )?error"
    r"|(?:\[[^]]*\] )*(?:Process group|NCCL) watchdog thread terminated).*"
)
_FROM_CUDA = r"^(?=.*(?i:cuda))" + _REPORTED
_IB_EVENT = r"^NCCL WARN NET/IB ?:.* async (?:\w+ ){0,2}event"

RULES = (
    # The strings of cudaGetErrorString, and the names that Triton, XLA and CuPy print for them.
    JobLogRule(
        "gpu-memory",
        JobLogKind.HARDWARE,
        _FROM_CUDA + r"(?:uncorrectable ECC error|CUDA_ERROR_ECC_UNCORRECTABLE|cudaErrorECCUncorrectable)",
    ),
    # AMD's HIP has CUDA's string, and its runtime names the cause when the driver has reset the GPU.
    JobLogRule(
        "gpu-memory",
        JobLogKind.HARDWARE,
        _REPORTED + r"(?:HIP error: uncorrectable ECC error|hipErrorECCNotCorrectable)"
        r"|^HW Exception by GPU node-\d+ .* reason :ECC",
    ),
    JobLogRule(
        "nvlink",
        JobLogKind.HARDWARE,
        _FROM_CUDA + r"(?:uncorrectable NVLink error|_NVLINK_UNCORRECTABLE|cudaErrorNvlinkUncorrectable)",
    ),
    JobLogRule(
        "fabric-manager", JobLogKind.HARDWARE, _FROM_CUDA + r"(?:system not yet initialized|SYSTEM_NOT_READY)"
    ),
    JobLogRule(
        "gpu-lost",
        JobLogKind.HARDWARE,
        _REPORTED + r"(?:GPU is lost|GPU_IS_LOST|fallen off the bus)|^[\w.]*NVMLError_GpuIsLost",
    ),
    JobLogRule(
        "gpu-lost",
        JobLogKind.HARDWARE,
        r"^Unable to determine the device handle for GPU|^NCCL WARN nvml\w+\(.*failed: GPU is lost",
        only_with="cuda-failure",
    ),
    JobLogRule(
        "network-adapter",
        JobLogKind.HARDWARE,
        _IB_EVENT + r".*(?:port error|local catastrophic error)",
        only_with="network-retries",
        undone_by=_IB_EVENT + r".*port active",
    ),
    # What a rank prints when a peer has gone.
    JobLogRule("peer-memory", JobLogKind.ECHO, r"Invalid access of peer GPU memory over nvlink"),
    JobLogRule("network-retries", JobLogKind.ECHO, r"NET/IBP? ?: ?Got completion (?:from peer|with error)"),
    JobLogRule(
        "nccl-peer",
        JobLogKind.ECHO,
        r"ncclRemoteError|remote process exited or there was a network error"
        r"|Connection closed by remote peer|NCCL communicator was aborted|NET/OFI Request .* with error"
        r"|^(?:NCCL WARN )?socket\w+: .*Connection (?:refused|reset|timed out)"
        r"|is setting up NCCL communicator and retrieving ncclUniqueId",
    ),
    JobLogRule(
        "collective-timeout",
        JobLogKind.ECHO,
        r"Watchdog caught collective operation timeout|dump signal (?:from another rank|due to a collective)"
        r"|Timed out waiting \d+ms for (?:send|recv) operation|Application timeout caused pair closure"
        r"|failed to pass monitoredBarrier",
    ),
    JobLogRule(
        "gloo-peer",
        JobLogKind.ECHO,
        r"gloo/transport/.*(?:Connection (?:closed|reset|refused|timed out)|Broken pipe|Socket closed"
        r"|No route to host|Socket unexpectedly closed)|Gloo connectFullMesh failed",
    ),
    JobLogRule("port-taken", JobLogKind.UNKNOWN, rf"^{_EXCEPTION}.*(?:EADDRINUSE|[Aa]ddress already in use)"),
    JobLogRule(
        "store-peer",
        JobLogKind.ECHO,
        r"^(?:[\w.]*\.)?(?:Dist(?:Network|Store)Error|Rendezvous(?:Connection|Timeout|Closed)Error)"
        r"|^what\(\):.*(?:Failed to recv, got 0 bytes|Connection reset by peer|Broken pipe)"
        r"|^RuntimeError: (?:Socket Timeout|Connection reset by peer|Broken pipe)$"
        r"|Timed out initializing process group in store based barrier"
        r"|^TimeoutError: The client socket has timed out",
    ),
    JobLogRule(
        "stopped",
        JobLogKind.ECHO,
        r"SignalException: Process \d+ got signal|DataLoader worker .* is killed by signal: Terminated",
    ),
    JobLogRule(
        "out-of-memory",
        JobLogKind.PROGRAM,
        _REPORTED + r"(?:out of memory|_ALLOC_FAILED|RESOURCE_EXHAUSTED)",
    ),
    JobLogRule(
        "kernel-bug",
        JobLogKind.PROGRAM,
        _REPORTED + r"(?:illegal memory access|device-side assert|misaligned address|illegal instruction)",
    ),
    JobLogRule("nccl-usage", JobLogKind.PROGRAM, r"^(?:ncclInvalidUsage|ncclInvalidArgument):"),
    # A bug, a wrong image and a broken node all cause these.
    JobLogRule(
        "cuda-failure",
        JobLogKind.UNKNOWN,
        rf"{_REPORTED}(?:unspecified launch failure|launch timed out|busy or unavailable"
        r"|no CUDA-capable device|No CUDA GPUs are available|no GPUs found|CUDA unknown error"
        r"|driver initialization failed|Found no NVIDIA driver|cudaGetDeviceCount|invalid device ordinal"
        r"|CU(?:BLAS|DNN)_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED))"
        rf"|{_FROM_CUDA}(?:unknown error|initialization error|hardware stack error)"
        r"|^ncclUnhandledCudaError|^HW Exception by GPU",
    ),
    JobLogRule(
        "storage", JobLogKind.UNKNOWN, rf"^{_EXCEPTION} \[Errno (?:5|28|30|107|116)\]|is killed by signal"
    ),
    JobLogRule(
        "signal",
        JobLogKind.UNKNOWN,
        r"failed \(exitcode: -(?:4|7|8|9|11)\)|^Fatal Python error: (?:Segmentation|Bus|Illegal)",
    ),
    JobLogRule(
        "nccl-failure",
        JobLogKind.UNKNOWN,
        r"NCCL [Ee]rror.*(?:unhandled|internal|invalid)|^nccl(?:System|Internal)Error|watchdog got stuck",
        last_resort=True,
    ),
    JobLogRule("launcher", JobLogKind.UNKNOWN, r"failed \(exitcode: -?\d+\)", last_resort=True),
    JobLogRule(
        "launcher",
        JobLogKind.UNKNOWN,
        r"^[\w.]*(?:ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception)",
        last_resort=True,
    ),
    JobLogRule("exception", JobLogKind.PROGRAM, rf"^{_EXCEPTION}|^what\(\):"),
)

_COMPILED = [(rule, re.compile(rule.pattern)) for rule in RULES]
_UNDOING = [(rule.name, re.compile(rule.undone_by)) for rule in RULES if rule.undone_by]
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# A progress bar or another process may have left its line unfinished, so the rank can stand anywhere.
_RANK = re.compile(r".*\[(?:rank|default) ?(\d+)\]: ?|\s*(\d+): ")
_LOG_PREFIX = re.compile(
    r"\[[IWEF]\d* [^]]*\] |[IWEF]\d{4} [\d:.]+ +\d+ \S+\] |\S+:\d+:\d+ \[\d+\] (?:\S+:\d+ )?(?=NCCL )"
    r"|\[?\d{4}-\d\d-\d\d[ T][\d:.,]+Z?\]? "
)
_STEP = re.compile(r"\b(?:step|iter|iteration)\W{1,3}(\d+)|\| *(\d+)/\d+ \[", re.IGNORECASE)
_VARIABLE = re.compile(
    r"\[[^]\s]+\]:\d+|\S+<\d+>|\b(?:[0-9a-f]{0,4}:){3,}[0-9a-f.]*|0x[0-9a-f]+"
    r"|(?<!\d)(?<!exitcode: -)\d[\d.]*"
)
_SURVIVED_STEPS = 3
_LONGEST_LINE = 1000
_LONGEST_SIGNATURE = 200


@dataclass(frozen=True)
class _Line:
    rank: str
    """Empty if it has no rank before it."""
    text: str


def judge_job_log(text: str) -> JobLogVerdict:
    """Judge the end of the output of one node's worker, which has failed."""
    return _judge_lines(_COLOUR.sub("", text).splitlines())


def _judge_lines(lines: Sequence[str]) -> JobLogVerdict:
    errors = _errors(lines)
    seen = {rule.name for rule, _ in errors}
    errors = [(rule, line) for rule, line in errors if not rule.only_with or rule.only_with in seen]
    errors = [(rule, line) for rule, line in errors if not rule.last_resort] or errors[:1]
    # PyTorch puts the rank before every exception that ends a process, so one without it was handled.
    if any(line.rank for _, line in errors):
        errors = [(rule, line) for rule, line in errors if line.rank or rule.name != "exception"]

    first_by_rank: dict[str, tuple[JobLogRule, _Line]] = {}
    for rule, line in errors:
        first_by_rank.setdefault(line.rank, (rule, line))
    # A GPU's error shows late, and torchrun reports a killed process after its neighbours' echoes.
    at_any_place = [it for it in errors if it[0].kind is JobLogKind.HARDWARE or it[0].name == "signal"]
    candidates = [*first_by_rank.values(), *at_any_place]
    if not candidates:
        return JobLogVerdict(JobLogKind.UNKNOWN)
    rule, line = min(candidates, key=lambda it: list(JobLogKind).index(it[0].kind))
    return JobLogVerdict(rule.kind, line.text, _signature(line.text), rule.name, line.rank)


def _without_prefixes(whole: str) -> _Line:
    rest, rank = whole[:_LONGEST_LINE], ""
    if prefix := _RANK.match(rest):
        rest, rank = rest[prefix.end() :], prefix[1] or prefix[2]
    while prefix := _LOG_PREFIX.match(rest):
        rest = rest[prefix.end() :]
    # A traceback indents the source lines that it quotes, and they may name any error.
    return _Line(rank, "" if rest.startswith("    ") else " ".join(rest.split()))


@lru_cache(maxsize=1024)
def _rule_for(text: str) -> JobLogRule | None:
    """Cached, since every rank prints the same traceback."""
    return next((rule for rule, pattern in _COMPILED if pattern.search(text)), None)


def _errors(lines: Sequence[str]) -> list[tuple[JobLogRule, _Line]]:
    """The lines that a rule matches, in order, without the errors that were survived or undone."""
    found = []
    later_steps: set[str] = set()
    undone: set[str] = set()
    for line in map(_without_prefixes, reversed(lines)):
        rule = _rule_for(line.text)
        if rule is None and (step := _STEP.search(line.text)):
            later_steps.add(step[1] or step[2])
        if len(later_steps) >= _SURVIVED_STEPS:
            break
        undone.update(name for name, pattern in _UNDOING if pattern.search(line.text))
        if rule and rule.name not in undone:
            found.append((rule, line))
    return found[::-1]


def _signature(line: str) -> str:
    return _VARIABLE.sub("#", line)[:_LONGEST_SIGNATURE]


_JUDGED_PIECES = 5
"""The last 4 to 5 MB hold the tracebacks of some hundred ranks, and take seconds to judge."""


class JobLogFiles:
    """Judges the captured output of jobs. One that shows no error says nothing, and is not taken."""

    def __init__(self, request: CheckRequest) -> None:
        self._request = request
        self._findings: list[Finding] = []

    def read(self, file: SignalFile) -> bool:
        pieces = deque(enumerate(file.pieces()), maxlen=_JUDGED_PIECES)
        lines = [line for _, piece in pieces for line in piece.splitlines() if not is_system_line(line)]
        verdict = _judge_lines(lines)
        # Other tools, such as upsc and dcgmi, start their own complaints with this word.
        if not verdict.line or (verdict.rule == "exception" and verdict.line.startswith("Error:")):
            return False
        rules, subject = self._request.rules, Subject(SubjectKind.NODE, self._request.node)
        seen = f"Rank {verdict.rank}" if verdict.rank else "The job"
        seen += f' printed "{verdict.line[:_LONGEST_SIGNATURE]}"'
        found = rules.for_job_error(verdict.rule, verdict.kind).found(subject, seen)
        name = f"job {file.path.name} {verdict.signature}"
        read = f"The job's output has {words.count(len(lines), 'line')}"
        if pieces[0][0]:
            read = f"Only the last {len(lines):,} lines of the job's output were read"
        # A job's error can show a fault, but its output vouches for no part of the node.
        self._findings.append(replace(found, event=True, evidence=(name,), coverage=Coverage(read, ())))
        return True

    def findings(self) -> list[Finding]:
        return self._findings
