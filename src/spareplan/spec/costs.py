"""The cluster file's `costs` section: what a node and a GPU-hour cost."""

from __future__ import annotations

from dataclasses import dataclass, replace

from spareplan.fleet.figures import Figure, Origin
from spareplan.spec import values as v
from spareplan.spec.preset import Defaults
from spareplan.spec.section import Section
from spareplan.system import words
from spareplan.system.units import HOUR

_NEAR_THE_DOLLAR = {
    *("USD", "€", "EUR", "£", "GBP", "CHF"),
    *("C$", "CA$", "CAD", "A$", "AU$", "AUD", "NZ$", "NZD", "S$", "SGD"),
}
TO_BE_FILLED_IN = "still to be filled in"
"""How the source of a price starts, if the file marks the price as FILL-IN."""
_IDLE_W_PER_GPU = 250.0
_USUAL_LABOUR_S = Figure(2 * HOUR, Origin.ASSUMED, "time to find the fault, swap a part and test the node")


class CostKeys(Section):
    """The keys of `costs`."""

    gpu_hour: v.Price | None = None
    """What one GPU-hour is worth to you, or FILL-IN."""
    node: v.Price | None = None
    """The price of one node, or FILL-IN."""
    amortise_over: v.PositiveLongDuration | None = None
    """The time over which a purchase is written off."""
    discount_rate: v.Share | None = None
    """The yearly cost of capital. With it, a purchase is spread over the years as an annuity."""
    kwh: v.Money | None = None
    """The price of a kilowatt-hour. With it, the power that spare nodes draw is counted."""
    spare_power: v.Power | None = None
    """What one spare node draws while it stands ready."""
    labour_hour: v.Money | None = None
    """The cost of a technician's hour. With it, the labour of repairs is counted."""
    labour_per_repair: v.PositiveDuration | None = None
    """A technician's time for one repair."""
    currency: v.Currency = "$"
    """The symbol shown before amounts. Amounts that the file states are taken to be in it."""
    per_dollar: v.ExchangeRate | None = None
    """Units of that currency to the US dollar, by which the presets' prices are converted."""

    @property
    def is_in_dollars(self) -> bool:
        return self.currency in {"$", "US$", "USD"}

    @property
    def is_near_the_dollar(self) -> bool:
        """Whether the currency is known to be within a factor of two of the US dollar."""
        return self.is_in_dollars or self.currency.upper() in _NEAR_THE_DOLLAR

    def converted(self, price: Figure[float]) -> Figure[float]:
        """A price in the file's currency. One that the file does not state is in US dollars."""
        if price.given or not self.per_dollar:
            return price
        return Figure(price.value * self.per_dollar, price.origin, self.at_rate(price.source))

    def at_rate(self, source: str) -> str:
        """A default price's source, with the rate at which it was converted."""
        return f"{source}; at {words.number(self.per_dollar)} to the dollar" if self.per_dollar else source

    @property
    def to_fill_in(self) -> list[str]:
        """The keys of the prices that the file marks as FILL-IN."""
        stated = self.model_fields_set
        return [key for key in ("node", "gpu_hour") if key in stated and getattr(self, key) is None]


@dataclass(frozen=True)
class CostSpec:
    """The checked `costs` section: each price, with its origin."""

    gpu_hour: Figure[float]
    node: Figure[float]
    amortise_over_s: Figure[float]
    spare_power_w: Figure[float]
    labour_per_repair_s: Figure[float]
    currency: str = "$"
    discount_rate: float = 0.0
    kwh: float = 0.0
    labour_hour: float = 0.0


def read_costs(keys: CostKeys, gpus_per_node: int, fill: Defaults) -> CostSpec:
    idle = Figure(gpus_per_node * _IDLE_W_PER_GPU, Origin.ASSUMED, "250 W for each GPU of an idle node")

    def price(key: str) -> Figure[float]:
        figure = keys.converted(fill.figure(f"costs.{key}", getattr(keys, key)))
        return (
            replace(figure, source=f"{TO_BE_FILLED_IN}; {figure.source}")
            if key in keys.to_fill_in
            else figure
        )

    return CostSpec(
        gpu_hour=price("gpu_hour"),
        node=price("node"),
        amortise_over_s=fill.figure("costs.amortise_over", keys.amortise_over),
        spare_power_w=Figure(keys.spare_power, Origin.GIVEN, fill.file_name) if keys.spare_power else idle,
        labour_per_repair_s=(
            Figure(keys.labour_per_repair, Origin.GIVEN, fill.file_name)
            if keys.labour_per_repair
            else _USUAL_LABOUR_S
        ),
        currency=keys.currency,
        discount_rate=keys.discount_rate or 0.0,
        kwh=keys.kwh or 0.0,
        labour_hour=keys.labour_hour or 0.0,
    )
