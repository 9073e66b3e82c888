"""Where copies are kept: folders and S3 buckets behind one protocol."""

from spareplan.checkpoints.stores.abilities import Abilities, probe
from spareplan.checkpoints.stores.address import open_store, refuse_twins
from spareplan.checkpoints.stores.errors import (
    DamagedError,
    KeyExistsError,
    MissingKeyError,
    MissingStoreError,
    NoAnswerError,
    RefusedError,
    StoreFullError,
    UnsafeKeyError,
)
from spareplan.checkpoints.stores.leftovers import clean_up
from spareplan.checkpoints.stores.patience import Patience
from spareplan.checkpoints.stores.protocol import Entry, Leftover, Space, Store

__all__ = [
    "Abilities",
    "DamagedError",
    "Entry",
    "KeyExistsError",
    "Leftover",
    "MissingKeyError",
    "MissingStoreError",
    "NoAnswerError",
    "Patience",
    "RefusedError",
    "Space",
    "Store",
    "StoreFullError",
    "UnsafeKeyError",
    "clean_up",
    "open_store",
    "probe",
    "refuse_twins",
]
