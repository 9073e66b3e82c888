"""The kinds of value in a cluster file. Each pairs the reader of a value with its JSON Schema."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any

from pydantic_core import core_schema

from spareplan.spec.engines import ENGINES
from spareplan.system import limits, units
from spareplan.system.errors import InputError, quoted, suggest
from spareplan.system.ranges import Range

JsonSchema = dict[str, Any]
VERSION = 1
AUTO = "auto"
_WHOLE = re.compile(r"\d{1,18}|\d{1,3}(?:[,_ ]\d{3}){1,5}", re.ASCII)
_DECIMAL = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?", re.ASCII)
_UNUSABLE = re.compile(r"[\x00\ud800-\udfff]")
_LONGEST_PATH = 4096
WITH_UNIT: JsonSchema = {"type": "string", "pattern": r"^[0-9.].*[A-Za-z]$"}
_SHARE: JsonSchema = {"type": ["number", "string"], "minimum": 0, "maximum": 1, "pattern": r"^[0-9.]"}
_ARGUMENTS: JsonSchema = {"type": "array", "items": {"type": ["string", "integer"]}, "minItems": 1}
_AMOUNT: JsonSchema = {"type": ["number", "string"], "minimum": 0}
FILL_IN = "FILL-IN"
"""In place of a price, it says that the price is still to be stated."""


class InvalidValueError(ValueError):
    """An InputError wrapped as a ValueError, which is the only kind that pydantic collects."""

    def __init__(self, error: InputError) -> None:
        super().__init__(error.problem)
        self.error = error


@dataclass(frozen=True, eq=False)
class ValueReader:
    """A kind of value, which pydantic reads with `parse` alone and describes with `schema`."""

    parse: Callable[[Any], object]
    schema: JsonSchema

    def _validate(self, value: object) -> object:
        try:
            return self.parse(value)
        except InputError as error:
            raise InvalidValueError(error) from None

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> JsonSchema:
        return dict(self.schema)


def whole(least: int, most: int) -> ValueReader:
    def parse(value: object) -> int:
        if isinstance(value, str) and _WHOLE.fullmatch(value):
            value = int(re.sub(r"\D", "", value))
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        hint = f"Give a whole number from {least} to {most:,}."
        if isinstance(value, bool) or not isinstance(value, int):
            raise InputError(f"{quoted(value)} is not a whole number", hint=hint)
        if not least <= value <= most:
            raise InputError(f"{quoted(value)} is out of range", hint=hint)
        return value

    return ValueReader(parse, {"type": "integer", "minimum": least, "maximum": most})


def _real(least: float, most: float, *, percent: bool = False) -> ValueReader:
    def parse(value: object) -> float:
        number = math.nan
        if percent and isinstance(value, str) and value.endswith("%"):
            number = units.parse_share(value, most=most)
        elif _DECIMAL.fullmatch(str(value)):
            number = float(str(value))
        if not least <= number <= most:
            raise InputError(
                f"{quoted(value)} is not a number from {least:g} to {most:,g}",
                hint="Write it like 0.9 or 90%." if percent else "Write it like 4 or 0.5.",
            )
        return number

    schema: JsonSchema = {"type": "number", "minimum": least, "maximum": most}
    return ValueReader(
        parse, {**schema, "type": ["number", "string"], "pattern": "%$"} if percent else schema
    )


def _duration(*, long: bool = False, positive: bool = False) -> ValueReader:
    def parse(value: object) -> float:
        seconds = units.parse_duration(value, long=long)
        if positive and seconds < 0.001:
            raise InputError(f"{quoted(value)} is no time at all", hint="Give a duration of at least 1ms.")
        return seconds

    return ValueReader(parse, WITH_UNIT if positive else {"anyOf": [WITH_UNIT, {"const": 0}]})


def _price(value: object) -> float | None:
    return None if str(value).upper() == FILL_IN else units.parse_money(value)


def _at_least_a_byte(parse: Callable[[object], float]) -> ValueReader:
    def checked(value: object) -> float:
        amount = parse(value)
        if amount < 1:
            raise InputError(f"{quoted(value)} is less than a byte", hint="Give an amount above zero.")
        return amount

    return ValueReader(checked, WITH_UNIT)


def _text(longest: int) -> ValueReader:
    def parse(value: object) -> str:
        if isinstance(value, bool) or not isinstance(value, str | int | date):
            raise InputError(f"{quoted(value)} is not text", hint="Give one value, in quotes if need be.")
        text = str(value).strip()
        if not text:
            raise InputError("it is empty", hint="Give it a value, or remove it.")
        if _UNUSABLE.search(text):
            raise InputError(
                f"{quoted(text)} holds an escape that is no character", hint="Use single quotes."
            )
        if len(text) > longest:
            raise InputError(f"{quoted(text)} is longer than {longest:,} characters", hint="Shorten it.")
        return text

    return ValueReader(parse, {"type": ["string", "integer"], "minLength": 1, "maxLength": longest})


def one_of(*choices: str) -> ValueReader:
    def parse(value: object) -> str:
        word = str(value).lower()
        if word not in choices:
            raise InputError(f"{quoted(value)} is not one of its choices", hint=suggest(word, choices))
        return word

    return ValueReader(parse, {"enum": list(choices)})


def _or_auto(reader: ValueReader) -> ValueReader:
    """`auto` is read as None."""

    def parse(value: object) -> object:
        if isinstance(value, str) and value.lower() == AUTO:
            return None
        try:
            return reader.parse(value)
        except InputError as error:
            raise InputError(error.problem, hint=f"{error.hint} Or write auto.") from None

    return ValueReader(parse, {"anyOf": [reader.schema, {"const": AUTO}]})


def _one_or_more(reader: ValueReader, *, fewest: int = 0) -> ValueReader:
    def parse(value: object) -> tuple[object, ...]:
        items = value if isinstance(value, list) else [value]
        if len(items) < fewest:
            raise InputError("the list is empty", hint="Give at least one value.")
        return tuple(dict.fromkeys(reader.parse(item) for item in items))

    many = {"type": "array", "items": reader.schema, "minItems": fewest}
    return ValueReader(parse, {"anyOf": [reader.schema, many]})


def _version(value: object) -> int:
    version = whole(1, 10**9).parse(value)
    if version != VERSION:
        raise InputError(
            f"the file is of version {version}, and this Spareplan reads version {VERSION}",
            hint="Upgrade Spareplan.",
        )
    return VERSION


def _flag(value: object) -> bool:
    word = str(value).lower()
    if word not in {"true", "yes", "false", "no"}:
        raise InputError(f"{quoted(value)} is neither true nor false", hint="Write true or false.")
    return word in {"true", "yes"}


def _day(value: object) -> date:
    if isinstance(value, datetime):
        return value.date()
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise InputError(
            f"{quoted(value)} is not a date", hint="Write it as year-month-day, like 2030-06-30."
        ) from None


def _moment(value: object) -> str:
    """A time as text, since the log's own options decide what it means."""
    if isinstance(value, date):
        return value.isoformat()
    return str(_NAME.parse(str(value) if isinstance(value, float) and math.isfinite(value) else value))


def _arguments(value: object) -> tuple[str, ...]:
    hint = 'Write it like [ssh, "{node}", nvidia-smi, --gpu-reset]. No shell reads it.'
    if not isinstance(value, list) or not value:
        raise InputError(f"{quoted(value)} is not a list of arguments", hint=hint)
    for item in value:
        if (
            isinstance(item, bool)
            or not isinstance(item, str | int)
            or not str(item).replace("\n", "").isprintable()
        ):
            raise InputError(f"the argument {quoted(item)} is not text", hint=f"Put it in quotes. {hint}")
    return tuple(map(str, value))


def _speeds(value: object) -> dict[object, object]:
    if not isinstance(value, dict):
        raise InputError(f"{quoted(value)} is not a mapping", hint="Write it like {8: 90%, 16: 100%}.")
    return {_RACK_NODES.parse(size): _SPEED.parse(speed) for size, speed in value.items()}


_NAME = _text(limits.MAX_NAME_LENGTH)
_RACK_NODES = whole(1, limits.MAX_NODES_PER_RACK)
_SPEED = _real(0.01, 10, percent=True)


Version = Annotated[int, ValueReader(_version, {"const": VERSION})]
Name = Annotated[str, _NAME]
Names = Annotated[tuple[str, ...], _one_or_more(_NAME)]
FilePath = Annotated[str, _text(_LONGEST_PATH)]
FilePaths = Annotated[tuple[str, ...], _one_or_more(_text(_LONGEST_PATH))]
Arguments = Annotated[tuple[str, ...], ValueReader(_arguments, _ARGUMENTS)]
Currency = Annotated[str, _text(5)]
Flag = Annotated[bool, ValueReader(_flag, {"type": "boolean"})]
Day = Annotated[date, ValueReader(_day, {"type": "string", "format": "date"})]
Moment = Annotated[str, ValueReader(_moment, {"type": ["string", "number"]})]
PRESETS = ("nvl72", "gb300", "hgx", "a100", "single")
PresetName = Annotated[str, one_of(*PRESETS)]
EngineName = Annotated[str, one_of(*ENGINES)]
DateOrder = Annotated[str, one_of("dmy", "mdy", "ymd")]
DecimalMark = Annotated[str, one_of(".", ",")]


Nodes = Annotated[int, whole(1, limits.MAX_NODES)]
RackNodes = Annotated[int, _RACK_NODES]
People = Annotated[int, whole(1, 10_000)]
Gpus = Annotated[int, whole(1, limits.MAX_GPUS_PER_NODE)]
Stock = Annotated[int, whole(0, limits.MAX_NODES * limits.MAX_PARTS_PER_NODE)]
Copies = Annotated[int, whole(1, limits.MAX_CHECKPOINTS_KEPT)]
Spares = Annotated[int | None, _or_auto(whole(0, limits.MAX_NODES))]
Slices = Annotated[tuple[int, ...] | None, _or_auto(_one_or_more(_RACK_NODES, fewest=1))]
PerNode = Annotated[float, _real(1e-6, limits.MAX_PARTS_PER_NODE)]
Tickets = Annotated[float, _real(0, 1000, percent=True)]


Duration = Annotated[float, _duration()]
PositiveDuration = Annotated[float, _duration(positive=True)]
LongDuration = Annotated[float, _duration(long=True)]
PositiveLongDuration = Annotated[float, _duration(long=True, positive=True)]
Interval = Annotated[float | None, _or_auto(_duration(positive=True))]


Size = Annotated[float, _at_least_a_byte(units.parse_size)]
Bandwidth = Annotated[float, _at_least_a_byte(units.parse_bandwidth)]
Price = Annotated[float | None, ValueReader(_price, _AMOUNT)]
Money = Annotated[float, ValueReader(units.parse_money, {"type": ["number", "string"], "minimum": 0})]
Target = Annotated[float, ValueReader(units.parse_target, _SHARE)]
FailureRate = Annotated[float, ValueReader(lambda value: units.parse_share(value, most=100.0), _SHARE)]
Share = Annotated[float, ValueReader(units.parse_share, _SHARE)]
Growth = Annotated[float, ValueReader(lambda value: units.parse_share(value, most=10.0), _SHARE)]
Shape = Annotated[float, _real(0.2, 4)]
Factor = Annotated[float, _real(1, 1000)]
RateFactor = Annotated[float, _real(0.001, 1000)]
LeadTimeFactor = Annotated[float, _real(0, 10_000)]
ExchangeRate = Annotated[float, _real(0.01, 1e6)]
Speed = Annotated[float, _SPEED]
Speeds = Annotated[
    dict[int, float],
    ValueReader(
        _speeds,
        {"type": "object", "propertyNames": {"pattern": "^[0-9]+$"}, "additionalProperties": _SPEED.schema},
    ),
]


def _power(value: object) -> float:
    watts = units.parse_power(value)
    if watts < 1:
        raise InputError(f"{quoted(value)} is less than a watt", hint="Give an amount above zero.")
    return watts


def _ranged(parse: Callable[[object], float], schema: JsonSchema, example: str) -> ValueReader:
    hint = f"Give one value, or the two ends of a range, like {example}."

    def read(value: object) -> Range:
        ends = value if isinstance(value, list) else [value, value]
        if len(ends) != 2:
            raise InputError(f"{quoted(value)} is not a range", hint=hint)
        try:
            low, high = map(parse, ends)
        except InputError as error:
            raise InputError(error.problem, hint=f"{error.hint} A range is like {example}.") from None
        if low > high:
            raise InputError(f"{quoted(value)} has its high end first", hint=hint)
        return Range(low, high)

    pair = {"type": "array", "items": schema, "minItems": 2, "maxItems": 2}
    return ValueReader(read, {"anyOf": [schema, pair]})


Power = Annotated[float, ValueReader(_power, WITH_UNIT)]
Units = Annotated[int, whole(1, 10_000)]
UnitsOrNone = Annotated[int, whole(0, 10_000)]
MoneyRange = Annotated[Range, _ranged(units.parse_money, _AMOUNT, "[8M, 15M]")]
DurationRange = Annotated[Range, _ranged(units.parse_duration, _AMOUNT, "[2h, 6h]")]
ShareRange = Annotated[Range, _ranged(units.parse_share, _AMOUNT, "[15%, 25%]")]
