"""Alertmanager's webhook, and what its alerts mean. An alert acts only if a rule or its own label says so."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from spareplan.health.finding_store import FindingStore
from spareplan.health.findings import CLUSTER, Action, Finding, Subject, SubjectKind
from spareplan.health.rules.table import Rules
from spareplan.health.signal_file import SignalFile
from spareplan.health.sources import CheckRequest
from spareplan.health.sources.prometheus import node_of
from spareplan.system import words
from spareplan.system.errors import InputError, quoted, suggest

VERSION = "4"
_LONGEST_LINK = 600


@dataclass(frozen=True, slots=True)
class Alert:
    """One alert from Alertmanager, firing or resolved."""

    fingerprint: str
    firing: bool
    labels: Mapping[str, str]
    summary: str
    runbook: str
    starts_at: float | None
    ends_at: float | None


@dataclass(frozen=True)
class Webhook:
    alerts: tuple[Alert, ...]
    left_out: int
    """Alerts that Alertmanager cut from the list."""


def is_webhook(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("alerts"), list)


def parse_webhook(document: Any) -> Webhook:
    if not is_webhook(document):
        raise InputError("this is not Alertmanager's webhook, which has a list named alerts")
    if str(document.get("version", VERSION)) != VERSION:
        raise InputError(
            f"the webhook has version {quoted(document['version'])}, and only {VERSION} is known"
        )
    left_out = document.get("truncatedAlerts")
    alerts = tuple(_alert(alert, number) for number, alert in enumerate(document["alerts"], 1))
    return Webhook(alerts, left_out if isinstance(left_out, int) else 0)


def _alert(alert: Any, number: int) -> Alert:
    if not isinstance(alert, dict) or alert.get("status") not in ("firing", "resolved"):
        raise InputError(f"alert {number} is neither firing nor resolved")
    labels, notes = _texts(alert.get("labels")), _texts(alert.get("annotations"))
    fingerprint = (
        alert.get("fingerprint") or hashlib.sha256(ascii(sorted(labels.items())).encode()).hexdigest()
    )
    return Alert(
        fingerprint=str(fingerprint)[:16],
        firing=alert["status"] == "firing",
        labels=labels,
        summary=notes.get("summary") or notes.get("description", ""),
        runbook=_runbook(alert.get("annotations")),
        starts_at=_time(alert.get("startsAt")),
        ends_at=_time(alert.get("endsAt")),
    )


def _runbook(annotations: object) -> str:
    """The alert's step for a person, and then its link. A link that was cut would lead somewhere else."""
    link = _texts(annotations, _LONGEST_LINK + 1).get("runbook_url", "")
    if len(link) > _LONGEST_LINK:
        link = "Its runbook_url is too long to show: see the alert in Alertmanager."
    return f"{_texts(annotations).get('runbook', '')} {link}".strip()


def _texts(holder: object, longest: int = 300) -> dict[str, str]:
    items = holder.items() if isinstance(holder, dict) else ()
    return {key: value[:longest] for key, value in items if isinstance(value, str)}


def _time(text: object) -> float | None:
    """The year 1 is Alertmanager's way to say none."""
    try:
        moment = datetime.fromisoformat(str(text))
        return moment.timestamp() if moment.year > 1970 else None
    except (ValueError, OverflowError):
        return None


ACTION_LABEL = "spareplan_action"
OWN_LABEL = "spareplan_incident"
"""Marks the alerts that Spareplan sends, so that one which comes back is not taken for news."""
UNHANDLED_RULE = "unhandled-alert"
"""Of an alert that a person must see, and for which nothing says what to do."""
_ACTIONS = {action.value: action for action in Action}
_CRITICAL = ("critical", "page", "emergency", "fatal")


def judge_alerts(webhook: Webhook, rules: Rules, now: float, nodes: Container[str] = ()) -> list[Finding]:
    """Each alert is an event, so one that still fires after a repair drains nothing again."""
    findings = [
        _finding(alert, rules, now, nodes) for alert in webhook.alerts if OWN_LABEL not in alert.labels
    ]
    if webhook.left_out > 0:
        seen = f"Alertmanager left out {words.count(webhook.left_out, 'alert')} because of its max_alerts"
        findings.append(rules["no-data"].found(CLUSTER, seen, "alerts"))
    return findings


def _finding(alert: Alert, rules: Rules, now: float, nodes: Container[str]) -> Finding:
    name = alert.labels.get("alertname", "An alert")
    rule = rules.by_alert.get(name)
    asked, mistake = alert.labels.get(ACTION_LABEL, ""), ""
    if rule:
        action = rule.action
    elif asked in _ACTIONS:
        rule, action = rules["alert"], _ACTIONS[asked]
    else:
        is_critical = alert.labels.get("severity", "").casefold() in _CRITICAL
        rule = rules[UNHANDLED_RULE if asked or is_critical else "alert"]
        action = rule.action
        if asked:
            mistake = f" Its {ACTION_LABEL} {quoted(asked)} is no action. {suggest(asked, _ACTIONS)}"
    reason = f"{name} is firing: {alert.summary.rstrip('.') or rule.says}.{mistake}"
    changed_at = alert.starts_at
    if not alert.firing:
        action, reason, changed_at = Action.NONE, f"{name} is resolved.", alert.ends_at
    return Finding(
        subject=_subject(alert.labels, nodes),
        rule=rule.name,
        action=action,
        reason=reason,
        runbook=alert.runbook or rule.runbook,
        part=f"{name}#{alert.fingerprint}",
        event=True,
        since=min(changed_at or now, now),
        seen_at=changed_at or now,
    )


def alert_name(finding: Finding) -> str:
    return finding.part.rpartition("#")[0]


def _subject(labels: Mapping[str, str], nodes: Container[str]) -> Subject:
    """A node's own alert often carries its rack as well, and must not be taken for the whole rack's."""
    if labels.get("node"):
        # `instance` is then only where the exporter runs, which may be a healthy node.
        labels = {name: value for name, value in labels.items() if name != "instance"}
    node = node_of(labels, nodes)
    if node and (node in nodes or "node" in labels):
        return Subject(SubjectKind.NODE, node)
    for kind in (SubjectKind.CDU, SubjectKind.UPS):
        if name := labels.get(kind.value):
            return Subject(kind, name)
    if node:
        return Subject(SubjectKind.NODE, node)
    return Subject(SubjectKind.RACK, labels["rack"]) if labels.get("rack") else CLUSTER


class WebhookFiles:
    """Judges captured bodies of the webhook. A later one can resolve an earlier one's alert."""

    def __init__(self, request: CheckRequest) -> None:
        self._request, self._store = request, FindingStore(request.rules)

    def read(self, file: SignalFile) -> bool:
        if not is_webhook(file.document):
            return False
        node, now = self._request.node, self._request.now
        found = judge_alerts(parse_webhook(file.document), self._request.rules, now, (node,))
        self._store.record_pushed(
            (
                it
                for it in found
                if not node or it.subject.kind is not SubjectKind.NODE or it.subject.name == node
            ),
            now,
        )
        return True

    def findings(self) -> list[Finding]:
        return self._store.findings(self._request.now)
