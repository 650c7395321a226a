"""The variance-stabilising transformation of negative-binomial counts (Anders and Huber 2010, Love 2014)."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.normalise import Step
from cellfrac.compute.normalise.size_factors import median_ratios

SMALLEST_DISPERSION = 1e-6
SMALLEST_MEAN = 0.5
FITTED_GENES = 1000
FITTED_SAMPLES = 500
HALVINGS = 16


def evenly(order: np.ndarray, most: int) -> np.ndarray:
    return order[np.unique(np.linspace(0, len(order) - 1, most).round().astype(int))]


def dispersions(counts: np.ndarray, means: np.ndarray, *, cox_reid: bool) -> np.ndarray:
    """Each gene's most likely a in variance = mean + a mean^2, by bisection on the slope of the likelihood."""
    from scipy.special import digamma

    samples, genes = counts.shape
    rows, columns = np.nonzero(counts)
    seen, missed = counts[rows, columns], means - counts
    low, high = np.full(genes, np.log(SMALLEST_DISPERSION / 2)), np.full(genes, np.log(max(10, samples)))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        size = np.exp(-middle)
        total = size + means
        slope = np.bincount(columns, digamma(seen + size[columns]) - digamma(size)[columns], genes)
        slope = slope + (missed / total - np.log1p(means / size)).sum(0)
        if cox_reid:
            slope -= ((means / total) ** 2).sum(0) / (2 * size * (means / total).sum(0))
        low, high = np.where(slope < 0, middle, low), np.where(slope < 0, high, middle)
    return np.exp((low + high) / 2)


def _trend(means: np.ndarray, estimates: np.ndarray) -> tuple[float, float]:
    """Dispersion = floor + extra / mean, by gamma regression without outliers; a constant if that is not positive."""
    usable = estimates > SMALLEST_DISPERSION
    design, estimates = np.column_stack([np.ones(usable.sum()), 1 / means[usable]]), estimates[usable]
    terms = np.array([0.1, 1.0])
    for _ in range(50):
        fitted = design @ terms
        ratios = estimates / fitted
        kept = (ratios > 1e-4) & (ratios < 15)
        target = np.linalg.lstsq((design / fitted[:, None])[kept], ratios[kept])[0]
        terms = np.maximum(target, terms / 2)
    if (target <= 0).any():
        return float(estimates.mean()) if estimates.size else SMALLEST_DISPERSION, 0.0
    return float(terms[0]), float(terms[1])


def _apply(values: np.ndarray, normalise: Step, floor: float, extra: float) -> np.ndarray:
    return 2 / np.log(2).item() * np.arcsinh(np.sqrt(normalise(values) * (floor / (1 + extra))))


def negative_binomial(table: np.ndarray) -> Step:
    """DESeq2's values less its value for a count of zero, so that none is negative."""
    normalise = median_ratios(table)
    table = table[evenly(np.arange(len(table)), FITTED_SAMPLES)].astype(float)
    normalised = normalise(table)
    table, normalised = table[normalised.any(1)], normalised[normalised.any(1)]
    means = normalised.mean(0)
    genes = evenly(np.argsort(means)[(means == 0).sum() :], FITTED_GENES)
    expected = np.maximum(np.outer(table.sum(1) / normalised.sum(1), means[genes]), SMALLEST_MEAN)
    floor, extra = _trend(means[genes], dispersions(table[:, genes], expected, cox_reid=True))
    return partial(_apply, normalise=normalise, floor=floor, extra=extra)
