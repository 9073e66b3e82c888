"""One rank of a job whose steps are sleeps. No step ends until every rank has made it, as in training.

It keeps its own diary, and takes its node from the kernel, so that nothing in it is Spareplan's word.

usage: worker.py FOLDER crash|hang|rejoin      (what it does when it loses a peer)
"""

import fcntl
import json
import os
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path

STEP_S, STEPS_PER_SAVE, STALL_S = 0.5, 8, 0.2


class Rank:
    def __init__(self, folder: Path) -> None:
        self.folder, self.rank, self.size = folder, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.rendezvous = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self.node = socket.gethostname()

    def note(self, what: str, **facts: object) -> None:
        entry = {"what": what, "at": time.time(), "rank": self.rank, "node": self.node, **facts}
        with (self.folder / "diary").open("a") as diary:
            diary.write(json.dumps(entry) + "\n")

    def claim(self) -> None:
        """The kernel keeps this lock until the process is gone."""
        lock = os.open(self.folder / f"lock-{self.rank}", os.O_CREAT | os.O_WRONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.note("twice")
        self.note("started")

    def lead(self, links: ExitStack) -> None:
        with socket.create_server(self.rendezvous) as server:
            peers = [links.enter_context(server.accept()[0]) for _ in range(self.size - 1)]
        nodes = dict([(0, self.node), *(json.loads(hear(peer)) for peer in peers)])
        checkpoint = self.folder / "checkpoint"
        step = int(checkpoint.read_text()) if checkpoint.exists() else 0
        self.note("met", step=step, nodes=[nodes[rank] for rank in sorted(nodes)])
        due = time.monotonic()
        while not (self.folder / "finish").exists():
            step += 1
            saves = step % STEPS_PER_SAVE == 0
            # By the clock, so that a busy machine does not make the steps longer.
            due += STEP_S + STALL_S * saves
            time.sleep(max(0.0, due - time.monotonic()))
            for peer in peers:
                peer.sendall(b"step")
            for peer in peers:
                hear(peer)
            if saves:
                checkpoint.with_suffix(".new").write_text(str(step))
                checkpoint.with_suffix(".new").replace(checkpoint)
                self.note("saved", step=step)
                Path(os.environ["SPAREPLAN_SAVED_FILE"]).touch()
        for peer in peers:
            peer.sendall(b"done")

    def follow(self, links: ExitStack) -> None:
        while True:
            try:
                leader = links.enter_context(socket.create_connection(self.rendezvous))
                break
            except ConnectionRefusedError:
                time.sleep(0.1)
        leader.sendall(json.dumps([self.rank, self.node]).encode())
        while hear(leader) != b"done":
            leader.sendall(b"made")


def hear(link: socket.socket) -> bytes:
    if not (said := link.recv(256)):
        raise ConnectionResetError
    return said


def main(folder: str, on_loss: str) -> None:
    rank = Rank(Path(folder))
    rank.claim()
    while True:
        try:
            with ExitStack() as links:
                rank.follow(links) if rank.rank else rank.lead(links)
        except ConnectionError:
            if on_loss == "crash":
                sys.exit("Lost a peer.")
            if on_loss == "hang":
                time.sleep(3600)
        else:
            rank.note("finished")
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
