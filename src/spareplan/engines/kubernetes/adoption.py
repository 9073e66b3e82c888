"""The rules by which a pod group becomes a run, and by which that run ends. No I/O."""

from __future__ import annotations

from dataclasses import replace

from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.objects import Pod
from spareplan.engines.kubernetes.pod_groups import PodGroup
from spareplan.engines.kubernetes.records import RunRecord
from spareplan.engines.kubernetes.view import KubeView
from spareplan.engines.kubernetes.workload_kinds import REPLICA_SET
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.roster import Ending, Roster

_SUSPENDED = Ending(143, "The Job was suspended.")


def adopted(group: PodGroup, record: RunRecord | None, now: float) -> RunRecord | None:
    """The group's run record as it should now be, or None if there should be none yet."""
    sample = next(iter(group.gated.values()), None)
    if group.problem or sample is None or ending(group) or (record and group.is_cancelled):
        return record
    if record and must_fail(group, record.roster):
        return record
    spec, claims_devices = group.spec(sample), any(pod.claims_devices for pod in group.gated.values())
    if record is None:
        created_at = group.owner.created_at
        history = RunHistory(submitted_at=created_at)
        return RunRecord(
            group.key,
            group.subject,
            spec,
            group.needs,
            created_at,
            sample.preempts,
            history=history,
            claims_devices=claims_devices,
            adopted_at=now,
        )
    roster = record.roster
    if roster.ending and not record.allocations and all(pod.deleting for pod, _ in group.placed):
        # It was resumed, or its Job allows another try.
        roster = Roster(serial=roster.serial + 1, generation=roster.generation)
    record = replace(record, roster=roster, claims_devices=claims_devices or record.claims_devices)
    if roster.posts or record.held:
        # A rolling update gives a LeaderWorkerSet's group new pods, which may ask for other nodes.
        needs = record.needs if group.missing else group.needs
        return replace(record, needs=needs, launched=record.launched if roster.posts else 0)
    return replace(record, spec=spec, needs=group.needs, launched=0)


def must_fail(group: PodGroup, roster: Roster) -> bool:
    """Whether the run has failed, and its Job would go on making pods unless Spareplan ends it."""
    has_failed = roster.ending is not None and roster.ending.status != 0 and roster.ending != _SUSPENDED
    return has_failed and group.retries_pods and ending(group) is None


def ending(group: PodGroup | None) -> Ending | None:
    """The ending that Kubernetes has decided for the workload, if any."""
    if group is None:
        return Ending(143, "The workload was deleted or scaled down.")
    owners = group.owners.values()
    if failure := next((each.failure for each in owners if each.failure), ""):
        return Ending(1, f"The {group.owner.ref.kind} has failed: {failure.rstrip('.')}.")
    if len(group.finished) == group.size or (
        len(owners) == 1 and group.owner.complete and group.subject == group.owner.ref
    ):
        return Ending(0, "Every worker has finished.")
    if any(each.suspend and each.suspended for each in owners) and not group.suspended_by_us:
        return _SUSPENDED
    return None


def is_over(view: KubeView, key: str) -> bool:
    """Whether the record may go, once the run has given everything back."""
    if group := view.groups.get(key):
        return ending(group) is not None and all(pod.deleting for pod, _ in group.placed)
    return not any(pod.assignment and pod.assignment.run == key for pod in abandoned(view))


def abandoned(view: KubeView) -> list[Pod]:
    """The pods to delete: those of a slice that was scaled away, or detached before their Job went."""
    live = {owner.ref.uid for owner in view.owners if owner.ref.kind == REPLICA_SET and not owner.deleting}
    return [
        pod
        for pod in view.pods
        if pod.assignment and pod.assignment.run in view.records and pod.assignment.run not in view.groups
        if names.DISMISSED in pod.labels or (pod.owner and pod.owner.uid in live)
        if not pod.deleting and not pod.ended
    ]
