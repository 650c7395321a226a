"""Mixtures with a known answer, for benchmarks: random sums of cells, and squares of a slide."""

from __future__ import annotations

import numpy as np

from cellfrac.storage.dataset import Matrix, dense


def random_compositions(
    rng: np.random.Generator, samples: int, types: int, *, cells: int, present: int | None = None
) -> np.ndarray:
    """Samples by types: `cells` cells, of `present` types each (by default from two to all), in random shares."""
    sizes = rng.integers(2, types + 1, samples) if present is None else np.full(samples, present)
    chosen = rng.random((samples, types)).argsort(1) < np.minimum(sizes, cells)[:, None]
    shares = (1 - rng.random((samples, types))) * chosen
    # A chosen type has at least one cell.
    return chosen + rng.multinomial(cells - chosen.sum(1), shares / shares.sum(1, keepdims=True))


def sum_drawn_cells(rng: np.random.Generator, cells: Matrix, types: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row of `counts`, the sum of that many cells of each type, drawn with replacement."""
    sums = np.zeros((len(counts), cells.shape[1]), np.float32)
    for kind, wanted in enumerate(counts.T):
        own = np.flatnonzero(types == kind)
        draws = rng.multinomial(wanted, np.full(len(own), 1 / len(own))).astype(np.float32)
        sums += dense(draws @ cells[own])
    return sums


def drop_genes(rng: np.random.Generator, values: np.ndarray, share: float) -> np.ndarray:
    """Each value lost with probability `share`."""
    return values * (rng.random(values.shape, np.float32) >= share)


def grid_squares(coordinates: np.ndarray, sections: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """The occupied squares as rows of (section, column, row), and each cell's place among them."""
    steps = np.floor((coordinates[:, :2] - coordinates[:, :2].min(0)) / side).astype(np.int64)
    squares, places = np.unique(np.column_stack([sections, steps]), axis=0, return_inverse=True)
    return squares, places.ravel()
