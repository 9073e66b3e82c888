"""The file beside a checkpoint that Megatron or DeepSpeed reads to find it."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass

from spareplan.checkpoints.catalog.manifests import Manifest

_MEGATRON = "latest_checkpointed_iteration.txt"
_DEEPSPEED = "latest"
POINTER_FILES = (_MEGATRON, _DEEPSPEED)


@dataclass(frozen=True)
class Pointer:
    path: str
    text: str


def pointer_to(manifest: Manifest) -> Pointer | None:
    """Made from the name, since the trainer's own file points at whichever checkpoint came last."""
    folder, base = posixpath.split(manifest.name)
    if manifest.single_file:
        return None
    if iteration := re.fullmatch(r"iter_(\d{7,18})", base):
        return Pointer(posixpath.join(folder, _MEGATRON), str(int(iteration[1])))
    if manifest.layout == "deepspeed" and base != _DEEPSPEED:
        return Pointer(posixpath.join(folder, _DEEPSPEED), base)
    return None
