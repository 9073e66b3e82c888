"""The cluster file's `parts` and `kit` sections: what fails in a node, and how to size the stock of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Discriminator, Field, Tag

from spareplan.fleet.figures import Figure, Origin
from spareplan.fleet.parts import Part
from spareplan.spec import values as v
from spareplan.spec.costs import CostKeys
from spareplan.spec.preset import Defaults
from spareplan.spec.reliability import (
    TableKeys,
)
from spareplan.spec.section import Section
from spareplan.spec.source import ClusterSource
from spareplan.system import limits

if TYPE_CHECKING:
    from spareplan.spec.cluster_file import ClusterFile


def _parts_form(value: object) -> str:
    return "<keys>" if isinstance(value, dict) else "<list>" if isinstance(value, list) else "<path>"


class PartKeys(Section):
    """The keys of one entry of `parts`."""

    name: v.Name
    """What the part is called."""
    per_node: v.PerNode
    """Units in each node; a fraction for a part that nodes share."""
    annual_failure_rate: v.FailureRate | None = None
    """The share of units replaced in a year. Leave it out to fit it from causes and a history."""
    unit_cost: v.Money
    """The price of one unit."""
    repair_cost: v.Money | None = None
    """What one failure costs, if the unit is repaired or exchanged and not bought anew."""
    lead_time: v.LongDuration
    """From order to delivery."""
    swap_time: v.Duration | None = None
    """How long the node is down when the part is in stock. Without it, the usual repair applies."""
    stock: v.Stock | None = None
    """Units on the shelf."""
    redundant: v.Flag = False
    """A redundant part uses stock but stops no node."""
    stops_rack: v.Flag = False
    """One failure stops every node of its rack, as that of a switch tray does."""
    tickets_per_year: v.Tickets | None = None
    """Tickets that one unit raises in a year, whether or not it is replaced."""
    part_number: v.Name = ""
    """For the quote."""
    end_of_sale: v.Day | None = None
    """The last day on which it can be ordered."""
    causes: v.Names = ()
    """The causes in the fault log that mean this part."""


PartsSource = Annotated[
    Annotated[list[PartKeys], Field(max_length=limits.MAX_PARTS), Tag("<list>")]
    | Annotated[v.FilePath, Tag("<path>")]
    | Annotated[TableKeys, Tag("<keys>")],
    Discriminator(_parts_form),
]


class KitKeys(Section):
    """The keys of `kit`."""

    fill_rate: v.Target | None = None
    """The share of failures that find their part on the shelf."""
    budget: v.Money | None = None
    """The most to spend on the kit. It decides the stock in place of the fill rate."""
    lead_time_factor: v.LeadTimeFactor = 1.0
    """Multiplies every part's lead time, to plan for slower or faster supply."""


@dataclass(frozen=True)
class KitPolicy:
    """The checked `kit` section: the fill rate or the budget that sizes the stock of parts."""

    fill_rate: Figure[float]
    budget: float | None = None
    """When set, it decides the stock in place of the fill rate."""
    lead_time_factor: float = 1.0
    """The parts' lead times already include it."""


def read_cluster_parts(file: ClusterFile, fill: Defaults, source: ClusterSource) -> tuple[Part, ...]:
    """The parts that the file lists, or that a table it names does, or else the preset's."""
    if file.parts is None:
        written = fill.preset.written_parts
        parts = (_preset_part(part, file.costs) for part in written)
        gpus = file.cluster.gpus_per_node
        return tuple(replace(p, per_node=float(gpus)) if gpus and p.name == "gpu" else p for p in parts)
    if isinstance(file.parts, list):
        source.check_unique("parts", [keys.name for keys in file.parts])
        return tuple(_part(keys, Origin.GIVEN, fill.file_name) for keys in file.parts)
    # Imported here because reading a table needs NumPy.
    from spareplan.spec.parts_table import read_parts

    table = TableKeys(path=file.parts) if isinstance(file.parts, str) else file.parts
    path = source.file(("parts", "path"), table.path)
    return read_parts(path, decimal=table.decimal, date_order=table.date_order, sheet=table.sheet)


def _preset_part(written: Figure[Mapping[str, Any]], costs: CostKeys) -> Part:
    part = _part(PartKeys.model_validate(written.value), written.origin, costs.at_rate(written.source))
    rate = costs.per_dollar or 1.0
    repair_cost = None if part.repair_cost is None else part.repair_cost * rate
    return replace(part, unit_cost=part.unit_cost * rate, repair_cost=repair_cost)


def _part(keys: PartKeys, origin: Origin, source: str) -> Part:
    return Part(
        name=keys.name,
        per_node=keys.per_node,
        annual_failure_rate=keys.annual_failure_rate,
        unit_cost=keys.unit_cost,
        repair_cost=keys.repair_cost,
        lead_time_s=keys.lead_time,
        swap_time_s=keys.swap_time,
        stock=keys.stock,
        redundant=keys.redundant,
        stops_rack=keys.stops_rack,
        tickets_per_year=keys.tickets_per_year,
        part_number=keys.part_number,
        end_of_sale=keys.end_of_sale,
        causes=keys.causes,
        origin=origin,
        source=source,
    )
