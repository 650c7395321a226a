"""Regressions that more than one method uses. Each takes a signature (genes by types) and samples by genes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations, unconstrained, with_intercept
from cellfrac.compute.normalise.plain import divide

HUBER = 1.345
NORMAL_MAD = 0.6745
FOLDS = 10
PENALTIES = 100
SMALLEST_PENALTY = 1e-4  # of the smallest that gives an empty model


def ordinary(signature: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Least squares with an intercept, which is dropped."""
    return unconstrained(*normal_equations(with_intercept(signature), samples))[:, :-1]


def huber(signature: np.ndarray, samples: np.ndarray, iterations: int) -> np.ndarray:
    """Huber's M-estimate with an intercept, by reweighting, its scale being the median absolute residual."""
    design = with_intercept(signature)
    terms = unconstrained(*normal_equations(design, samples))
    rows, residuals = np.arange(len(samples)), samples - terms @ design.T
    for _ in range(iterations):
        bend = HUBER * np.median(np.abs(residuals), axis=1, keepdims=True) / NORMAL_MAD
        weights = np.divide(bend, np.abs(residuals), out=np.ones_like(residuals), where=np.abs(residuals) > bend)
        terms[rows] = unconstrained(*normal_equations(design, samples[rows], weights))
        before, residuals = residuals, samples[rows] - terms[rows] @ design.T
        moving = np.linalg.norm(before - residuals, axis=1) > 1e-4 * np.linalg.norm(before, axis=1)
        rows, residuals = rows[moving], residuals[moving]
        if not rows.size:
            break
    return terms[:, :-1]


def _standardised(signature: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    design = divide(signature - signature.mean(0), signature.std(0))
    return design.T @ design / len(design), samples @ design / len(design)


def largest_penalty(signature: np.ndarray, samples: np.ndarray, alpha: float) -> np.ndarray:
    return np.abs(_standardised(signature, samples)[1]).max(1) / max(alpha, 1e-3)


def elastic_net_path(
    signature: np.ndarray, samples: np.ndarray, alpha: float, penalties: np.ndarray
) -> Iterator[np.ndarray]:
    """Exact coefficients for each row of `penalties` (a column a sample), under glmnet's scaling.

    A coefficient is the difference of two non-negative ones, on which the L1 penalty is linear.
    """
    gram, moments = _standardised(signature, samples)
    signs = np.kron([1, -1], np.eye(len(gram)))
    gram, overlap, moments = signs.T @ gram @ signs, signs.T @ signs, moments @ signs
    parts, spread = np.zeros_like(moments), samples.std(1)
    for penalty in penalties:
        ridge = divide(penalty * (1 - alpha), spread)[:, None, None]
        parts = non_negative(gram + ridge * overlap, moments - alpha * penalty[:, None], free=parts > 0)
        yield divide(parts @ signs.T, signature.std(0))


def cross_validated(signature: np.ndarray, samples: np.ndarray, alpha: float, folds: np.ndarray) -> np.ndarray:
    """The elastic net at the largest penalty whose error over folds of genes is within one SE of the least.

    A few high genes often make that an empty model; the penalty with the least error is then taken.
    """
    penalties = np.outer(np.geomspace(1, SMALLEST_PENALTY, PENALTIES), largest_penalty(signature, samples, alpha))
    sizes = np.bincount(folds)
    errors = np.empty((len(sizes), *penalties.shape))
    for fold, fold_errors in enumerate(errors):
        held, known = folds == fold, folds != fold
        design = signature[held] - signature[known].mean(0)
        targets = samples[:, held] - samples[:, known].mean(1, keepdims=True)
        path = elastic_net_path(signature[known], samples[:, known], alpha, penalties)
        fold_errors[:] = [((targets - terms @ design.T) ** 2).mean(1) for terms in path]
    mean = np.average(errors, axis=0, weights=sizes)
    standard_error = np.sqrt(np.average((errors - mean) ** 2, axis=0, weights=sizes) / (len(sizes) - 1))
    least, columns = mean.argmin(0), np.arange(len(samples))
    near = (mean <= (mean + standard_error)[least, columns]).argmax(0)
    simplest, closest = elastic_net_path(signature, samples, alpha, penalties[[near, least], columns])
    return np.where((simplest > 0).any(1, keepdims=True), simplest, closest)


def penalised(signature: np.ndarray, samples: np.ndarray, alpha: float, seed: int) -> np.ndarray:
    folds = np.random.default_rng(seed).permutation(len(signature)) % FOLDS
    return cross_validated(signature, samples, alpha, folds)
