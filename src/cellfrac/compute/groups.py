"""Sums, means and samples of rows, by the number of each row's group."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellfrac.storage.dataset import Matrix, dense

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def membership(groups: np.ndarray, count: int) -> csr_matrix:
    """Groups by rows, 0 or 1, so that a product with it sums each group. A row of group -1 is in none."""
    from scipy.sparse import csr_matrix

    rows = np.flatnonzero(groups >= 0)
    return csr_matrix((np.ones(len(rows), np.float32), (groups[rows], rows)), (count, len(groups)))


def group_means(values: Matrix, groups: np.ndarray, count: int = 0) -> np.ndarray:
    """The mean row of each of at least `count` groups; zeros for a group with no rows."""
    sizes = np.bincount(groups, minlength=count)
    weights = membership(groups, len(sizes))
    weights.data[:] = 1 / np.repeat(sizes, sizes)
    return dense(weights @ values)


def sample_rows(count: int, most: int, seed: int) -> np.ndarray:
    """Up to `most` of `count` positions, ascending."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:most])
