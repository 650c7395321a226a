"""The three steps of UniCell's Select on arrays: NMF, ComBat and bagged nu-SVR. Rows are samples."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations

NMF_STEPS = 60
GRAM_VALUES = 2_000_000
PENALTY = 0.02  # nu-SVR's C, for components whose typical spread is 1
COMPONENTS_AT_FULL_PENALTY = 36  # with more, C falls: the fit is as good, and converges several times sooner


def fit_parts(features: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Non-negative parts of length 1, as rows, whose sums are nearest to the rows of `features`."""
    from sklearn.decomposition import NMF

    factorisation = NMF(min(count, *features.shape), init="nndsvda", max_iter=NMF_STEPS, tol=0, random_state=seed)
    parts = factorisation.fit(features).components_.astype(float)
    parts = parts[parts.any(1)]
    return parts / np.linalg.norm(parts, axis=1, keepdims=True)


def loadings(features: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """How much of each part is in each row. The answer is exact, so a row's does not depend on the others."""
    pieces = np.array_split(features, len(features) * len(parts) ** 2 // GRAM_VALUES + 1)
    return np.concatenate([non_negative(*normal_equations(parts.T, piece.astype(float))) for piece in pieces])


def combat_shift(batch: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """What to take from each column of `batch` to move it onto `anchor`.

    This is ComBat (Johnson 2007) for means alone, with one batch held fixed: each column's standardised shift is
    drawn towards the mean shift, the more so the fewer rows there are.
    """
    spread = np.maximum(anchor.std(0), 1e-3 * anchor.std(0).mean())
    standard = (batch - anchor.mean(0)) / spread
    shifts, errors = standard.mean(0), standard.var(0, ddof=1) / len(batch)
    prior = shifts.var(ddof=1)
    return spread * (prior * shifts + errors * shifts.mean()) / np.maximum(prior + errors, 1e-30)


def bagged_svr(
    components: np.ndarray, targets: np.ndarray, bags: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and intercepts of the mean of linear nu-SVRs: one for each target and each bag of rows."""
    from sklearn.svm import NuSVR

    centre, unit = components.mean(0), components.std(0).mean()
    standard = (components - centre) / unit
    penalty = PENALTY * min(1, COMPONENTS_AT_FULL_PENALTY / components.shape[1]) ** 2
    weights, intercepts = [], []
    for rows in bags:
        chosen = standard[rows]
        kernel = chosen @ chosen.T
        fits = [NuSVR(kernel="precomputed", C=penalty, tol=1e-2).fit(kernel, target) for target in targets[rows].T]
        weights.append([fit.dual_coef_[0] @ chosen[fit.support_] for fit in fits])
        intercepts.append([fit.intercept_[0] for fit in fits])
    mean = np.mean(weights, axis=0).T / unit
    return mean, np.mean(intercepts, axis=0) - centre @ mean
