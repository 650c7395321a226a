"""Adaptive least trimmed squares."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations, with_intercept
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method
from cellfrac.progress import track

THRESHOLDS = np.linspace(1, 10, 91)  # times the median residual
FIRST_TRIM = 0.1
GROWTH = 1.5
MEAN_LEVEL = 500  # about that of markers in TPM: the criterion depends on the scale, and must not on the depth


def _fit_without(
    design: np.ndarray, sample: np.ndarray, residuals: np.ndarray, trimmed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each count in `trimmed`: a fit without that many of the largest residuals, and the genes that it kept."""
    kept = np.argsort(np.argsort(-residuals)) >= trimmed[:, None]
    return non_negative(*normal_equations(design, sample[None], 1.0 * kept)), kept


def _trimmed_fit(design: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The number trimmed grows until it meets a falling bound on the outliers.

    Every threshold trims the same genes until it meets its own bound, so one sequence of fits serves them all.
    """
    genes, columns = design.shape
    terms = non_negative(*normal_equations(design, sample[None]))
    residuals = np.abs(sample - design @ terms[0])
    bounds = np.full(len(THRESHOLDS), max(0, min(genes // 2, genes - columns)))
    trim, unmet = FIRST_TRIM * bounds[0], np.ones(len(THRESHOLDS), dtype=bool)
    best, best_score = terms[0], np.inf
    while unmet.any():
        terms = _fit_without(design, sample, residuals, np.ceil([trim]))[0]
        residuals, trim = np.abs(sample - design @ terms[0]), trim * GROWTH
        bounds = np.minimum(bounds, (residuals > THRESHOLDS[:, None] * np.median(residuals)).sum(1))
        met = unmet & (bounds <= np.ceil(trim))
        if met.any():
            terms, kept = _fit_without(design, sample, residuals, np.unique(bounds[met]))
            # The noise of expression is log-normal, so the criterion is on the logs of the residuals.
            squares, count = np.log2(np.abs(sample - terms @ design.T) + 1e-300) ** 2, kept.sum(1)
            scores = count * np.log((squares * kept).sum(1) / count) + (genes - count + columns) * (np.log(count) + 1)
            if scores.min() < best_score:
                best, best_score = terms[scores.argmin()], scores.min()
        unmet &= ~met
    return best


def fit(signature: np.ndarray, samples: np.ndarray) -> np.ndarray:
    design, samples = with_intercept(signature), MEAN_LEVEL * samples / np.abs(samples).mean(1, keepdims=True)
    return np.array([_trimmed_fit(design, sample)[:-1] for sample in track(samples, "Fitting samples")])


METHOD = Method(
    name="fardeep",
    summary="Non-negative least squares without outlying genes, their number chosen by BIC",
    citation="Hao et al. 2019, PLoS Comput Biol 15:e1006976",
    needs=frozenset({"reference"}),
    prepare=partial(on_signature, fit=fit),
)
