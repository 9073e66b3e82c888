"""Which copies a store should hold. No I/O happens here.

The invariant: a copy goes only if it lies behind the newest N whole saves of its own lineage, and one that
stays there holds every file and tensor that it held. Unless N of the newer saves are proven, N + 1 are kept.
The save that a kept one records as the best stays too. The exceptions are a second copy of the same bytes,
and the lineages that `--keep-lines` gives up.

`surplus` looks only at what the store holds, never at what is on its way. `lacking` applies the same rule to
the store's copies and the folder's checkpoints together, so whatever was pruned is not sent again.
"""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from spareplan.checkpoints import names
from spareplan.checkpoints.catalog.companions import companions
from spareplan.checkpoints.catalog.lineages import lineages, newest_first
from spareplan.checkpoints.catalog.manifests import Manifest
from spareplan.checkpoints.catalog.partial import partial_copies
from spareplan.checkpoints.inventory import LostContent

_Companions = Mapping[str, Sequence[Manifest]]
_SHORTEST_INTERVAL_MS = 1000
_SHORTEST_RESTART_MS = 10_000
_SLOWEST_SUCCESSOR = 4
"""How many times as long as a save the one that replaces it may have taken."""
_SLOWEST_WRITE_BYTES_PER_MS = 10_000
_SAVES_OF_A_SLOW_TRAINER = 4
"""When this many saves in a row take longer than their size explains, that is how their trainer writes."""


@dataclass(frozen=True)
class Retention:
    """How much to keep. None keeps it all."""

    checkpoints: int | None = None
    """For each lineage."""
    lineages: int | None = None
    """For each series of names, such as `run-a/step-#`, since another series may be another run."""


@dataclass(frozen=True)
class Surplus:
    """A copy that may go."""

    manifest: Manifest
    successors: Sequence[Manifest]
    """The copies that it goes in favour of. They have to be verified first."""


@dataclass
class RetentionDecision:
    """The copies that a store keeps, and those that may be deleted."""

    kept: list[Manifest] = field(default_factory=list)
    going: list[Surplus] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """By content, why a copy stays that a plain count would let go."""


def decide(
    manifests: Iterable[Manifest], retention: Retention, coming: Sequence[Manifest] = ()
) -> RetentionDecision:
    """Decide which of these copies the retention keeps, and which go.

    The checkpoints that are `coming` displace none. They only show which copies have companions.
    """
    decision = RetentionDecision()
    distinct: dict[str, Manifest] = {}
    for manifest in newest_first(manifests):
        if (twin := distinct.setdefault(manifest.content, manifest)) is not manifest:
            decision.going.append(Surplus(manifest, [twin]))
    if retention == Retention():
        decision.kept = list(distinct.values())
        return decision
    # Checkpoints that have yet to be copied have no ids, so their content stands in.
    partial = partial_copies([one.with_id(content) for content, one in distinct.items()])
    sets = companions(distinct.values()), companions([*coming, *distinct.values()])
    newest_of_series: dict[str, Manifest] = {}
    seen: Counter[str] = Counter()
    for lineage in lineages(distinct.values()):
        series, head = lineage[0].series, next((one for one in lineage if one.content not in partial), None)
        if retention.lineages is not None and seen[series] >= retention.lineages:
            decision.going += (Surplus(one, [newest_of_series[series]]) for one in lineage)
            continue
        _thin(lineage, retention.checkpoints, partial, *sets, decision)
        if head and newest_of_series.setdefault(series, head) is not head and retention.checkpoints:
            decision.reasons[head.content] = (
                f"nothing shows that {newest_of_series[series].name} continues its lineage, "
                "which only --keep-lines gives up"
            )
        seen[series] += head is not None
    _spare_best_saves(decision, partial)
    decision.kept = newest_first(decision.kept)
    return decision


def _spare_best_saves(decision: RetentionDecision, partial: Mapping[str, str]) -> None:
    """Keep the save that a kept one records as the best, since its trainer will load that again."""
    wanted = [(one, one.best_name) for one in decision.kept if one.best_name]
    if not wanted:
        return
    going = {surplus.manifest.content: surplus.manifest for surplus in decision.going}
    by_name: defaultdict[str, list[Manifest]] = defaultdict(list)
    for manifest in newest_first([*going.values(), *decision.kept]):
        if manifest.content not in partial:
            by_name[manifest.name].append(manifest)
    kept, spared = {one.content for one in decision.kept}, set()
    for manifest, name in wanted:
        best = next((one for one in by_name[name] if one.rank < manifest.rank), None)
        if best and best.content not in kept:
            kept.add(best.content)
            spared.add((best.content, best.id))
            decision.kept.append(best)
            decision.reasons[best.content] = (
                "a newer save records it as the best, and the trainer will load it again"
            )
    decision.going = [it for it in decision.going if (it.manifest.content, it.manifest.id) not in spared]


def lacking(
    candidates: Iterable[Manifest], intact: Sequence[Manifest], origin: str, retention: Retention
) -> list[Manifest]:
    """The candidates to copy, newest first. A twin from another origin serves, as after a restore."""
    own = [manifest for manifest in intact if manifest.origin == origin]
    is_own, is_held = HeldCopies(own).holds, HeldCopies(intact).holds
    others = [candidate for candidate in candidates if not is_own(candidate)]
    return [manifest for manifest in decide(own + others, retention).kept if not is_held(manifest)]


def surplus(
    intact: Sequence[Manifest],
    damaged: Sequence[Manifest],
    origin: str,
    retention: Retention,
    coming: Sequence[Manifest] = (),
) -> RetentionDecision:
    """Decide which of one origin's copies go, damaged ones included, and list them oldest first.

    A damaged one stays until it is replaced or outranked.
    """
    decision = decide([manifest for manifest in intact if manifest.origin == origin], retention, coming)
    twins = {manifest.content: manifest for manifest in intact}
    for manifest in (one for one in damaged if one.origin == origin):
        if manifest.content in twins:
            decision.going.append(Surplus(manifest, [twins[manifest.content]]))
        else:
            outcome = decide([*decision.kept, manifest], retention, coming)
            decision.going += (one for one in outcome.going if one.manifest is manifest)
    decision.going.sort(key=lambda one: (one.manifest.rank, one.manifest.revision, one.manifest.id))
    return decision


class HeldCopies:
    """Copies by name, to tell quickly whether one of them has all of a checkpoint's bytes."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._by_name: defaultdict[str, list[Manifest]] = defaultdict(list)
        self._contents = set()
        for manifest in manifests:
            self._by_name[manifest.name].append(manifest)
            self._contents.add(manifest.content)

    def holds(self, draft: Manifest) -> bool:
        return draft.content in self._contents or any(
            one.holds(draft) for one in self._by_name.get(draft.name, ())
        )


def _thin(
    lineage: Sequence[Manifest],
    count: int | None,
    partial: Mapping[str, str],
    held: _Companions,
    expected: _Companions,
    decision: RetentionDecision,
) -> None:
    """Decide for one lineage, newest first.

    Any newer copy counts against a partial one or an earlier state.
    """
    kept: list[Manifest] = []
    whole: list[Manifest] = []
    proven = {False: 0, True: 0}
    for manifest in lineage:
        is_partial = manifest.content in partial
        is_minor = is_partial or bool(whole and _is_same_save(manifest, whole[-1]))
        newer = kept if is_minor else whole
        if count is not None and len(newer) >= count:
            successors, reason = _successors(manifest, kept if is_partial else whole, held, expected)
            if successors and (proven[is_minor] >= count or len(newer) > count):
                decision.going.append(Surplus(manifest, successors))
                continue
            if reason or not is_minor:
                decision.reasons[manifest.content] = (
                    reason or "the newer saves are only quiet, and not proven complete"
                )
        kept.append(manifest)
        proven[True] += manifest.proven
        if not is_minor:
            whole.append(manifest)
            proven[False] += manifest.proven
    decision.kept += kept


def _is_same_save(one: Manifest, other: Manifest) -> bool:
    return one.rank == other.rank or (one.position is not None and one.position == other.position)


def _successors(
    manifest: Manifest, newer: Sequence[Manifest], held: _Companions, expected: _Companions
) -> tuple[Sequence[Manifest], str]:
    """The newest copy that, with its companions, holds all that this one and its companions do.

    Or why none.
    """
    reason = ""
    for candidate in newer:
        offered = held.get(candidate.content, [candidate])
        if _may_be_a_mix(candidate, manifest, saves_since=len(newer)):
            reason = reason or f"{candidate.name} took much longer to write, and may be a mix of two saves"
            continue
        losses = (_loss(member, offered) for member in expected.get(manifest.content, [manifest]))
        if (loss := next(filter(None, losses), None)) is None:
            return offered, ""
        reason = reason or f"{candidate.name} lacks {loss.what}"
    return (), reason


def _may_be_a_mix(newer: Manifest, older: Manifest, *, saves_since: int) -> bool:
    """Whether the newer save's files lie so much further apart in time that two saves may have written them.

    A stall looks the same, so the copy is good. But it is no proof that the older one can go.
    """
    if newer.span_ms is None or older.span_ms is None:
        return False
    # Only a trainer that has started again writes over a save that has names of its own, or a marker.
    has_own_names = names.number(posixpath.basename(newer.name)) is not None and not newer.shared
    if newer.proven or has_own_names:
        return newer.span_ms > max(_SHORTEST_RESTART_MS, _SLOWEST_SUCCESSOR * older.span_ms)
    # The older save may have stalled, so its time is the usual one only as far as its size explains it.
    usual_ms = older.span_ms
    if saves_since < _SAVES_OF_A_SLOW_TRAINER:
        usual_ms = min(usual_ms, older.size // _SLOWEST_WRITE_BYTES_PER_MS)
    return newer.span_ms > max(_SHORTEST_INTERVAL_MS, _SLOWEST_SUCCESSOR * usual_ms)


def _loss(manifest: Manifest, offered: Sequence[Manifest]) -> LostContent | None:
    losses = [
        manifest.inventory.lost_in(other.inventory, proven=other.proven, strict=True)
        for other in offered
        if manifest.series in (other.series, *map(names.series, other.entries))
    ]
    return None if None in losses else next(iter(losses), LostContent(manifest.name))
