"""Nearest neighbours, and the weighted graph that Leiden and UMAP work on. Nothing here needs compiling."""

from __future__ import annotations

import numpy as np
from scipy import sparse

EXACT_POINTS = 20_000
CANDIDATES = 10_000
BUCKET_POINTS = 400
BUCKETS_ASKED = 24


def _exact(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute").fit(points)
    distances, indices = search.kneighbors(queries)
    return indices.astype(np.int32), distances.astype(np.float32)


def nearest(points: np.ndarray, queries: np.ndarray, count: int, *, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `points` of each query's `count` nearest, nearest first, and the distances to them.

    The search is exact up to EXACT_POINTS. Beyond, the points are put in buckets by k-means, and the queries of a
    bucket are compared only with the buckets that lie nearest to most of them, so a query's cost stays bounded.
    """
    if len(points) <= EXACT_POINTS:
        return _exact(points, queries, count)
    from sklearn.cluster import MiniBatchKMeans

    buckets = MiniBatchKMeans(len(points) // BUCKET_POINTS, init="random", n_init=1, max_iter=3, random_state=seed)
    members = _positions_by_value(buckets.fit_predict(points), buckets.n_clusters)
    sizes = np.array([len(rows) for rows in members])
    asked, _ = _exact(buckets.cluster_centers_, queries, BUCKETS_ASKED)
    indices = np.empty((len(queries), count), np.int32)
    distances = np.empty((len(queries), count), np.float32)
    for rows in _positions_by_value(asked[:, 0], len(members)):
        if not len(rows):
            continue
        interest = np.broadcast_to(1 / np.arange(1, asked.shape[1] + 1) ** 2, asked[rows].shape)
        order = np.argsort(-np.bincount(asked[rows].ravel(), interest.ravel(), len(members)), kind="stable")
        searched = order[: np.searchsorted(np.cumsum(sizes[order]), max(CANDIDATES, count)) + 1]
        candidates = np.concatenate([members[bucket] for bucket in searched])
        found, distances[rows] = _exact(points[candidates], queries[rows], count)
        indices[rows] = candidates[found]
    return indices, distances


def _positions_by_value(values: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(values, kind="stable"), np.cumsum(np.bincount(values, minlength=count))[:-1])


def fuzzy_graph(indices: np.ndarray, distances: np.ndarray) -> sparse.csr_matrix:
    """UMAP's symmetric graph (McInnes 2018), from each point's neighbours with the point itself first.

    A point's weights fall off from its nearest neighbour, at the rate that makes them sum to log2(neighbours).
    """
    points, count = indices.shape
    gaps = distances[:, 1:] - distances[:, 1:2]
    # Bisection on the log scale, since distances come in any unit.
    low, high = np.full((2, points, 1), [[[-30.0]], [[30.0]]], np.float32)
    for _ in range(20):
        middle = (low + high) / 2
        weights = np.exp(-gaps * np.exp(-middle))
        too_wide = weights.sum(1, keepdims=True) > np.log2(count)
        low, high = np.where(too_wide, low, middle), np.where(too_wide, middle, high)
    rows = np.repeat(np.arange(points), count - 1)
    # Among identical points, a point need not be its own first neighbour.
    weights[indices[:, 1:] == np.arange(points)[:, None]] = 0
    directed = sparse.csr_matrix((weights.ravel(), (rows, indices[:, 1:].ravel())), shape=(points, points))
    return (directed + directed.T - directed.multiply(directed.T)).tocsr()
