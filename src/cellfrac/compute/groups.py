"""Sums, means and samples of rows, by group."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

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


def random_places(groups: np.ndarray | pd.Series, rng: np.random.Generator) -> np.ndarray:
    """1, 2, 3 and so on for the rows of each group, in a random order. Groups may be names; NaN for a row with none."""
    return pd.Series(rng.random(len(groups))).groupby(np.asarray(groups)).rank(method="first").to_numpy()


def sample_each(groups: np.ndarray | pd.Series, quota: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of up to `quota` random rows of each group."""
    return random_places(groups, rng) <= quota


def spaced_rows(count: int, most: int) -> np.ndarray:
    """Up to `most` of `count` positions, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def level_for(sizes: np.ndarray, budget: float) -> float:
    """The cap at which `minimum(sizes, cap)` sums to `budget`; the largest size if all fit."""
    ascending = np.sort(np.append(sizes, 0))
    used = np.cumsum(ascending) + ascending * np.arange(len(ascending))[::-1]
    return float(np.interp(budget, used, ascending))
