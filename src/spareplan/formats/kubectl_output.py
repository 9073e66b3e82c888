"""The output of `kubectl get nodes`, cut down to names and labels as it is parsed.

A GPU node's record runs to hundreds of lines, nearly all of it status. Parsed whole, the YAML of a few
thousand nodes would take minutes, and the JSON gigabytes.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from typing import Any

from spareplan.formats.json_text import bad_json_refused

_BULK = ("status", "spec", "annotations", "managedFields")
_BULK_BLOCK = re.compile(rf"^( *+)(?:{'|'.join(_BULK)}):\n(?:\1[ ].*+\n|\1- .*+\n|\n)*+", re.MULTILINE)
_LABELS_BLOCK = re.compile(r"^( *+)labels:\n((?:\1 .*+\n|\n)*+)", re.MULTILINE)
_LABEL = re.compile(r'^ *+([\w./-]++): ([\w.-]++|"[\w.-]*+")$', re.MULTILINE)
_SPACE = re.compile(r"\s*+")
_SAMPLE_VALUES = 2


def json_values(text: str) -> list[Any]:
    """Each JSON value in the text. `kubectl --watch` and `jq` print several in a row."""
    decoder, values, position = json.JSONDecoder(object_hook=_without_bulk), [], 0
    with bad_json_refused("Check that the file is whole, or save it again with `kubectl get nodes -o json`."):
        while (position := _after_space(text, position)) < len(text):
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    return values


def trimmed_yaml(text: str, label: str) -> str:
    """The same text with its bulk blanked, so that line numbers stand.

    `label` stays on every node. Each other label stays for its first two values, to be suggested if
    `label` is missing. Whatever is not laid out as kubectl does it is left for the parser.
    """
    samples: defaultdict[str, set[str]] = defaultdict(set)

    def wanted(key: str, value: str) -> bool:
        if len(samples[key]) < _SAMPLE_VALUES and value not in samples[key]:
            samples[key].add(value)
            return True
        return key == label

    def trim_labels(block: re.Match[str]) -> str:
        indent, labels = block[1], _LABEL.findall(block[2])
        lines = block[2].count("\n")
        if len(labels) != len(block[2].strip("\n").split("\n")):
            return block[0]
        kept = [f"{indent}  {key}: {value}\n" if wanted(key, value) else "\n" for key, value in labels]
        return f"{indent}labels:\n" + "".join(kept) + "\n" * (lines - len(kept))

    return _LABELS_BLOCK.sub(trim_labels, _BULK_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), text))


def _without_bulk(mapping: dict[str, Any]) -> dict[str, Any]:
    for key in _BULK:
        if isinstance(mapping.get(key), dict | list):
            del mapping[key]
    return mapping


def _after_space(text: str, position: int) -> int:
    found = _SPACE.match(text, position)
    return found.end() if found else position
