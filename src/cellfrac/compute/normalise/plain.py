"""Normalisations by totals, moments, ranges and ranks."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.normalise import Step

MILLION = 1e6


def divide(values: np.ndarray, by: np.ndarray | float) -> np.ndarray:
    """Zero where the divisor is."""
    return values * np.divide(1, by, out=np.zeros_like(by, dtype=values.dtype), where=np.not_equal(by, 0))


def to_total(values: np.ndarray, total: float = MILLION) -> np.ndarray:
    return divide(values, values.sum(1, keepdims=True) / total)


def centre(values: np.ndarray) -> np.ndarray:
    return values - values.mean(1, keepdims=True)


def z_scores(values: np.ndarray) -> np.ndarray:
    return divide(centre(values), values.std(1, ddof=1, keepdims=True))


def unit_range(values: np.ndarray) -> np.ndarray:
    return divide(values - values.min(1, keepdims=True), np.ptp(values, axis=1, keepdims=True))


def shift_and_scale(values: np.ndarray, origin: np.ndarray | float, unit: np.ndarray | float) -> np.ndarray:
    return divide(values - origin, unit)


def gene_totals(table: np.ndarray) -> Step:
    return partial(divide, by=table.sum(0))


def global_z_scores(table: np.ndarray) -> Step:
    return partial(shift_and_scale, origin=float(table.mean()), unit=float(table.std(ddof=1)))


def global_unit_range(table: np.ndarray) -> Step:
    return partial(shift_and_scale, origin=float(table.min()), unit=float(np.ptp(table)))


def mean_ranks(values: np.ndarray) -> np.ndarray:
    """Of a vector, from 1. Ties share their mean rank."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[kinds]


def _to_quantiles(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    places = np.arange(1, len(target) + 1)
    return np.array([np.interp(mean_ranks(row), places, target) for row in values], dtype=values.dtype)


def quantiles(table: np.ndarray) -> Step:
    """Give each sample the table's mean distribution (Bolstad 2003)."""
    return partial(_to_quantiles, target=np.sort(table, axis=1).mean(0))
