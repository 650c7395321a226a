"""Normalisations that divide each sample by one robust estimate of its depth."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from cellfrac.compute.normalise import Step
from cellfrac.compute.normalise.plain import MILLION, divide, mean_ranks, to_total

RATIO_TRIM = 0.3
ABUNDANCE_TRIM = 0.05
FEWEST_COMMON_GENES = 20
POOL_SIZES = range(21, 102, 5)
POOLED_MINIMUM_MEAN = 0.1
OWN_EQUATION_WEIGHT = 1e-6


def _divide_by_factor(values: np.ndarray, factors: Callable[[np.ndarray], np.ndarray], unit: float) -> np.ndarray:
    return divide(values, factors(values)[:, None] / unit)


def _per_million(table: np.ndarray, factors: Callable[[np.ndarray], np.ndarray]) -> Step:
    """Counts per million of an effective depth that is, in the geometric mean, the table's own."""
    ratios = divide(factors(table), table.sum(1))
    typical = float(np.exp(np.log(ratios[ratios > 0]).mean())) if ratios.any() else 1.0
    return partial(_divide_by_factor, factors=factors, unit=MILLION * typical)


def _within_trim(values: np.ndarray, trim: float) -> np.ndarray:
    cut, ranks = int(len(values) * trim), mean_ranks(values)
    return (ranks >= cut + 1) & (ranks <= len(values) - cut)


def _trimmed_mean_depths(values: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    depths, baseline_depth = values.sum(1, dtype=float), baseline.sum()
    expressed = np.flatnonzero(baseline)
    for number, row in enumerate(values):
        both = expressed[row[expressed] > 0]
        own, other = row[both].astype(float) / depths[number], baseline[both] / baseline_depth
        ratio, abundance = np.log2(own / other), np.log2(own) + np.log2(other)
        variance = (1 / own - 1) / depths[number] + (1 / other - 1) / baseline_depth
        kept = _within_trim(ratio, RATIO_TRIM) & _within_trim(abundance, ABUNDANCE_TRIM) & (variance > 0)
        if kept.any():
            depths[number] *= 2 ** np.average(ratio[kept], weights=1 / variance[kept])
    return depths


def trimmed_mean(table: np.ndarray) -> Step:
    """The trimmed mean of M values (Robinson and Oshlack 2010)."""
    expressed = table[:, table.any(0)]
    sparse = np.median(np.count_nonzero(expressed, axis=1)) < expressed.shape[1] / 4
    if sparse:
        baseline = np.sqrt(expressed).sum(1).argmax()
    else:
        quartiles = np.quantile(to_total(expressed), 0.75, axis=1)
        baseline = np.abs(quartiles - quartiles.mean()).argmin()
    return _per_million(table, partial(_trimmed_mean_depths, baseline=table[baseline].astype(float)))


def _upper_quartiles(values: np.ndarray, genes: np.ndarray) -> np.ndarray:
    return np.quantile(values[:, genes], 0.75, axis=1)


def upper_quartile(table: np.ndarray) -> Step:
    """By the upper quartile of the genes that any sample has (Bullard 2010)."""
    return _per_million(table, partial(_upper_quartiles, genes=table.max(0) > 0))


def _median_ratios(values: np.ndarray, genes: np.ndarray, log_means: np.ndarray) -> np.ndarray:
    factors = np.zeros(len(values))
    for number, row in enumerate(values[:, genes]):
        if (seen := row > 0).any():
            factors[number] = np.exp(np.median(np.log(row[seen]) - log_means[seen]))
    return factors


def median_ratios(table: np.ndarray) -> Step:
    """By the median ratio to the geometric mean, over the genes that every sample has (Anders and Huber 2010).

    Where there are too few of those, as in single cells, a sample's ratios are those of the genes that it has.
    """
    genes = table.min(0) > 0
    if genes.sum() < FEWEST_COMMON_GENES:
        genes = table.max(0) > 0
    logs = np.log(np.where(table[:, genes] > 0, table[:, genes], 1))
    factors = partial(_median_ratios, genes=genes, log_means=logs.mean(0, dtype=float))
    return partial(_divide_by_factor, factors=factors, unit=1.0)


def library_size(table: np.ndarray) -> Step:
    return partial(to_total, total=float(table.sum(1).mean()))


def pooled_factors(counts: np.ndarray) -> np.ndarray:
    """Size factors of cells, with mean 1, deconvolved from those of pools of cells (Lun 2016).

    Pools are windows on a ring of cells, so the least-squares problem is circulant and a Fourier transform solves it.
    """
    cells, depths = len(counts), counts.sum(1, dtype=float)
    mean_share = (1 / depths).astype(counts.dtype) @ counts / cells
    genes = mean_share * depths.mean() >= (POOLED_MINIMUM_MEAN if np.median(depths) < 100_000 else 1)
    order = np.argsort(depths, kind="stable")
    ring = np.concatenate([order[::2], order[1::2][::-1]])
    ratios = counts[:, genes][ring] / depths[ring, None] / mean_share[genes]
    running = np.cumsum(np.concatenate([0 * ratios[:1], ratios, ratios[: POOL_SIZES[-1]]]), axis=0)
    gram = np.full(cells, OWN_EQUATION_WEIGHT)
    moments = np.fft.fft(np.full(cells, OWN_EQUATION_WEIGHT / mean_share[genes].sum()))
    for size in (size for size in POOL_SIZES if size <= cells):
        window = np.fft.fft(np.arange(cells) < size)
        gram += np.abs(window) ** 2
        moments += window * np.fft.fft(np.median(running[size : size + cells] - running[:cells], axis=1))
    factors = np.empty(cells)
    factors[ring] = np.fft.ifft(moments / gram).real
    factors = np.where(factors > 0, factors, 1) * depths  # a cell that pooling cannot place keeps its library size
    return factors / factors.mean()
