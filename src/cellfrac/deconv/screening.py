"""Rows that cannot be solved, and why."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cellfrac.storage.dataset import Matrix, dense


def faults(block: Matrix, genes: pd.Index, *, allow_empty: bool = False) -> np.ndarray:
    """For each row, what is wrong with it, or ""."""
    lowest, highest = _row_ranges(block)
    reasons = np.full(block.shape[0], "", dtype=object)
    if not allow_empty:
        reasons[highest == 0] = "no expression: every value is zero"
    for row in np.flatnonzero(~((lowest >= 0) & np.isfinite(highest))):
        values = dense(block[row : row + 1])[0]
        bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
        first = values[bad[0]]
        what = "a missing" if np.isnan(first) else "an infinite" if np.isinf(first) else "a negative"
        others = f" (and {len(bad) - 1:,} more unusable values)" if len(bad) > 1 else ""
        reasons[row] = f"{what} value at gene {genes[bad[0]]}{others}"
    return reasons


def _row_ranges(block: Matrix) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(block, np.ndarray):
        return block.min(axis=1), block.max(axis=1)
    lowest, highest = np.zeros((2, block.shape[0]))
    filled = np.diff(block.indptr) > 0
    lowest[filled] = np.minimum.reduceat(block.data, block.indptr[:-1][filled])
    highest[filled] = np.maximum.reduceat(block.data, block.indptr[:-1][filled])
    return lowest, highest
