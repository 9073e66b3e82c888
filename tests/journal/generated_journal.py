"""A generated journal of a busy site, of any length, as rows for `write_as_the_first_release`.

Of every 100 incidents, 20 take their node out of service and interrupt a run, and 10 of those use a part.
"""

import hashlib
import random
from dataclasses import replace

from spareplan.control.remediation.handling import HandlingEvent, HandlingKind
from spareplan.control.remediation.history import ActionOutcome, ResponseEvent
from spareplan.health.decisions.incidents import Incident, IncidentStatus, incident_event
from spareplan.health.findings import Action, Subject, SubjectKind
from spareplan.journal.events import (
    GenerationEvent,
    NodeTestEvent,
    OrderEvent,
    PartEvent,
    RepairEvent,
    RunEvent,
    node_down,
    node_up,
)
from tests.journal.old_journals import stored

LASTS_S = 7200
"""From the first event of an incident to its last."""
# Typed events are slow to make by the million, so those of one incident are made once, with these marks.
_NODE, _SPARE, _RUN, _ORDER, _OPENED = "@node", "@spare", "@run", "@order", 1111111111


def revisions(incident, *statuses):
    return [
        incident_event(replace(incident, status=status, revision=number, changed_at=at))
        for number, (status, at) in enumerate(statuses)
    ]


def response(incident, step, at):
    return ResponseEvent(
        incident=incident.id,
        step=step,
        outcome=ActionOutcome.DONE,
        step_key=f"{incident.id} {step} {at}",
        saver=None,
        nodes=incident.all_nodes,
        text=f"Generated: the {step} for {incident.subject} is done.",
        at=at,
        key=(step, at),
    )


def said(incident, kind, at, **fields):
    cause = {"incident": incident.id, "rule": incident.rule, "action": incident.action}
    return HandlingEvent(
        kind=kind,
        subject=str(incident.subject),
        by="ada",
        text="Generated.",
        at=at,
        key=at,
        **cause,
        **fields,
    )


def change(kind, quantity, at, part="gpu", **fields):
    fields = {"node": "", "note": "", "stated": 50, "was_stated": True, "text": "Generated."} | fields
    return PartEvent(kind=f"part-{kind}", part=part, quantity=quantity, at=at, key=at, **fields)


def fault(node, opened_at):
    reason = "Generated: GPU 3 (PCI 0000:53:00) has fallen off the bus, as the kernel's Xid 79 says."
    runbook = "Reboot the node. If the fault comes back, reseat the GPU, and then replace it."
    subject = Subject(SubjectKind.NODE, node)
    return Incident(subject, opened_at, "xid-79", Action.REBOOT, reason, runbook, began_at=float(opened_at))


def _templates():
    """For each group of events, every how many incidents it comes, and its rows with times from 0."""
    incident = fault(_NODE, _OPENED)
    opened, out, returning = (
        (IncidentStatus.OPEN, 0),
        (IncidentStatus.OUT, 5),
        (IncidentStatus.RETURNING, 7000),
    )
    of_run, nodes = {"run": _RUN, "text": "Generated."}, (_NODE, _SPARE)
    notice = [
        *revisions(incident, opened, (IncidentStatus.OPEN, 60), (IncidentStatus.CLEARED, 600)),
        *(response(incident, "notify", at) for at in (1, 601)),
    ]
    outage = [
        *revisions(incident, opened, out, returning, (IncidentStatus.RETURNED, LASTS_S)),
        *(response(incident, step, at) for at, step in enumerate(("notify", "drain", "reboot", "resume"))),
        said(incident, HandlingKind.ACKNOWLEDGED, 300),
        node_down(_NODE, "Generated: Xid 79", 5),
        node_up(_NODE, LASTS_S),
        RunEvent(kind="lose", nodes=nodes[:1], at=6, **of_run),
        RunEvent(kind="swap", nodes=nodes, at=7, **of_run),
        RunEvent(kind="start", at=8, **of_run),
        GenerationEvent(generation=1, workers=64, ran_s=9e3, cause="node-lost", node=_NODE, at=90, **of_run),
    ]
    routine = [
        *(RunEvent(kind="checkpoint", at=at, **of_run) for at in (100, 200)),
        NodeTestEvent(kind="preflight", node=_SPARE, outcome="passed", took_s=12.0, at=9, **of_run),
    ]
    repair = [
        RepairEvent(subject=_NODE, incident=incident.id, part="gpu", quantity=1, text="Generated.", at=3000),
        change("used", 1, 3000, node=_NODE, incident=incident.id),
    ]
    order = OrderEvent(
        kind="part-ordered",
        part="gpu",
        order=_ORDER,
        revision=0,
        quantity=10,
        due="2027-01-01",
        text="",
        at=1,
    )
    groups = {"notice": notice, "outage": outage, "routine": routine, "repair": repair}
    groups["order"] = [order, change("received", 10, 2)]
    return {name: [stored(event) for event in events] for name, events in groups.items()}


def busy_site(nodes, incidents, since, until):
    """Rows in the order in which their incidents opened. Every incident is closed."""
    templates, rng, step_s = _templates(), random.Random(0), (until - LASTS_S - since) / incidents
    for number in range(incidents):
        at, (node, spare) = since + number * step_s, rng.sample(nodes, 2)
        marks = {_NODE: node, _SPARE: spare, _RUN: f"run-{number // 200}", _ORDER: f"PO-{number}"}
        marks[str(_OPENED)] = str(int(at))
        groups = ["routine", "notice" if number % 5 else "outage"]
        groups += [name for name, every in (("repair", 10), ("order", 100)) if number % every == 0]
        for place, (_, after_s, kind, *texts) in enumerate(row for it in groups for row in templates[it]):
            joined = "\0".join(texts).replace(f'"changed_at": {after_s}', f'"changed_at": {at + after_s}')
            for mark, value in marks.items():
                joined = joined.replace(mark, value)
            id_ = hashlib.blake2b(f"{at} {place}".encode(), digest_size=12).hexdigest()
            yield id_, at + after_s, kind, *joined.split("\0")
