"""Lose one zone: move inference off the primary, take the zone away, and see that it is still served."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spareplan.fleet.errors import InputError, quoted, suggest
from spareplan.fleet.units import MINUTE
from spareplan.history.drill_records import Measurement, Outcome
from spareplan.recovery.drills.changes import TrafficMoved
from spareplan.recovery.drills.request import Exercise, PlainAction, Request, Verdict
from spareplan.recovery.drills.undoing import Changes
from spareplan.recovery.runbooks.actions import Action, Context, Facts
from spareplan.recovery.runbooks.facts import literal
from spareplan.recovery.runbooks.results import Run
from spareplan.recovery.runbooks.steps import Call, Manual, Step, step_name
from spareplan.recovery.serving.actions import AWAIT_REQUESTS, CHECK_WEIGHTS, MOVE_TRAFFIC, serving_actions
from spareplan.spec.cluster import Cluster

_USUAL_TIMEOUT_S = 15 * MINUTE


def exercise(cluster: Cluster, request: Request, changes: Changes) -> Exercise:
    if cluster.serving is None or not cluster.serving.services:
        hint = "Say under `serving` where each service runs."
        raise InputError("the file has no service to move", path=cluster.path, hint=hint)
    services, names = cluster.serving.services, [each.name for each in cluster.serving.services]
    if request.workload and request.workload not in names:
        raise InputError(
            f"there is no service {quoted(request.workload)}", hint=suggest(request.workload, names)
        )
    names = [request.workload] if request.workload else names
    home, away, listed = services[0].primary.name, services[0].standby.name, ", ".join(names)

    def each(label: str, action: str, site: str | None) -> Iterator[Step]:
        for name in names:
            parameters = {"service": literal(name)} | ({"site": literal(site)} if site else {})
            yield Step(
                step_name(label, name), Call(action, parameters), request.timeout_s or _USUAL_TIMEOUT_S
            )

    def by_hand(name: str, instruction: str) -> Step:
        return Step(name, Manual(literal(instruction), "operations"))

    steps = [
        *each("ready", CHECK_WEIGHTS, away),
        *each("move", MOVE_TRAFFIC, away),
        *each("moved", AWAIT_REQUESTS, away),
        by_hand("lose-zone", f"Power off or cut off the zone of {home} that serves {listed}."),
        *each("still-served", AWAIT_REQUESTS, away),
        by_hand("restore-zone", "Bring the zone back."),
        *each("back", CHECK_WEIGHTS, home),
        Step("put-back", Call("put-back")),
        *each("served", AWAIT_REQUESTS, None),
    ]
    put_back = PlainAction("put-back", "Return the traffic", lambda _: {"undone": len(changes.undo())})
    return Exercise(
        steps,
        [*(_Noted(action, changes) for action in serving_actions(cluster)), put_back],
        lambda run: _judge(run, names, away),
        away,
        harm=f"moves the live traffic of {listed} to {away}",
        if_stopped=f"Make sure that the zone of {home} is back.",
    )


class _Noted:
    """An action on a service, with its move written down first, and the service's name among its facts."""

    def __init__(self, action: Action[Any], changes: Changes) -> None:
        self.name, self.parameters, self.describe = action.name, action.parameters, action.describe
        self._action, self._changes = action, changes

    def run(self, parameters: Any, context: Context, /) -> Facts:
        if self.name != MOVE_TRAFFIC:
            return {"service": parameters.service, **self._action.run(parameters, context)}
        with self._changes.making(TrafficMoved(parameters.service)):
            return {"service": parameters.service, **self._action.run(parameters, context)}


def _judge(run: Run, services: list[str], site: str) -> Verdict:
    measurements = tuple(_measurement(run, name, site) for name in services)
    if unseen := [str(each.workload) for each in measurements if each.recovery_s is None]:
        return Verdict(Outcome.UNKNOWN, f"Not seen to move to {site}: {', '.join(unseen)}.", measurements)
    return Verdict(Outcome.PASSED, f"{site} served {', '.join(services)}.", measurements)


def _measurement(run: Run, service: str, site: str) -> Measurement:
    began_at = None
    for step in (step for step in run.steps if step.facts.get("service") == service):
        if "moved_at" in step.facts:
            began_at = began_at or step.started_at
        elif began_at and step.facts.get("site") == site and "answered_at" in step.facts:
            note = f"From the order to move to a request that {site} answered. A service keeps no state."
            took_s = max(0.0, step.facts["answered_at"] - began_at)
            return Measurement(workload=service, recovery_s=took_s, lost_work_s=0.0, note=note)
    return Measurement(workload=service, recovery_s=None, lost_work_s=None, note="It was not seen to move.")
