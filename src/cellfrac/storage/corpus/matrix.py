"""A study's values: the entries of a CSR matrix, cell after cell, in a dense one-dimensional TileDB array."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import numpy as np

from cellfrac.errors import InputError
from cellfrac.storage.corpus.tables import read_cells
from cellfrac.storage.store import Store

if TYPE_CHECKING:
    import tiledb
    from scipy.sparse import csr_matrix

TILE = 65_536


def gene_dtype(genes: int) -> np.dtype:
    return np.dtype(np.uint16 if genes <= 2**16 else np.uint32)


def cell_checksums(block: csr_matrix) -> np.ndarray:
    genes, values = block.indices.astype(np.int32, copy=False), block.data
    spans = pairwise(block.indptr.tolist())
    return np.array([zlib.crc32(values[a:b].data, zlib.crc32(genes[a:b].data)) for a, b in spans], dtype=np.uint32)


def write_matrix(url: str, entries: int, genes: int, chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    """Write `entries` in all, from consecutive chunks of gene numbers and values."""
    import tiledb

    context = _context(url)
    filters = tiledb.FilterList([tiledb.ByteShuffleFilter(), tiledb.ZstdFilter(level=1)], ctx=context)
    entry = tiledb.Dim("entry", domain=(0, max(entries, TILE) - 1), tile=TILE, dtype=np.int64, ctx=context)
    attributes = [
        tiledb.Attr(name, dtype=dtype, filters=filters, ctx=context)
        for name, dtype in (("gene", gene_dtype(genes)), ("value", np.float32))
    ]
    try:
        schema = tiledb.ArraySchema(tiledb.Domain(entry, ctx=context), attrs=attributes, ctx=context)
        tiledb.Array.create(url, schema, ctx=context)
        start = 0
        with tiledb.open(url, "w", ctx=context) as array:
            for gene, value in chunks:
                array[start : start + len(gene)] = {"gene": gene, "value": value}
                start += len(gene)
    except tiledb.TileDBError as error:
        raise OSError(f"{url} cannot be written: {error}") from error


@dataclass(frozen=True, eq=False)
class StoredRows:
    """Some cells of a stored study, by their rows there. Each process opens the array for itself."""

    store: Store
    folder: str
    genes: int
    rows: np.ndarray

    def __getitem__(self, rows: slice, /) -> csr_matrix:
        return self.read(self.rows[rows])

    def read(self, rows: np.ndarray) -> csr_matrix:
        from scipy.sparse import csr_matrix

        if not len(rows):
            return csr_matrix((0, self.genes), dtype=np.float32)
        if (np.diff(rows) <= 0).any():
            ascending, places = np.unique(rows, return_inverse=True)
            return self.read(ascending)[places]
        pointers = _pointers(self.store, self.folder)
        starts, stops = pointers[rows], pointers[rows + 1]
        gene, value = self._entries(starts[stops > starts], stops[stops > starts])
        indptr = np.concatenate([[0], np.cumsum(stops - starts)])
        return csr_matrix((value, gene.astype(np.int32), indptr), shape=(len(rows), self.genes))

    def _entries(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        import tiledb

        if not len(starts):
            return np.empty(0, np.int32), np.empty(0, np.float32)
        gaps = np.flatnonzero(starts[1:] != stops[:-1])
        firsts, lasts = starts[np.r_[0, gaps + 1]].tolist(), (stops[np.r_[gaps, -1]] - 1).tolist()
        url = self.store.url(f"{self.folder}/matrix")
        try:
            found = _open(url).multi_index[[slice(*span) for span in zip(firsts, lasts, strict=True)]]
        except tiledb.TileDBError as error:
            raise InputError(f"{url} cannot be read; run `cellfrac corpus verify`. {error}") from error
        # TileDB fills what is missing from a dense array with NaN, and says nothing.
        if np.isnan(found["value"]).any():
            raise InputError(f"{url} has lost values; run `cellfrac corpus verify`.")
        return found["gene"], found["value"]


def forget_open_arrays() -> None:
    _open.cache_clear()
    _pointers.cache_clear()


@lru_cache(maxsize=1024)
def _pointers(store: Store, folder: str) -> np.ndarray:
    lengths = read_cells(store, folder, ["detected_genes"])["detected_genes"].to_numpy()
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


@lru_cache(maxsize=1024)
def _open(url: str) -> tiledb.Array:
    import tiledb

    return tiledb.open(url, ctx=_context(url))


def _context(url: str) -> tiledb.Ctx:
    settings = {}
    if url.startswith("s3://"):
        if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
            settings["vfs.s3.region"] = region
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            address = urlsplit(endpoint)
            settings["vfs.s3.endpoint_override"] = address.netloc
            settings["vfs.s3.scheme"] = address.scheme
            settings["vfs.s3.use_virtual_addressing"] = "false"
    return _shared_context(tuple(settings.items()))


@lru_cache
def _shared_context(settings: tuple[tuple[str, str], ...]) -> tiledb.Ctx:
    import tiledb

    return tiledb.Ctx(tiledb.Config(dict(settings)))
