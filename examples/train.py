"""A small transformer, sharded with FSDP, that learns generated text on CPUs and survives being killed.

    torchrun --nproc-per-node=2 examples/train.py --folder checkpoints --steps 200 --digest

It also starts from RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, and with none of them as one process.
Run it again after a kill: it resumes, and ends with the digest of an unbroken run on as many ranks.
SIGUSR1, sent to any one of its processes, makes all of them save.
"""

import argparse
import hashlib
import logging
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from spareplan.system.errors import SpareplanError
from spareplan.training import Checkpointer

SYMBOLS, LENGTH, WIDTH, BATCH = 32, 16, 64, 8


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.symbols = nn.Embedding(SYMBOLS, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.1, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, text):
        hidden = self.symbols(text) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.head(hidden)


def batch(generator):
    """Symbols that count on by a stride, which the model has to work out from the first two."""
    start, stride = torch.randint(SYMBOLS, (2, BATCH, 1), generator=generator)
    text = (start + stride % 4 * torch.arange(LENGTH + 1)) % SYMBOLS
    return text[:, :-1], text[:, 1:]


def train(options, rank):
    torch.manual_seed(options.seed)
    model = LanguageModel()
    if dist.is_initialized():
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=20)
    torch.manual_seed(options.seed + 1 + rank)
    data = torch.Generator().manual_seed(options.seed + 1_000_000 + rank)

    state = {"model": model, "optimizer": optimizer, "schedule": schedule, "data": data}
    with Checkpointer(options.folder, state, every=options.every, stores=options.store) as checkpointer:
        for step in range(checkpointer.resume() + 1, options.steps + 1):
            started = time.monotonic()
            text, following = batch(data)
            loss = nn.functional.cross_entropy(model(text).transpose(1, 2), following)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            logging.info("step %d loss %.4f", step, loss.item())
            time.sleep(max(0, started + options.pace - time.monotonic()))
            if checkpointer.after_step(step) and options.stop_on_signal:
                break
    return model


def digest(model):
    weights = hashlib.sha256()
    for tensor in model.state_dict().values():
        weights.update((tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).numpy().tobytes())
    return weights.hexdigest()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--folder", default="checkpoints", help="where to save (default: %(default)s)")
    parser.add_argument(
        "--store", action="append", default=[], help="a store to resume from; may be repeated"
    )
    parser.add_argument("--steps", type=int, default=200, help="the last step (default: %(default)s)")
    parser.add_argument("--every", type=int, default=20, help="steps between saves (default: %(default)s)")
    parser.add_argument("--pace", type=float, default=0, metavar="SECONDS", help="the least time for a step")
    parser.add_argument(
        "--stop-on-signal", action="store_true", help="stop after the save that SIGUSR1 asks for"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--digest", action="store_true", help="print the SHA-256 of the final weights")
    options = parser.parse_args()

    torch.set_num_threads(1)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    rank = dist.get_rank() if dist.is_initialized() else 0
    logging.basicConfig(stream=sys.stdout, format="%(message)s", level="WARNING" if rank else "INFO")
    try:
        model = train(options, rank)
    except SpareplanError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    if options.digest:
        logging.info("digest %s", digest(model))
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
        # PyTorch can abort while Python shuts down, which would make a finished run look like a crash.
        sys.stdout.flush()
        os._exit(0)
    return 0


if __name__ == "__main__":
    sys.exit(main())
