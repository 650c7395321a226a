"""Facts about genes named by their current symbols, and matching one list of them to another."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellfrac.errors import InputError
from cellfrac.storage.dataset import Dataset, Species
from cellfrac.storage.gene_table import column, name_keys, positions


def as_text(names: pd.Index) -> pa.Array:
    return pa.array(names.astype(str).to_numpy(object), pa.string(), from_pandas=True).fill_null("")


def _facts(genes: pd.Index, species: Species, name: str) -> pa.Array:
    return column(species, name).take(pc.index_in(as_text(genes), value_set=column(species, "symbol")))


def lengths(genes: pd.Index, species: Species) -> np.ndarray:
    """Each gene's median transcript length in bases; NaN where it is unknown."""
    return _facts(genes, species, "length").to_numpy(zero_copy_only=False).astype(np.float64)


def is_protein_coding(genes: pd.Index, species: Species) -> np.ndarray:
    return _facts(genes, species, "coding").fill_null(False).to_numpy(zero_copy_only=False)


def protein_coding(species: Species) -> pd.Index:
    return pd.Index(column(species, "symbol").filter(column(species, "coding")).to_numpy(zero_copy_only=False))


def translate(genes: pd.Index, source: Species, target: Species) -> pd.Index:
    """The one-to-one orthologs of `genes`, in order. A gene with none keeps its name, so the result is unique too."""
    if source == target:
        return genes
    orthologs = _facts(genes, source, "ortholog")
    names = as_text(genes)
    clashes = pc.is_in(names, value_set=orthologs.drop_null())
    names = pc.if_else(clashes, pc.binary_join_element_wise(names, f"({source})", " "), names)
    return pd.Index(pc.coalesce(orthologs, names).to_numpy(zero_copy_only=False))


def match_genes(wanted: pd.Index, wanted_species: Species, dataset: Dataset, *, minimum: int) -> np.ndarray:
    """Each wanted gene's column in `dataset`, or -1. Fewer than `minimum` matches is an error."""
    ours, theirs = as_text(wanted), as_text(translate(dataset.genes, dataset.species, wanted_species))
    columns = positions(ours, theirs)
    # Genes that the table lacks keep their files' spellings, which may differ.
    missing, free = np.flatnonzero(columns < 0), np.setdiff1d(np.arange(len(theirs)), columns)
    loose = np.append(free, -1)[positions(name_keys(ours.take(missing)), name_keys(theirs.take(free)))]
    columns[missing] = np.where(pd.Index(loose).duplicated(), -1, loose)
    shared = int((columns >= 0).sum())
    if shared < minimum:
        raise InputError(
            f"Too few shared genes: {dataset.name} has {shared:,} of the {len(wanted):,} wanted, and at least "
            f"{minimum:,} are needed. Its genes look like {examples(dataset.genes)}; the wanted ones like "
            f"{examples(wanted)}. For transcripts, probes or another species, give --gene-map, a table of these "
            "names and their genes."
        )
    return columns


def examples(names: pd.Index, count: int = 4) -> str:
    return ", ".join(str(name)[:40] for name in names[:: max(1, len(names) // count)][:count])
