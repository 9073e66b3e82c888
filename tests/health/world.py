"""A pretend cluster that carries out the health loop's steps, and the signals to feed it."""

from dataclasses import replace
from datetime import UTC, datetime

from spareplan.fleet.snapshot import Job, JobState, Node, NodeState, Snapshot
from spareplan.health.decisions.incidents import incident_event, read_incidents
from spareplan.health.decisions.inputs import CommandOutcome, DecisionInputs, RemediationPolicy
from spareplan.health.decisions.next_steps import decide
from spareplan.health.decisions.steps import (
    ClusterAction,
    DrainNodes,
    RecordIncident,
    RepairCommand,
    ResumeNodes,
    RunCommand,
)
from spareplan.health.finding_store import FindingStore
from spareplan.health.findings import Coverage, Subject, SubjectKind
from spareplan.health.rules.loading import load_rules
from spareplan.health.sources import CheckRequest
from spareplan.health.sources.kernel_log import KernelLogReader, judge_kernel_log
from spareplan.health.sources.metrics import wanted_metrics
from spareplan.health.sources.prometheus import parse_scrape

RULES = load_rules()
START = 1_800_000_000.0
CDU, UPS = Subject(SubjectKind.CDU, "cdu1"), Subject(SubjectKind.UPS, "ups1")


def gpu_scrape(energy, host="localhost", uuid="GPU-a", **metrics):
    values = {"XID_ERRORS": 0, "TOTAL_ENERGY_CONSUMPTION": energy} | metrics
    labels = f'gpu="0",UUID="{uuid}",pci_bus_id="00000000:53:00.0",Hostname="{host}"'
    return "".join(f"DCGM_FI_DEV_{name}{{{labels}}} {value}\n" for name, value in values.items())


def link_scrape(**metrics):
    values = {"state_id": 4, "rate_bytes_per_second": 5e10} | metrics
    return "".join(
        f'node_infiniband_{name}{{device="mlx5_0",port="1"}} {it}\n' for name, it in values.items()
    )


def kernel(text, node="n1", now=START, booted_at=None, rules=RULES):
    reader = KernelLogReader(rules, now)
    reader.read(text)
    return judge_kernel_log(reader, CheckRequest(rules, now, node, booted_at))


def samples(text):
    return parse_scrape(text, wanted_metrics(RULES))


def of_type(steps, *types):
    return [step for step in steps if isinstance(step, types)]


def acts(steps):
    return of_type(steps, ClusterAction)


class World:
    """Racks of 18. CDU and UPS feed rack1."""

    def __init__(self, racks=3, **policy):
        names = [
            (f"r{rack}n{node:02d}", f"rack{rack}") for rack in range(1, racks + 1) for node in range(1, 19)
        ]
        self.nodes = {name: Node(name, rack) for name, rack in names}
        self.policy = RemediationPolicy(**{"commands": frozenset(RepairCommand)} | policy)
        self.now, self.fresh, self.jobs, self.booted_at = START, True, [], {}
        self.racks_of = {CDU: ["rack1"], UPS: ["rack1"]}
        self.journal, self.done, self.ran, self.results = [], set(), [], {}
        self.polled, self.last_returns = {}, {}
        self.crash()

    def crash(self):
        """All that is in the controller's memory is lost."""
        self.finding_store, self.outcomes = FindingStore(RULES), {}

    def rack(self, name):
        return [node.name for node in self.nodes.values() if node.rack == name]

    def run_job(self, id, nodes, resumable=True):
        self.jobs.append(Job(id, JobState.RUNNING, tuple(nodes), preemptible=resumable))

    def set(self, node, state, reason=""):
        self.nodes[node] = replace(self.nodes[node], state=state, reason=reason)

    def shows(self, subject, *rules):
        """Every later poll of the subject finds this, or that it is fine."""
        subject = Subject(SubjectKind.NODE, subject) if isinstance(subject, str) else subject
        self.polled[subject] = RULES.concluded(
            subject, Coverage("Seen", ()), [RULES[it].found(subject, "Seen") for it in rules]
        )

    def logs(self, node, text):
        line = f"NVRM: Xid (PCI:0000:01:00): {text}"
        stamp = datetime.fromtimestamp(self.now, UTC).isoformat()
        self.polled[node, text] = kernel(f"{stamp} kernel: {line}", node, self.now)

    @property
    def out(self):
        return [node.name for node in self.nodes.values() if node.state is not NodeState.UP]

    @property
    def incidents(self):
        return list(read_incidents(self.journal).values())

    def decide(self):
        for source, findings in self.polled.items():
            self.finding_store.record_poll(str(source), findings, self.now, valid_s=3600)
        situation = DecisionInputs(
            now=self.now,
            snapshot=Snapshot(tuple(self.nodes.values()), tuple(self.jobs)),
            findings=self.finding_store.findings(self.now),
            fresh=self.fresh,
            racks_of=self.racks_of,
            incidents=self.incidents,
            last_returns=self.last_returns,
            done=self.done,
            outcomes=self.outcomes,
            booted_at=self.booted_at,
        )
        return decide(situation, self.policy, RULES)

    def carry_out(self, step):
        match step:
            case RecordIncident():
                self.journal.append(incident_event(step.incident))
            case DrainNodes():
                for node in step.nodes:
                    self.set(node, NodeState.DRAINING, step.drain_reason)
            case ResumeNodes():
                for node in step.nodes:
                    self.set(node, NodeState.UP)
            case RunCommand():
                self.set(step.node, NodeState.DRAINING, step.drain_reason)
                self.ran.append((step.node, step.command))
                self.outcomes[step.key] = self.results.get(step.command, CommandOutcome.PASSED)
                if step.command is RepairCommand.REBOOT:
                    self.booted_at[step.node] = self.now + 1

    def passes(self, count=1, apart_s=10):
        taken = []
        for _ in range(count):
            for step in self.decide():
                self.carry_out(step)
                self.done.add(step.key)
                taken.append(step)
            self.now += apart_s
        return taken
