"""BIND on loopback, and routers in network namespaces that are joined only to each other."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.labs.cache import installed
from tests.labs.servers import free_ports, running
from tests.labs.started import wait_until

ZONE = "example.test"


@pytest.fixture
def network_tools(monkeypatch, tmp_path):
    """Puts nsupdate, dig, bird, birdc and vtysh on the PATH."""
    lab = installed("network/.installed", "apt-get").parent
    programs = [lab / "usr/bin", lab / "usr/sbin", os.environ["PATH"], "/usr/sbin"]
    libraries = [*lab.glob("usr/lib/*-linux-gnu*"), *lab.glob("usr/lib/*/frr"), *lab.glob("lib/*-linux-gnu*")]
    monkeypatch.setenv("HOME", str(tmp_path))  # vtysh keeps a history.
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, programs)))
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(map(str, libraries)))


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    return done.stdout


def _server(command, folder):
    return running(command, folder, {"LD_LIBRARY_PATH": os.environ["LD_LIBRARY_PATH"]})


@dataclass(frozen=True)
class NameServer:
    port: int
    key_file: Path

    def answers(self, name, kind):
        """Each as its TTL and its value."""
        dig = ("dig", "+noall", "+answer", "+norecurse", "+time=2", "-p", self.port, "@127.0.0.1")
        return sorted(
            (int(line.split()[1]), line.split()[4]) for line in output(*dig, name, kind).splitlines()
        )


@pytest.fixture
def name_server(network_tools, tmp_path):
    """Serves example.test, where chat is 192.0.2.10. With recursion and validation off it asks nobody."""
    folder = tmp_path / "named"
    folder.mkdir()
    server = NameServer(*free_ports(1), folder / "update.key")
    server.key_file.write_text(output("tsig-keygen", "spareplan"))
    (folder / "zone").write_text(
        "$TTL 30\n@ SOA ns admin 1 60 60 60 30\n@ NS ns\nns A 127.0.0.1\n"
        'chat A 192.0.2.10\nchat AAAA 2001:db8::10\nchat TXT "kept"\n'
    )
    (folder / "named.conf").write_text(f"""
        include "{server.key_file}";
        controls {{ }};
        options {{
            directory "{folder}"; pid-file none; session-keyfile none;
            listen-on port {server.port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }};
            recursion no; notify no; dnssec-validation no;
        }};
        zone "{ZONE}" {{
            type primary; file "zone"; update-policy {{ grant spareplan name chat.{ZONE}. A AAAA; }};
        }};
    """)
    with _server(["named", "-g", "-4", "-n", "1", "-c", folder / "named.conf"], folder) as started:
        started.wait_for(lambda: server.answers(f"chat.{ZONE}", "A")[0])
        yield server


class Routers:
    """An upstream BIRD, AS 64500, at 10.0.N.1 on a link to each site. The site's end is 10.0.N.2."""

    def __init__(self, stack, folder):
        self._stack, self.folder = stack, folder
        self._holders = {}
        self._namespace("upstream", "unshare", "--map-root-user", "--net")
        peers = ""
        for number, site in enumerate(("primary", "standby"), 1):
            pid = self._namespace(site, *self.via("upstream"), "unshare", "--net")
            self._ip("upstream", f"link add name {site} type veth peer name uplink netns {pid}")
            self._ip("upstream", f"addr add 10.0.{number}.1/24 dev {site}", f"link set {site} up")
            self._ip(site, f"addr add 10.0.{number}.2/24 dev uplink", "link set uplink up")
            peers += f"""protocol bgp from_{site} {{
                local as 64500; neighbor 10.0.{number}.2 as {64500 + number};
                connect delay time 1; connect retry time 1; error wait time 1,1;
                ipv4 {{ import all; export none; }};
            }}\n"""
        (folder / "upstream/bird.conf").write_text(f"router id 10.0.0.1;\nprotocol device {{}}\n{peers}")
        self.start_bird("upstream")

    def via(self, name):
        return ["nsenter", f"--target={self._holders[name]}", "--user", "--net", "--preserve-credentials"]

    def start_bird(self, name):
        folder = self.folder / name
        self._start(name, "bird", "-f", "-c", folder / "bird.conf", "-s", folder / "bird.ctl")

    def routes(self, prefix):
        """The sites from which the upstream hears the prefix, its choice first."""
        birdc = ["birdc", "-s", str(self.folder / "upstream/bird.ctl"), "show", "route"]
        shown = subprocess.run(birdc, capture_output=True, text=True, timeout=120, check=False).stdout
        heard = [line.partition("[from_")[2].split()[0] for line in shown.splitlines() if "[from_" in line]
        return heard if prefix in shown else []

    def _start(self, name, *command):
        self._stack.enter_context(_server([*self.via(name), *command], self.folder / name))

    def _namespace(self, name, *entering):
        (self.folder / name).mkdir()
        holder = subprocess.Popen([*entering, "cat"], stdin=subprocess.PIPE)
        self._stack.enter_context(holder)
        self._stack.callback(holder.kill)
        program = Path(f"/proc/{holder.pid}/comm")
        wait_until(lambda: holder.poll() is not None or program.read_text() == "cat\n", "a namespace")
        if holder.poll() is not None:
            pytest.skip("This machine does not allow user and network namespaces.")
        self._holders[name] = holder.pid
        return holder.pid

    def _ip(self, name, *lines):
        subprocess.run([*self.via(name), "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


@pytest.fixture
def routers(network_tools):
    if not shutil.which("ip"):
        pytest.skip("The routers need ip, from iproute2.")
    with ExitStack() as stack:
        # Not under tmp_path, which is too long a place for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="routers-")))
        yield Routers(stack, folder)
