"""The tumour immune estimation resource."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from cellfrac.compute.least_squares import normal_equations, solve_on
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.markers import signature_genes
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.errors import InputError

TOP_QUANTILE = 0.99


def combat(batches: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each batch of samples by genes, the slope and offset of every gene that remove its effect (Johnson 2007)."""
    total = sum(len(batch) for batch in batches)
    centre = sum(batch.sum(0) for batch in batches) / total
    unit = np.sqrt(sum(batch.var(0) * len(batch) for batch in batches) / total)
    maps = []
    for batch in batches:
        count, scores = len(batch), (batch - centre) / unit
        means, variances = scores.mean(0), scores.var(0, ddof=1)
        shape = 2 + variances.mean() ** 2 / max(variances.var(ddof=1), 1e-12)
        prior, scale = count * means.var(ddof=1), variances
        for _ in range(50):
            shift = (prior * means + scale * means.mean()) / (prior + scale)
            squares = (count - 1) * variances + count * (means - shift) ** 2
            scale = (squares / 2 + variances.mean() * (shape - 1)) / (count / 2 + shape - 1)
        maps.append((scale**-0.5, centre - (centre + shift * unit) * scale**-0.5))
    return maps


def fit(profiles: np.ndarray, slopes: np.ndarray, offsets: np.ndarray, samples: np.ndarray) -> np.ndarray:
    gram, moments = normal_equations(profiles, samples * slopes + offsets)
    free, rows = np.ones(moments.shape, dtype=bool), np.arange(len(samples))
    while ((amounts := solve_on(free, gram, moments)) < 0).any():
        free[rows, amounts.argmin(1)] &= amounts.min(1) >= 0
    return amounts


def prepare(problem: Problem) -> Solver:
    inputs = align(problem)
    inputs = inputs.scaled("non-negative").per_million().take(signature_genes(inputs))
    cohort, sorted_samples = inputs.cohort("timer", at_least=2), inputs.means.astype(float)
    genes = np.flatnonzero((np.ptp(cohort, axis=0) > 0) & (np.ptp(sorted_samples, axis=0) > 0))
    if len(genes) <= inputs.type_count:
        raise InputError(
            f"timer needs more varying markers than types, and there are {len(genes)}. Choose another method."
        )
    (slopes, offsets), (own_slopes, own_offsets) = combat([cohort[:, genes], sorted_samples[:, genes]])
    corrected = sorted_samples[:, genes] * own_slopes + own_offsets
    profiles = np.column_stack(
        [np.median(corrected[inputs.group_types == k], axis=0) for k in range(inputs.type_count)]
    )
    kept = (profiles <= np.quantile(profiles, TOP_QUANTILE, axis=0, method="higher")).all(1)
    kernel = partial(fit, profiles[kept], slopes[kept], offsets[kept])
    return solver(replace(inputs.take(genes[kept]), linear=False), kernel)


METHOD = Method(
    name="timer",
    summary="ComBat between cohort and reference, then least squares that drops negative types",
    citation="Li et al. 2017, Cancer Res 77:e108",
    needs=frozenset({"reference", "cohort"}),
    prepare=prepare,
)
