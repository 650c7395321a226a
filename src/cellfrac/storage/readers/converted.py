"""A file's rows in the form of a `Dataset`: on the linear scale, with one column for each gene."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from cellfrac.storage.dataset import Matrix, RowSource
from cellfrac.storage.genes import as_text
from cellfrac.storage.scale import Logarithm

_NOT_GENES = (
    r"^(|NA|nan|None|<NA>|-+|\?|__.*|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual"
    r"|not_aligned|alignment_not_unique|(?i:(grand )?totals?:?|sum))$"
)


@dataclass(frozen=True)
class Merger:
    """Sends each column of a file to its gene in `genes`, or nowhere (-1). Columns of one gene are summed."""

    genes: pd.Index
    targets: np.ndarray
    averaged: bool = False

    @classmethod
    def of(cls, names: pd.Index) -> Merger:
        text = as_text(names)
        coded = pc.if_else(pc.match_substring_regex(text, _NOT_GENES), None, text).dictionary_encode()
        genes = pd.Index(coded.dictionary.to_numpy(zero_copy_only=False))
        return cls(genes, coded.indices.fill_null(-1).to_numpy())

    @property
    def repeats(self) -> int:
        return int((self.targets >= 0).sum()) - len(self.genes)

    def apply(self, block: Matrix) -> Matrix:
        if len(self.genes) == len(self.targets):
            return block
        kept = np.flatnonzero(self.targets >= 0)
        shares = 1 / np.bincount(self.targets[kept]).astype(np.float32) if self.averaged else None
        if not isinstance(block, np.ndarray):
            return self._apply_sparse(block, shares)
        # Genes are numbered as they first appear, so a first appearance is a new highest number.
        is_first = np.diff(np.maximum.accumulate(self.targets[kept]), prepend=-1) > 0
        merged, rest = block.take(kept[is_first], axis=1), kept[~is_first]
        while len(rest):
            targets, at = np.unique(self.targets[rest], return_index=True)
            merged[:, targets] += block[:, rest[at]]
            rest = np.delete(rest, at)
        return merged if shares is None else merged * shares

    def _apply_sparse(self, block: Any, shares: np.ndarray | None) -> Matrix:
        from scipy.sparse import csr_matrix

        if (self.targets < 0).any():
            block = block[:, np.flatnonzero(self.targets >= 0)]
        columns = self.targets[self.targets >= 0][block.indices]
        values = block.data.copy() if shares is None else block.data * shares[columns]
        merged = csr_matrix((values, columns, block.indptr.copy()), shape=(block.shape[0], len(self.genes)))
        merged.sum_duplicates()
        return merged


@dataclass(frozen=True)
class Converted:
    """Rows of `source` with the logarithm undone, then genes merged. `whole` rounds, where they were counts."""

    source: RowSource
    merger: Merger
    logarithm: Logarithm | None
    whole: bool

    def __getitem__(self, rows: slice, /) -> Matrix:
        block: Any = self.source[rows]
        if self.logarithm and not isinstance(block, np.ndarray) and self.logarithm.floor != 0:
            block = block.toarray()
        if self.logarithm and isinstance(block, np.ndarray):
            block = self._linear(block, self.logarithm)
        elif self.logarithm:
            block = block.copy()
            block.data = self._linear(block.data, self.logarithm)
        return self.merger.apply(block)

    def _linear(self, values: np.ndarray, logarithm: Logarithm) -> np.ndarray:
        linear = logarithm.undo(values)
        return np.rint(linear, out=linear) if self.whole else linear
