"""UniCell's label transfer: one sphere for labelled and unlabelled cells, clusters on it, then each lineage again."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from cellfrac.compute import integration, label_votes
from cellfrac.compute.groups import group_means, sample_rows
from cellfrac.compute.label_votes import decide, lineages, marker_genes, tally
from cellfrac.compute.toolkit import Toolkit
from cellfrac.model.autoencoder import SphericalAutoencoder
from cellfrac.model.teachers import Teachers, molecule_levels
from cellfrac.progress import track
from cellfrac.storage.dataset import Dataset

PANEL_GENES = 2000
SAMPLED_CELLS = 20_000
VOTERS = 30
NEIGHBOURS = 10
RESOLUTION = 2.0
FEWEST_CELLS_TO_REFINE = 100
LEAST_CONFIDENCE = 0.5
LEAST_RESEMBLANCE = 0.7
LEAST_MARKER_PRESENCE = 0.3
# Where a study's other cells have labels, these were passed over, often for being of none of its types.
LEAST_MARKER_PRESENCE_IF_PASSED_OVER = 0.5


@dataclass(frozen=True)
class Transfer:
    cells: pd.DataFrame  # label (missing where none is given), confidence, cluster
    clusters: pd.DataFrame  # nearest_type, resemblance, marker_presence, markers
    sphere: np.ndarray  # each cell's place in the first round


@dataclass(frozen=True)
class _Round:
    """What one autoencoder says of the learner's cells that it saw."""

    autoencoder: SphericalAutoencoder
    known_points: np.ndarray
    points: np.ndarray
    clusters: np.ndarray
    votes: np.ndarray


@dataclass(frozen=True)
class _Panel:
    """The learner's and the teachers' cells, log-normalised, on the genes that vary most."""

    genes: np.ndarray
    unknown: sparse.csr_matrix
    known: sparse.csr_matrix
    teachers: Teachers
    toolkit: Toolkit

    def run(self, unknown_rows: np.ndarray, known_rows: np.ndarray) -> _Round:
        teachers, toolkit = self.teachers, self.toolkit
        logged = sparse.vstack([self.known[known_rows], self.unknown[unknown_rows]], format="csr")
        studies = np.concatenate([teachers.studies[known_rows], np.zeros(len(unknown_rows), int)])
        autoencoder = SphericalAutoencoder(logged, studies, teachers.measured[:, self.genes], toolkit).train()
        # On the unit sphere, the nearest by Euclidean distance are the nearest by cosine.
        known_points, points = np.split(autoencoder.embed(logged, studies), [len(known_rows)])
        clusters = np.zeros(len(points), np.int32)
        if len(points) > NEIGHBOURS:
            clusters = integration.leiden_clusters(toolkit.graph(points, NEIGHBOURS), RESOLUTION, toolkit)
        voters = toolkit.nearest(known_points, points, VOTERS)[0]
        votes = tally(teachers.types[known_rows][voters], len(teachers.names))
        # Half a cell's votes are its cluster's, which steadies shallow cells and still lets a clear minority stand.
        votes = (votes + group_means(votes, clusters)[clusters]) / 2
        return _Round(autoencoder, known_points, points, clusters, votes)

    def refine(self, first: _Round) -> tuple[np.ndarray, np.ndarray]:
        """Votes and clusters, after each lineage of several types has had an autoencoder of its own."""
        types = self.teachers.types
        votes, clusters = first.votes.copy(), first.clusters.copy()
        near = self.toolkit.nearest(first.known_points, first.known_points, VOTERS)[0]
        lineage_of = lineages(group_means(tally(types[near], votes.shape[1]), types))
        leaning = group_means(votes @ np.eye(lineage_of.max() + 1)[lineage_of], clusters).argmax(1)[clusters]
        for lineage in np.flatnonzero(np.bincount(lineage_of) > 1):
            rows, kinds = np.flatnonzero(leaning == lineage), lineage_of == lineage
            if len(rows) >= FEWEST_CELLS_TO_REFINE and not kinds.all():
                finer = self.run(rows, np.flatnonzero(kinds[types]))
                # Both rounds have a say within the lineage; doubt about the lineage itself remains.
                shared_out = finer.votes * (votes[rows] @ kinds)[:, None]
                votes[rows] = np.where(kinds, (votes[rows] + shared_out) / 2, votes[rows])
                clusters[rows] = clusters.max() + 1 + finer.clusters
        return votes, integration.largest_first(clusters)


def transfer(learner: Dataset, teachers: Teachers, toolkit: Toolkit) -> Transfer:
    """Labels for the cells of `learner`. Those beyond a bounded sample follow their nearest cell in it."""
    sampled = sample_rows(len(learner), SAMPLED_CELLS, toolkit.seed)
    levels = molecule_levels(learner.take(sampled).rows(), learner)
    logged, known = levels.log1p(), teachers.levels.log1p()
    parts = chain([logged], (known[teachers.studies == study] for study in np.unique(teachers.studies)))
    genes = integration.most_variable((integration.gene_variability(part, toolkit) for part in parts), PANEL_GENES)
    panel = _Panel(genes, logged[:, genes], known[:, genes], teachers, toolkit)
    first = panel.run(np.arange(len(sampled)), np.arange(len(teachers.types)))
    votes, clusters = panel.refine(first)

    names = np.array(teachers.names, object)
    types, confidence = decide(votes, teachers.within)
    leading, _ = decide(group_means(votes, clusters), teachers.within)
    summary = _likeness(levels, clusters, leading, teachers, learner.genes).rename_axis("cluster")
    least = LEAST_MARKER_PRESENCE_IF_PASSED_OVER if (teachers.studies == 0).any() else LEAST_MARKER_PRESENCE
    familiar = (summary["resemblance"] >= LEAST_RESEMBLANCE) & (summary["marker_presence"] >= least)
    given = (confidence > LEAST_CONFIDENCE) & familiar.to_numpy()[clusters]
    summary.insert(0, "nearest_type", names[leading])
    summary["markers"] = [", ".join(markers) for markers in marker_genes(logged, clusters, learner.genes)]
    cells = pd.DataFrame({"label": names[types], "confidence": confidence}).where(pd.Series(given), axis=0)
    cells["cluster"] = clusters

    sphere = first.points
    if len(sampled) < len(learner):
        blocks = track(learner.blocks(), f"Placing {learner.name}", -(-len(learner) // learner.block_rows))
        inputs = (molecule_levels(block, learner)[:, genes].log1p() for _, block in blocks)
        sphere = np.concatenate([first.autoencoder.embed(block, np.zeros(block.shape[0], int)) for block in inputs])
        cells = cells.iloc[toolkit.nearest(first.points, sphere, 1)[0][:, 0]]
    return Transfer(cells.set_axis(learner.obs.index), summary, sphere)


def _likeness(
    levels: sparse.csr_matrix, clusters: np.ndarray, leading: np.ndarray, teachers: Teachers, genes: pd.Index
) -> pd.DataFrame:
    """How like each cluster is to its leading type: over all genes, in the most similar study, and in its markers.

    Every cell has neighbours on the sphere, so only expression itself can show that the corpus lacks its type.
    """
    usable = teachers.measured & ~integration.follows_protocol(genes)
    pairs, places = np.unique(np.column_stack([teachers.studies, teachers.types]), axis=0, return_inverse=True)
    by_study = group_means(teachers.levels, places.ravel())
    # A type's markers come from the learner's own study if that has the type, else from all studies alike.
    own = pairs[:, 0] == 0
    membership = np.eye(len(teachers.names))[pairs[:, 1]].T * (own | ~np.isin(pairs[:, 1], pairs[own, 1]))
    seen = membership @ usable[pairs[:, 0]]
    by_type = membership @ by_study / np.maximum(seen, 1)
    half = pd.Series(clusters).groupby(clusters).cumcount().to_numpy() % 2
    halves = group_means(levels, 2 * clusters + half, 2 * len(leading)).reshape(len(leading), 2, -1)
    rows = []
    for cluster, kind in zip(halves, leading, strict=True):
        alike = max(
            label_votes.resemblance(cluster[:, usable[study]], profile[usable[study]])
            for (study, other), profile in zip(pairs, by_study, strict=True)
            if teachers.within[other, kind]
        )
        unrelated = ~(teachers.within[kind] | teachers.within[:, kind])
        known = (seen[kind] > 0) & (2 * (seen[unrelated] > 0).sum(0) >= unrelated.sum())
        profiles = by_type[:, known]
        rows.append((alike, label_votes.marker_presence(cluster.sum(0)[known], profiles[kind], profiles[unrelated])))
    return pd.DataFrame(rows, columns=["resemblance", "marker_presence"])
