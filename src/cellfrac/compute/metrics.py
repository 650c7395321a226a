"""Scores of estimated fractions against true ones. Both are samples by types."""

from __future__ import annotations

import numpy as np


def rmse(truth: np.ndarray, estimate: np.ndarray) -> float:
    return float(np.sqrt(np.mean((truth - estimate) ** 2)))


def _covariance(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    return np.mean((truth - truth.mean(0)) * (estimate - estimate.mean(0)), axis=0)


def pearson_by_type(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """0 where the estimate is constant; NaN where the truth is."""
    spread = truth.std(0) * estimate.std(0)
    r = np.divide(_covariance(truth, estimate), spread, out=np.zeros_like(spread), where=spread > 1e-12)
    return np.where(truth.std(0) > 1e-12, r, np.nan)


def ccc_by_type(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Lin's concordance; NaN where the truth is constant."""
    scatter = truth.var(0) + estimate.var(0) + (truth.mean(0) - estimate.mean(0)) ** 2
    agreement = 2 * _covariance(truth, estimate)
    return np.divide(agreement, scatter, out=np.full_like(scatter, np.nan), where=truth.std(0) > 1e-12)


def jensen_shannon(truth: np.ndarray, estimate: np.ndarray) -> float:
    """The mean divergence of a sample, in bits."""
    from scipy.special import rel_entr

    middle = (truth + estimate) / 2
    return float((rel_entr(truth, middle) + rel_entr(estimate, middle)).sum(1).mean() / (2 * np.log(2)))


def _mean_of_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else float("nan")


def scores(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    return {
        "rmse": rmse(truth, estimate),
        "pooled_r": float(pearson_by_type(truth.reshape(-1, 1), estimate.reshape(-1, 1))[0]),
        "type_r": _mean_of_defined(pearson_by_type(truth, estimate)),
        "type_ccc": _mean_of_defined(ccc_by_type(truth, estimate)),
        "jensen_shannon": jensen_shannon(truth, estimate),
    }
