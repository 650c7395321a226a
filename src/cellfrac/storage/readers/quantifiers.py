"""The conventions of programs that count reads: which column is the sample, and which rows are summaries."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.storage import files
from cellfrac.storage.dataset import Units, dense
from cellfrac.storage.readers.layout import Layout
from cellfrac.storage.readers.raw import Request

# Columns of salmon, kallisto, RSEM, StringTie and the GDC, in order of preference.
_TPM = ("tpm", "tpm_unstranded", "fpkm", "fpkm_unstranded", "rpkm")
_COUNTS = ("numreads", "est_counts", "expected_count", "counts", "count", "raw_count")
_STRANDS = ("unstranded", "stranded_first", "stranded_second")
_GENERIC_FILES = (
    r"^(quant(\.genes)?|abundance)$"
    r"|[._-]*(ReadsPerGene\.out|(genes|isoforms)\.results|rna_seq\.augmented_star_gene_counts)$|(\.htseq)?\.counts?$"
)
# In a stranded library, one strand has at least this share of the reads that the two have between them.
STRANDED_SHARE = 0.8


@dataclass
class Table:
    values: Any
    annotations: pd.DataFrame
    columns: pd.DataFrame
    units: Units | None = None
    from_reads: bool = False
    notes: list[str] = field(default_factory=list)


def interpret(
    values: Any,
    annotations: pd.DataFrame,
    columns: pd.DataFrame,
    layout: Layout,
    lines: list[str],
    request: Request,
    place: str,
) -> Table:
    table = Table(values, annotations, columns)
    first = annotations.iloc[:, 0]
    is_star = first.iloc[:1].eq("N_unmapped").any() and not layout.has_header and len(columns) == 3
    headers = list(_STRANDS) if is_star else [name.lower() for name in columns.index]
    table.from_reads = is_star or bool(first.iloc[-5:].str.startswith("__").any()) or "Strand" in annotations
    if any(re.match(r"!Series_type\s.*by array", line) for line in lines):
        table.units = "array"
    chosen = _one_sample(table, headers, request)
    if chosen is not None:
        table.values, table.columns = dense(values[:, [chosen]]), pd.DataFrame(index=[sample_name(place)])
        table.units, table.from_reads = "tpm" if headers[chosen] in _TPM else None, True
        table.notes += [f"took the {headers[chosen]} column"] * (len(headers) > 1)
    elif not layout.has_header:
        name = sample_name(place)
        table.columns = pd.DataFrame(
            index=[name] if len(columns) == 1 else [f"{name}_{at + 1}" for at in range(len(columns))]
        )
    elif all(name.endswith((".bam", ".sam", ".cram")) for name in headers):
        short = columns.index.str.replace(
            r"^.*/|([._]?Aligned(\.sortedByCoord)?\.out|[._]sorted)?\.(bam|sam|cram)$", "", regex=True
        )
        table.columns = columns.set_axis(short if short.is_unique and all(short) else columns.index)
    elif not all(columns.index):
        table.columns = columns.set_axis(
            [name or f"column {at + 1}" for at, name in zip(layout.value_columns, columns.index, strict=True)]
        )
    return table


def _one_sample(table: Table, headers: list[str], request: Request) -> int | None:
    """The column to take, if the columns are several measures of one sample."""
    if len(headers) > 24 or not set(headers) & {*_TPM, *_COUNTS, *_STRANDS}:
        return None
    normalised = [headers.index(name) for name in _TPM if name in headers]
    counts = [headers.index(name) for name in _COUNTS if name in headers]
    if set(_STRANDS) <= set(headers):
        is_gene = ~table.annotations.iloc[:, 0].str.startswith("N_").to_numpy(bool)
        columns = [headers.index(name) for name in _STRANDS]
        totals = np.nansum(dense(table.values[:, columns])[is_gene], axis=0)
        strand = 1 + int(totals[1:].argmax())
        is_stranded = totals[strand] > max(STRANDED_SHARE * totals[1:].sum(), 0.5 * totals[0])
        counts = [columns[strand if is_stranded else 0]]
    order = counts + normalised if request.units in ("counts", "umi") else normalised + counts
    return order[0] if order else None


def sample_name(place: str) -> str:
    """A one-sample file's name; its folder's, where the program gives every sample's file the same one."""
    return re.sub(_GENERIC_FILES, "", files.stem(place)) or files.base_name(files.parent(place)) or "sample"
