"""Fuzzing one reader. An input that it refuses in a new place joins the samples, and a fault is shrunk."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from tests.fuzzing.cage import Cage, Outcome
from tests.fuzzing.mutating import Mutator
from tests.fuzzing.target import Target, as_bytes

_BATCH = 20
_SHRINK_TRIES = 400
_SHRINK_CPU_S = 1.0


@dataclass(frozen=True)
class Fault:
    outcome: Outcome
    data: bytes


@dataclass
class Tally:
    tried: int = 0
    accepted: int = 0
    cpu_s: float = 0.0
    slowest_s: float = 0.0
    faults: list[Fault] = field(default_factory=list)
    """One for each place."""

    def count(self, outcome: Outcome) -> None:
        self.tried += 1
        self.accepted += outcome.kind == "read"
        self.cpu_s += outcome.cpu_s
        self.slowest_s = max(self.slowest_s, outcome.cpu_s)


def fuzz(target: Target, seed: int, inputs: int, cpu_s: float) -> Tally:
    """Stops at either limit. The inputs depend on the seed and the reader's answers, never on the clock."""
    mutator, tally = Mutator(target, Random(f"{seed} {target.name}")), Tally()
    samples = [as_bytes(sample) for sample in target.samples]
    seen: set[tuple[str, str]] = set()
    pool: list[bytes] = []
    with tempfile.TemporaryDirectory() as folder, Cage(target, Path(folder)) as cage:
        for sample, outcome in zip(samples, cage.run(samples), strict=True):
            if outcome.kind != "read":
                # A sample that is refused would leave most of the reader untried.
                return Tally(faults=[Fault(replace(outcome, place="a sample"), sample)])
        while tally.tried < inputs and tally.cpu_s < cpu_s:
            size = min(_BATCH, inputs - tally.tried)
            batch = [mutator.spoiled(pool if pool and n % 4 == 0 else samples) for n in range(size)]
            for data, outcome in zip(batch, cage.run(batch), strict=True):
                tally.count(outcome)
                if outcome.identity in seen:
                    continue
                seen.add(outcome.identity)
                if outcome.is_fault:
                    tally.faults.append(Fault(outcome, _shrunk(data, outcome, cage)))
                elif len(data) < target.largest // 4:
                    pool.append(data)
    return tally


def _shrunk(data: bytes, fault: Outcome, cage: Cage) -> bytes:
    """Cut out ever smaller pieces while the fault stays. A hang soon spends the time allowed for this."""
    tries, spent_s, width = 0, 0.0, len(data) // 2
    while width:
        at = 0
        while at < len(data):
            if tries == _SHRINK_TRIES or spent_s > _SHRINK_CPU_S:
                return data
            shorter = data[:at] + data[at + width :]
            (outcome,) = cage.run([shorter])
            tries, spent_s = tries + 1, spent_s + outcome.cpu_s
            data, at = (shorter, at) if outcome.identity == fault.identity else (data, at + width)
        width //= 2
    return data
