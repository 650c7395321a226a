"""Cells' labels and donors, from a file's own columns or from a table beside it."""

from __future__ import annotations

import re
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage.genes import examples
from cellfrac.storage.label_terms import is_no_label
from cellfrac.storage.tables import read_table

_LABELS = (
    "celltype",
    "celltypes",
    "celltypelabel",
    "cellontologyclass",
    "celltypeontologytermid",
    "celllabel",
    "annotation",
    "cellannotation",
    "label",
    "labels",
    "clustername",
)
_DONORS = (
    "donor",
    "donorid",
    "patient",
    "patientid",
    "subject",
    "subjectid",
    "subjectname",
    "individual",
    "ind",
    "mouseid",
    "sample",
    "sampleid",
    "origident",
)
_FEWEST_UNLABELLED = 20


def _plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _evident(obs: pd.DataFrame, names: tuple[str, ...]) -> str | None:
    columns = {_plain(name): name for name in reversed(obs.columns)}
    return next((columns[name] for name in names if name in columns and obs[columns[name]].notna().any()), None)


def evident_labels(obs: pd.DataFrame) -> str | None:
    return _evident(obs, _LABELS)


def is_not_profiles(obs: pd.DataFrame, probe: np.ndarray) -> bool:
    """Whether a reference's rows are not named by their types: they have labels, or are counts that need some."""
    if evident_labels(obs):
        return True
    if len(obs) < _FEWEST_UNLABELLED or (probe != np.rint(probe)).any():
        return False
    has_groups = any(1 < column.nunique() <= len(obs) // 5 for _, column in obs.select_dtypes(exclude="float").items())
    return has_groups or all(re.fullmatch(r"(?i:cell)[ _.-]?\d+|.*[ACGT]{12}.*", name) for name in obs.index[:20])


def _candidates(obs: pd.DataFrame) -> str:
    sizes = {name: column.nunique() for name, column in obs.items() if not pd.api.types.is_float_dtype(column)}
    likely = [f"{name} ({size} values)" for name, size in sizes.items() if 0 < size <= max(2, min(1000, len(obs) // 2))]
    return f"Columns that could be: {', '.join(likely[:25])}." if likely else "Give labels by cell id with --metadata."


def _named(obs: pd.DataFrame, key: str, place: str) -> str:
    same = [name for name in obs.columns if _plain(name) == _plain(key)]
    if key in obs.columns or len(same) == 1:
        return key if key in obs.columns else same[0]
    close = get_close_matches(key, list(map(str, obs.columns)), n=1)
    raise InputError(
        f"{place} has no column {key!r}. {f'Did you mean {close[0]!r}? ' if close else ''}{_candidates(obs)}"
    )


def _as_text(column: pd.Series, *, labels: bool) -> np.ndarray:
    codes, values = pd.factorize(column)
    texts = [str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip() for value in values]
    kept = [None if not text or (labels and is_no_label(text)) else text for text in texts]
    return np.array([*kept, None], object)[codes]


def with_labels(
    obs: pd.DataFrame, *, label_key: str | None, donor_key: str | None, required: bool, study: str, place: str
) -> tuple[pd.DataFrame, str | None]:
    """`obs` with `label` and `donor`, and the column that the labels came from."""
    column = _named(obs, label_key, place) if label_key else evident_labels(obs)
    if column is None and required:
        raise InputError(f"{place} has no evident column of cell types. Name it with --label-key. {_candidates(obs)}")
    labels = np.full(len(obs), None) if column is None else _as_text(obs[column], labels=True)
    donor = _named(obs, donor_key, place) if donor_key else _evident(obs, _DONORS)
    # A column called "sample" may hold each cell's own id.
    if donor is None or (not donor_key and obs[donor].nunique() > max(1, len(obs) // 2)):
        donors = np.full(len(obs), study, object)
    else:
        donors = _as_text(obs[donor], labels=False)
        donors[pd.isna(donors)] = study
    added = {"label": pd.Series(labels, obs.index, object), "donor": pd.Series(donors, obs.index, object)}
    return obs.assign(**added), column


def _loosely(ids: pd.Index) -> pd.Index:
    return ids.astype(str).str.upper().str.replace(r"[._]", "-", regex=True).str.replace(r"^X(?=\d)", "", regex=True)


def _barcodes(ids: pd.Index) -> pd.Index:
    return pd.Index(ids.astype(str).str.extract(r"([ACGT]{12,})", expand=False))


def with_metadata(obs: pd.DataFrame, metadata: Any, place: str) -> tuple[pd.DataFrame, list[str]]:
    """`obs` with the columns of a table that has a row for each cell, matched by id and never by position."""
    table = read_table(metadata, index=False)
    keys = [pd.Index(column.astype(str)) for _, column in table.items() if not pd.api.types.is_float_dtype(column)]
    if not keys or not len(table):
        raise InputError("The metadata table has no column of cell ids.")
    # R and Seurat change the punctuation of ids, and add prefixes and suffixes to barcodes.
    for form in (pd.Index, _loosely, _barcodes):
        ours = form(obs.index)
        ids = max(keys, key=lambda names: form(names[:: max(1, len(names) // 500)]).dropna().isin(ours).sum())
        theirs = form(ids)
        usable = ~theirs.duplicated(keep=False) & theirs.notna()
        rows = np.append(np.flatnonzero(usable), -1)[theirs[usable].get_indexer(ours)]
        rows[ours.duplicated(keep=False)] = -1
        if (rows >= 0).sum() >= 0.5 * min(len(obs), len(table)) or (form is pd.Index and (rows >= 0).any()):
            break
    else:
        cause = "repeats" if ids.isin(obs.index).any() else "does not list"
        raise InputError(
            f"The metadata table {cause} the cells of {place}. Those are named like {examples(obs.index, 2)}; the "
            f"table's like {examples(ids, 2)}."
        )
    added = table.drop(columns=ids.name).reset_index(drop=True).reindex(rows).set_axis(obs.index)
    absent = int((rows < 0).sum())
    joined = pd.concat([added, obs.drop(columns=added.columns, errors="ignore")], axis=1)
    return joined, [f"{absent:,} of {len(obs):,} cells have no row of their own in the metadata"] * bool(absent)
