"""One pass over every run: each gets its supervisor's pass, and then the cluster is brought into line."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from spareplan.control.supervisor.recorder import RunRecorder
from spareplan.control.supervisor.supervisor import Supervisor
from spareplan.engines.kubernetes import adoption, start_failures
from spareplan.engines.kubernetes.allocator import grants, revocation
from spareplan.engines.kubernetes.cluster import KubeCluster
from spareplan.engines.kubernetes.events import KubeEventRecorder
from spareplan.engines.kubernetes.executor import ReconcileExecutor
from spareplan.engines.kubernetes.reconciler import PodReconciler
from spareplan.engines.kubernetes.records import RunRecord
from spareplan.engines.kubernetes.run import KubernetesRun, ReconcilePass
from spareplan.engines.kubernetes.snapshot import take_snapshot
from spareplan.engines.kubernetes.view import KubeView
from spareplan.engines.runs.protocol import RunObservation
from spareplan.engines.runs.roster import Roster
from spareplan.fleet.snapshot import JobState
from spareplan.journal.events import RunEventKind
from spareplan.journal.writer import Journal
from spareplan.placement.place import JobPlacement, place, rooms
from spareplan.system.errors import SpareplanError
from spareplan.system.loop import explain
from spareplan.system.words import some

_WARNINGS = (
    RunEventKind.LOSE,
    RunEventKind.FORFEIT,
    RunEventKind.UNKNOWN,
    RunEventKind.RETRY,
    RunEventKind.HANG,
    RunEventKind.EXCLUDE,
    RunEventKind.ROLLBACK,
    RunEventKind.SLOW,
    RunEventKind.NOTICE,
)


def _instance(record: RunRecord) -> str:
    """What tells a run from earlier ones of its name, since Jobs are deleted and made again, or resumed."""
    return f"{record.key}@{record.adopted_at}"


class _EventRecorder(RunRecorder):
    """Records a run's actions in the journal, and as Kubernetes events on its workload."""

    def __init__(
        self, record: RunRecord, journal: Journal, events: KubeEventRecorder, log: Callable[[str], None]
    ) -> None:
        run = record.spec.id
        super().__init__(run, journal, lambda text: log(f"{run}: {text}"), instance=_instance(record))
        self._subject, self._events = record.subject, events

    def seen(self, seen: RunObservation, roster: Roster) -> None:
        """Do nothing: the controller, in this same process, records every node's outages."""

    def did(self, kind: RunEventKind, reason: str, key: object, nodes: Sequence[str] = ()) -> None:
        super().did(kind, reason, key, nodes)
        self._events.record(self._subject, kind.capitalize(), reason, warning=kind in _WARNINGS)

    def notice(self, key: object, text: str) -> None:
        if key not in self._noticed:
            self._events.record(self._subject, "Notice", text, warning=True)
        super().notice(key, text)


@dataclass(frozen=True)
class _SupervisedRun:
    engine: KubernetesRun
    recorder: RunRecorder
    supervisor: Supervisor


class RunReconciler:
    """Adopts the cluster's workloads, supervises each as a run, and grants them nodes."""

    def __init__(
        self, cluster: KubeCluster, journal: Journal, may_act: Callable[[], None], log: Callable[[str], None]
    ) -> None:
        self._cluster, self._journal, self._may_act, self._log = cluster, journal, may_act, log
        self._executor = ReconcileExecutor(cluster, may_act, log)
        self._runs: dict[str, _SupervisedRun] = {}
        self._problems: set[tuple[str, str]] = set()
        self._unread_kinds: set[str] = set()
        self._errors: list[SpareplanError] = []

    def one_pass(self) -> None:
        """Reconcile every run. One run's error holds up no other; the first is raised at the end."""
        now, self._errors = ReconcilePass(*self._cluster.read_view()), []
        self._adopt(now)
        live = set(map(_instance, now.view.records.values()))
        self._runs = {instance: run for instance, run in self._runs.items() if instance in live}
        for record in list(now.view.records.values()):
            with self._attempt():
                self._supervise(self._run(record, now), now)
        for record in grants(now.view):
            with self._attempt():
                now.records.save(record)
                continue
            # The write may have landed, so its nodes are given to nobody else until that is known.
            break
        self._errors += self._executor.execute(now)
        if self._errors:
            raise self._errors[0]

    def _adopt(self, now: ReconcilePass) -> None:
        groups = now.view.groups
        problems = {(key, group.problem) for key, group in groups.items() if group.problem}
        for key, problem in problems - self._problems:
            self._log(f"{groups[key].id}: {problem}")
            self._cluster.events.record(groups[key].subject, "Invalid", problem, warning=True)
        self._problems = problems
        for kind in now.view.unread_kinds.keys() - self._unread_kinds:
            self._log(f"No {kind} is placed, since {now.view.unread_kinds[kind]}.")
        self._unread_kinds = set(now.view.unread_kinds)
        for key, group in groups.items():
            if record := adoption.adopted(group, now.view.records.get(key), now.view.at):
                with self._attempt():
                    now.records.save(record)

    def _run(self, record: RunRecord, now: ReconcilePass) -> _SupervisedRun:
        known = self._runs.get(instance := _instance(record))
        if known is None or record.history.written_at > known.supervisor.history.written_at:
            engine = KubernetesRun(record.key, now)
            recorder = _EventRecorder(record, self._journal, self._cluster.events, self._log)
            self._runs[instance] = _SupervisedRun(
                engine, recorder, Supervisor(record.spec, engine, recorder, self._may_act)
            )
        run = self._runs[instance]
        # The record is the truth: another leader may have written it, or a write whose answer was lost.
        run.engine.this_pass, run.supervisor.spec, run.supervisor.roster = now, record.spec, record.roster
        return run

    def _supervise(self, run: _SupervisedRun, now: ReconcilePass) -> None:
        record = run.engine.record
        group = now.view.groups.get(record.key)
        if ending := adoption.ending(group):
            run.supervisor.end(ending)
        elif group and not record.roster.ending:
            reconciler = PodReconciler(now.view, record, group)
            for key, text in start_failures.warnings(reconciler):
                run.recorder.notice(key, text)
            if ending := start_failures.ending(reconciler):
                run.supervisor.end(ending)
            elif lost := revocation(reconciler):
                now.records.save(lost.record)
                run.recorder.did(RunEventKind.FORFEIT, lost.reason, (record.roster.serial, lost.reason))
        if (ending := run.supervisor.pass_once()) and adoption.is_over(now.view, record.key):
            if group and (group.owner.failure or not ending.status):
                self._executor.note_ending(group, ending.status, ending.reason)
            now.records.forget(run.engine.record)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        self._may_act()
        try:
            yield
        except SpareplanError as error:
            self._errors.append(error)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # A run's owner can write anything into its pods' reports, and must not stop the other runs.
            self._errors.append(SpareplanError(explain(error)))


class RunAdviser:
    """Logs the placements and swaps that `RunReconciler` would make, and changes nothing."""

    def __init__(self, cluster: KubeCluster, log: Callable[[str], None]) -> None:
        self._cluster, self._log = cluster, log
        self._said: list[str] = []

    def one_pass(self) -> None:
        advice = list(_advice(self._cluster.read_view()[0]))
        for line in advice:
            if line not in self._said:
                self._log(line)
        self._said = advice


def _advice(view: KubeView) -> Iterator[str]:
    snapshot = take_snapshot(view).snapshot
    for job in snapshot.jobs:
        if job.state is JobState.PENDING and job.held:
            yield f"{job.id}: {job.reason}"
        elif job.state is JobState.PENDING and isinstance(
            placed := place(job, rooms(snapshot, job)), JobPlacement
        ):
            yield f"Advice: place {job.id} in {some(sorted({piece.rack for piece in placed.slices}))}."
    for record in view.records.values():
        if failed := [at.node for at in record.roster.posts if not at.lost and view.has_failed(at.node)]:
            yield f"Advice: swap {some(failed)} out of {record.spec.id}."
