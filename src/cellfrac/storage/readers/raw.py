"""A matrix as its file has it, and which way round it is."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cellfrac.storage.dataset import Kind, RowSource, Units
from cellfrac.storage.gene_names import count_genes

_GENE_WORD = re.compile(r"gene|symbol|probe|ensembl|entrez|transcript|feature|id_ref", re.IGNORECASE)
_SAMPLE_WORD = re.compile(r"sample|cell|barcode|spot|mix|patient|subject|donor|[ACGT]{12}|GSM\d", re.IGNORECASE)


@dataclass
class Raw:
    """Rows of `obs` by `names`. `symbols` is the file's second name for each gene.

    `values` is how many numbers a source on disk stores. `units` and `kind` are set where the format tells them,
    `from_reads` where a read counter wrote the file, and `is_table` where rows are bulk unless shown otherwise.
    """

    source: RowSource
    obs: pd.DataFrame
    names: pd.Index
    symbols: pd.Index | None = None
    place: str = "a table"
    values: int = 0
    units: Units | None = None
    kind: Kind | None = None
    from_reads: bool = False
    is_table: bool = False
    coordinates: Any = None
    info: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    """The options that bear on which matrix of a file is read."""

    layer: str | None = None
    units: Units | None = None
    gene_map: pd.DataFrame | None = None
    turned: bool = False  # the genes lie along the side that their names and number do not suggest


def genes_are_rows(rows: pd.Index, columns: pd.Index, request: Request, *, otherwise: bool | None = None) -> bool:
    return _seem_rows(rows, columns, request, otherwise) != request.turned


def _seem_rows(rows: pd.Index, columns: pd.Index, request: Request, otherwise: bool | None) -> bool:
    """Genes lie along the side with known gene names; else the side that is worded so; else the longer side."""
    sides = (rows, columns)
    if request.gene_map is not None:
        mapped = [max(side.isin(names).sum() for _, names in request.gene_map.items()) for side in sides]
        if max(mapped) >= 5:
            return mapped[0] >= mapped[1]
    known = [0.0, 0.0]
    for side in sorted((0, 1), key=lambda side: -len(sides[side])):
        # A few samples named C1, C2 and C3 are not complement genes.
        if len(sides[side]) > max(9, *known) and (count := count_genes(sides[side])) >= 10:
            known[side] = count
    if known[0] != known[1]:
        return known[0] > known[1]
    if otherwise is not None:
        return otherwise
    votes = [_wording(side) for side in sides]
    if votes[0] != votes[1]:
        return votes[0] > votes[1]
    if max(map(len, sides)) < 10:
        all_genes = [count_genes(side) > max(1, 0.7 * len(side)) for side in sides]
        if all_genes[0] != all_genes[1]:
            return all_genes[0]
    return len(rows) >= len(columns)


def could_name_genes(names: pd.Index) -> bool:
    return bool(_GENE_WORD.search(str(names.name)) or _wording(names) > 0 or count_genes(names))


def _wording(names: pd.Index) -> int:
    first = [str(name) for name in names[:5]]
    return all(map(_GENE_WORD.match, first)) - all(map(_SAMPLE_WORD.match, first))
