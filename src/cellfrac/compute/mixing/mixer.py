"""Turns a recipe and a catalogue into blocks of mixtures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellfrac.compute.mixing import kernel
from cellfrac.compute.mixing.catalogue import Catalogue
from cellfrac.compute.mixing.draws import LARGEST_SPOT, Draw, TissueDraws, draw_uniformly
from cellfrac.compute.mixing.effects import Effects
from cellfrac.compute.mixing.panel import Panel
from cellfrac.compute.mixing.recipe import Recipe
from cellfrac.compute.mixing.survey import Survey, filled
from cellfrac.storage import genes

TOTAL = 10_000
MIXTURES_A_SHUFFLE = 4096
BLOCK = 32  # mixtures at a time: few enough to stay in the processor's cache

Block = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Mixer:
    """`capacity` is the most cells to hold in memory. Recipes by tissue need a `survey`."""

    catalogue: Catalogue
    genes: pd.Index
    recipe: Recipe
    capacity: int
    survey: Survey | None = None

    def blocks(self, count: int, seed: Sequence[int]) -> Iterator[Block]:
        """Expression that sums to TOTAL, with NaN for unmeasured genes, and each label's share of the RNA."""
        rng = np.random.default_rng(seed)
        panel = Panel(self.catalogue, self.genes, self.recipe, self.capacity, rng)
        blender = (_TissueBlender if self.recipe.by_tissue else _UniformBlender)(self, panel, rng)
        for done in range(0, count, MIXTURES_A_SHUFFLE):
            if done:
                panel.shuffle(rng)
            yield from blender.blocks(min(MIXTURES_A_SHUFFLE, count - done))


def _split(draw: Draw) -> Iterator[tuple[slice, Draw]]:
    count = draw.mixtures[-1] + 1
    for first in range(0, count, BLOCK):
        part = slice(*np.searchsorted(draw.mixtures, [first, first + BLOCK]))
        yield slice(first, first + BLOCK), Draw(draw.mixtures[part] - first, draw.pools[part], draw.lengths[part])


def _finish(values: np.ndarray, measured: np.ndarray, rna: np.ndarray) -> Block:
    values *= measured
    values *= TOTAL / np.maximum(values.sum(1, keepdims=True), 1e-20)
    with np.errstate(invalid="ignore"):
        values /= measured  # 0 / 0 marks a gene unmeasured, many times faster than assigning by a mask
    return values, (rna / np.maximum(rna.sum(1, keepdims=True), 1e-20)).astype(np.float32)


def _by_label(mixtures: np.ndarray, labels: np.ndarray, rna: np.ndarray, label_count: int) -> np.ndarray:
    table = np.zeros((mixtures[-1] + 1, label_count))
    np.add.at(table, (mixtures, labels), rna)
    return table


class _UniformBlender:
    """Plain sums. A gene is measured if the study of every cell drawn measured it."""

    def __init__(self, mixer: Mixer, panel: Panel, rng: np.random.Generator) -> None:
        self.mixer, self.panel, self.rng = mixer, panel, rng
        self.labels = panel.pools["label"].to_numpy()
        self.available = mixer.catalogue.cell_counts().sum(0)[self.labels]
        self.gene_lists = np.packbits(panel.measured, axis=1)

    def blocks(self, count: int) -> Iterator[Block]:
        panel = self.panel
        for _, (mixtures, pools, lengths) in _split(draw_uniformly(self.mixer.recipe, self.available, count, self.rng)):
            starts = panel.random_starts(pools, lengths, self.rng)
            drawn = panel.studies_drawn(mixtures, pools, starts, lengths)
            packed = np.array([np.bitwise_and.reduce(self.gene_lists[studies]) for studies in drawn])
            measured = np.unpackbits(packed, axis=1, count=len(self.mixer.genes)).view(bool)
            rna = panel.rna(pools, starts, lengths)
            shares = _by_label(mixtures, self.labels[pools], rna, len(self.mixer.catalogue.terms))
            yield _finish(panel.sums(mixtures, pools, starts, lengths), measured, shares)


class _TissueBlender:
    """Brings pools of different studies to one depth, and fills a study's gaps from other studies of the type."""

    def __init__(self, mixer: Mixer, panel: Panel, rng: np.random.Generator) -> None:
        assert mixer.survey is not None
        survey, catalogue = mixer.survey, mixer.catalogue
        self.recipe, self.panel, self.rng, self.totals = mixer.recipe, panel, rng, survey.totals
        self.draws = TissueDraws(mixer.recipe, catalogue, panel.pools)
        whole = np.nan_to_num(survey.profiles)
        self.profiles = filled(survey.profiles.take(survey.genes.get_indexer(mixer.genes), axis=1))
        self.gaps = (~panel.measured).astype(np.float32)
        listed = np.array([study.genes.get_indexer(survey.genes) >= 0 for study in catalogue.studies], dtype=np.float32)
        self.coverage = (listed @ whole.T / np.maximum(whole.sum(1), 1e-9))[self.draws.study, self.draws.label]
        self.surroundings = (self.draws.compositions @ self.profiles).astype(np.float32)
        traits = np.log([genes.lengths(mixer.genes, catalogue.species), self.profiles.max(0) + 1e-6])
        traits = np.nan_to_num(
            traits - np.nansum(traits, 1, keepdims=True) / np.isfinite(traits).sum(1, keepdims=True).clip(1)
        )
        self.effects = Effects(mixer.recipe, traits.astype(np.float32), panel.measured, rng)

    def blocks(self, count: int) -> Iterator[Block]:
        draw, studies = self.draws.draw(count, self.rng)
        for place, part in _split(draw):
            yield self._blend(part, studies[place])

    def _blend(self, draw: Draw, studies: np.ndarray) -> Block:
        panel, (mixtures, pools, lengths) = self.panel, draw
        labels, starts = self.draws.label[pools], panel.random_starts(pools, lengths, self.rng)
        sizes = self.rng.lognormal(0, self.recipe.size_spread, (len(studies), len(self.totals)))
        if not self.recipe.normalise_cells:
            sizes *= self.totals
        weights = sizes[mixtures, labels] / panel.mean_totals[pools]
        rna = panel.rna(pools, starts, lengths) * weights
        whole = np.maximum(np.bincount(mixtures, rna), 1e-20)[mixtures]

        values = np.zeros((len(studies), self.profiles.shape[1]), dtype=np.float32)
        kernel.blend_windows(
            panel.shuffled,
            (mixtures, pools, starts, lengths),
            (weights * self.coverage[pools] / whole).astype(np.float32),
            ((rna / whole).astype(np.float32), self.profiles, labels, self.gaps, self.draws.study[pools]),
            self.effects.states(len(pools)),
            values,
        )
        is_bulk = np.bincount(mixtures, lengths) > LARGEST_SPOT
        values = self.effects.measure(np.maximum(values, 0), is_bulk, self.surroundings[studies])

        shares = _by_label(mixtures, labels, rna, len(self.totals))
        return _finish(values, self.effects.lose_genes(self.surroundings[studies]), shares)
