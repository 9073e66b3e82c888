"""The runbook executor: it starts, resumes and abandons runs.

Everything that a run needs is in the store, so any host can resume it.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from spareplan.checkpoints.stores import Store
from spareplan.journal.events import JournalEvent, RunbookEvent, RunbookEventKind
from spareplan.recovery.runbooks.actions import ActionContext, Facts, RunbookAction
from spareplan.recovery.runbooks.attempt import StepAttempt
from spareplan.recovery.runbooks.file_format import parse_runbook, runbook_yaml
from spareplan.recovery.runbooks.ledger import LedgerEntry, RunLedger, append, latest_ledger
from spareplan.recovery.runbooks.lock import RunbookBusyError, StoreLease, apparent_holder, hold_lock
from spareplan.recovery.runbooks.run_state import (
    RunbookRun,
    StepDecision,
    decide_next_step,
    describe_step,
    is_settled,
    run_from_ledger,
    step_results,
)
from spareplan.recovery.runbooks.steps import ActionStep, ManualStep, Runbook, RunbookStep, fill_references
from spareplan.system import words
from spareplan.system.errors import InputError, SpareplanError, quoted

_STORED = Path("the runbook in the store")
EventSink = Callable[[JournalEvent], None]


@dataclass(frozen=True)
class OperatorConsole:
    """The operator's side of a run: the answers given as flags, and callbacks to the terminal."""

    name: str
    yes: bool = False
    """Act without asking first. It never confirms a manual step."""
    confirm: str = ""
    """The manual step at which the run waits, and which `name` has now done."""
    retry: str = ""
    """The step that failed or was caught in flight, to be run again."""
    skip: str = ""
    """The step at which the run stopped, to be left out."""
    edited: str = ""
    """"use" or "ignore" the changes made to the runbook since the run began."""
    ask: Callable[[str], str] | None = None
    """Puts a question and returns the line that was typed. None where there is no terminal."""
    tell: Callable[[str], None] = lambda _: None
    """Gets a sentence whenever a step starts or ends."""


class DeclinedError(SpareplanError):
    """The operator was asked for consent and did not give it."""


def execute(
    runbook: Runbook,
    actions: Sequence[RunbookAction[Any]],
    store: Store,
    operator: OperatorConsole,
    *,
    dry_run: bool = False,
    as_if_new: bool = False,
    given: Facts | None = None,
    outdated: Collection[str] = (),
    on_start: Callable[[], None] = lambda: None,
    record: EventSink | None = None,
) -> RunbookRun:
    """Start the runbook, or resume its unfinished run, which keeps what it was first `given`.

    A step that fails or waits is no error: the result says so. A dry run only reads the store, and with
    `as_if_new` it disregards an unfinished run. `outdated` names actions whose results no longer hold: a
    resume counts the steps that have done one as failed. `on_start` is called under the lock, once the
    operator has agreed.
    """
    seen = latest_ledger(store)
    ledger = seen if seen.is_open and not (dry_run and as_if_new) else RunLedger(seen.number + 1)
    holder = apparent_holder(store)
    if holder and not dry_run:
        with hold_lock(store, runbook.name, operator.name):  # Only the store's clock can say for sure.
            pass
    runbook = _runbook_to_follow(runbook, ledger, actions, operator)
    _check_answers(runbook, ledger, operator)
    planned = run_from_ledger(runbook, ledger.entries, actions)
    if dry_run:
        advice = f"{holder}." if holder else planned.advice
        given = planned.given if ledger.entries else given or {}
        return replace(planned, state="dry-run", given=given, advice=advice, exit_status=0)
    _get_consent(operator, _proposal(runbook, ledger, planned))
    with hold_lock(store, runbook.name, operator.name) as lease:
        _check_unchanged(store, seen)
        session = RunbookSession(runbook, actions, operator, store, lease, ledger, record)
        if ledger.entries:
            session.reopen(outdated)
            edit = runbook_yaml(runbook) if runbook != _stored(ledger) else ""
            session.write("resumed", by=operator.name, runbook=edit)
        else:
            run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
            text = runbook_yaml(runbook)
            session.write("began", by=operator.name, run=run, runbook=text, facts=dict(given or {}))
        on_start()
        session.run_steps()
    return run_from_ledger(runbook, session.ledger.entries, actions)


def abandon(
    store: Store,
    operator: OperatorConsole,
    *,
    record: EventSink | None = None,
    clean_up: Callable[[str, ActionContext], None] = lambda *_: None,
) -> RunbookRun:
    """End the store's unfinished run, whatever its runbook.

    Nothing that it did is undone, except by `clean_up`, which gets the runbook's name under the lock.
    """
    ledger = latest_ledger(store)
    if not ledger.is_open:
        raise InputError("there is no unfinished run to abandon", path=store.address)
    runbook = _stored(ledger)
    _get_consent(operator, f"Abandon {_title(runbook, ledger)}? What it has moved stays where it is.")
    with hold_lock(store, runbook.name, operator.name) as lease:
        _check_unchanged(store, ledger)
        session = RunbookSession(runbook, (), operator, store, lease, ledger, record)

        def wait(seconds: float) -> None:
            time.sleep(seconds)
            lease.check()

        clean_up(runbook.name, ActionContext(ledger.entries[0].run, {}, operator.tell, wait))
        session.write("abandoned", by=operator.name)
    return run_from_ledger(runbook, session.ledger.entries, ())


def latest_run(store: Store) -> RunbookRun | None:
    """The store's newest run, finished or not."""
    ledger = latest_ledger(store)
    return run_from_ledger(_stored(ledger), ledger.entries, ()) if ledger.entries else None


def unfinished_runbook(store: Store) -> Runbook | None:
    """The store's copy of the unfinished run's runbook, for a host that lacks the file."""
    ledger = latest_ledger(store)
    return _stored(ledger) if ledger.is_open else None


def _stored(ledger: RunLedger) -> Runbook:
    return _parsed(ledger.runbook_text)


@lru_cache(maxsize=4)
def _parsed(text: str) -> Runbook:
    """Parse a stored runbook. It is cached, because a drill reads its run back after every timed step."""
    return parse_runbook(text, _STORED, None)


def _title(runbook: Runbook, ledger: RunLedger) -> str:
    first = ledger.entries[0]
    return (
        f"the {runbook.name} run that {first.by} began at {time.strftime('%F %T UTC', time.gmtime(first.at))}"
    )


def _runbook_to_follow(
    offered: Runbook, ledger: RunLedger, actions: Sequence[RunbookAction[Any]], operator: OperatorConsole
) -> Runbook:
    """Choose between the offered runbook and that of the unfinished run.

    It is parsed back from its text, so that a run and its resumes follow exactly the same steps.
    """
    if operator.edited not in ("", "use", "ignore"):
        raise InputError(f"--edited cannot be {quoted(operator.edited)}", hint="Give use or ignore.")
    text = runbook_yaml(offered)
    if ledger.entries:
        stored = _stored(ledger)
        if stored.name != offered.name:
            hint = "Run that one again to finish it, or end it with --abandon."
            raise SpareplanError(f"{_title(stored, ledger)} is unfinished", hint=hint)
        changes = _changes(stored, _parsed(text))
        if changes and not operator.edited:
            raise InputError(
                f"the runbook differs from that of {_title(stored, ledger)}: {changes}",
                path=offered.path,
                hint="Add --edited use to go on with the new steps, or --edited ignore with the old. "
                "Either way, a step that is done is not repeated.",
            )
        text = text if operator.edited == "use" else ledger.runbook_text
    return replace(parse_runbook(text, Path(f"the {offered.name} runbook"), actions), path=offered.path)


def _changes(old: Runbook, new: Runbook) -> str:
    before, after = ({step.name: step for step in runbook.steps} for runbook in (old, new))
    changes = [f"{name} is gone" for name in before if name not in after]
    changes += [
        f"{name} {'has changed' if name in before else 'is new'}"
        for name, step in after.items()
        if step != before.get(name)
    ]
    return ", ".join(changes) or ("" if old == new else "the steps are in another order")


def _check_answers(runbook: Runbook, ledger: RunLedger, operator: OperatorConsole) -> None:
    """Refuse --confirm, --retry or --skip for any step but one at which the run has stopped."""
    steps = step_results(ledger.entries)
    stopped = {
        step.name: step for step in runbook.steps if step.name in steps and not is_settled(step, steps)
    }
    answers = {"--confirm": operator.confirm, "--retry": operator.retry, "--skip": operator.skip}
    answers = {flag: name for flag, name in answers.items() if name}
    if len(answers) > 1:
        raise InputError(f"{' and '.join(answers)} cannot be given together", hint="Choose one.")
    for flag, name in answers.items():
        if name not in stopped:
            hint = f"It stopped at {', '.join(stopped)}." if stopped else f"Run the command without {flag}."
            raise InputError(f"no run has stopped at a step {quoted(name)}", path=flag, hint=hint)
        step = stopped[name]
        if not isinstance(step.work, ManualStep):
            if flag == "--confirm":
                raise InputError(f"{name} is not a manual step", path=flag, hint="Use --retry or --skip.")
        elif steps[name].state != "waiting":
            raise InputError(f"{name} has not been asked for yet", path=flag, hint="Run without this flag.")
        elif flag == "--retry" or (flag == "--skip" and not step.optional):
            raise InputError(f"{name} needs a person's word", path=flag, hint="Use --confirm or --abandon.")


def _proposal(runbook: Runbook, ledger: RunLedger, planned: RunbookRun) -> str:
    steps = step_results(ledger.entries)
    left = {step.name for step in runbook.steps if not is_settled(step, steps)}
    lines = [f"  {step.name}: {step.description}" for step in planned.steps if step.name in left]
    question = f"Resume {_title(runbook, ledger)}?" if ledger.entries else f"Run {runbook.name} now?"
    return "\n".join(["Steps to come:", *lines, question])


def _get_consent(operator: OperatorConsole, question: str) -> None:
    if operator.yes:
        return
    if operator.ask is None:
        hint = "See what it would do with --dry-run, then add --yes."
        raise InputError("there is no terminal at which to ask, so nothing was done", hint=hint)
    if operator.ask(f"{question} Type yes to go ahead:").strip().lower() not in ("y", "yes"):
        raise DeclinedError("the answer was not yes, so nothing was done")


def _check_unchanged(store: Store, seen: RunLedger) -> None:
    if latest_ledger(store) != seen:
        hint = "See where things stand with --dry-run."
        raise RunbookBusyError(
            "another run went on meanwhile, so this one did nothing", path=store.address, hint=hint
        )


@dataclass
class RunbookSession:
    """The part of a run that one process executes: from taking the lock until the run ends or has to stop."""

    runbook: Runbook
    actions: Sequence[RunbookAction[Any]]
    operator: OperatorConsole
    store: Store
    lease: StoreLease
    ledger: RunLedger
    record: EventSink | None

    def write(self, kind: Any, **fields: Any) -> None:
        """Append an entry to the ledger, and report it to the journal and the operator."""
        entry = LedgerEntry(kind=kind, at=time.time(), **fields)
        self.lease.check()
        self.ledger = append(self.store, self.ledger, entry, self.lease.turn)
        text = self._progress_message(entry)
        if self.record:
            run = self.ledger.entries[0].run
            self.record(
                RunbookEvent(
                    kind=RunbookEventKind(f"runbook-{kind}"),
                    runbook=self.runbook.name,
                    run=run,
                    step=entry.step,
                    by=entry.by,
                    text=text,
                    at=entry.at,
                    key=f"{run}/{len(self.ledger.entries)}",
                )
            )
        self.operator.tell(text)

    def reopen(self, actions: Collection[str]) -> None:
        steps = step_results(self.ledger.entries)
        for step in self.runbook.steps:
            is_done = step.name in steps and steps[step.name].state == "done"
            if is_done and isinstance(step.work, ActionStep) and step.work.action in actions:
                self.write("failed", step=step.name, problem="what it found no longer holds", exit_status=1)

    def run_steps(self) -> None:
        """Run steps until the runbook is finished, a step fails, or the operator is needed."""
        while decision := decide_next_step(self.runbook, self.ledger.entries):
            if not self._apply(decision):
                return
        self.write("finished")

    def _apply(self, decision: StepDecision) -> bool:
        """Carry out one decision, and return whether the run can go on."""
        step = decision.step
        if decision.kind == "stop":
            return False
        if decision.kind == "skip":
            self.write("skipped", step=step.name, problem=f"it needs {step.needs}, which was not done")
            return True
        if step.name == self.operator.skip:
            return self._skip(step)
        if decision.kind == "confirm":
            return self._confirm(step)
        if decision.kind == "decide" and step.name != self.operator.retry:
            question = f"{step.name} may have done some or all of its work. Type retry, skip or stop:"
            answer = self._ask(question).lower()
            if answer != "retry":
                return answer == "skip" and self._skip(step)
        self._run(step)
        return True

    def _skip(self, step: RunbookStep) -> bool:
        by = self.operator.name
        self.write("skipped", step=step.name, by=by, problem=f"{by} said to")
        return True

    def _confirm(self, step: RunbookStep) -> bool:
        before = step_results(self.ledger.entries).get(step.name)
        if before is None or before.state != "waiting":
            self.write("waiting", step=step.name, description=self._describe(step))
        by = self.operator.name if step.name == self.operator.confirm else "yes"
        while by.lower() in ("y", "yes", "ok", "done"):
            skip = ", skip to leave it out" if step.optional else ""
            question = f"When it is done, type the name of who did it (nothing to stop here{skip}):"
            by = self._ask(f"{self._describe(step)}\n{question}")
        if by.lower() in ("", "n", "no", "stop", "skip"):
            return by.lower() == "skip" and step.optional and self._skip(step)
        self.write("done", step=step.name, by=by, facts={"by": by})
        return True

    def _run(self, step: RunbookStep) -> None:
        self.write("started", step=step.name, description=self._describe(step))
        self.lease.check()
        run = self.ledger.entries[0].run
        context = ActionContext(run, self._facts(), self.operator.tell, lambda _: self.lease.check())
        base = self.runbook.path.parent if self.runbook.path else None
        outcome = StepAttempt(step, self.actions, context, base).perform()
        if outcome.problem:
            failure = {"problem": outcome.problem, "exit_status": outcome.exit_status}
            self.write("failed", step=step.name, output=outcome.output, **failure)
        else:
            self.write("done", step=step.name, output=outcome.output, facts=outcome.facts)

    def _ask(self, question: str) -> str:
        return self.operator.ask(question).strip() if self.operator.ask else ""

    def _facts(self) -> dict[str, Facts]:
        return {
            name: step.facts
            for name, step in step_results(self.ledger.entries).items()
            if step.state == "done"
        }

    def _describe(self, step: RunbookStep) -> str:
        with suppress(SpareplanError):
            step = replace(step, work=fill_references(step.work, self._facts()))
        return describe_step(step, self.actions)

    def _progress_message(self, entry: LedgerEntry) -> str:
        if not entry.step:
            verb = (
                "has finished" if entry.kind == "finished" else f"was {entry.kind.replace('began', 'begun')}"
            )
            return f"The {self.runbook.name} run {verb}{f' by {entry.by}' if entry.by else ''}."
        if entry.kind in ("started", "waiting"):
            return f"{entry.step}: {entry.description}"
        if entry.kind != "done":
            return f"{entry.step} {'failed' if entry.kind == 'failed' else 'was skipped'}: {entry.problem}"
        if entry.by:
            return f"{entry.step} was confirmed by {entry.by}."
        return f"{entry.step} was done in {words.duration(max(entry.at - self.ledger.entries[-2].at, 0))}."
