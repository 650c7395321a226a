"""Whether a cell is like the type that it was given. A classifier names its nearest type, however far that is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

FOREIGN_MASS = 0.02  # a type's foreign genes are its weakest, which together hold this much of its RNA
TYPICAL_DEPTH = 1500
DEEPEST = 3000  # deep cells are read as if shallower, so that all platforms meet on one scale
DEPTHS = np.geomspace(1, DEEPEST, 24)
MARKER_FOLD = np.e


@dataclass(frozen=True)
class Likeness:
    """Tables are types by genes, but for `expected`: types by `DEPTHS`."""

    measured: np.ndarray
    foreign: np.ndarray
    common: np.ndarray  # the chance of seeing the gene in a typical cell
    markers: np.ndarray  # the same, times the gene's log fold over most other types
    expected: np.ndarray  # markers seen for each common gene seen

    @classmethod
    def of(cls, profiles: np.ndarray) -> Likeness:
        """`profiles` is types by genes, NaN where a type's level is unknown."""
        measured = ~np.isnan(profiles)
        shares = np.nan_to_num(profiles)
        shares = (shares / np.maximum(shares.sum(1, keepdims=True), 1e-30)).astype(np.float32)
        order = np.argsort(shares, axis=1)
        mass = np.empty_like(shares)
        np.put_along_axis(mass, order, np.take_along_axis(shares, order, axis=1).cumsum(1), axis=1)
        floor = 0.3 / shares.shape[1]
        lower_quartile = np.sort(np.where(measured, shares, np.inf), axis=0)[
            measured.sum(0) // 4, np.arange(len(order.T))
        ]
        folds = (shares + floor) / (np.where(measured.any(0), lower_quartile, 0) + floor)
        common = -np.expm1(-TYPICAL_DEPTH * shares)
        markers = common * np.log(np.maximum(folds / MARKER_FOLD, 1))
        seen = (-np.expm1(-np.float32(depth) * shares) for depth in DEPTHS)
        expected = [_ratio((markers * chance).sum(1), (common * chance).sum(1)) for chance in seen]
        return cls(measured, measured & (mass < FOREIGN_MASS), common, markers, np.column_stack(expected))

    def figures(self, cells: sparse.csr_matrix, types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's share of RNA in genes foreign to its type, and how much it shows of the type's markers."""
        rows = np.repeat(np.arange(len(types)), np.diff(cells.indptr))
        places = types[rows] * cells.shape[1] + cells.indices

        def summed(table: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.bincount(rows, table.ravel()[places] * values, len(types))

        total = summed(self.measured, cells.data)
        depth = np.clip(2 * summed(self.measured, cells.data > 0), 1, DEEPEST)
        seen = np.minimum(cells.data * _ratio(depth, total)[rows], 1)
        expected = self.expected[types, np.abs(np.log(depth[:, None] / DEPTHS)).argmin(1)]
        shown = _ratio(summed(self.markers, seen), summed(self.common, seen))
        return _ratio(summed(self.foreign, cells.data), total), np.where(expected > 0, _ratio(shown, expected), 1)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.maximum(below, 1e-30)
