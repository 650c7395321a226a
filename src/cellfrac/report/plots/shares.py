"""Tables of shares, cut down to what a picture can show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cellfrac.deconv.foreign_tables import usable_shares
from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.errors import InputError

Types = str | Sequence[str] | None


def fractions_of(source: Result | pd.DataFrame, *, as_is: bool = False) -> pd.DataFrame:
    """A result's fractions, or a table's. Unless `as_is`, percentages and counts become shares."""
    table = source.fractions if isinstance(source, Result) else source if as_is else usable_shares(source, [])
    if not table.notna().to_numpy().any():
        raise InputError("There is nothing to draw: no sample has fractions.")
    return table


def chosen_types(table: pd.DataFrame, types: Types, most: int) -> list[str]:
    """The types asked for, or else the `most` with the largest mean, largest first."""
    if types is None:
        means = table.drop(columns=UNKNOWN, errors="ignore").mean()
        return list(means.sort_values(ascending=False, kind="stable").index[:most])
    names = [types] if isinstance(types, str) else list(types)
    if missing := [name for name in names if name not in table.columns]:
        raise InputError(f"There is no type {missing[0]!r}. The types are: {', '.join(map(str, table.columns))}.")
    return names


def by_row(values: pd.Series | Sequence[object] | np.ndarray, index: pd.Index) -> pd.Series:
    """A value for each row: joined by name if `values` is a Series, else by position."""
    if not isinstance(values, pd.Series):
        if len(values) != len(index):
            raise InputError(f"There are {len(values)} labels for {len(index)} rows.")
        return pd.Series(values, index=index)
    if values.index.equals(index):
        return values
    if not index.isin(values.index).any():
        raise InputError(f"The labels name none of the rows: {values.index[0]!r} is not like {index[0]!r}.")
    return values.reindex(index)


def alike_order(values: np.ndarray) -> np.ndarray:
    """An order of the rows that keeps like with like: by the largest column, then by its value."""
    filled = np.nan_to_num(values)
    return np.lexsort((-filled.max(1), filled.argmax(1)))


def run_means(table: pd.DataFrame, runs: int) -> pd.DataFrame:
    """The means of `runs` runs of successive rows, or the rows themselves if they are no more."""
    if len(table) <= runs:
        return table
    return table.groupby(np.arange(len(table)) * runs // len(table)).mean()
