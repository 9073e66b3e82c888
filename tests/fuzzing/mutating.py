"""Ways to spoil a file: by the byte, the token, the line and the JSON value, and by growing it."""

import json
import re
from collections.abc import Sequence
from random import Random

from tests.fuzzing.target import Target, as_bytes

_NUMBERS = [
    *("0", "-0", "-1", "1", "00", "0.0", "1.5", "1,5", "1,234", "1e-320", "1e-9", "1e18", "1e308", "1e999"),
    *("24", "60", "99", "255", "9999", "65536", "2147483648", "9223372036854775808", "9" * 400, "9" * 5000),
    *("nan", "NaN", "inf", "-inf", "Infinity", "٣", "²", "１２", "0x10", "1_0", ".", "1.2.3"),  # noqa: RUF001
]
_MARKS = [
    *"\0\t\n\r\x0b\x1b\x1c\x7f\x85\xa0\u2028\u202e\ufeff\U0001f4a5İßſ !\"#%&'()*+,-./:;<=>?@[\\]{|}~",  # noqa: RUF001
    *("\r\n", "\\ud800", "\\u0000", "[]", "{}", '""', "null", "true", "[/x]", "../", b"\xff", b"\xff\xfe"),
]
_VALUES = [
    *(None, True, "", " ", "\ud800", "\0", "x" * 5000, [], {}, [[]], [None], [{}], {"": {}}, ["a", "a"]),
    *(0, -1, 0.5, 1e-320, 1e308, 2**63, 10**400, float("nan"), float("inf"), "0", "-1", "nan"),
]
_NUMBER = re.compile(rb"\d+(?:\.\d+)?")
_TOKEN = re.compile(rb"\w+|[^\w]")
_VALUE = re.compile(rb"[^\s,;|=\"{}\[\]<>]+")
_GROWN_SHARE = 0.04


class Mutator:
    def __init__(self, target: Target, dice: Random) -> None:
        self._dice, self._largest = dice, target.largest
        self._marks = [as_bytes(mark) for mark in _MARKS]
        self._words = [as_bytes(word) for word in target.words] or self._marks

    def spoiled(self, pool: Sequence[bytes]) -> bytes:
        dice = self._dice
        data = dice.choice(pool)
        ways = (self._bytes, self._number, self._number, self._word, self._word, self._lines, self._json)
        for _ in range(dice.choice((1, 1, 1, 2, 2, 4))):
            data = dice.choice(ways)(data)
        if dice.random() < 0.05:
            other = dice.choice(pool)
            data = data[: dice.randint(0, len(data))] + other[dice.randint(0, len(other)) :]
        if dice.random() < _GROWN_SHARE:
            data = self._grown(self._grown(data) if dice.random() < 0.3 else data)
        return data

    def _span(self, data: bytes, pattern: re.Pattern[bytes]) -> tuple[int, int]:
        spans = [found.span() for found in pattern.finditer(data, 0, 50_000)]
        return self._dice.choice(spans) if spans else (0, 0)

    def _bytes(self, data: bytes) -> bytes:
        dice = self._dice
        at, width = dice.randint(0, len(data)), dice.choice((1, 2, 4, 8))
        extreme = dice.choice((0, 1, 256**width // 2 - 1, 256**width // 2, 256**width - 1))
        over = dice.choice((dice.randbytes(1), extreme.to_bytes(width, dice.choice(("little", "big")))))
        overwritten = data[:at] + over + data[at + len(over) :]
        return dice.choice((data[:at], data[:at] + data[at + width :], overwritten, overwritten))

    def _number(self, data: bytes) -> bytes:
        start, stop = self._span(data, _NUMBER)
        number = self._dice.choice((self._dice.choice(_NUMBERS), str(self._dice.randrange(40))))
        return data[:start] + number.encode() + data[stop:]

    def _word(self, data: bytes) -> bytes:
        dice = self._dice
        start, stop = self._span(data, dice.choice((_TOKEN, _VALUE)))
        own = data[slice(*self._span(data, _VALUE))]
        word = dice.choice(
            (dice.choice(self._words), dice.choice(self._words), dice.choice(self._marks), own)
        )
        return data[:start] + word + data[dice.choice((start, stop, stop)) :]

    def _lines(self, data: bytes) -> bytes:
        lines = data.splitlines(keepends=True) or [b""]
        line = lines.pop(self._dice.randrange(len(lines)))
        for _ in range(self._dice.randrange(3)):
            lines.insert(self._dice.randint(0, len(lines)), line)
        return b"".join(lines)

    def _json(self, data: bytes) -> bytes:
        try:
            return json.dumps(self._with_odd_value(json.loads(data))).encode()
        except (ValueError, RecursionError):
            return self._word(data)

    def _with_odd_value(self, value: object) -> object:
        dice = self._dice
        if not isinstance(value, dict | list) or not value or dice.random() < 0.1:
            return dice.choice(_VALUES)
        key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if dice.random() < 0.1:
            del value[key]
        else:
            value[key] = self._with_odd_value(value[key])
        return value

    def _grown(self, data: bytes) -> bytes:
        """Repeat one piece up to half the largest size. Numbered copies get past checks for repeats."""
        dice = self._dice
        start, stop = self._span(data, dice.choice((_TOKEN, _TOKEN, re.compile(rb".+\n?"))))
        stop += dice.choice((0, 0, 1, 2))
        piece = dice.choice((data[start:stop], data[start:stop], dice.choice(self._words), b" ", b"\n"))
        copies = range(self._largest // 2 // max(len(piece), 1))
        if dice.random() < 0.3:
            first, last = self._span(piece, _NUMBER)
            middle = b"".join(b"%s%d%s" % (piece[:first], copy, piece[last:]) for copy in copies)
        else:
            middle = piece * len(copies)
        rest = dice.choice((data[stop:], data[stop:], b"", b"!" + data[stop:]))
        return data[:start] + middle[: self._largest // 2] + rest
