"""The one form that all expression data takes once it has been read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Matrix: TypeAlias = "np.ndarray | csr_matrix"
Kind = Literal["bulk", "spots", "cells"]
Species = Literal["human", "mouse"]
# counts: reads, which grow with gene length. umi: counts that do not.
# cpm and tpm: the same two, rescaled so that depth is lost. array: intensities.
Units = Literal["counts", "umi", "cpm", "tpm", "array"]

BLOCK_VALUES = 16_000_000


class RowSource(Protocol):
    """Rows in memory or on disk. It pickles, so that a Dask worker can read its own rows."""

    def __getitem__(self, rows: slice, /) -> Matrix: ...


@dataclass(frozen=True)
class Dataset:
    """Samples, spots or cells by genes: float32, on the linear scale, dense or CSR.

    `genes` are unique: current symbols of `species` where known, else as the file named them. A gene that is
    not listed was not measured. For cells, `obs` has `label` (missing where a cell has none) and `donor`.
    `notes` say what was assumed in reading, a line each.
    """

    name: str
    source: RowSource
    obs: pd.DataFrame
    genes: pd.Index
    units: Units
    kind: Kind
    species: Species = "human"
    coordinates: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    info: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.obs)

    @property
    def block_rows(self) -> int:
        return max(1, BLOCK_VALUES // max(1, len(self.genes)))

    def rows(self, start: int = 0, stop: int | None = None) -> Matrix:
        return self.source[start : len(self) if stop is None else min(stop, len(self))]

    def blocks(self, size: int | None = None) -> Iterator[tuple[slice, Matrix]]:
        """All rows in order, a block at a time, each with its place."""
        size = size or self.block_rows
        for start in range(0, len(self), size):
            stop = min(start + size, len(self))
            yield slice(start, stop), self.source[start:stop]

    def take(self, rows: np.ndarray) -> Dataset:
        """The rows at these ascending positions, held in memory."""
        parts = []
        for block in np.unique(rows // self.block_rows) * self.block_rows:
            inside = rows[np.searchsorted(rows, block) : np.searchsorted(rows, block + self.block_rows)]
            parts.append(self.rows(block, block + self.block_rows)[inside - block])
        coordinates = None if self.coordinates is None else self.coordinates[rows]
        source = stack(parts or [self.rows(0, 0)])
        return replace(self, source=source, obs=self.obs.iloc[rows], coordinates=coordinates)


def dense(block: Matrix) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def stack(blocks: list[Matrix]) -> Matrix:
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy.sparse import vstack

    return vstack(blocks, format="csr")
