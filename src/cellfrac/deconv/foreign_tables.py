"""Tables of fractions as other tools and people write them."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from cellfrac.errors import InputError, LimitError
from cellfrac.phrases import listed

MOST_TYPES = 2000
_ROUNDING = 1e-6  # a solver's zero is often not exact, and its last digits must not be ranked
_NOT_A_TYPE = re.compile(r"p.?value|correlation|rmse|absolute.score.*", re.IGNORECASE)  # as in CIBERSORT's tables


def usable_shares(fractions: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Any tool's fractions as shares of 1. A row with a gap, or with only zeros, is left empty."""
    if fractions.shape[1] > MOST_TYPES:
        raise LimitError(
            f"The fractions have {fractions.shape[1]:,} types; the limit is {MOST_TYPES:,}. "
            "If this is a table of expression, run `cellfrac deconvolve` on it first."
        )
    if fractions.columns.has_duplicates:
        raise InputError(
            f"The fractions have a type twice: {listed(fractions.columns[fractions.columns.duplicated()])}."
        )
    if figures := [name for name in fractions if _NOT_A_TYPE.fullmatch(str(name))]:
        notes.append(f"Not read as cell types: {listed(figures)}.")
    shares = fractions.drop(columns=figures)
    if (wrong := ((shares < -_ROUNDING) | np.isinf(shares)).any(axis=1)).any():
        raise InputError(f"Sample {wrong.idxmax()!r} has a negative or infinite value, so these are not fractions.")
    totals = shares.sum(axis=1, skipna=False)
    if totals.max() > 1.05:
        notes.append("The rows do not sum to 1, so each was divided by its sum.")
        shares = shares.div(totals, axis=0)
    return shares.mask(shares < _ROUNDING, 0.0).mul(np.where(totals > 0, 1, np.nan), axis=0)
