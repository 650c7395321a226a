"""Spots borrow from the spots around them, as far as their own counts leave them in doubt."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from cellfrac.deconv.contract import Estimate

NEIGHBOURS = 6
MOST_BORROWED = 0.7
NOISE_PER_COUNT = 5.0  # a spot's squared error times its counts: 1 for perfect markers, more for real ones


def borrow_from_neighbours(coordinates: np.ndarray, whole: Estimate) -> Estimate:
    from scipy.spatial import KDTree

    solved = np.flatnonzero(np.isfinite(whole.fractions[:, 0]) & np.isfinite(coordinates).all(axis=1))
    if len(solved) <= NEIGHBOURS:
        return whole
    nearest = solved[KDTree(coordinates[solved]).query(coordinates[solved], NEIGHBOURS + 1, workers=-1)[1][:, 1:]]

    def step_to_neighbours(table: Any) -> np.ndarray:
        return sum(table[column] for column in nearest.T) / NEIGHBOURS - table[solved]

    step = step_to_neighbours(whole.fractions)
    noise = NOISE_PER_COUNT / (whole.figures["informative_counts"][solved, None] + 1)
    # Noise over all of the difference from the neighbours: a spot that truly differs, at a border, keeps its own.
    distance = (step**2).sum(axis=1, keepdims=True)
    weight = MOST_BORROWED * noise / np.maximum((distance + distance.mean()) / 2, noise + 1e-12)

    def moved(table: Any, towards: np.ndarray) -> np.ndarray:
        table = table.copy()
        table[solved] = np.clip(table[solved] + weight * towards, 0, 1)
        return table

    return replace(
        whole,
        fractions=moved(whole.fractions, step),
        rna_fractions=moved(whole.rna_fractions, step_to_neighbours(whole.rna_fractions)),
        lower=moved(whole.lower, step),
        upper=moved(whole.upper, step),
    )
