"""SCCAF-D's choice of cells: reconcile labels by cluster, then keep the cells that a classifier recognises."""

from __future__ import annotations

import numpy as np
import pandas as pd

CELLS_PER_TYPE = 100
TRAINING_CELLS = 500
DECISIVE_SHARE = 0.75
FEWEST_VOTERS = 10


def reconcile(types: np.ndarray, clusters: np.ndarray, studies: np.ndarray) -> np.ndarray:
    """Each cell's type, after those of a cluster on whose type the studies agree have been given that type.

    Studies weigh equally, and at least two must agree. A rare type, or one that leads no cluster, neither gives
    nor takes cells: clusters are too coarse to speak for it.
    """
    tally = np.zeros((clusters.max() + 1, studies.max() + 1, types.max() + 1))
    np.add.at(tally, (clusters, studies, types), 1)
    sizes = tally.sum(2, keepdims=True)
    voting = sizes >= FEWEST_VOTERS
    shares = tally / np.maximum(sizes, 1) * voting
    mean_shares = shares.sum(1) / np.maximum(voting.sum(1), 1)
    leaders = mean_shares.argmax(1)
    backers = (shares[np.arange(len(leaders)), :, leaders] > 0.5).sum(1)
    decided = (mean_shares.max(1) >= DECISIVE_SHARE) & (backers >= 2)

    common = tally.sum((0, 1)) >= 2 * CELLS_PER_TYPE
    movable = common & np.isin(np.arange(len(common)), leaders[voting.any((1, 2))])
    # A study that never uses a type had no say on it.
    heard = np.einsum("cs,st->ct", voting[..., 0], tally.sum(0) > 0, dtype=int) >= 2
    moved = decided[clusters] & movable[leaders[clusters]] & movable[types] & heard[clusters, types]
    return np.where(moved, leaders[clusters], types)


def self_projection(points: np.ndarray, types: np.ndarray, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The type that a logistic regression which never saw a cell gives it (-1 for none), and the log odds of that.

    Each type's cells are halved, and each half is judged by a model of the other.
    """
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(seed)
    turns = np.empty(len(types), int)
    for kind in np.unique(types):
        turns[types == kind] = rng.permutation((types == kind).sum())
    predicted, log_odds = np.full(len(types), -1), np.zeros(len(types))
    for half in (0, 1):
        training, tested = (turns % 2 == half) & (turns < 2 * TRAINING_CELLS), turns % 2 != half
        if len(np.unique(types[training])) < 2 or not tested.any():
            continue
        # Balanced, or a rare type's cells would rarely be recognised.
        model = LogisticRegression(C=0.5, class_weight="balanced", solver="newton-cg", tol=1e-3)
        scores = model.fit(points[training].astype(float), types[training]).decision_function(points[tested])
        scores = np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
        predicted[tested] = model.classes_[scores.argmax(1)]
        # Odds, not probabilities, which round to 1 for the best cells and so cannot rank them.
        scores.sort(axis=1)
        log_odds[tested] = scores[:, -1] - np.logaddexp.reduce(scores[:, :-1], axis=1)
    return predicted, log_odds


def most_confident(
    types: np.ndarray, studies: np.ndarray, clusters: np.ndarray, consistent: np.ndarray, log_odds: np.ndarray
) -> np.ndarray:
    """Marks each type's most confident self-consistent cells; for a type with none, those least like another.

    Studies take turns, and a study's places go to its clusters by their sizes. Otherwise the most extreme study or
    state fills a type, and its quirks pass for the type's own.
    """
    doubt = np.where(consistent, -log_odds, log_odds)
    cells = pd.DataFrame({"type": types, "study": studies, "cluster": clusters, "doubt": doubt})
    cells = cells[consistent | ~np.isin(types, types[consistent])].sort_values("doubt", kind="stable")
    states = cells.groupby(["type", "study", "cluster"])
    cells["quantile"] = (states.cumcount() + 0.5) / states["doubt"].transform("size")
    cells = cells.sort_values("quantile", kind="stable")
    cells = cells.assign(turn=cells.groupby(["type", "study"]).cumcount()).sort_values("turn", kind="stable")
    return np.isin(np.arange(len(types)), cells.groupby("type").head(CELLS_PER_TYPE).index)
