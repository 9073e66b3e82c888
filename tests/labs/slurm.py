"""A real Slurm cluster in namespaces of its own, which ends with the process that started it.

Nodes are r1n01 to r3n18, in the blocks rack1 to rack3 and the partition gpu. Each has its own host name,
by which the lab knows its processes. Process ids are the lab's own, and mean nothing outside it.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.labs.cache import installed
from tests.labs.started import PATIENCE_S, Outcome, Started, wait_until

CHECKOUT = Path(__file__).resolve().parents[2]
EVERY_SLURM = os.environ.get("SPAREPLAN_EVERY_SLURM") == "1"
"""Whether to run the cases that are too many for CI."""
USERS = {"root": 0, "user1": 2001, "user2": 2002}
HARDWARE = "CPUs=4 RealMemory=1000 Gres=gpu:4"
_PLUGINS = {
    "block": "topology/block",
    "tree": "topology/tree",
    "partition": "topology/flat",
    "features": "topology/none",
    "none": "topology/none",
}
SETTINGS = {
    "ClusterName": "lab",
    "SlurmctldHost": "ctl(127.0.0.1)",
    "SlurmUser": "root",
    "AuthType": "auth/munge",
    "StateSaveLocation": "/lab/state",
    "SlurmdSpoolDir": "/lab/spool/%n",
    "SlurmdPidFile": "/lab/spool/%n.pid",
    "SlurmctldPidFile": "/lab/slurmctld.pid",
    "SlurmdLogFile": "/lab/log/%n.log",
    "SlurmctldLogFile": "/lab/log/slurmctld.log",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "MpiDefault": "none",
    "MailProg": "/bin/true",
    "SelectType": "select/cons_tres",
    "GresTypes": "gpu",
    "SlurmdParameters": "config_overrides",
    "SlurmdTimeout": "60",
    "MessageTimeout": "30",
    "ReturnToService": "1",
    "KillWait": "3",
    "SchedulerParameters": "sched_interval=1,bf_interval=2,batch_sched_delay=0",
}
_ACCOUNTING = {"AccountingStorageType": "accounting_storage/slurmdbd", "AccountingStorageHost": "localhost"}
_SLURMDBD = (
    "DbdHost=localhost SlurmUser=root LogFile=/lab/log/slurmdbd.log PidFile=/lab/slurmdbd.pid "
    "StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StorageUser=root"
)


@dataclass(frozen=True, kw_only=True)
class StartedInside(Started):
    """In a session of its own. `process` is the nsenter that waits for it."""

    lab: "SlurmLab"
    pid: int

    def signal(self, name, *, group=False):
        # The shell's own, since the kill of procps 4.0.7 takes no process group.
        self.lab.run("bash", "-c", f"kill -s {name} -- {-self.pid if group else self.pid}", user="root")


class SlurmLab:
    def __init__(self, root, folder, racks, nodes_per_rack, settings, topology="block"):
        self._topology, self._plugins = topology, settings.pop("plugins", ())
        self._block_size = settings.pop("BlockSizes", nodes_per_rack)
        self._hardware, self._accounting = settings.pop("hardware", {}), settings.pop("accounting", None)
        self.racks = {
            f"rack{rack}": [f"r{rack}n{node:02d}" for node in range(1, nodes_per_rack + 1)]
            for rack in range(1, racks + 1)
        }
        self.nodes = [node for nodes in self.racks.values() for node in nodes]
        self.work = folder / "work"
        """Where commands run. Anyone may write here, and the path is the same inside and outside."""
        self._root, self._folder, self._settings = (
            root,
            folder,
            SETTINGS
            | {"TopologyPlugin": _PLUGINS[topology]}
            | (_ACCOUNTING if self._accounting else {})
            | settings,
        )
        self._boot = None
        self._entries = []

    def boot(self):
        self.work.mkdir()
        self.work.chmod(0o777)
        self._configure()
        namespaces = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]
        script = Path(__file__).with_name("slurm-boot.sh")
        self._boot = subprocess.Popen(
            [*namespaces, "bash", script, self._root, self._folder, self.work, *shared_paths()],
            env=os.environ | {"ACCOUNTING_LAYER": str(self._accounting or "")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        said = []
        while (line := self._boot.stdout.readline()) != "booted\n":
            assert line, f"The Slurm lab did not start:\n{''.join(said)}"
            said.append(line)
        self._first = _child_of(self._boot.pid)
        self._on_each(self.nodes, "touch /run/hosts/$node; unshare --uts=/run/hosts/$node hostname $node")
        self._start_slurmd(self.nodes)
        wait_until(lambda: self.root("sinfo", "-h", "-o", "%T") == "idle", "every node to be idle")

    def end(self):
        if self._boot is not None:
            self._boot.stdin.close()
            for process in (*self._entries, self._boot):
                process.wait()
            self._boot.stdout.close()
        self._boot, self._entries = None, []
        shutil.rmtree(self.work, ignore_errors=True)

    def reset(self):
        """A new cluster, so that nothing of one test can reach the next."""
        self.end()
        self.boot()

    def run(self, *command, user="user1", env=None, input=""):
        done = subprocess.run(
            self._inside(command, user, env),
            input=input,
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE_S,
            check=False,
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    def output(self, *command, user="user1", env=None, input=""):
        """Of a command that must succeed."""
        done = self.run(*command, user=user, env=env, input=input)
        assert done.status == 0, f"{command} ended with {done.status}: {done.out}{done.err}"
        return done.out.strip()

    def root(self, *command):
        return self.output(*command, user="root")

    def start(self, *command, user="user1", env=None):
        log = self._folder / f"started-{len(self._entries)}.log"
        with log.open("wb") as file:
            entry = subprocess.Popen(
                self._inside(("setsid", *command), user, env),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        self._entries.append(entry)
        pid = wait_until(lambda: _inner_pid(entry.pid) or entry.poll() is not None, "a command to start")
        return StartedInside(entry, log, lab=self, pid=_NO_SUCH_PID if pid is True else pid)

    def in_its_network(self, program):
        """A script that runs one of this machine's programs where the lab's loopback is its own."""
        script = self._folder / f"{Path(program).name}-in-the-lab"
        script.write_text(f'#!/bin/sh\nexec nsenter --target={self._first} --net "{program}" "$@"\n')
        script.chmod(0o755)
        return script

    def sbatch(self, *options, script="sleep 3600", user="user1"):
        """The new job's id."""
        return self.output("sbatch", "--parsable", *options, user=user, input=f"#!/bin/bash\n{script}\n")

    def job(self, job, field):
        """One field of `squeue --Format`, such as State or NodeList."""
        return self.root("squeue", "-h", "--states=all", "-j", job, "-O", f"{field}:0")

    def wait_for_job(self, job, state):
        wait_until(
            lambda: self.job(job, "State") == state,
            lambda: f"job {job} to be {state}:\n{self.root('squeue')}",
        )

    def node_state(self, node):
        """Such as `idle` or `allocated+drain`."""
        return self.root("sinfo", "-h", "-N", "-n", node, "-O", "StateComplete:0")

    def alive(self, pid):
        try:
            return "State:\tZ" not in self.path(f"/proc/{pid}/status").read_text()
        except OSError:
            return False

    def path(self, inside):
        """Where a file of the lab, such as /lab/log/slurmctld.log, can be reached from outside."""
        return Path(f"/proc/{self._first}/root{inside}")

    def power_off(self, *nodes, noticed=True):
        """Kill all that runs on the nodes. Unless `noticed`, Slurm learns of it after SlurmdTimeout."""
        self._on_each(nodes, _KILL_ALL_ON_NODE)
        if noticed:
            self.mark_down(*nodes)

    def kill_slurmd(self, *nodes, noticed=True):
        """Their tasks run on."""
        self._on_each(nodes, "kill -KILL $(</lab/spool/$node.pid)")
        if noticed:
            self.mark_down(*nodes)

    def mark_down(self, *nodes, reason="Not answering"):
        """Under Slurm's own words, a reply that was still on its way would bring a dead node back."""
        self._update(nodes, "State=DOWN", f"Reason={reason}")

    def drain(self, *nodes, reason="maintenance"):
        self._update(nodes, "State=DRAIN", f"Reason={reason}")

    def repair(self, *nodes):
        """Reboot the nodes and return them to service."""
        self.power_off(*nodes, noticed=False)
        self._on_each(nodes, "rm -rf /lab/spool/$node /lab/spool/$node.pid")
        self._start_slurmd(nodes)
        for node in nodes:
            wait_until(lambda node=node: self._back_in_service(node), f"{node} to be back in service")

    def _back_in_service(self, node):
        state = self.node_state(node)
        if "down" in state or "drain" in state:
            self.run("scontrol", "update", f"NodeName={node}", "State=RESUME", user="root")
        elif "not_responding" in state:
            # A new slurmd registers at once, which is sooner than the next ping from slurmctld.
            self._on_each([node], _KILL_ALL_ON_NODE)
            self._start_slurmd([node])
        return not any(word in state for word in ("down", "drain", "not_responding"))

    def _update(self, nodes, *changes):
        self.root("scontrol", "update", f"NodeName={','.join(nodes)}", *changes)

    def _start_slurmd(self, nodes):
        self._on_each(nodes, "mkdir -p /lab/spool/$node; nsenter --uts=/run/hosts/$node slurmd -N $node")

    def _on_each(self, nodes, script):
        self.root("bash", "-ec", f"for node; do {script}; done", "bash", *nodes)

    def _inside(self, command, user, env):
        variables = {
            "HOME": "/root" if user == "root" else f"/home/{user}",
            "USER": user,
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/usr/sbin",
            "PYTHONPATH": str(CHECKOUT / "src"),
            "LANG": "C.UTF-8",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        } | (env or {})
        return [
            *("nsenter", f"--target={self._first}", "--net", "--mount", "--uts", "--ipc", "--pid", "--root"),
            *(f"--setuid={USERS[user]}", f"--setgid={USERS[user]}"),
            *("/usr/bin/env", "--ignore-environment", "--default-signal", f"--chdir={self.work}"),
            *(f"{name}={value}" for name, value in variables.items()),
            *map(str, command),
        ]

    def _features(self, rack):
        return f"Features={rack}" if self._topology in ("block", "features") else ""

    def _gres_lines(self):
        if not self._hardware:
            return ["Name=gpu File=/run/gpu/[0-3]"]
        lines = []
        for node in self.nodes:
            first = 0
            for kind, count in re.findall(r"gpu:(?:([\w.]+):)?(\d+)", self._hardware.get(node, HARDWARE)):
                files, first = f"/run/gpu/[{first}-{first + int(count) - 1}]", first + int(count)
                lines.append(f"NodeName={node} Name=gpu {f'Type={kind}' if kind else ''} File={files}")
        return lines

    def _configure(self):
        nodes = [
            f"NodeName={node} NodeAddr=127.0.0.1 Port={port} {self._features(rack)} "
            + self._hardware.get(node, HARDWARE)
            for number, (rack, names) in enumerate(self.racks.items())
            for port, node in enumerate(names, 17000 + number * len(names))
        ]
        blocks = [f"BlockName={rack} Nodes={','.join(names)}" for rack, names in self.racks.items()]
        switches = [f"SwitchName={rack} Nodes={','.join(names)}" for rack, names in self.racks.items()]
        topologies = {
            "block": [*blocks, f"BlockSizes={self._block_size}"],
            "tree": [*switches, f"SwitchName=spine Switches={','.join(self.racks)}"],
        }
        is_old = self._root.name == "slurm-22.05"
        files = {
            "slurm.conf": [
                *(f"{key}={value}" for key, value in self._settings.items()),
                *nodes,
                "PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP",
            ],
            "topology.conf": topologies.get(self._topology, []),
            "cgroup.conf": ["CgroupPlugin=cgroup/v1" if is_old else "CgroupPlugin=disabled"],
            "plugstack.conf": [f"required /usr/local/lib/spank_{name}.so" for name in self._plugins],
            "gres.conf": self._gres_lines(),
            "hosts": [f"127.0.0.1 {name}" for name in ("localhost", "ctl", *self.nodes)],
        }
        if self._topology == "partition":
            del files["topology.conf"]
            files["slurm.conf"][-1] += " Topology=racks"
            files["slurm.conf"].append("PartitionName=flat Nodes=ALL MaxTime=INFINITE State=UP")
            files["topology.yaml"] = [
                "- {topology: flat, cluster_default: true, flat: true}",
                "- topology: racks\n  cluster_default: false\n  block:",
                f"    block_sizes: [{self._block_size}]\n    blocks:",
                *(f"      - {{block: {rack}, nodes: '{','.join(it)}'}}" for rack, it in self.racks.items()),
            ]
        if self._accounting:
            files["slurmdbd.conf"] = _SLURMDBD.split()
        for name, lines in files.items():
            (self._folder / name).write_text("\n".join(lines) + "\n")
            (self._folder / name).chmod(0o644)


_NO_SUCH_PID = 2**22 + 1
# Again until none is left, since a process may fork between the look and the kill.
_KILL_ALL_ON_NODE = """while pids=$(for p in /proc/[0-9]*; do
        if [ $p/ns/uts -ef /run/hosts/$node ]; then echo ${p#/proc/}; fi; done); [ -n "$pids" ]
    do kill -KILL $pids 2>/dev/null || true; done"""


def _child_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(children[0]) if children else None


def _inner_pid(entry):
    """The id, inside the lab, of the command that an nsenter process started."""
    try:
        status = Path(f"/proc/{_child_of(entry)}/status").read_text()
    except OSError:
        return None
    return int(status.partition("NSpid:")[2].partition("\n")[0].split()[-1])


def shared_paths():
    """This Python and this checkout. The checkout's folders go singly, as its own may be closed to users."""
    python = [sys.base_prefix]
    if sys.base_prefix in ("/usr", "/usr/local"):
        libraries = Path(sysconfig.get_config_var("LIBDIR")).glob("libpython3*.so.*")
        python = [os.path.realpath(sys.executable), sysconfig.get_path("stdlib"), *libraries]
    folders = [CHECKOUT / name for name in ("src", "examples", "tests", "benchmarks")]
    return [*python, sys.prefix, *filter(Path.exists, folders)]


@contextmanager
def slurm_lab(racks=3, nodes_per_rack=18, topology="block", lab="slurm", accounting=False, **settings):
    """A running cluster. `settings` are lines of slurm.conf, such as `SlurmdTimeout=10`.

    Its racks are shown by the `topology` block, tree, features or none. `lab` may be slurm-22.05, or with
    EVERY_SLURM slurm-newest, where `partition` gives blocks to the partition gpu alone, in topology.yaml.
    `hardware` maps nodes to what they have in place of HARDWARE. `accounting` adds slurmdbd and MariaDB.
    """
    root = installed(f"{lab}/.installed", "root on Debian or Ubuntu").parent
    if accounting:
        settings["accounting"] = installed(f"{lab}-accounting/.installed", "root on Debian or Ubuntu").parent
    if os.geteuid() != 0:
        pytest.skip("The Slurm lab needs root, to make its namespaces.")
    with tempfile.TemporaryDirectory(prefix="slurm-lab-") as folder:
        lab = SlurmLab(root, Path(folder).resolve(), racks, nodes_per_rack, settings, topology)
        try:
            lab.boot()
            yield lab
        finally:
            lab.end()
