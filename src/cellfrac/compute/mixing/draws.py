"""How many cells each mixture takes from which pools."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellfrac.compute.mixing.catalogue import Catalogue
from cellfrac.compute.mixing.recipe import Recipe
from cellfrac.compute.mixing.survey import evidence

LARGEST_SPOT = 30
STATES = 2  # pools that a type's cells are split between


class Draw(NamedTuple):
    """One entry for each window of cells, sorted by mixture."""

    mixtures: np.ndarray
    pools: np.ndarray
    lengths: np.ndarray


def log_uniform(low: float, high: float, size: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_uniformly(recipe: Recipe, available: np.ndarray, count: int, rng: np.random.Generator) -> Draw:
    """UniCell's draw. A type gives at most the `available` cells that the corpus has of it."""
    cells = rng.integers(*recipe.cells, count, endpoint=True)
    fewest, most = (min(number, len(available)) for number in recipe.types)
    types = rng.integers(fewest, most, (count, 1), endpoint=True)
    chosen = rng.permuted(np.tile(np.arange(len(available)), (count, 1)), axis=1) < types
    ratios = (1 - rng.random(chosen.shape)) * chosen
    lengths = np.minimum(rng.multinomial(cells, ratios / ratios.sum(1, keepdims=True)), available)
    mixtures, pools = (np.ascontiguousarray(axis) for axis in np.nonzero(lengths))
    return Draw(mixtures, pools, lengths[mixtures, pools])


class TissueDraws:
    """Each mixture starts from one donor of one study, and varies that study's composition widely."""

    def __init__(self, recipe: Recipe, catalogue: Catalogue, pools: pd.DataFrame) -> None:
        self.recipe = recipe
        self.label, self.study, self.donor = (pools[name].to_numpy() for name in ("label", "study", "donor"))
        self.tissues = pd.factorize(np.array([study.tissue for study in catalogue.studies]))[0]
        in_group = pools["cells"] / pools.groupby("group")["cells"].transform("sum")
        self.weight = in_group.to_numpy() * evidence(catalogue.column("cells"))[pools["group"]]

        counts = catalogue.cell_counts()
        self.present = np.isin(np.arange(counts.shape[1]), self.label)
        study_weight = np.sqrt(counts.sum(1))
        self.anchor_chance = self.weight * study_weight[self.study] / np.bincount(self.study, self.weight)[self.study]
        own = counts / counts.sum(1, keepdims=True)
        kin = (self.tissues[:, None] == self.tissues) * study_weight
        # A study's own types, and a little of those that other studies found in the tissue.
        self.compositions = (0.75 * own + 0.25 * kin @ own / kin.sum(1, keepdims=True)) * self.present

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Draw, np.ndarray]:
        """The windows, and each mixture's study."""
        anchors = rng.choice(len(self.label), count, p=self.anchor_chance / self.anchor_chance.sum())
        cells = self._cell_numbers(count, rng)
        by_label = rng.multinomial(cells, self._shares(anchors, cells, rng))
        mixtures, labels = np.nonzero(by_label)
        lengths = rng.multinomial(by_label[mixtures, labels], rng.dirichlet(np.ones(STATES), len(labels))).ravel()
        mixtures, labels = (np.repeat(column, STATES)[lengths > 0] for column in (mixtures, labels))
        loyal = rng.random(count) < self.recipe.one_donor
        pools = self._pools(labels, anchors[mixtures], loyal[mixtures], rng)
        return Draw(mixtures, pools, lengths[lengths > 0]), self.study[anchors]

    def _cell_numbers(self, count: int, rng: np.random.Generator) -> np.ndarray:
        recipe, kind = self.recipe, rng.random(count)
        small = np.where(kind < recipe.single_cells, 1, log_uniform(2, LARGEST_SPOT + 1, count, rng))
        cells = np.where(kind < recipe.single_cells + recipe.spots, small, log_uniform(*recipe.cells, count, rng))
        return cells.astype(np.int64)

    def _shares(self, anchors: np.ndarray, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        base = self.compositions[self.study[anchors]]
        # From the study's own composition to nearly equal shares, and from close to that to one type alone.
        flatness = np.where(cells[:, None] == 1, 0.5, np.minimum(1, rng.uniform(0.2, 1.4, (len(base), 1))))
        evenness = log_uniform(0.15, 6, (len(base), 1), rng)
        shares = base**flatness * (rng.gamma(evenness, size=base.shape) + 1e-12)
        shares /= shares.sum(1, keepdims=True)
        visited = np.flatnonzero(rng.random(len(base)) < self.recipe.strangers)
        for _ in range(2):
            shares[visited, rng.choice(np.flatnonzero(self.present), len(visited))] += log_uniform(
                0.01, 1, len(visited), rng
            )
        return shares / shares.sum(1, keepdims=True)

    def _pools(
        self, labels: np.ndarray, anchors: np.ndarray, loyal: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """For each label a pool: mostly of the anchor's tissue, and of its donor or study where `loyal`."""
        chosen = np.empty(len(labels), dtype=np.int64)
        for label in np.unique(labels):
            asking, offered = np.flatnonzero(labels == label), np.flatnonzero(self.label == label)
            anchor = anchors[asking, None]
            same_tissue = self.tissues[self.study[anchor]] == self.tissues[self.study[offered]]
            same_study = loyal[asking, None] & (self.study[anchor] == self.study[offered])
            same_donor = same_study & (self.donor[anchor] == self.donor[offered])
            odds = np.log(self.weight[offered]) + 2 * same_tissue + 8 * same_study + 8 * same_donor
            chosen[asking] = offered[np.argmax(odds + rng.gumbel(size=odds.shape), axis=1)]
        return chosen
