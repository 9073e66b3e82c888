"""YAML as plain values that remember their lines.

ruamel composes the nodes, within Spareplan's limits. Its constructors are not used, so no tag can ever
construct an object. Scalars follow YAML 1.2, except that a number which would lose its
spelling as a name (007, 0x1F, 1_000) stays text.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from spareplan.system.errors import InputError, quoted
from spareplan.system.limits import (
    MAX_YAML_ALIAS_VALUES,
    MAX_YAML_BRACKETS,
    MAX_YAML_CHARACTERS,
    MAX_YAML_DEPTH,
    MAX_YAML_INTEGER_DIGITS,
    MAX_YAML_NESTED_BRACKETS,
    MAX_YAML_VALUES,
)

SPLIT_NUMBER_HINT = 'Inside { } a comma ends the value. Write 35000 or 3.25, or use quotes: "$35,000".'

_WORDS: Mapping[str, object] = {
    spelling: value
    for spellings, value in (
        (("", "~", "null", "Null", "NULL"), None),
        (("true", "True", "TRUE"), True),
        (("false", "False", "FALSE"), False),
        ((".nan", ".NaN", ".NAN"), float("nan")),
        ((".inf", ".Inf", ".INF", "+.inf"), float("inf")),
        (("-.inf", "-.Inf", "-.INF"), float("-inf")),
    )
    for spelling in spellings
}
_TYPED = re.compile(
    r"(?P<integer>0|-?[1-9]\d*)"
    r"|(?P<float>[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+))"
    r"|(?P<date>\d{4}-\d\d-\d\d)"
    r"|(?P<time>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)?)",
    re.ASCII,
)
_CHARACTERS_PER_VALUE = 100
"""A long text weighs as several values against the limit on aliases."""
_OPENING_BRACKET = re.compile(r"(?<![^\s\[{,:])[\[{]")
"""Not the bracket of a hostlist, which follows a name."""
_USUAL_BRACKET_DEPTH = 8
_MERGE = "<<"


@dataclass(frozen=True)
class Document:
    """One YAML document's value, and the line of each entry in it."""

    value: Any
    """Dicts, lists, text, numbers, booleans, dates and None."""
    _start: int = 1
    _lines: Mapping[int, Mapping[Any, int]] = field(default_factory=dict, repr=False)
    """The line of each key or index, by the identity of its dict or list."""

    def line(self, *keys: str | int) -> int:
        """The line of the entry that these keys lead to, or of the last one that exists."""
        value, line = self.value, self._start
        for key in keys:
            lines = self._lines.get(id(value), {}) if isinstance(value, dict | list) else {}
            if key not in lines:
                break
            value, line = value[key], lines[key]
        return line


def load_documents(text: str, path: Path, most_values: int = MAX_YAML_VALUES) -> list[Document]:
    """Every document in the text. A text with nothing but comments has none."""
    try:
        if len(text) > MAX_YAML_CHARACTERS:
            raise _too_much(f"{MAX_YAML_CHARACTERS:,} characters")
        if surplus := next(islice(_OPENING_BRACKET.finditer(text), MAX_YAML_BRACKETS, None), None):
            raise _too_much(f"{MAX_YAML_BRACKETS:,} brackets", text.count("\n", 0, surplus.start()) + 1)
        yaml: Any = YAML(typ="safe", pure=True)
        yaml.Composer = partial(_LimitedComposer, most_values=most_values)
        converter = _Converter()
        with _syntax_errors_explained(text):
            roots = list(yaml.compose_all(text))
        return [Document(converter.value(root), _line(root), converter.lines) for root in roots]
    except InputError as error:
        raise error.at(path) from None


def dump_document(value: object) -> str:
    """YAML text that `load_documents` reads as this value, with its keys in order and no aliases."""
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False
    yaml.width = MAX_YAML_CHARACTERS
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.ignore_aliases = lambda _: True
    text = io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()


def _too_much(limit: str, line: int | None = None) -> InputError:
    hint = "Check that it is the right file. Give a very large topology as topology.conf or JSON."
    return InputError(f"the YAML holds more than the limit of {limit}", line=line, hint=hint)


def _plain_scalar(text: str, line: int) -> object:
    if text in _WORDS:
        return _WORDS[text]
    found = _TYPED.fullmatch(text)
    if not found:
        return text
    if found.lastgroup == "float":
        return float(text)
    if found.lastgroup == "integer":
        if len(text) > MAX_YAML_INTEGER_DIGITS:
            raise InputError(
                f"a number has more than {MAX_YAML_INTEGER_DIGITS} digits",
                line=line,
                hint="If it is a name, put it in quotes.",
            )
        return int(text)
    try:
        return date.fromisoformat(text) if found.lastgroup == "date" else datetime.fromisoformat(text)
    except ValueError as error:
        raise InputError(
            f"{quoted(text)} is not a date: {error}", line=line, hint="Write it as year-month-day."
        ) from None


def _line(node_or_event: Any) -> int:
    return int(node_or_event.start_mark.line) + 1


def _check_depth(depth: int, line: int) -> None:
    if depth > MAX_YAML_DEPTH:
        problem = f"the nesting is deeper than the limit of {MAX_YAML_DEPTH} levels"
        raise InputError(problem, line=line, hint="Check that it is the right file.")


@dataclass(frozen=True)
class _Alias:
    """An alias and its own place, where ruamel would give only the node that it refers to."""

    target: Any
    start_mark: Any


class _LimitedComposer(Composer):
    """ruamel's composer, which here refuses tags and stops as soon as a limit is passed."""

    def __init__(self, loader: Any, most_values: int) -> None:
        super().__init__(loader)
        self._most_values = most_values
        self.warn_double_anchors = False
        self._values = self._nested_brackets = 0
        self._open: list[Any] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        self._values += 1
        if self._values > self._most_values + len(self._open):
            raise _too_much(f"{self._most_values:,} values", _line(event))
        if isinstance(event, events.AliasEvent):
            return self._alias(self.parser.get_event())
        if event.tag is not None:
            hint = "Remove it, or put text that starts with ! in quotes."
            raise InputError(f"the tag {quoted(event.tag)} is not allowed", line=_line(event), hint=hint)
        if isinstance(event, events.ScalarEvent):
            return self.compose_scalar_node(event.anchor)
        self._check_nesting(event, parent)
        self._open.append(event)
        node = super().compose_node(parent, index)
        self._open.pop()
        return node

    def _check_nesting(self, event: Any, parent: Any) -> None:
        _check_depth(len(self._open) + 1, _line(event))
        list_in_list = isinstance(event, events.SequenceStartEvent) and isinstance(parent, nodes.SequenceNode)
        deep = len(self._open) >= _USUAL_BRACKET_DEPTH and self._open[-_USUAL_BRACKET_DEPTH].flow_style
        if list_in_list or (event.flow_style and deep):
            self._nested_brackets += 1
            if self._nested_brackets > MAX_YAML_NESTED_BRACKETS:
                raise _too_much(f"{MAX_YAML_NESTED_BRACKETS:,} nested brackets", _line(event))

    def _alias(self, event: Any) -> _Alias:
        target, name = self.anchors.get(event.anchor), quoted(f"*{event.anchor}")
        if target is None:
            hint = "If it is text, put it in quotes."
            raise InputError(f"the alias {name} has no anchor before it", line=_line(event), hint=hint)
        if target.end_mark is None:
            hint = "Write the value out."
            raise InputError(f"the alias {name} is inside itself", line=_line(event), hint=hint)
        return _Alias(target, event.start_mark)


class _Converter:
    """Turns nodes into plain values, with each alias written out."""

    def __init__(self) -> None:
        self.lines: dict[int, Mapping[Any, int]] = {}
        self._aliased = 0

    def value(self, node: Any, depth: int = 1, alias_line: int | None = None) -> Any:
        """Convert a YAML node to plain Python values, and record their lines.

        `alias_line` is the line of the outermost alias that led here.
        """
        if isinstance(node, _Alias):
            return self.value(node.target, depth, alias_line or _line(node))
        if alias_line:
            self._count_aliased(node, depth, alias_line)
        if isinstance(node, nodes.ScalarNode):
            return node.value if node.style else _plain_scalar(node.value, _line(node))
        if isinstance(node, nodes.SequenceNode):
            items = [self.value(item, depth + 1, alias_line) for item in node.value]
            self.lines[id(items)] = dict(enumerate(map(_line, node.value)))
            return items
        mapping: dict[Any, Any] = {}
        lines: dict[Any, int] = {}
        for key_node, value_node in node.value:
            key = self.value(key_node, depth + 1, alias_line)
            _check_key(key, mapping, lines, _line(key_node))
            mapping[key], lines[key] = self.value(value_node, depth + 1, alias_line), _line(key_node)
        if _MERGE in mapping:
            self._merge(mapping, lines)
        self.lines[id(mapping)] = lines
        return mapping

    def _count_aliased(self, node: Any, depth: int, line: int) -> None:
        self._aliased += 1
        if isinstance(node, nodes.ScalarNode):
            self._aliased += len(node.value) // _CHARACTERS_PER_VALUE
        else:
            _check_depth(depth, line)
        if self._aliased > MAX_YAML_ALIAS_VALUES:
            problem = f"aliases expand past the limit of {MAX_YAML_ALIAS_VALUES:,} values"
            raise InputError(problem, line=line, hint="Use fewer aliases.")

    def _merge(self, mapping: dict[Any, Any], lines: dict[Any, int]) -> None:
        """Add the keys of `<<: *other`. The mapping's own keys win, and then those merged earlier."""
        merged, line = mapping.pop(_MERGE), lines.pop(_MERGE)
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise InputError("<< can only merge mappings", line=line, hint="Write it like <<: *name.")
            for key, value in other.items():
                mapping.setdefault(key, value)
                lines.setdefault(key, self.lines[id(other)][key])


def _check_key(key: object, mapping: Mapping[Any, Any], lines: Mapping[Any, int], line: int) -> None:
    if isinstance(key, dict | list):
        hint = "Fill in any {{ template }}, or put the text in quotes."
        raise InputError("a list or mapping stands where a key should", line=line, hint=hint)
    if key in mapping:
        split = str(key).isdigit() and mapping[key] is None
        hint = SPLIT_NUMBER_HINT if split else "Keep one of the two."
        raise InputError(f"the key {quoted(key)} is already on line {lines[key]}", line=line, hint=hint)


@contextmanager
def _syntax_errors_explained(text: str) -> Iterator[None]:
    """Turn the parser's errors into ones that give the line to look at and what to do there."""
    try:
        yield
    except MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(
            "there is a control character here", line=line, hint="Save the file as plain text."
        ) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        # The scanner lets these out for an escape beyond Unicode and for an unknown %YAML version.
        raise InputError(
            f"this is not valid YAML: {quoted(error)}", hint="Check its escapes and % lines."
        ) from None


def _syntax_error(error: MarkedYAMLError, text: str) -> InputError:
    # Of a badly indented block of text, the scanner gives a context and no problem.
    problem = str(error.problem or error.context)[:200]
    found_at = error.problem_mark or error.context_mark
    unclosed = any(word in str(error.context) for word in ("flow", "quoted", "simple key"))
    mark = (error.context_mark if unclosed else None) or found_at
    line = mark.line + 1
    if "'\\t'" in problem or text.startswith("\t", text.rfind("\n", 0, mark.index) + 1):
        line = found_at.line + 1
        return InputError("YAML does not allow a tab here", line=line, hint="Use spaces.")
    if "escape" in problem:
        hint = "Put text with a backslash in single quotes."
    elif "'`'" in problem:
        hint = "Remove the ``` lines of a pasted code block, or put the text in quotes."
    elif "simple key" in str(error.context):
        hint = "Write key: value, with a space after the colon."
    elif unclosed:
        hint = "Check that the bracket or quote that opens here is closed, and the commas inside it."
    else:
        hint = "Check the indentation and the colons here and just above, and quote text that holds a colon."
    return InputError(f"this is not valid YAML: {problem}", line=line, hint=hint)
