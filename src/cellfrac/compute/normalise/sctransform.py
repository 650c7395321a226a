"""Corrected counts from regularised negative-binomial regression on depth (Hafemeister and Satija 2019)."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.least_squares import normal_equations, unconstrained, with_intercept
from cellfrac.compute.normalise import Step
from cellfrac.compute.normalise.stabilise import dispersions, evenly

FEWEST_CELLS = 5
FITTED_GENES = 2000
FITTED_CELLS = 1000
OUTLIER_SCORE = 10
KERNEL_SD = 3 * 0.3706506  # three bandwidths, where a bandwidth spans twice the kernel's interquartile range
CURVE_POINTS = 512


def _bandwidth(values: np.ndarray) -> float:
    """Sheather and Jones's (1991) solve-the-equation rule, on binned distances."""
    count, (low, high) = len(values), np.quantile(values, [0.25, 0.75])
    scale = min(values.std(ddof=1), (high - low) / 1.349)
    if not scale > 0:
        return 1.0
    binned, edges = np.histogram(values, 1000)
    pairs, gaps = np.correlate(binned, binned, "full"), np.arange(-999, 1000) * (edges[1] - edges[0])

    def roughness(width: float, order: int) -> float:
        z = gaps / width
        derivative = np.polynomial.hermite_e.hermeval(z, [0] * order + [1]) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return abs(pairs @ derivative) / (count * (count - 1) * width ** (order + 1))

    ratio = roughness(1.24 * scale * count ** (-1 / 7), 4) / roughness(1.23 * scale * count ** (-1 / 9), 6)
    width = scale * count ** (-1 / 5)
    for _ in range(50):
        width = (2 * np.sqrt(np.pi) * count * roughness(1.357 * ratio ** (1 / 7) * width ** (5 / 7), 4)) ** (-1 / 5)
    return width


def _poisson_regression(design: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Counts are genes by cells; the design's last column is the intercept."""
    terms = np.zeros((len(counts), 2))
    terms[:, 0] = np.log(10)
    terms[:, 1] = np.log(counts.sum(1) / (10 ** design[:, 0]).sum())
    for _ in range(8):
        means = np.exp(np.clip(terms @ design.T, -30, 30))
        step = unconstrained(*normal_equations(design, counts / means - 1, means))
        terms += step / np.maximum(1, np.abs(step @ design.T).max(1, keepdims=True) / 3)
    return terms


def _outliers(levels: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Genes far from the others of their level, in each of two staggered binnings."""
    width = np.ptp(levels) * _bandwidth(levels) / 2 or 1.0
    scores = np.zeros((2, *parameters.shape))
    for score, offset in zip(scores, (0, 0.5), strict=True):
        bins = np.floor((levels - levels.min()) / width + offset)
        for inside in (bins == each for each in np.unique(bins)):
            gaps = np.abs(parameters[inside] - np.median(parameters[inside], axis=0))
            score[inside] = gaps / (1.4826 * np.median(gaps, axis=0) + np.finfo(float).eps)
    return (scores.min(0) > OUTLIER_SCORE).any(1)


def _apply(
    values: np.ndarray, terms: np.ndarray, dispersion: np.ndarray, modelled: np.ndarray, typical_depth: float
) -> np.ndarray:
    def moments(depth: float) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(terms[0] * depth + terms[1])
        return mean, np.sqrt(mean + dispersion * mean**2)

    corrected, (typical_mean, typical_sd) = np.empty_like(values), moments(typical_depth)
    for number, row in enumerate(values):
        mean, sd = moments(np.log10(row.sum()))
        corrected[number] = np.maximum(np.round(typical_mean + (row - mean) / sd * typical_sd), 0)
    return corrected * modelled


def corrected_counts(table: np.ndarray) -> Step:
    """The counts that each cell would have at the median depth. Genes of fewer than 5 cells become zero."""
    depths = np.log10(table.sum(1, dtype=float))
    means = np.expm1(np.log1p(table).mean(0, dtype=float))
    modelled = np.count_nonzero(table, axis=0) >= min(FEWEST_CELLS, len(table) // 2)
    sample = evenly(np.arange(len(table)), FITTED_CELLS)
    genes = np.flatnonzero(np.count_nonzero(table[sample], axis=0) >= min(FEWEST_CELLS, len(table) // 2))
    genes = evenly(genes[np.argsort(means[genes])], FITTED_GENES)
    counts, design = table[np.ix_(sample, genes)].astype(float), with_intercept(depths[sample, None])
    terms = _poisson_regression(design, counts.T)
    excess = np.log10(1 + means[genes] * dispersions(counts, np.exp(design @ terms.T), cox_reid=False))
    levels, parameters = np.log10(means[genes]), np.column_stack([terms, excess])
    kept = ~_outliers(levels, parameters)
    levels, parameters = levels[kept], parameters[kept]
    grid = np.linspace(levels.min(), levels.max(), CURVE_POINTS)
    distances = ((grid[:, None] - levels) / (KERNEL_SD * _bandwidth(levels))) ** 2
    weights = np.exp((distances.min(1, keepdims=True) - distances) / 2)
    curves = weights @ parameters / weights.sum(1, keepdims=True)
    means = np.where(modelled, means, 1)
    smooth = np.array([np.interp(np.log10(means), grid, curve) for curve in curves.T])
    dispersion = (10 ** smooth[2] - 1) / means
    return partial(_apply, terms=smooth[:2], dispersion=dispersion, modelled=modelled, typical_depth=np.median(depths))
