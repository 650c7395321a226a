"""UMAP's layout (McInnes 2018) on the CPU.

umap-learn compiles for most of a minute in every process, and spends its run in `pow`. This kernel is cached, reads
the forces from a table, and releases the GIL, so that layouts run side by side and still repeat exactly.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numba
import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

NEGATIVE_SAMPLES = 5
LARGEST_STEP = np.float32(4)


def curve(min_dist: float) -> tuple[float, float]:
    """The a and b at which 1 / (1 + a d^2b) is nearest to: 1 up to `min_dist`, then exponential decay."""
    from scipy.optimize import curve_fit

    distance = np.linspace(0, 3, 300)
    wanted = np.exp(-np.maximum(distance - min_dist, 0))
    (a, b), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distance, wanted)
    return a, b


def _force_tables(a: float, b: float) -> tuple[np.ndarray, np.ndarray]:
    """Attraction and repulsion, indexed by the top 16 bits of a squared distance as float32."""
    finite = np.arange(0x7F80, dtype=np.uint32) << 16 | 0x8000
    squared = finite.view(np.float32).astype(np.float64)
    attraction = -2 * a * b * squared ** (b - 1) / (1 + a * squared**b)
    repulsion = 2 * b / ((0.001 + squared) * (1 + a * squared**b))
    return attraction.astype(np.float32), repulsion.astype(np.float32)


@numba.njit(inline="always", fastmath=True)
def _force(places: np.ndarray, moved: int, other: int, table: np.ndarray) -> tuple[np.float32, ...]:
    x = places[moved, 0] - places[other, 0]
    y = places[moved, 1] - places[other, 1]
    z = places[moved, 2] - places[other, 2]
    strength = table[np.float32(x * x + y * y + z * z).view(np.uint32) >> 16]
    return (
        min(max(strength * x, -LARGEST_STEP), LARGEST_STEP),
        min(max(strength * y, -LARGEST_STEP), LARGEST_STEP),
        min(max(strength * z, -LARGEST_STEP), LARGEST_STEP),
    )


@numba.njit(cache=True, nogil=True, fastmath=True)
def _epoch(
    places: np.ndarray,
    edges: np.ndarray,
    attraction: np.ndarray,
    repulsion: np.ndarray,
    rate: np.float32,
    strangers: np.ndarray,
) -> None:
    for edge in range(len(edges)):
        head, tail = edges[edge]
        x, y, z = _force(places, head, tail, attraction)
        places[tail, 0] -= rate * x
        places[tail, 1] -= rate * y
        places[tail, 2] -= rate * z
        first = edge * NEGATIVE_SAMPLES % (len(strangers) - NEGATIVE_SAMPLES)
        for draw in range(first, first + NEGATIVE_SAMPLES):
            push = _force(places, head, strangers[draw], repulsion)
            x, y, z = x + push[0], y + push[1], z + push[2]
        places[head, 0] += rate * x
        places[head, 1] += rate * y
        places[head, 2] += rate * z


def umap_layout(graph: csr_matrix, start: np.ndarray, *, min_dist: float, seed: int = 0) -> np.ndarray:
    """Places for the graph's points, in the 2 or 3 dimensions of `start`."""
    rng = np.random.default_rng(seed)
    count, dimensions = start.shape
    epochs = 500 if count <= 10_000 else 200
    # A flat layout is one whose third axis starts at zero: no force ever acts along it.
    places = np.zeros((count, 3), np.float32)
    places[:, :dimensions] = 10 * (start - start.min(0)) / np.maximum(np.ptp(start, axis=0), 1e-9)
    places[:, :dimensions] += rng.normal(0, 1e-4, start.shape)

    # An edge acts once in `period` epochs. Edges of one period take turns, so that an epoch scans no idle edge.
    links = graph.tocoo()
    periods = np.rint(links.data.max() / np.maximum(links.data, 1e-9))
    order = np.argsort(periods, kind="stable")
    edges = np.column_stack([links.row, links.col]).astype(np.uint32)[order]
    groups = np.split(edges, np.searchsorted(periods[order], np.arange(2, epochs + 2)))[:-1]
    turns = [[group[turn::period].copy() for turn in range(period)] for period, group in enumerate(groups, start=1)]

    tables = _force_tables(*curve(min_dist))
    for epoch in range(epochs):
        active = np.concatenate([group[epoch % len(group)] for group in turns])
        strangers = rng.integers(count, size=4 * count + 1001, dtype=np.uint32)
        _epoch(places, active, *tables, np.float32(1 - epoch / epochs), strangers)
    return places[:, :dimensions].copy()
