"""Notifications of incidents for whoever is on call, and their delivery to Alertmanager or a webhook."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from spareplan.control.attention import STALLED_RULE
from spareplan.control.remediation.history import ActionOutcome, IncidentHistory
from spareplan.health.decisions.context import listed
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.findings import Action
from spareplan.health.sources.alertmanager import OWN_LABEL, UNHANDLED_RULE
from spareplan.spec.health import Receiver
from spareplan.spec.on_call import Contact
from spareplan.system.errors import SpareplanError
from spareplan.system.http import HttpAccess, HttpClient
from spareplan.system.units import MINUTE

VERSION = 1
_ADVICE = "Spareplan only advises, so none of this was done."
REPEAT_S = MINUTE
_ALERT_LASTS_S = 15 * MINUTE
"""How long an alert fires without a repeat, so that a restart of `serve` does not end every incident."""
_TIMEOUT_S = 10.0
_ANSWER_BYTES = 1 << 16
_ALERTS_A_CALL = 200
_LONGEST_WAIT_S = 30.0
_CHAT_MARKUP = re.compile(r"<(?=[!@#]|\w+:)")
"""What begins a mention or a disguised link in a chat service. Any user can put one in a job's name."""


@dataclass(frozen=True)
class Notification:
    """One message about an incident, in the forms that Alertmanager and webhooks take."""

    key: str
    incident: Incident
    cluster: str
    acting: bool
    on_call: tuple[Contact, ...] = ()
    dashboard: str = ""
    """Its address, if the cluster file gives one."""
    silenced: bool = False
    """Whether it says that a person has silenced the incident."""

    @property
    def fires(self) -> bool:
        return not (self.incident.closed or self.silenced)

    @property
    def severity(self) -> str:
        """Critical where work is at stake now, or nothing more happens without a person."""
        incident = self.incident
        stuck = incident.status in (IncidentStatus.HELD, IncidentStatus.WAITING) or not self.acting
        at_stake = incident.action is Action.EVACUATE or incident.rule == STALLED_RULE
        return "critical" if at_stake or (incident.action.grave and stuck) else "warning"

    @property
    def response(self) -> str:
        incident = self.incident
        advised = (
            incident.action.grave
            and incident.status is IncidentStatus.OPEN
            and not (self.acting or incident.topic)
        )
        return f"{incident.note} {_ADVICE}" if advised else incident.note

    @property
    def labels(self) -> dict[str, str]:
        """The alert's labels. When they change, Alertmanager sees a new alert and pages again."""
        incident = self.incident
        return {
            "alertname": "SpareplanIncident",
            OWN_LABEL: incident.id,
            "cluster": self.cluster,
            "kind": incident.subject.kind,
            "subject": incident.subject.name,
            "rule": incident.rule,
            "action": incident.action,
            "severity": self.severity,
        }

    def as_alert(self, ends_at: float) -> dict[str, Any]:
        incident = self.incident
        annotations = {
            "summary": f"{incident.subject}: {incident.reason}",
            "description": self.response,
            "runbook": incident.runbook,
            "nodes": listed(incident.nodes) if incident.nodes else "",
            "on_call": "; ".join(f"{it.name} {it.contact}".strip() for it in self.on_call),
        }
        return {
            "labels": self.labels,
            "annotations": {name: text for name, text in annotations.items() if text},
            "startsAt": _moment(min(incident.opened_at, ends_at)),
            "endsAt": _moment(ends_at),
        } | ({"generatorURL": self.dashboard} if self.dashboard else {})

    def as_webhook(self) -> dict[str, Any]:
        """The webhook's JSON body. `text` is what chat services show."""
        incident = self.incident
        about = f"{self.cluster}, {incident.subject}: {incident.reason}"
        # A phone shows only the first words, which must not make an end look like a new fault.
        if self.silenced:
            text = f"Silenced. {about}"
        elif incident.closed:
            text = f"Ended. {about} {incident.note}"
        else:
            text = f"{about} {f'{self.response} Runbook: {incident.runbook}'.strip()}"
        text = f"{text.strip()} {self.dashboard}".strip()
        return {
            "version": VERSION,
            "id": self.key,
            "text": _CHAT_MARKUP.sub("< ", text),
            "cluster": self.cluster,
            "incident": incident.id,
            "kind": incident.subject.kind,
            "subject": incident.subject.name,
            "rule": incident.rule,
            "action": incident.action,
            # Alertmanager has the critical alert itself, and would page twice. A webhook has only this.
            "severity": "critical" if incident.rule == UNHANDLED_RULE else self.severity,
            "status": incident.status,
            "closed": incident.closed,
            "acting": self.acting,
            "reason": incident.reason,
            "response": self.response,
            "runbook": incident.runbook,
            "nodes": list(incident.nodes),
            "opened_at": _moment(incident.opened_at),
            "on_call": [vars(contact) for contact in self.on_call],
            "dashboard": self.dashboard or None,
        }


def _moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


class NotificationSender:
    """Delivers to one receiver, with retries. Of an incident's waiting messages, only the latest is sent."""

    def __init__(self, receiver: Receiver, access: HttpAccess, log: Callable[[str], None]) -> None:
        self._receiver, self._log = receiver, log
        self._http = HttpClient(access, _TIMEOUT_S, _ANSWER_BYTES)
        self._changed = threading.Condition()
        self._waiting: dict[str, Notification] = {}
        self._firing: dict[str, Notification] = {}
        self._repeat_at = 0.0
        self._failures = 0
        # The rest of a webhook's address is often its secret.
        kind = "Alertmanager" if receiver.is_alertmanager else "the webhook"
        self.name = f"{kind} at {urlsplit(receiver.address).netloc}"

    def post(self, message: Notification) -> None:
        with self._changed:
            self._waiting[message.incident.id] = message
            self._changed.notify()

    def keep_firing(self, message: Notification) -> None:
        if self._receiver.is_alertmanager:
            self._firing[message.incident.id] = message

    def keep_only(self, incidents: Container[str]) -> None:
        """Drop the messages of every other incident."""
        with self._changed:
            for messages in (self._waiting, self._firing):
                for incident in [each for each in messages if each not in incidents]:
                    del messages[incident]

    def holds(self, incident: str) -> bool:
        return incident in self._waiting

    def deliver(self) -> None:
        with self._changed:
            if not self._waiting and self._repeat_at:
                self._changed.wait(max(0.0, self._repeat_at - time.monotonic()))
            urgent_first = sorted(
                self._waiting.values(), key=lambda it: it.incident.action is not Action.EVACUATE
            )
        batch = urgent_first[: _ALERTS_A_CALL if self._receiver.is_alertmanager else 1]
        try:
            self._send(batch)
            if time.monotonic() >= self._repeat_at:
                firing = list(self._firing.values())
                for first in range(0, len(firing), _ALERTS_A_CALL):
                    self._send(firing[first : first + _ALERTS_A_CALL])
                self._repeat_at = time.monotonic() + REPEAT_S
        except SpareplanError as error:
            self._failed(batch, error)
        else:
            if self._failures and batch:
                self._log(f"Notifications reach {self.name} again.")
            self._failures = 0

    def _send(self, batch: Sequence[Notification]) -> None:
        if not batch:
            return
        if self._receiver.is_alertmanager:
            now, alerts = time.time(), []
            for message in batch:
                before = self._firing.get(message.incident.id)
                if before and before.labels != message.labels:
                    alerts.append(before.as_alert(now))
                alerts.append(message.as_alert(now + _ALERT_LASTS_S * message.fires))
            self._http.post_json(f"{self._receiver.address.rstrip('/')}/api/v2/alerts", alerts, self.name)
        else:
            self._http.post_json(self._receiver.address, batch[0].as_webhook(), self.name)
        with self._changed:
            for message in batch:
                self._firing.pop(message.incident.id, None)
                if message.fires:
                    self.keep_firing(message)
                if self._waiting.get(message.incident.id) is message:
                    del self._waiting[message.incident.id]

    def _failed(self, batch: Sequence[Notification], error: SpareplanError) -> None:
        """Back off, and requeue the batch last, so that a refused message cannot block the others."""
        if not self._failures:
            self._log(f"Notifications wait, and are tried again: {error}")
        self._failures += 1
        with self._changed:
            for message in batch:
                self._waiting[message.incident.id] = self._waiting.pop(message.incident.id, message)
            self._changed.wait(min(_LONGEST_WAIT_S, 2.0 ** min(self._failures - 1, 10)))


class Notifier:
    """Posts each notification to every sender. Only the remediation loop may call it.

    A message is recorded as sent once all receivers have it, so a crash can repeat one.
    """

    def __init__(self, senders: Sequence[NotificationSender], history: IncidentHistory) -> None:
        self._senders, self._history = senders, history
        self._under_way: dict[str, Notification] = {}

    @property
    def unsent(self) -> int:
        return len(self._under_way)

    def prune(self) -> None:
        """Give up on incidents that the history has forgotten, so that a dead receiver's backlog ends."""
        known = self._history.incidents
        self._under_way = {key: it for key, it in self._under_way.items() if it.incident.id in known}
        for sender in self._senders:
            sender.keep_only(known)

    def post(self, messages: Iterable[Notification]) -> None:
        for message in messages if self._senders else ():
            if message.key not in self._under_way:
                self._under_way[message.key] = message
                for sender in self._senders:
                    sender.post(message)
        for key, message in list(self._under_way.items()):
            incident = message.incident
            if not any(sender.holds(incident.id) for sender in self._senders):
                news = "has ended" if incident.closed else f"is {incident.status}"
                news = "is silenced" if message.silenced else news
                text = f"Told whoever is on call that the incident of {incident.subject} {news}."
                self._history.note(incident.id, key, "notify", ActionOutcome.DONE, text)
                del self._under_way[key]
