"""What measuring does to a mixture. None of it changes the true shares."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cellfrac.compute.mixing.draws import log_uniform
from cellfrac.compute.mixing.recipe import Recipe

NOISE_BANK = 1 << 18


class Effects:
    """Rows are mixtures, as shares of all their RNA on the chosen genes."""

    def __init__(self, recipe: Recipe, traits: np.ndarray, gene_lists: np.ndarray, rng: np.random.Generator) -> None:
        """`traits` has a row for the genes' log lengths and one for their log levels, each centred."""
        self.recipe, self.traits, self.gene_lists, self.rng = recipe, traits, gene_lists, rng
        # Rows of noise are windows of one long draw: many times cheaper than a fresh number for each gene.
        size, width = NOISE_BANK + traits.shape[1], traits.shape[1]
        heavy_tailed = (rng.standard_t(6, size).clip(-5, 5) / np.sqrt(1.5)).astype(np.float32)
        self._noise = sliding_window_view(heavy_tailed, width)
        self._uniform = sliding_window_view(rng.random(size, dtype=np.float32), width)
        states = np.exp(recipe.state_spread * heavy_tailed)
        self._states = states / states.mean()

    def _rows(self, bank: np.ndarray, count: int) -> np.ndarray:
        return bank[self.rng.integers(len(bank), size=count)]

    def _each(self, low: float, high: float, count: int) -> np.ndarray:
        return self.rng.uniform(low, high, (count, 1)).astype(np.float32)

    def _some(self, share: float | np.ndarray, count: int) -> np.ndarray:
        return np.flatnonzero(self.rng.random(count) < share)

    def states(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Factors by which a type's genes vary, and where each of `count` rows of them starts."""
        return self._states, self.rng.integers(NOISE_BANK, size=count)

    def measure(self, values: np.ndarray, is_bulk: np.ndarray, surroundings: np.ndarray) -> np.ndarray:
        recipe, count = self.recipe, len(values)
        values += recipe.ambient * self._each(0, 1, count) ** 2 * ~is_bulk[:, None] * surroundings
        total = values.sum(1, keepdims=True)
        # Spots and cells are captured much like the corpus; bulk is not.
        foreignness = self._each(0, 1, count) * np.where(is_bulk, 1, 0.5).astype(np.float32)[:, None]
        tilt = self.rng.normal(0, recipe.tilt_spread, (count, len(self.traits))).astype(np.float32) @ self.traits
        values *= np.exp(foreignness * (recipe.platform_spread * self._rows(self._noise, count) + 1.5 * tilt))
        stray = recipe.background * (foreignness * self._each(0, 1, count)) ** 2 * is_bulk[:, None]
        values += stray * np.exp(1.5 * self._rows(self._noise, count))
        values *= total / np.maximum(values.sum(1, keepdims=True), 1e-20)

        shallow = self._some(recipe.shallow * np.where(is_bulk, 0.5, 2), count)
        depth = log_uniform(1e3, 2e4, len(shallow), self.rng) * np.where(is_bulk[shallow], 50, 1)
        values[shallow] = self.rng.poisson(values[shallow] * depth[:, None])
        arrays = np.setdiff1d(self._some(recipe.arrays * is_bulk, count), shallow)
        values[arrays] = self._hybridise(values[arrays])
        return values

    def _hybridise(self, values: np.ndarray) -> np.ndarray:
        """Probes differ in affinity, some are dead, all have a background, and bright ones saturate."""
        count = len(values)
        values = values * np.exp(0.7 * self._rows(self._noise, count)) * (self._rows(self._uniform, count) > 0.08)
        background = log_uniform(2e-6, 6e-5, (count, 1), self.rng).astype(np.float32)
        values += background * np.exp(self._each(0.05, 0.6, count) * self._rows(self._noise, count))
        return values ** self._each(0.6, 1, count)

    def lose_genes(self, surroundings: np.ndarray) -> np.ndarray:
        """Which genes count as measured: as in users' tables and in any study, so that no pattern points to a type."""
        measured = np.ones(surroundings.shape, dtype=bool)
        losing = self.rng.random(len(measured)) < self.recipe.missing
        as_a_study, filtered, at_random = (self._some(share * losing, len(measured)) for share in (0.25, 0.5, 0.7))
        measured[as_a_study] &= self._rows(self.gene_lists, len(as_a_study))
        # Tables often keep only the genes that their tissue expresses.
        lowest = log_uniform(3e-7, 2e-5, (len(filtered), 1), self.rng).astype(np.float32)
        measured[filtered] &= surroundings[filtered] * np.exp(self._rows(self._noise, len(filtered))) > lowest
        measured[at_random] &= self._rows(self._uniform, len(at_random)) > self._each(0, 0.75, len(at_random))
        return measured
