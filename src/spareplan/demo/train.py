"""A small network that learns to copy a random one, trained on several ranks with NumPy alone.

Each rank has batches of its own, and no step ends before every rank's gradient has been added in. A batch
follows from its step and rank, and the sum has a fixed order. So a job that resumes with its weights and its
momentum repeats an unbroken one bit for bit.

It is as trusting as most trainers: it saves in place, and resumes from its highest folder unchecked.

usage: spareplan run --slice 3 --checkpoints FOLDER -- python train.py FOLDER [LAST_STEP]

With LAST_STEP it runs flat out and saves once. Without, it runs slowly enough to watch, until it is stopped.
"""

from __future__ import annotations

import json
import math
import os
import signal
import struct
import sys
import time
import zlib
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
INPUTS, HIDDEN, OUTPUTS, BATCH = 32, 128, 16, 32
PARAMETERS = HIDDEN * (INPUTS + OUTPUTS)
RATE, MOMENTUM = 0.02, 0.9
PACE_S, SAVE_EVERY = 0.05, 20
MODEL, OPTIMISER = "model.safetensors", "optimizer.safetensors"


class SocketCollectives:
    """All-reduce between the ranks.

    They share one machine, so they use an abstract Unix socket.
    """

    def __init__(self) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        address = f"\0spareplan-demo/{os.environ['SPAREPLAN_RUN']}/{os.environ['MASTER_PORT']}"
        self._links = []
        if self.rank == 0:
            with Listener(address, backlog=self.size) as listener:
                joined = [listener.accept() for _ in range(1, self.size)]
            self._links = sorted(joined, key=lambda link: link.recv_bytes())
        while self.rank and not self._links:
            with suppress(ConnectionRefusedError):
                self._links = [Client(address)]
                self._links[0].send_bytes(bytes([self.rank]))
            time.sleep(0.01)

    def all_reduce(self, values: Array) -> Array:
        """The mean over all ranks. If a peer has gone, it fails with the words that PyTorch uses."""
        try:
            if self.rank:
                self._links[0].send_bytes(values.tobytes())
                return np.frombuffer(self._links[0].recv_bytes(), np.float32)
            for link in self._links:
                values = values + np.frombuffer(link.recv_bytes(), np.float32)
            values = values / np.float32(self.size)
            for link in self._links:
                link.send_bytes(values.tobytes())
        except (EOFError, ConnectionError):
            raise RuntimeError("Connection reset by peer") from None
        return values


def drawn(*seed: int, count: int) -> Array:
    return np.random.default_rng(seed).standard_normal(count, np.float32)


def layers(weights: Array) -> tuple[Array, Array]:
    first, second = np.split(weights, [INPUTS * HIDDEN])
    return first.reshape(INPUTS, HIDDEN), second.reshape(HIDDEN, OUTPUTS)


def data_file(folder: Path, node: str) -> Path:
    """A node's copy of the data, which is the teacher's weights. Its folder stands for a local disk."""
    return folder.parent / "disks" / node / "data"


def stage_data(path: Path) -> None:
    """Put the data on the node's disk, after its checksum, unless it is there already."""
    if not path.exists():
        content = (drawn(1, count=PARAMETERS) / np.float32(5)).tobytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_bytes(struct.pack("<I", zlib.crc32(content)) + content)
        path.with_suffix(".new").replace(path)


def read_data(path: Path) -> Array:
    with path.open("rb") as file:
        checksum, content = file.read(4), file.read()
    if checksum != struct.pack("<I", zlib.crc32(content)):
        raise ValueError(f"{path} fails its checksum")
    return np.frombuffer(content, np.float32)


def loss_and_gradient(weights: Array, teacher: Array, step: int, rank: int) -> Array:
    """The loss followed by the gradient, in one array."""
    inputs = drawn(2, step, rank, count=BATCH * INPUTS).reshape(BATCH, INPUTS)
    (first, second), (true_first, true_second) = layers(weights), layers(teacher)
    hidden = np.tanh(inputs @ first)
    error = hidden @ second - np.tanh(inputs @ true_first) @ true_second
    back = (error @ second.T) * (1 - hidden * hidden)
    pieces = [np.square(error).sum(), inputs.T @ back, hidden.T @ error]
    return np.concatenate([piece.ravel() / BATCH for piece in pieces], dtype=np.float32)


def write_tensor(path: Path, name: str, values: Array) -> None:
    entry = {"dtype": "F32", "shape": [values.size], "data_offsets": [0, values.nbytes]}
    header = json.dumps({name: entry}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + values.astype("<f4").tobytes())


def read_tensor(path: Path) -> Array:
    content = path.read_bytes()
    return np.frombuffer(content[8 + struct.unpack_from("<Q", content)[0] :], "<f4").astype(np.float32)


def save(folder: Path, step: int, weights: Array, momentum: Array) -> None:
    checkpoint = folder / f"step-{step}"
    checkpoint.mkdir(parents=True, exist_ok=True)
    write_tensor(checkpoint / MODEL, "weights", weights)
    write_tensor(checkpoint / OPTIMISER, "momentum", momentum)
    Path(os.environ["SPAREPLAN_SAVED_FILE"]).write_text(str(step))
    log(f"saved step {step}")


def is_whole(checkpoint: Path) -> bool:
    """Whether both files have been written. The demo asks this, and the trainer does not."""
    files = (checkpoint / MODEL, checkpoint / OPTIMISER)
    return all(file.exists() and file.stat().st_size > 4 * PARAMETERS for file in files)


def highest_step(folder: Path) -> int:
    """The step of the folder's highest checkpoint, or 0 if it has none."""
    return max((int(path.name.removeprefix("step-")) for path in folder.glob("step-*")), default=0)


def starting_point(folder: Path) -> tuple[int, Array, Array]:
    step = highest_step(folder)
    if not step:
        return 0, drawn(0, count=PARAMETERS) / np.float32(10), np.zeros(PARAMETERS, np.float32)
    return (
        step,
        read_tensor(folder / f"step-{step}" / MODEL),
        read_tensor(folder / f"step-{step}" / OPTIMISER),
    )


def log(text: str) -> None:
    print(f"{time.time():.3f} {text}", flush=True)


def train(folder: Path, last_step: float) -> None:
    asked: list[int] = []
    signal.signal(signal.SIGUSR1, lambda number, _: asked.append(number))
    ranks, watched = SocketCollectives(), math.isinf(last_step)
    step, weights, momentum = starting_point(folder)
    data = data_file(folder, os.environ["SPAREPLAN_NODE"])
    stage_data(data)
    log(f"began at step {step} in rack {os.environ['SPAREPLAN_RACK']}")
    while step < last_step:
        step += 1
        mean = ranks.all_reduce(loss_and_gradient(weights, read_data(data), step, ranks.rank))
        momentum = np.float32(MOMENTUM) * momentum + mean[1:]
        weights = weights - np.float32(RATE) * momentum
        if ranks.rank == 0:
            log(f"step {step} loss {mean[0]:.4f}")
            if asked or step == last_step or (watched and step % SAVE_EVERY == 0):
                asked.clear()
                save(folder, step, weights, momentum)
            time.sleep(PACE_S if watched else 0)


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else math.inf)
