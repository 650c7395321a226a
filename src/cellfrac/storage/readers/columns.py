"""What a table's columns are: samples, names of genes, or other annotation."""

from __future__ import annotations

import re
import string
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage.gene_names import count_genes
from cellfrac.storage.genes import examples
from cellfrac.storage.readers.raw import Raw, Request, could_name_genes, genes_are_rows
from cellfrac.storage.text_fields import is_number, is_total

_ANNOTATION = re.compile(
    r"(gene|transcript|tx|feature|exon|probe|ensembl|entrez|ncbi|hgnc|hugo|mgi|effective|eff)*"
    r"(ids?|names?|symbols?|lengths?|width|(bio)?type|description|version|start|end|stop)?(position|bp)?"
    r"|chr|chrom|chromosome(name)?|seqnames?|strand|locus|percent(age)?(gene)?gc(content)?|gc(content)?|index|indexlevel\d|unnamed\d+|row(names?|number)?"
    r"|basemean|log2?(fc|foldchange|cpm)|lfcse|pvalue|padj|fdr|adjpval|aveexpr|mean|average|(grand|sub)?totals?|sum"
    r"|nnuclei|ncells|(sample|cell|patient|subject|donor|spot)(ids?|names?)?|barcode|celltype|label|cluster|batch|age"
)
_MAY_BE_SAMPLE = re.compile(r"sample|cell|patient|subject|donor|spot|cluster|batch|age|mean|average|total|sum", re.I)
_GENES_THAT_READ_AS_WORDS = frozenset(("GC", "Gc", "IDS", "Ids", "ids"))
_PUNCTUATION = str.maketrans("", "", string.punctuation + " ")


def is_annotation(name: str) -> bool:
    """Whether a column of this name describes its rows, even if it holds numbers."""
    plain = name.lower().translate(_PUNCTUATION)
    return name not in _GENES_THAT_READ_AS_WORDS and bool(
        _ANNOTATION.fullmatch(plain) if plain else not name.strip("_ ")
    )


def side_names(annotations: pd.DataFrame) -> tuple[pd.Index, pd.Index | None]:
    """The names of a table's rows, and second names if they are genes with both ids and symbols."""
    columns = [pd.Index(np.asarray(values), name=name) for name, values in annotations.items()]
    named = [names for names in columns if not _only_counts_rows(names)] or columns
    if len(named) == 1:
        return named[0], None
    scores = [count_genes(names) * _variety(names) * _may_be_genes(names) for names in named]
    if max(scores) < min(10, 0.5 * len(annotations)):
        return next((names for names in named if _variety(names) > 0.9), named[0]), None
    genes = [names for names, score in zip(named, scores, strict=True) if score > 0.25 * max(scores)]
    genes.sort(key=_preference)
    return genes[0], genes[1] if len(genes) > 1 else None


def _preference(names: pd.Index) -> int:
    """Ensembl gene ids outlast symbols; numbers and transcripts come last."""
    first = pd.Series(names[:: max(1, len(names) // 50)].astype(str))
    if first.str.contains(r"ENS[A-Z]*G\d").mean() > 0.5:
        return 0
    return (
        3
        if first.str.match(r"ENS[A-Z]*T\d|[NX][MR]_|ILMN_|.*_at$").mean() > 0.5
        else 1 + int(first.str.isdigit().mean() > 0.5)
    )


def _may_be_genes(names: pd.Index) -> bool:
    return not re.search("length|width|start|end$|stop|chr|mean|total", str(names.name), re.IGNORECASE)


def _variety(names: pd.Index) -> float:
    sample = names[:: max(1, len(names) // 500)]
    return sample.nunique() / max(1, len(sample))


def _only_counts_rows(names: pd.Index) -> bool:
    first = [str(name) for name in names[:20]]
    return first in ([str(number + start) for number in range(len(first))] for start in (0, 1))


def oriented(values: Any, annotations: pd.DataFrame, columns: pd.DataFrame, request: Request, place: str) -> Raw:
    """A table held in memory, turned so that its rows are samples. `columns` is indexed by the header's names."""
    if not values.shape[0] or not values.shape[1]:
        raise InputError(
            f"{place} holds no expression values: it has no {'rows' if not values.shape[0] else 'column of numbers'}."
        )
    names, symbols = side_names(annotations)
    is_mostly_text = annotations.shape[1] > 2 and request.gene_map is None
    if is_mostly_text and not any(map(could_name_genes, (names, columns.index))):
        raise InputError(
            f"{place} names no genes: its rows are like {examples(names, 2)} and its columns like "
            f"{examples(columns.index, 2)}. A table about cells goes in --metadata; probes need --gene-map."
        )
    if genes_are_rows(names, columns.index, request):
        turned = np.ascontiguousarray(values.T) if isinstance(values, np.ndarray) else values.T.tocsr()
        return Raw(turned, columns, names, symbols, is_table=True, notes=_doubtful_annotation(annotations, names))
    if is_total(str(names[-1])):
        values, annotations, names = values[:-1], annotations.iloc[:-1], names[:-1]
    values = np.ascontiguousarray(values) if isinstance(values, np.ndarray) else values
    return Raw(values, row_facts(annotations, names), columns.index, is_table=True)


def _doubtful_annotation(annotations: pd.DataFrame, genes: pd.Index) -> list[str]:
    """A note for each column of numbers that was set aside for its name alone, though it could be a sample."""
    return [
        f"left out the column {name!r} (rename it if it is a sample or a cell type)"
        for name, values in annotations.items()
        if name != genes.name and _MAY_BE_SAMPLE.fullmatch(str(name)) and is_number(str(values.iloc[0]))
    ]


def row_facts(annotations: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """The annotation columns of a table whose rows are samples."""
    obs = annotations.loc[:, ~annotations.columns.duplicated() & (annotations.columns != names.name)]
    obs = obs.set_axis(names.rename(None))
    counted = {name: pd.to_numeric(obs[name], errors="coerce") for name in ("n_nuclei", "n_cells") if name in obs}
    return obs.assign(**counted)


def read_frame(frame: pd.DataFrame, request: Request, place: str) -> Raw:
    if isinstance(frame.columns, pd.MultiIndex):
        raise InputError("The DataFrame's columns have several levels. Keep the one with the samples' or genes' names.")
    headers = frame.columns.astype(str)
    numeric = np.array([pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes], bool)
    frame = frame.copy(deep=False)
    for at in np.flatnonzero(~numeric):
        column = frame.iloc[:, at]
        if (
            is_annotation(headers[at])
            or pd.to_numeric(column.iloc[:200].astype(object), errors="coerce").notna().mean() < 0.5
        ):
            continue
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if (bad := numbers.isna() & column.notna()).any():
            raise InputError(
                f"In {place}, column {headers[at]!r} has {column[bad].iloc[0]!r} at {bad.idxmax()!r}, "
                "which is not a number."
            )
        frame.isetitem(at, numbers)
        numeric[at] = True
    numeric &= ~np.array([is_annotation(name) for name in headers], bool) | (numeric.sum() == 1)
    annotations = frame.iloc[:, ~numeric].reset_index(allow_duplicates=True)
    numbers = frame if numeric.all() else frame.iloc[:, numeric]
    if numeric.any() and all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in numbers.dtypes):
        values = numbers.sparse.to_coo().tocsr().astype(np.float32)
    else:
        values = np.ascontiguousarray(numbers.to_numpy(np.float32, na_value=np.nan))
    return oriented(values, annotations, pd.DataFrame(index=headers[numeric]), request, place)
