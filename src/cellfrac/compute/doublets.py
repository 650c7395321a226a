"""Scrublet's doublet score (Wolock 2019): how much of a cell's neighbourhood is made of simulated doublets."""

from __future__ import annotations

import numpy as np

from cellfrac.compute.integration import BLOCK_CELLS, Axes
from cellfrac.compute.toolkit import Toolkit
from cellfrac.storage.dataset import Matrix

EXPECTED_RATE = 0.06
SIMULATED_PER_CELL = 2


def doublet_scores(counts: Matrix, axes: Axes, toolkit: Toolkit) -> np.ndarray:
    """For each cell of one study, the probability that it is two cells."""
    cells = counts.shape[0]
    pairs = np.random.default_rng(toolkit.seed).integers(cells, size=(SIMULATED_PER_CELL * cells, 2))
    observed = axes.project(counts)
    simulated = [
        axes.project(counts[block[:, 0]] + counts[block[:, 1]])
        for block in np.split(pairs, range(BLOCK_CELLS, len(pairs), BLOCK_CELLS))
    ]
    wanted = round(np.sqrt(cells) / 2 * (1 + SIMULATED_PER_CELL))
    neighbours = toolkit.nearest(np.concatenate([observed, *simulated]), observed, wanted + 1)[0][:, 1:]
    share = ((neighbours >= cells).sum(1) + 1) / (neighbours.shape[1] + 2)
    doublet = share * EXPECTED_RATE / SIMULATED_PER_CELL
    return doublet / (doublet + (1 - share) * (1 - EXPECTED_RATE))
