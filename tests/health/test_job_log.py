"""The files in job_logs/ are what PyTorch 2.13 printed with gloo, with the paths shortened.

The CUDA and NCCL lines follow those libraries' own messages. No GPU produced them for these tests.
"""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from spareplan.health.sources.job_log import RULES, JobLogKind, judge_job_log

HARDWARE, PROGRAM, UNKNOWN, ECHO = JobLogKind
LOGS = Path(__file__).parent / "job_logs"
NCCL = "gpu07:3468:3905 [4] transport/net_ib.cc:1615 NCCL WARN "
WATCHDOG = "[rank3]:[E817 17:40:34.227531918 ProcessGroupNCCL.cpp:1515] [PG 0 (default_pg) Rank 3] "
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
RETRIES = NCCL + "NET/IB : Got completion from peer 192.0.2.7<54862> with status=12 vendor err 129 (Recv)"
PORT_DOWN = NCCL + "NET/IB : mlx5_2:1 Got async error event: port error"
GPU_GONE = "Unable to determine the device handle for GPU1: Unknown Error"
LAUNCH = "[rank1]: torch.AcceleratorError: CUDA error: unspecified launch failure"
STEPS = "step 11 loss 2.1\nstep 12 loss 2.0\nstep 13 loss 1.9"


def captured(name):
    return (LOGS / f"{name}.txt").read_text()


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("gloo-peer-hangs", ECHO, "Timed out waiting"),
        ("store-host-killed", ECHO, "DistNetworkError"),
        ("torchrun-peer-raises", ECHO, "Connection closed by peer"),
        ("torchrun-peer-killed", ECHO, "Connection reset by peer"),
        ("torchrun-raises", PROGRAM, "KeyError: 'label'"),
        ("torchrun-one-of-two-raises", PROGRAM, "KeyError: 'label'"),
        ("torchrun-killed", UNKNOWN, "exitcode: -9"),
        ("torchrun-one-of-two-killed", UNKNOWN, "exitcode: -9"),
    ],
)
def test_real_output_tells_the_first_failure_from_its_echoes(name, kind, words):
    verdict = judge_job_log(captured(name))
    assert (verdict.kind, words in verdict.line) == (kind, True)


CASES = [
    (HARDWARE, ECC),
    (HARDWARE, f" 41%|████      | 41/100 [00:07<02:39][rank2]: {ECC}"),
    (HARDWARE, f"\x1b[31m 3: [default0]:[rank12]: {ECC}\x1b[0m\r\n"),
    (HARDWARE, f"{WATCHDOG}Process group watchdog thread terminated with exception: {ECC[14:]}"),
    (HARDWARE, "  what():  CUDA error: uncorrectable NVLink error detected during the execution"),
    (HARDWARE, NCCL + "Cuda failure 'uncorrectable ECC error encountered'"),
    (
        HARDWARE,
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
    ),
    (HARDWARE, "pynvml.NVMLError_GpuIsLost: GPU is lost"),
    (HARDWARE, f"{GPU_GONE}\n{LAUNCH}"),
    (HARDWARE, f"{PORT_DOWN}\n{RETRIES}"),
    (HARDWARE, f"{LAUNCH}\n[rank1]: {ECC}"),
    (PROGRAM, "zipfile.BadZipFile: File is not a zip file"),
    (ECHO, RETRIES),
    (ECHO, f"{PORT_DOWN}\n{NCCL}NET/IB : mlx5_2:1 Got async event : port active\n{RETRIES}"),
    (
        ECHO,
        "[rank0]: what(): CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
    ),
    (ECHO, f"{WATCHDOG}Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3, OpType=ALLREDUCE)"),
    (ECHO, f"{WATCHDOG}Observed flight recorder dump signal from another rank via TCPStore."),
    (
        ECHO,
        "[rank1]: torch.distributed.DistBackendError: NCCL error in: Utils.cpp:77, unhandled system error\n"
        "[rank1]: ncclSystemError: System call (e.g. socket, malloc) or external library call failed\n"
        "[rank1]: Last error:\n"
        "[rank1]: socketStartConnect: Connect to 192.0.2.7<40401> failed : Connection refused",
    ),
    (ECHO, "torch.distributed.elastic.multiprocessing.api.SignalException: Process 77 got signal: 15"),
    (PROGRAM, "[rank0]: RuntimeError: CUDA error: an illegal memory access was encountered"),
    (PROGRAM, "[rank0]: RuntimeError: CUDA error: device-side assert triggered"),
    (PROGRAM, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 3 has"),
    (PROGRAM, "AssertionError"),
    (PROGRAM, "ValueError: no label for the ticket 'uncorrectable ECC error on n12'"),
    (PROGRAM, "ncclInvalidUsage: This usually reflects invalid usage of NCCL library."),
    (PROGRAM, "ConnectionResetError: [Errno 104] Connection reset by peer"),
    (UNKNOWN, LAUNCH),
    (UNKNOWN, "RuntimeError: CUDA error: unknown error"),
    (UNKNOWN, "RuntimeError: No CUDA GPUs are available"),
    (UNKNOWN, "OSError: [Errno 116] Stale file handle"),
    (UNKNOWN, "torch.distributed.DistNetworkError: The server socket has failed to listen, name: EADDRINUSE"),
    (UNKNOWN, "ncclInternalError: Internal check failed."),
    (UNKNOWN, ""),
]


@pytest.mark.parametrize(("kind", "text"), CASES)
def test_each_error_has_its_kind(kind, text):
    assert judge_job_log(f"{STEPS}\n{text}\n").kind is kind


def test_every_rule_decides_some_case():
    texts = [text for _, text in CASES] + [path.read_text() for path in LOGS.iterdir()]
    texts.append("failed (exitcode: 1) local_rank: 0")
    assert {judge_job_log(text).rule for text in texts} - {""} == {rule.name for rule in RULES}


@pytest.mark.parametrize(
    "noise",
    [
        '[rank0]:     if "CUDA error: uncorrectable ECC error" in str(error):',
        f"    raise {ECC}",
        f"sample 3: 'How do I fix {ECC}?'",
        f"{ECC}\n{STEPS}",
        "| GPU  Name   Persistence-M | Bus-Id   Disp.A | Volatile Uncorr. ECC |",
        "checking for uncorrectable ECC errors: 0 found",
        "UserWarning: CUDA initialization: Error 802: system not yet initialized",
        "gpu07:1:1 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB",
        PORT_DOWN,
        GPU_GONE,
    ],
)
def test_noise_and_quotations_never_blame_the_hardware(noise):
    assert judge_job_log(noise).kind is UNKNOWN
    assert judge_job_log(f"{noise}\n{captured('torchrun-raises').replace('step', '')}").kind is PROGRAM


def test_a_handled_exception_does_not_hide_an_echo():
    handled = "Traceback (most recent call last):\nTimeoutError: the metrics server did not answer\n"
    assert judge_job_log(handled + captured("torchrun-peer-raises").replace("step", "")).kind is ECHO


def test_an_error_from_cleaning_up_does_not_hide_an_echo():
    later = "[rank0]: During handling of the above exception:\n[rank0]: AttributeError: no attribute 'close'"
    assert judge_job_log(captured("gloo-peer-hangs") + later).kind is ECHO


def test_a_signature_is_the_same_on_every_rank_and_differs_between_errors():
    def signature(text):
        return judge_job_log(text).signature

    assert signature("[rank1]: IndexError: index 512 at 0x7f3a") == signature("IndexError: index 9 at 0x55e0")
    assert signature(RETRIES) == signature(RETRIES.replace("gpu07", "b").replace("192.0.2.7", "fe80::9%ib0"))
    assert signature(captured("torchrun-killed")) == signature(captured("torchrun-one-of-two-killed"))
    assert signature("KeyError: 'label'") != signature("KeyError: 'mask'")
    assert signature("failed (exitcode: -9)") != signature("failed (exitcode: -11)")


def test_any_cut_of_a_log_gets_a_verdict_and_none_is_hardware():
    chance = random.Random(1)
    texts = [path.read_text() for path in sorted(LOGS.iterdir())] + ["a." * 4096, "[" * 8192, "\0:" * 4096]
    for text in texts * 10:
        start = chance.randrange(len(text))
        assert judge_job_log(text[start : start + chance.randrange(8192)]).kind is not HARDWARE


def test_importing_it_loads_no_library():
    code = "import sys, spareplan.health.sources.job_log; print({'pydantic', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
