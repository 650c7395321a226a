"""Many small least-squares problems at once, each given by its normal equations.

All but `on_simplex` and `with_intercept` also take CuPy arrays.
"""

from __future__ import annotations

import numpy as np

from cellfrac.compute.backend import module_of

RIDGE = 1e-12  # relative to the diagonal: lets a singular problem have a finite answer
PAIR_VALUES = 4_000_000
FULL_EXCHANGES = 3


def normal_equations(
    design: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """S'WS (samples by K by K) and S'Wb (samples by K). `design` is genes by K; the others are samples by genes."""
    xp, (genes, k) = module_of(design), design.shape
    if weights is None:
        return xp.broadcast_to(design.T @ design, (len(targets), k, k)), targets @ design
    gram = xp.zeros((len(weights), k * k), xp.result_type(design, weights))
    step = max(1, PAIR_VALUES // (k * k))
    for start in range(0, genes, step):
        part = design[start : start + step]
        gram += weights[:, start : start + step] @ (part[:, :, None] * part[:, None, :]).reshape(-1, k * k)
    return gram.reshape(-1, k, k), (weights * targets) @ design


def _unit_diagonal(gram: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    xp = module_of(gram)
    diagonal = gram.diagonal(0, -2, -1).astype(float)
    scale = 1 / xp.sqrt(xp.where(diagonal > 0, diagonal, 1))
    scaled = gram * scale[..., :, None] * scale[..., None, :] + RIDGE * xp.eye(gram.shape[-1])
    return scaled, moments * scale, scale


def unconstrained(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    gram, moments, scale = _unit_diagonal(gram, moments)
    return module_of(gram).linalg.solve(gram, moments[..., None])[..., 0] * scale


def solve_on(free: np.ndarray, gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The unconstrained answer when only the `free` coefficients (samples by K, bool) may differ from zero."""
    return unconstrained(gram * (free[:, :, None] & free[:, None, :]), moments * free)


def non_negative(gram: np.ndarray, moments: np.ndarray, *, free: np.ndarray | None = None) -> np.ndarray:
    """The exact answer with x >= 0, by block principal pivoting (Judice and Pires 1994).

    `free` (samples by K, bool) is a guess at which coefficients are positive; a good one saves time.
    """
    xp = module_of(gram)
    gram, moments, scale = _unit_diagonal(gram, moments)
    samples, k = moments.shape
    tolerance = 1e-11 * xp.abs(moments).max(1, keepdims=True)
    answer = xp.zeros((samples, k))
    free = xp.ones((samples, k), dtype=bool) if free is None else free.copy()
    fewest, patience = xp.full(samples, k + 1), xp.zeros(samples, dtype=int)
    rows = xp.arange(samples)
    for _ in range(100 + 10 * k * k):
        answer[rows] = x = solve_on(free[rows], gram[rows], moments[rows])
        slope = xp.einsum("skj,sj->sk", gram[rows], x) - moments[rows]
        wrong = xp.where(free[rows], x, slope) < -tolerance[rows]
        unsolved = wrong.any(1)
        rows, wrong = rows[unsolved], wrong[unsolved]
        if not rows.size:
            break
        count = wrong.sum(1)
        patience[rows] = xp.where(count < fewest[rows], FULL_EXCHANGES, patience[rows] - 1)
        fewest[rows] = xp.minimum(count, fewest[rows])
        # Exchanging every wrong coefficient can cycle; exchanging only the last one cannot.
        last = xp.arange(k) == (k - 1 - wrong[:, ::-1].argmax(1))[:, None]
        free[rows] ^= xp.where(patience[rows, None] > 0, wrong, last)
    return xp.maximum(answer, 0) * scale


def on_simplex(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The exact answer with x >= 0 and sum(x) = 1.

    There Sx - b = (S - b1')x, and the non-negative u that minimises |(S - b1')u|^2 + c (sum(u) - 1)^2 is a
    multiple of the answer for any c > 0.
    """
    centre = design.mean(1)
    targets = targets - centre
    gram, moments = normal_equations(design - centre[:, None], targets)
    gram = gram - moments[:, :, None] - moments[:, None, :] + (targets**2).sum(1)[:, None, None]
    level = np.einsum("skk->s", gram) / design.shape[1]
    answer = non_negative(gram / np.where(level > 0, level, 1)[:, None, None] + 1, np.ones_like(moments))
    return answer / answer.sum(1, keepdims=True)


def with_intercept(design: np.ndarray) -> np.ndarray:
    """The intercept is the last column."""
    return np.column_stack([design, np.ones(len(design))])
