"""The groups or clusters that a user names for the rows of a dataset."""

from __future__ import annotations

import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage.dataset import Dataset


def column_of(data: Dataset, column: str | pd.Series, option: str) -> pd.Series:
    """Each row's value as text, missing where it has none. `column` is one of the data's, or a Series by row name."""
    if isinstance(column, pd.Series):
        values = column.set_axis(column.index.astype(str)).reindex(data.obs.index)
    else:
        names = [name for name in data.obs if str(name).casefold() == column.casefold()]
        if not names:
            known = ", ".join(map(str, data.obs.columns)) or "none; give a table of them with --metadata"
            raise InputError(f"{option}: {data.name} has no column {column!r}. Its columns are: {known}.")
        values = data.obs[column if column in names else names[0]]
    if values.isna().all():
        raise InputError(f"{option} has a value for no row of {data.name}.")
    return values.astype(object).map(str, na_action="ignore")
