"""Ports on loopback, and a server process that ends with its test."""

import os
import random
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.labs.started import wait_until


def free_ports(count):
    """Ports that are free, each with the port 10,000 above it free too.

    All lie below those of a run's rendezvous, and so below those that the system hands to clients.
    """
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(3_000, 6_000)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 10_000)),
        ):
            ports.add(port)
    return list(ports)


@contextmanager
def reserved_port():
    """Bound and not listening, so that the system gives it to nobody else and a server can still take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen
    log: Path

    def wait_for(self, check):
        """Until the check neither raises nor returns False."""
        trouble = None

        def said():
            return f"{self.process.args} to start ({trouble!r}):\n{self.log.read_text()[-3000:]}"

        def is_ready():
            nonlocal trouble
            assert self.process.poll() is None, said()
            try:
                return check() is not False
            except Exception as error:
                trouble = error
                return False

        wait_until(is_ready, said)


@contextmanager
def running(command, folder, environment):
    """`setpriv` ends the server if the tests are killed."""
    log = folder / "server.log"
    with log.open("ab") as output:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": str(folder), **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield Running(process, log)
    finally:
        process.kill()
        process.wait()
