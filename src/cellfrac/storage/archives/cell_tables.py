"""Joining an archive's tables of cells and samples to a matrix, and finding labels and donors in them."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage import files
from cellfrac.storage.archives.entry import Entry
from cellfrac.storage.archives.pairing import closest, sample_accession, similarity
from cellfrac.storage.readers.cell_facts import evident_labels, with_labels, with_metadata

_BARCODE = r"([ACGT]{12,})"
_SAMPLE_FACTS = {
    "tissue": ("tissue", "tissue type", "organ", "source name"),
    "disease": ("disease", "disease state", "diagnosis"),
    "donor": ("donor", "donor id", "patient", "patient id", "individual", "subject", "subject id"),
}


def read_sample_facts(paths: Iterable[Path]) -> dict[str, dict[str, str]]:
    """Each GEO sample's tissue, disease and donor, from the headers of a series' matrix files."""
    stated: dict[str, dict[str, str]] = {}
    for path in paths:
        with files.open_bytes(str(path)) as content:
            lines = (line for line in io.TextIOWrapper(content, "utf-8", "replace") if line.startswith("!Sample_"))
            rows = list(csv.reader(lines, delimiter="\t"))
        samples = next((row[1:] for row in rows if row[0] == "!Sample_geo_accession"), [])
        for field, *values in rows:
            prefix = {"!Sample_characteristics_ch1": "", "!Sample_source_name_ch1": "source name:"}.get(field)
            for sample, value in zip(samples, values if prefix is not None else [], strict=False):
                name, _, text = f"{prefix}{value}".partition(":")
                stated.setdefault(sample, {})[name.strip().lower()] = text.strip()
    return {
        sample: {fact: facts[name] for fact, names in _SAMPLE_FACTS.items() for name in names[::-1] if facts.get(name)}
        for sample, facts in stated.items()
    }


def with_tables(
    obs: pd.DataFrame, matrix: str, tables: Mapping[str, pd.DataFrame], matrices: list[str]
) -> tuple[pd.DataFrame, set[str]]:
    """`obs` with the columns of every table that lists its cells, and those tables' names."""
    used = set()
    for name in sorted(tables, key=lambda name: similarity(name, matrix)):
        # Samples share barcodes, so a table that is named for another sample is not for this one.
        owners = closest(name, matrices)
        if matrix not in owners and (len(owners) <= 1 or sample_accession(name)):
            continue
        try:
            rows = _rows_of_sample(tables[name], obs.index, matrix)
            joined = with_metadata(obs, rows.assign(_listed=1.0), matrix)[0]
        except InputError:
            continue
        # Any two 10x runs share a few barcodes by chance.
        if joined.pop("_listed").count() >= min(len(obs), len(rows)) / 2:
            obs = joined
            used.add(name)
    return obs, used


def _rows_of_sample(table: pd.DataFrame, cells: pd.Index, matrix: str) -> pd.DataFrame:
    """Of a table whose ids are barcodes marked with their samples, the rows of the one sample that `cells` are."""
    ours = pd.Series(cells.astype(str))
    if ours.str.replace(_BARCODE, "", regex=True).nunique() > 1:
        return table
    texts = (column.astype(str) for _, column in table.items())
    ids = next((text for text in texts if text.head(20).str.count(_BARCODE).all()), None)
    if ids is None or (marks := ids.str.replace(_BARCODE, " ", regex=True)).nunique() == 1:
        return table
    found = ids.str.extract(_BARCODE, expand=False).isin(ours.str.extract(_BARCODE, expand=False))
    shares = found.groupby(marks).mean()
    likely = list(shares.index[shares > 0.5])
    # An unfiltered matrix holds every barcode of every sample, and then only names can tell.
    chosen = likely if len(likely) == 1 else closest(matrix, [mark for mark in likely if similarity(mark, matrix) > 0])
    if len(chosen) != 1:
        raise InputError("The table's rows cannot be told apart by sample.")
    return table[marks == chosen[0]]


def with_labels_and_donors(
    obs: pd.DataFrame, entry: Entry, label_key: str | None, sample: str
) -> tuple[pd.DataFrame, str | None]:
    """`obs` with `label`, `donor` and any stated `tissue` and `disease`, and the column that gave the labels."""

    def stated(fact: str) -> list[str]:
        return [name for name in entry.columns.get(fact, ()) if name in obs and obs[name].notna().any()]

    for fact in ("tissue", "disease"):
        if columns := stated(fact) or [name for name in obs if str(name).lower() == fact and not entry.columns]:
            obs = obs.assign(**{fact: obs[columns[0]]})
    # Authors name the column in many ways, and a column of cluster numbers is no label.
    named = [name for name in obs if "celltype" in "".join(filter(str.isalpha, str(name).lower()))]
    candidates = [label_key, *stated("label"), evident_labels(obs), *named]
    column = next((name for name in candidates if name in obs and _holds_names(obs[name])), None)
    labels = obs[column].astype(object) if column else pd.Series(None, obs.index, object)
    labels = labels.map(entry.long_labels).fillna(labels) if entry.long_labels else labels
    labelled, _ = with_labels(
        obs.assign(label=labels),
        label_key="label",
        donor_key=next(iter(stated("donor")), None),
        required=False,
        study=sample,
        place=sample,
    )
    return labelled, column


def _holds_names(column: pd.Series) -> bool:
    values = pd.Series(column.dropna().unique()).astype(str)
    return not values.str.fullmatch(r"(?i)(c|cluster)?[ _]?[\d.]+").all()
