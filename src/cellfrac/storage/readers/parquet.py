"""Parquet tables, with samples as rows or as columns, read some samples at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellfrac.errors import InputError
from cellfrac.storage import files, limits
from cellfrac.storage.dataset import BLOCK_VALUES
from cellfrac.storage.readers.columns import is_annotation, row_facts, side_names
from cellfrac.storage.readers.delimited import to_matrix
from cellfrac.storage.readers.raw import Raw, Request, genes_are_rows
from cellfrac.storage.readers.sources import BAND_VALUES, OnDisk, even_edges

# Each open column holds a page and a dictionary, so only this many are open at once.
_STRIP = 500


def _open(place: str) -> pq.ParquetFile:
    source = files.open_raw(place) if files.is_remote(place) else place
    return pq.ParquetFile(source, pre_buffer=files.is_remote(place), thrift_string_size_limit=2**30)


class _Parquet(OnDisk):
    def __init__(
        self, place: str, file: pq.ParquetFile, columns: np.ndarray, shape: tuple[int, int], edges: np.ndarray | None
    ) -> None:
        super().__init__(place, shape, edges)
        self.columns = columns
        self._file: pq.ParquetFile | None = file

    @property
    def reader(self) -> Any:
        self._file = self._file or _open(self.place)
        return self._file.reader

    def close(self) -> None:
        super().close()
        if self._file:
            self._file.close()
        self._file = None


class SamplesAsColumns(_Parquet):
    def read(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((stop - start, self.shape[1]), np.float32)
        for left in range(start, stop, _STRIP):
            table = self.reader.read_all(self.columns[left : min(left + _STRIP, stop)].tolist())
            for row, column in enumerate(table.columns, left - start):
                block[row] = column.to_numpy()
        return block


class SamplesAsRows(_Parquet):
    """Parquet cannot start inside a row group, so a long one is decoded up to the rows wanted."""

    starts: np.ndarray

    def read(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((stop - start, self.shape[1]), np.float32)
        if stop == start:
            return block
        first, last = np.searchsorted(self.starts, [start, stop - 1], side="right") - 1
        groups = list(range(first, last + 1))
        for left in range(0, self.shape[1], _STRIP):
            top = int(self.starts[first]) - start
            size = min(len(block) - top, BLOCK_VALUES // _STRIP)
            for batch in self.reader.iter_batches(size, groups, self.columns[left : left + _STRIP].tolist()):
                if top + len(batch) > 0:
                    wanted = pa.Table.from_batches([batch.slice(max(0, -top), len(block) - max(0, top))])
                    block[max(0, top) : max(0, top) + len(wanted), left : left + _STRIP] = to_matrix(wanted)
                top += len(batch)
                if top >= len(block):
                    break
        return block


def _band_edges(starts: np.ndarray, genes: int) -> np.ndarray:
    """Row groups, with those that are too long to hold cut evenly."""
    most = max(1, int(1.6 * BAND_VALUES) // genes)
    cuts = [
        even_edges(rows, -(-rows // -(-rows // most)), start)
        for start, rows in zip(starts, np.diff(starts), strict=False)
        if rows
    ]
    return np.unique(np.concatenate(cuts))


def read_parquet(place: str, request: Request) -> Raw:
    if files.is_compressed(place):
        raise InputError(f"{place} is a Parquet file inside a compressed one. Unpack it first.")
    file = _open(place)
    schema = file.schema_arrow
    limits.check(file.metadata.num_rows, "rows", place)
    if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
        raise InputError(f"In {place}, the column {nested[0]!r} holds lists. A table has one number in each field.")
    names = np.array(schema.names, object)
    is_value = np.array([pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in schema.types], bool)
    is_value &= ~np.array([is_annotation(name) for name in names], bool)
    if not is_value.any() or not file.metadata.num_rows:
        raise InputError(f"{place} holds no expression values: it has no rows, or no column of numbers.")
    # pandas writes its index last, and that is what names the rows.
    described = sorted(np.flatnonzero(~is_value).tolist(), key=lambda at: at < np.flatnonzero(is_value)[-1])
    if described:
        table = file.reader.read_all(described)
        annotations = pd.DataFrame({name: table[name].to_numpy() for name in names[described]})
    else:
        annotations = pd.DataFrame({"row": np.arange(file.metadata.num_rows)})
    rows, symbols = side_names(annotations)
    headers, columns = pd.Index(names[is_value]), np.flatnonzero(is_value)
    size = len(rows) * len(headers)
    if genes_are_rows(rows, headers, request):
        by_column = SamplesAsColumns(place, file, columns, (len(headers), len(rows)), None)
        return Raw(by_column, pd.DataFrame(index=headers), rows, symbols, values=size, is_table=True)
    starts = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])
    by_row = SamplesAsRows(place, file, columns, (len(rows), len(headers)), _band_edges(starts, len(headers)))
    by_row.starts = starts
    return Raw(by_row, row_facts(annotations, rows), headers, values=size, is_table=True)
