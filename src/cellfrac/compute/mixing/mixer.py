"""Turns a recipe and a catalogue into blocks of mixtures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellfrac.compute.mixing.catalogue import Catalogue
from cellfrac.compute.mixing.draws import LARGEST_SPOT, Draw, TissueDraws, draw_uniformly
from cellfrac.compute.mixing.effects import Effects
from cellfrac.compute.mixing.panel import Panel
from cellfrac.compute.mixing.recipe import Recipe
from cellfrac.compute.mixing.survey import Survey
from cellfrac.storage import genes

TOTAL = 10_000
MIXTURES_A_SHUFFLE = 2048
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
        profiles = survey.profiles[:, survey.genes.get_indexer(mixer.genes)]
        self.known, self.profiles = ~np.isnan(profiles), np.nan_to_num(profiles)
        listed = np.array([survey.genes.isin(study.genes) for study in catalogue.studies], dtype=np.float32)
        self.coverage = (listed @ whole.T / np.maximum(whole.sum(1), 1e-9))[self.draws.study, self.draws.label]
        self.surroundings = (self.draws.compositions @ self.profiles).astype(np.float32)
        log_lengths = np.log(genes.lengths(mixer.genes, catalogue.species) / 2000)
        self.effects = Effects(mixer.recipe, np.nan_to_num(log_lengths).astype(np.float32), panel.measured, rng)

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

        parts = panel.sums(np.arange(len(pools)), pools, starts, lengths)
        parts *= (weights * self.coverage[pools] / whole).astype(np.float32)[:, None]
        gaps = self.profiles[labels] * ~panel.measured[self.draws.study[pools]]
        parts += gaps * (rna / whole).astype(np.float32)[:, None]
        parts *= self.effects.states(len(parts))
        belongs = (mixtures == np.arange(len(studies))[:, None]).astype(np.float32)
        is_bulk = np.bincount(mixtures, lengths) > LARGEST_SPOT
        values = self.effects.measure(belongs @ parts, is_bulk, self.surroundings[studies])

        shares = _by_label(mixtures, labels, rna, len(self.totals))
        measured = np.array([self.known[present].all(0) for present in shares > 0])
        return _finish(values, self.effects.lose_genes(measured), shares)
