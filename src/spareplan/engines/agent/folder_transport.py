"""The node agent's transport on Slurm and the local engine: the run's shared folder."""

from __future__ import annotations

import json
import os
import signal
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import GRACE_S, WORKER_ID_VARIABLE
from .orders import AgentOrders, AgentTransport, Json, NodeTestOrder, WorkerRecord, WorkerSettings
from .peers import PeerSettings
from .processes import signal_all, started_with
from .shared_files import is_on_nfs, open_shared, read_shared
from .steps import LAUNCHER
from .witnesses import FEWEST_MEMBERS, peer_name, peer_orders


class FolderTransport(AgentTransport):
    """Orders from the roster in the run's shared folder, and reports as the names of files in it.

    An agent runs on every node of the run, spares included. If it cannot read the roster for the spec's
    `fence_after_s`, it kills its worker, so that the rank can start elsewhere, unless its peers show it that
    only the file system has stalled.
    """

    sigterm_grace_s, sigterm_status = GRACE_S, 0
    _FASTEST_POLL_S = 0.1
    _READS_PER_S = 8000
    """Of the roster, by the agents of all the workers together. Spares always read at full speed."""
    _PROGRESS_REPORTS_PER_S = 50
    _FENCE_MARGIN_S, _FENCE_MARGIN_ON_NFS_S = 0.15, 2.0
    """For the old node to read the roster. On NFS that takes several answers from a busy server."""
    _INDEX_EVERY_S = 0.25
    _SECRET_TRIES = 10

    def __init__(self, folder: Path, allocation: str, node: str) -> None:
        self.spec: Json = json.loads(read_shared(folder / "run.json"))
        self._folder, self._allocation, self._node = folder, allocation, node
        self._folder_checksum = zlib.crc32(os.fsencode(folder.resolve()))
        self._settings = WorkerSettings.from_json(self.spec)
        self.starts_steps = bool(self.spec.get("batch") or self.spec.get("step_options"))
        if self.starts_steps:
            self._settings = self._settings._replace(
                command=(str(folder / LAUNCHER), *self._settings.command)
            )
        workers = self.spec["slices"] * self.spec["slice"]
        self.poll_s = self._FASTEST_POLL_S
        self._worker_poll_s = max(self.poll_s, workers / self._READS_PER_S)
        self.progress_every_s = max(0.5, workers / self._PROGRESS_REPORTS_PER_S)
        self._fence_margin_s = self._FENCE_MARGIN_ON_NFS_S if is_on_nfs(folder) else self._FENCE_MARGIN_S
        self._orders = AgentOrders()
        self._indexed: tuple[int, float] = (0, 0.0)
        self._roster_stamp: tuple[int, int, int] | None = None
        self._unread_s = self._count = self._agent_deaths = 0
        self._published: Json = {}
        self._report: Path | None = None

    def last_record(self) -> WorkerRecord:
        """Take up the report of an agent that died here, so that its worker is not quietly run again."""
        record = WorkerRecord()
        for path in (self._folder / "reports").glob(f"allocation={self._allocation},node={self._node},*"):
            last = dict(pair.split("=") for pair in path.name.split(","))
            self._report, self._count, self._agent_deaths = path, int(last["count"]), int(last["deaths"])
            record.state, record.status = last["state"], int(last["status"])
            record.rank, record.generation = int(last["rank"]), int(last["generation"])
            record.exited_at = int(last["exited_at"]) / 1000
            if record.state == "running":
                self._kill_orphans(record)
                # Once may be the scheduler's doing. Again is the program's, as when memory runs out.
                record.state, self._agent_deaths = "interrupted", self._agent_deaths + 1
                if self._agent_deaths > 1:
                    record.note_exit(128 + signal.SIGKILL)
        return record

    def peer_settings(self) -> PeerSettings | None:
        """None if the run has no secret. One that the last agents deleted is soon back if the run goes on."""
        for _ in range(self._SECRET_TRIES):
            with suppress(OSError):
                secret = read_shared(self._folder / "private" / "secret")
                break
            time.sleep(self._FASTEST_POLL_S)
        else:
            return None
        spec = self.spec
        return PeerSettings(
            secret,
            peer_name(self._allocation, self._node),
            loopback=spec["loopback"],
            expects_lease=spec["slices"] * (spec["slice"] + spec["min_spares"]) >= FEWEST_MEMBERS,
            fence_after_s=spec["fence_after_s"],
            scheduler_check=tuple(spec["scheduler_check"]),
        )

    def fence_when_cut_off(self, cut_off: Callable[[], None], is_excused: Callable[[], bool]) -> None:
        """Run in a thread, since a lost file system hangs. It counts sleeps, so suspension is no loss."""
        while True:
            time.sleep(1)
            self._unread_s += 1
            if self._unread_s >= self.spec["fence_after_s"] and not is_excused():
                cut_off()

    def read(self) -> AgentOrders:
        try:
            # Opening, unlike stat, makes a network file system ask its server.
            with open_shared(self._folder / "roster.json") as file:
                status = os.fstat(file.fileno())
                stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
                if stamp != self._roster_stamp:
                    self._orders, self._roster_stamp = self._orders_in(json.loads(file.read())), stamp
        except OSError:
            if self.cut_off and not self._folder.exists():
                return AgentOrders(self._orders.serial, exit_status=0)
            raise
        self._unread_s = 0
        self.poll_s = self._worker_poll_s if self._orders.placement else self._FASTEST_POLL_S
        return self._orders

    def publish(self, record: WorkerRecord, *, present: bool = True) -> None:
        """A report is the name of a file, so that one listing gives the supervisor all of them.

        The file holds the report's detail, which is read only when the checksum in the name has changed.
        """
        detail = json.dumps(record.detail).encode()
        fields = {
            "serial": record.serial,
            "state": record.state,
            "rank": record.rank,
            "generation": record.generation,
            "status": record.status if record.state == "exited" else 0,
            "exited_at": round(record.exited_at * 1000),
            "present": int(present),
            "deaths": self._agent_deaths,
            "detail": zlib.crc32(detail),
        }
        if fields == self._published:
            return
        named = {"allocation": self._allocation, "node": self._node, "count": self._count + 1, **fields}
        path = self._folder / "reports" / ",".join(f"{key}={value}" for key, value in named.items())
        if self._report and fields["detail"] == self._published.get("detail") and self._report.exists():
            self._report.rename(path)
        else:
            draft = path.with_name(f".{self._allocation}-{self._node}")
            # On a full disk the name alone still tells the supervisor what matters most.
            with suppress(OSError), open_shared(draft, "wb") as file:
                file.write(detail)
            draft.rename(path)
            if self._report:
                self._report.unlink(missing_ok=True)
        self._report, self._published, self._count = path, fields, self._count + 1

    def write_output(self, placement: Json, pieces: list[tuple[float, bytes]]) -> None:
        """Append to the rank's log, and note in its index from which byte each time and node hold."""
        path = self._folder / "logs" / f"rank-{placement['RANK']}.log"
        generation, entries = placement["GENERATION"], []
        with open_shared(path, "ab") as log:
            offset = log.tell()
            log.write(b"".join(piece for _, piece in pieces))
        for at, piece in pieces:
            if generation != self._indexed[0] or at >= self._indexed[1] + self._INDEX_EVERY_S:
                self._indexed = generation, at
                entries.append(f"{offset} {at:.3f} {generation} {self._node}\n")
            offset += len(piece)
        if entries:
            with suppress(OSError), open_shared(path.with_suffix(".index"), "ab") as index:
                index.write("".join(entries).encode())

    def close(self, record: WorkerRecord) -> None:
        with suppress(OSError):
            self.publish(record, present=False)

    def forget_secrets_if_last(self) -> None:
        """Delete the run's secrets once every rank's agent has left, as when the run is cancelled.

        There may be no supervisor to do it. One that goes on with the run writes them again.
        """
        with suppress(OSError, ValueError):
            posts = json.loads(read_shared(self._folder / "roster.json"))["posts"]
            names = (path.name for path in (self._folder / "reports").iterdir())
            left = {name.partition(",count=")[0] for name in names if ",present=0" in name}
            keys = [
                f"allocation={each['allocation']},node={each['node']}" for each in posts if not each["lost"]
            ]
            if keys and left.issuperset(keys):
                for path in (self._folder / "private").iterdir():
                    path.unlink(missing_ok=True)

    def _orders_in(self, roster: Json) -> AgentOrders:
        assignments, spec, here = roster["posts"], self.spec, (self._allocation, self._node)
        orders = AgentOrders(roster["serial"], self._settings, exit_status=0 if roster["ending"] else None)
        orders = orders._replace(peers=peer_orders(roster["membership"], *here))
        tests = (
            each for each in roster["node_tests"]["requests"] if (each["allocation"], each["node"]) == here
        )
        orders = orders._replace(node_test=NodeTestOrder.from_json(next(tests, None)))
        ranks = (
            rank
            for rank, each in enumerate(assignments)
            if (each["allocation"], each["node"]) == here and not each["lost"]
        )
        if (rank := next(ranks, None)) is None:
            return orders
        own, saving = assignments[rank], roster["saving"]
        return orders._replace(
            placement={
                "WORKER_ID": self._worker_id(rank, own["generation"]),
                "RUN": spec["id"],
                "RANK": rank,
                "WORLD_SIZE": len(assignments),
                "RENDEZVOUS_ADDRESS": assignments[0]["address"],
                "RENDEZVOUS_PORT": roster["port"],
                "SLICE": rank // spec["slice"],
                "SLICE_SIZE": spec["slice"],
                "GENERATION": own["generation"],
                "NODE": self._node,
                "RACK": own["rack"],
                "SAVED_FILE": self._folder / "saved",
                "ROSTER_FILE": self._folder / "roster.json",
                **({"NODES": ",".join(each["node"] for each in assignments)} if spec.get("batch") else {}),
                **({"CHECKPOINT": roster["checkpoint"]} if self._settings.checkpoints else {}),
            },
            generation=own["generation"],
            running=own["running"] and not roster["ending"],
            start_delay_s=self._worker_poll_s + self._fence_margin_s if own["after_fence"] else 0.0,
            stop_is_planned=roster["stop_is_planned"],
            stop_is_near=bool(saving),
            save=(saving["serial"], spec["checkpoint_signal"]) if saving and saving["signalled"] else None,
            saved_before=saving and saving["saved_at"],
            activity_request=roster["activity_request"],
            prepare=roster["prepare"],
            prepare_final=bool(roster["closing"]),
        )

    def _worker_id(self, rank: int, generation: int) -> str:
        """A worker's id, the same for the node's next agent. It covers the folder, as run ids can repeat."""
        return f"{self.spec['id']}-{self._folder_checksum:08x}-{rank}-{generation}"

    def _kill_orphans(self, record: WorkerRecord) -> None:
        """The kernel kills a worker with its agent, but not what that worker had started."""
        worker_id = self._worker_id(record.rank, record.generation)
        while orphans := started_with({WORKER_ID_VARIABLE: worker_id}):
            signal_all(orphans, signal.SIGKILL)
            time.sleep(0.02)
