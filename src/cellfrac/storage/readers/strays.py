"""Columns that were read as genes, but measure none."""

from __future__ import annotations

from typing import Any

import numpy as np

from cellfrac.phrases import counted
from cellfrac.storage.dataset import dense
from cellfrac.storage.readers.raw import Raw
from cellfrac.storage.readers.sources import OnDisk

FEWEST_TO_SHOW_UNMEASURED = 3


def drop_unmeasured(raw: Raw) -> None:
    """Leave out genes that have no value in any sample, as a join with a longer list of genes leaves them."""
    values = raw.source
    if not isinstance(values, np.ndarray) or len(values) < FEWEST_TO_SHOW_UNMEASURED:
        return
    suspects = np.flatnonzero(np.isnan(values[0]))
    empty = suspects[np.isnan(values[:, suspects]).all(axis=0)]
    if 0 < len(empty) < len(raw.names):
        raw.notes.append(f"left out {counted(len(empty), 'gene')} with no value at all, such as {raw.names[empty[0]]}")
        _remove(raw, empty)


def move_to_obs(raw: Raw, key: str | None) -> None:
    """A table's column of numbers is a fact about its rows if the user names it as one, such as numbered clusters."""
    values: Any = raw.source
    if key and raw.is_table and not isinstance(values, OnDisk) and key not in raw.obs and key in raw.names:
        column = np.flatnonzero(raw.names == key)[:1]
        raw.obs = raw.obs.assign(**{key: dense(values[:, column])[:, 0].astype(float)})
        _remove(raw, column)


def _remove(raw: Raw, columns: np.ndarray) -> None:
    values: Any = raw.source
    kept = np.delete(np.arange(len(raw.names)), columns)
    raw.source = values.take(kept, axis=1) if isinstance(values, np.ndarray) else values[:, kept]
    raw.names, raw.symbols = raw.names[kept], None if raw.symbols is None else raw.symbols[kept]
