"""What measuring does to a mixture. None of it changes the true shares."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cellfrac.compute.mixing.draws import log_uniform
from cellfrac.compute.mixing.recipe import Recipe

NOISE_BANK = 1 << 18


class Effects:
    """Rows are mixtures, as shares of all their RNA on the chosen genes."""

    def __init__(
        self, recipe: Recipe, log_lengths: np.ndarray, gene_lists: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.recipe, self.log_lengths, self.gene_lists, self.rng = recipe, log_lengths, gene_lists, rng
        # Rows of noise are windows of one long draw: many times cheaper than a fresh number for each gene.
        size, width = NOISE_BANK + len(log_lengths), len(log_lengths)
        heavy_tailed = (rng.standard_t(6, size).clip(-5, 5) / np.sqrt(1.5)).astype(np.float32)
        self._noise = sliding_window_view(heavy_tailed, width)
        self._uniform = sliding_window_view(rng.random(size, dtype=np.float32), width)
        states = np.exp(recipe.state_spread * heavy_tailed)
        self._states = sliding_window_view(states / states.mean(), width)

    def _rows(self, bank: np.ndarray, count: int) -> np.ndarray:
        return bank[self.rng.integers(len(bank), size=count)]

    def _each(self, low: float, high: float, count: int) -> np.ndarray:
        return self.rng.uniform(low, high, (count, 1)).astype(np.float32)

    def _some(self, share: float | np.ndarray, count: int) -> np.ndarray:
        return np.flatnonzero(self.rng.random(count) < share)

    def states(self, count: int) -> np.ndarray:
        return self._rows(self._states, count)

    def measure(self, values: np.ndarray, is_bulk: np.ndarray, surroundings: np.ndarray) -> np.ndarray:
        recipe, count = self.recipe, len(values)
        values += recipe.ambient * self._each(0, 1, count) ** 2 * ~is_bulk[:, None] * surroundings
        total = values.sum(1, keepdims=True)
        # Spots and cells are captured much like the corpus; bulk is not.
        foreignness = self._each(0, 1, count) * np.where(is_bulk, 1, 0.5).astype(np.float32)[:, None]
        power = self.rng.normal(0, recipe.length_spread, (count, 1)).astype(np.float32)
        values *= np.exp(
            recipe.platform_spread * foreignness * self._rows(self._noise, count) + power * self.log_lengths
        )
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

    def lose_genes(self, measured: np.ndarray) -> np.ndarray:
        """Hide genes at random, or as some study does, so that no pattern of missing genes points to a type."""
        losing = self._some(self.recipe.missing, len(measured))
        at_random, as_a_study = losing[len(losing) // 3 :], losing[: len(losing) // 3]
        measured[at_random] &= self._rows(self._uniform, len(at_random)) > 0.8 * self._each(0, 1, len(at_random)) ** 2
        measured[as_a_study] &= self._rows(self.gene_lists, len(as_a_study))
        return measured
