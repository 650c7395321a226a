"""From the labels of a cell's neighbours to its own, and the checks that keep a foreign cell unlabelled."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cellfrac.compute.groups import group_means
from cellfrac.compute.integration import CELL_TOTAL, follows_protocol

FEWEST_VOTES_TO_NARROW = 0.25
MIXING_WITHIN_A_LINEAGE = 0.1
MARKERS_OF_A_TYPE = 50


def tally(neighbour_types: np.ndarray, type_count: int) -> np.ndarray:
    """Cells by types: each type's share of a cell's neighbours. Nearer ones weigh more, so a rare type can win."""
    votes = np.zeros((len(neighbour_types), type_count), np.float32)
    weights = np.arange(neighbour_types.shape[1], 0, -1)
    for column, weight in zip(neighbour_types.T, weights / weights.sum(), strict=True):
        votes[np.arange(len(votes)), column] += weight
    return votes


def decide(votes: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's type and the confidence in it. `within[a, b]` says that type a is b or a kind of b.

    A vote for a broader type neither supports nor opposes a narrower one. The narrowest type with a majority wins,
    else the type with most votes.
    """
    support = votes @ within.astype(votes.dtype)
    neutral = votes @ (within.T & ~within).astype(votes.dtype)
    confidence = np.minimum(support / np.maximum(1 - neutral, 1e-6), 1)
    has_majority = (confidence > 0.5) & (support >= FEWEST_VOTES_TO_NARROW)
    chosen = np.where(has_majority, 1 + within.sum(1), support).argmax(1)
    return chosen, confidence[np.arange(len(chosen)), chosen]


def lineages(mixing: np.ndarray) -> np.ndarray:
    """Each type's lineage, where `mixing[a, b]` is the share of type a's neighbours that are of type b."""
    return connected_components(mixing >= MIXING_WITHIN_A_LINEAGE, directed=False)[1]


def _logged(profiles: np.ndarray) -> np.ndarray:
    return np.log1p(CELL_TOTAL * profiles / np.maximum(profiles.sum(-1, keepdims=True), 1e-9))


def resemblance(halves: np.ndarray, profile: np.ndarray) -> float:
    """The correlation on the log scale between a cluster and a known type's mean profile.

    `halves` are the mean profiles of two halves of the cluster. Their agreement tells how much of the cluster's
    profile is counting noise, so that a small cluster is not taken for a foreign one (Spearman's correction).
    """
    table = np.vstack([halves, halves.mean(0), profile])
    if (np.ptp(table, axis=1) == 0).any():
        return 0.0
    correlations = np.corrcoef(_logged(table))
    agreement = max(correlations[0, 1], 1 / 3)
    return min(1.0, float(correlations[2, 3] / np.sqrt(2 * agreement / (1 + agreement))))


def marker_presence(cluster: np.ndarray, profile: np.ndarray, others: np.ndarray) -> float:
    """How far a cluster has a type's markers: 0 at the level of the `others` types, 1 at the type's own."""
    if not len(others):
        return 1.0
    usual = np.median(_logged(others), axis=0)
    rise = _logged(profile) - usual
    markers = np.argsort(-rise)[:MARKERS_OF_A_TYPE]
    return float((_logged(cluster) - usual)[markers] @ rise[markers] / max(rise[markers] @ rise[markers], 1e-9))


def marker_genes(logged: sparse.csr_matrix, clusters: np.ndarray, genes: pd.Index, count: int = 10) -> list[list[str]]:
    """For each cluster, the genes that stand highest above the other cells, for their spread within clusters."""
    sizes = np.bincount(clusters)[:, None]
    means = group_means(logged, clusters)
    variances = np.maximum(group_means(logged.power(2), clusters) - means**2, 0)
    others = np.maximum(len(clusters) - sizes, 1)
    rest_means, rest_variances = (((sizes * table).sum(0) - sizes * table) / others for table in (means, variances))
    # The floor keeps out genes that are specific but hardly expressed.
    scores = (means - rest_means) / np.sqrt(variances + rest_variances + 0.5)
    scores[:, follows_protocol(genes)] = 0
    best = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return [genes[top[row[top] > 0]].tolist() for top, row in zip(best, scores, strict=True)]
