"""A Poisson fit of shallow mixtures to profiles, for NumPy or CuPy arrays."""

from __future__ import annotations

import numpy as np

from cellfrac.compute.backend import module_of
from cellfrac.compute.least_squares import normal_equations

STEPS = 30
MOMENTUM = 0.88
LONGEST_STRIDE = 3.0
CLUSTERING_ROUNDS = 8


def fit(profiles: np.ndarray, counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """How many of each row's counts come from each type, with `prior` counts added.

    `profiles` is features by types, positive, each column summing to 1. This is expectation-maximisation with
    momentum on the log scale, which needs about a tenth of the plain steps.
    """
    xp = module_of(counts)
    by_type = xp.ascontiguousarray(profiles.T)
    amounts = (counts.sum(axis=1, keepdims=True) + prior.sum()) * (prior / prior.sum())
    stride = xp.ones_like(amounts)
    ratios = xp.empty_like(counts)
    for _ in range(STEPS):
        ahead = amounts * stride
        xp.divide(counts, xp.matmul(ahead, by_type, out=ratios), out=ratios)
        improved = ahead * (ratios @ profiles) + prior
        stride = xp.clip(improved / amounts, 1 / LONGEST_STRIDE, LONGEST_STRIDE) ** MOMENTUM
        amounts = improved
    return amounts


def information(profiles: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Fisher's information on the amounts: rows by types by types."""
    expected = amounts @ profiles.T
    return normal_equations(profiles, expected, 1 / expected)[0]


def group_sums(profiles: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in profiles.T])


def pattern_groups(profiles: np.ndarray, count: int) -> np.ndarray:
    """Each gene's group among at most `count`, by its pattern over the types (k-means on the unit sphere).

    A sum of Poisson counts of one pattern tells as much as the counts themselves, so a fit to groups is as good
    as a fit to genes, and costs the same however many genes there are.
    """
    if len(profiles) <= count:
        return np.arange(len(profiles))
    totals = profiles.sum(axis=1, keepdims=True)
    shapes = np.sqrt(profiles / totals)
    closeness, centres = np.zeros(len(shapes)), []
    for _ in range(count):
        centres.append(shapes[np.argmax((1 - closeness) * np.sqrt(totals[:, 0]))])
        closeness = np.maximum(closeness, shapes @ centres[-1])
    directions = np.array(centres)
    for _ in range(CLUSTERING_ROUNDS):
        groups = np.unique((shapes @ directions.T).argmax(axis=1), return_inverse=True)[1]
        sums = group_sums(profiles, groups)
        directions = np.sqrt(sums / sums.sum(axis=1, keepdims=True))
    return groups
