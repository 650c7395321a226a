"""Phenotype tables: joined to samples by name, and their columns read as numbers or groups."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from cellfrac.errors import InputError, LimitError
from cellfrac.phrases import counted, listed

MOST_GROUPS = 100
_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "missing", "not available", "not reported", "?", ".", "--"}
_MISSING_NUMBER = {"-", "none", "unknown", "nd", "n.d."}  # among words, these can be groups
# Batch 3 is not three times batch 1.
_NUMBERED = re.compile(
    r"(.*[ _.-](?<!per.))?(batch|donor|patient|subject|individual|participant|mouse|animal|pair|site|cent(re|er)|"
    r"plate|lane|run|cluster|group|cohort|study|id)[ _.-]?(id|no|number)?",
    re.IGNORECASE,
)
_CONTROL = re.compile(
    r"\b(controls?|ctrl?|ctl|hc|norm(al)?|healthy|wt|wild.?type|untreated|vehicle|placebo|baseline|pre|before|"
    r"none?|no|false|neg(ative)?)\b"
)


def _loose(names: pd.Index) -> pd.Index:
    """Names without what R and spreadsheets change: letter case, separators, an X before a digit."""
    return names.str.casefold().str.replace(r"[-._ ]+", ".", regex=True).str.replace(r"^x(?=\d)", "", regex=True)


def _text(names: Iterable[object]) -> pd.Index:
    return pd.Index([str(name).strip() for name in names], dtype=object)


def rows_by_name(samples: pd.Index, names: pd.Index) -> np.ndarray:
    """Each sample's position in the unique `names`, or -1. Spelling may differ where that is unambiguous."""
    wanted, offered = _text(samples), _text(names)
    rows = offered.get_indexer(wanted)
    if (rows < 0).any():
        wanted, offered = _loose(wanted), _loose(offered)
        clear = np.flatnonzero(~offered.duplicated(keep=False))
        near = np.append(clear, -1)[offered[clear].get_indexer(wanted)]
        rows = np.where((rows < 0) & ~wanted.duplicated(keep=False), near, rows)
    return rows


def shares_names(samples: pd.Index, names: Iterable[object]) -> bool:
    return bool(_loose(_text(names)).isin(_loose(_text(samples))).any())


def keyed(phenotype: pd.DataFrame, samples: pd.Index) -> pd.DataFrame | None:
    """The table indexed by these samples' names, from whichever column or row has them; None if none does."""
    if shares_names(samples, phenotype.index):
        return phenotype
    for _, column in phenotype.select_dtypes(exclude=["number", "bool"]).items():
        if shares_names(samples, column):
            return phenotype.set_axis(pd.Index(column))[column.notna().to_numpy()]
    return phenotype.T if shares_names(samples, phenotype.columns) else None


def join(phenotype: pd.DataFrame, samples: pd.Index) -> tuple[pd.DataFrame, list[str]]:
    """The phenotypes of those samples that have a row, in the samples' order, and notes on the rest."""
    table = keyed(phenotype, samples)
    if table is None:
        raise InputError(
            f"No sample is in both tables. The fractions have {listed(samples, 3)}; "
            f"the first column of the phenotypes has {listed(phenotype.index, 3) or 'nothing'}."
        )
    for names, where in ((_text(samples), "fractions"), (_text(table.index), "phenotypes")):
        if names.has_duplicates:
            raise InputError(f"Sample names repeat in the {where}: {listed(names[names.duplicated()].unique(), 5)}.")
    rows = rows_by_name(samples, table.index)
    alone, spare = samples[rows < 0], table.index.delete(rows[rows >= 0])
    if len(alone) and len(spare):
        raise InputError(
            f"The sample names do not match. Only the fractions have {listed(alone, 5)}; only the phenotypes have "
            f"{listed(spare, 5)}. Correct the names, or remove the spare rows from one of the tables."
        )
    notes = []
    if len(alone):
        notes.append(f"Left out {counted(len(alone), 'sample')} with no row of phenotypes: {listed(alone)}.")
    if len(spare):
        notes.append(f"The phenotypes have {counted(len(spare), 'sample')} with no fractions: {listed(spare)}.")
    return table.iloc[rows[rows >= 0]].set_axis(samples[rows >= 0]), notes


def find(name: object, among: Iterable[object], what: str) -> object:
    """The one of `among` that the user meant, in any letter case."""
    options = list(among)
    typed, texts = _text([name]), _text(options)
    for matches in (texts == typed[0], _loose(texts) == _loose(typed)[0]):
        if matches.sum() == 1:
            return options[matches.argmax()]
    problem = "is more than one" if matches.any() else "is no"
    raise InputError(f"There {problem} {what} {str(name)!r}. Choose from: {listed(options, 40)}.")


def read_column(phenotype: pd.DataFrame, name: str, *, as_groups: bool = False) -> pd.Series:
    """A column as floats if it holds numbers, else as categories in their natural order."""
    column = phenotype[find(name, phenotype.columns, "phenotype")]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(str).cat.remove_unused_categories()
    text = column.astype(object).map(lambda value: " ".join(str(value).split()), na_action="ignore").astype("string")
    text = text.mask(text.str.casefold().isin(_MISSING))
    numbers = pd.to_numeric(text.astype(object), errors="coerce").astype(float)
    numbers = numbers.where(np.isfinite(numbers))
    words = text[text.notna() & numbers.isna() & ~text.str.casefold().isin(_MISSING_NUMBER)]
    if words.empty and numbers.notna().any():
        numbered = _NUMBERED.fullmatch(str(column.name)) and (numbers.dropna() % 1 == 0).all()
        return numbers_as_groups(numbers) if as_groups or numbered else numbers
    if not as_groups and numbers.nunique() > 2 and len(words) < numbers.count():
        raise InputError(
            f"The column {column.name!r} holds numbers, but sample {words.index[0]!r} has {words.iloc[0]!r}. "
            "Correct or empty that cell, or pass --groups if the values are names of groups."
        )
    # "Male" and "male" are one group, but the genotypes "Aa" and "aa" are two.
    keys = text.str.casefold().mask(text.str.fullmatch(r"(?i)([a-z])/?\1").fillna(False), text)
    spelling = text.groupby(keys).agg(lambda spellings: spellings.mode().iloc[0])
    return keys.map(spelling).astype(object).astype(pd.CategoricalDtype(sorted(spelling, key=_natural)))


def numbers_as_groups(numbers: pd.Series) -> pd.Series:
    return numbers.astype("category").cat.rename_categories(lambda number: f"{number:.12g}")


def _natural(name: str) -> list[object]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def in_order(groups: pd.Series, order: Sequence[str]) -> pd.Series:
    """Only the named groups, as stages in that order."""
    stages = [find(name, groups.cat.categories, f"{groups.name} group") for name in order]
    return groups.cat.set_categories(list(dict.fromkeys(stages)), ordered=True)


def baseline_first(groups: pd.Series, baseline: str | None) -> pd.Series:
    """Put first the group that the others are compared with: the one named, else one that reads as a control."""
    names = list(groups.cat.categories)
    if len(names) > MOST_GROUPS:
        raise LimitError(f"The column {groups.name!r} has {len(names):,} groups; at most {MOST_GROUPS} are compared.")
    if baseline is not None:
        first = find(baseline, names, f"{groups.name} group")
    else:
        controls = (name for name in names if _CONTROL.search(name.casefold().replace("_", " ")))
        first = names[0] if groups.cat.ordered else next(controls, names[0])
    return groups.cat.reorder_categories([first, *(name for name in names if name != first)], ordered=False)
