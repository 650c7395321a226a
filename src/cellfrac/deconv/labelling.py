"""From cells' probabilities to their labels: alone, with their neighbours, or by cluster."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellfrac.compute.groups import spaced_rows
from cellfrac.deconv.annotation import UNASSIGNED
from cellfrac.deconv.cell_classifier import Classifier
from cellfrac.progress import track
from cellfrac.storage.dataset import BLOCK_VALUES, Dataset

COMPONENTS = 30
CELLS_FOR_AXES = 3000
CELLS_FOR_LAYOUT = 10_000
LAYOUT_NEIGHBOURS = 15

UNSURE = "no type is likely enough"
NO_CLUSTER = "in no cluster"


@dataclass(frozen=True)
class Calls:
    """`reasons` says why a cell can have no label, or is "". A row that could not be read is NaN in the others."""

    probabilities: np.ndarray
    reasons: np.ndarray
    points: np.ndarray | None  # principal components


def classify(classifier: Classifier, cells: Dataset, *, with_points: bool, seed: int) -> Calls:
    """One pass over the cells, keeping only a few numbers of each."""
    axes = _axes(classifier, cells, seed) if with_points else None
    rows = min(cells.block_rows, BLOCK_VALUES // 4 // classifier.features(cells.rows(0, 1)).shape[1]) or 1
    probabilities, reasons, points = [], [], []
    for _, block in track(cells.blocks(rows), "Labelling", -(-len(cells) // rows)):
        found, why, features = classifier(block, cells.genes)
        probabilities.append(found)
        reasons.append(why)
        if axes is not None:
            points.append(features @ axes)
    return Calls(np.concatenate(probabilities), np.concatenate(reasons), np.concatenate(points) if points else None)


def _axes(classifier: Classifier, cells: Dataset, seed: int) -> np.ndarray | None:
    from sklearn.utils.extmath import randomized_svd

    features = classifier(cells.take(spaced_rows(len(cells), CELLS_FOR_AXES)).rows(), cells.genes)[2]
    features = features[~np.isnan(features[:, 0])]
    if len(features) < 2:
        return None
    count = min(COMPONENTS, *features.shape)
    return randomized_svd(features - features.mean(0), count, n_iter=3, random_state=seed)[2].T


def smoothed(calls: Calls, neighbours: int, rounds: int, seed: int) -> np.ndarray:
    """Each cell's probabilities averaged with its neighbours'. A cell that can have no label takes no part."""
    from scipy.sparse import csr_matrix

    from cellfrac.compute.neighbours import nearest

    probabilities, known = calls.probabilities.copy(), np.flatnonzero(calls.reasons == "")
    if calls.points is None or len(known) < 2:
        return probabilities
    near, _ = nearest(calls.points[known], calls.points[known], neighbours + 1, seed=seed)
    weights = np.full(near.size, 1 / near.shape[1], np.float32)
    mean = csr_matrix((weights, near.ravel(), np.arange(0, near.size + 1, near.shape[1])), (len(known), len(known)))
    for _ in range(rounds):
        probabilities[known] = mean @ probabilities[known]
    return probabilities


def label_cells(probabilities: pd.DataFrame, reasons: np.ndarray, min_confidence: float) -> pd.DataFrame:
    values = np.nan_to_num(probabilities.to_numpy())
    confidence = np.where(reasons == "", values.max(1), np.nan)
    reasons = np.where(confidence < min_confidence, UNSURE, reasons)
    names = np.where(reasons == "", probabilities.columns.to_numpy(object)[values.argmax(1)], UNASSIGNED)
    table = {"label": pd.Categorical(names), "confidence": confidence, "reason": pd.Categorical(reasons)}
    return pd.DataFrame(table, probabilities.index)


def label_clusters(
    probabilities: pd.DataFrame, reasons: np.ndarray, clusters: pd.Series, min_confidence: float
) -> pd.DataFrame:
    """Every cell gets its cluster's label, from the mean over the cells that can have one, if most of them can."""
    codes, names = pd.factorize(clusters)
    known = pd.Series(reasons == "")
    means = probabilities[known.to_numpy()].groupby(codes[known]).mean().reindex(range(-1, len(names)))
    commonest = pd.Series(reasons[~known]).groupby(codes[~known]).agg(lambda found: found.mode().iloc[0])
    why = commonest.reindex(means.index).where(known.groupby(codes).mean() < 0.5, "").to_numpy(object, copy=True)
    why[0] = NO_CLUSTER
    table = label_cells(means, why, min_confidence).loc[codes].set_axis(probabilities.index)
    table = table.assign(**{name: table[name].cat.remove_unused_categories() for name in ("label", "reason")})
    return table.assign(cluster=pd.Categorical(clusters.to_numpy()))


def layout(points: np.ndarray | None, seed: int) -> np.ndarray | None:
    """A UMAP of some of the cells, with each of the others at the mean place of its nearest three."""
    from cellfrac.compute.layout import umap_layout
    from cellfrac.compute.neighbours import fuzzy_graph, nearest

    if points is None or len(sound := np.flatnonzero(~np.isnan(points[:, 0]))) <= LAYOUT_NEIGHBOURS:
        return None
    drawn = sound[spaced_rows(len(sound), CELLS_FOR_LAYOUT)]
    graph = fuzzy_graph(*nearest(points[drawn], points[drawn], LAYOUT_NEIGHBOURS))
    places = np.full((len(points), 2), np.nan, np.float32)
    places[drawn] = umap_layout(graph, points[drawn, :2], min_dist=0.3, seed=seed)
    if len(others := np.setdiff1d(sound, drawn)):
        places[others] = places[drawn[nearest(points[drawn], points[others], 3)[0]]].mean(1)
    return places
