"""The bundled table of human and mouse genes, read a column at a time and searched in bulk."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cellfrac.storage.dataset import Species

DATA = Path(__file__).with_name("data")


@cache
def column(species: Species, name: str) -> pa.Array:
    """One of symbol, coding, length, ortholog, and the lists ensembl, entrez, previous and aliases."""
    with pq.ParquetFile(DATA / f"genes_{species}.parquet") as file:
        return file.read([name], use_threads=False)[name].combine_chunks()


def name_keys(names: pa.Array) -> pa.Array:
    """Names without the differences that spreadsheets, R and Seurat bring: letter case, and . or _ for -."""
    return pc.replace_substring(pc.replace_substring(pc.ascii_upper(names), ".", "-"), "_", "-")


def positions(wanted: pa.Array, among: pa.Array) -> np.ndarray:
    """Where each wanted value first stands, or -1."""
    return pc.index_in(wanted, value_set=among, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)


@cache
def symbol_keys(species: Species) -> pa.Array:
    return name_keys(column(species, "symbol"))


def rows_listing(values: pa.Array, species: Species, name: str) -> np.ndarray:
    """The row whose list column `name` holds each value, or -1."""
    lists = column(species, name)
    return np.append(pc.list_parent_indices(lists).to_numpy(), -1)[positions(values, lists.flatten())]
