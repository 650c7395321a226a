"""A robust fit of mixtures to profiles on the log scale, for NumPy or CuPy arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cellfrac.compute.backend import module_of
from cellfrac.compute.least_squares import non_negative, normal_equations

STEPS = 9
DAMPING = 0.7
DEGREES_OF_FREEDOM = 4
STARTING_SCATTER = 0.5
SCATTER_RANGE = (0.005, 4.0)
LEAST_VARIANCE = 0.01


class Design(NamedTuple):
    profiles: np.ndarray  # genes by components
    variance: np.ndarray  # the same shape
    gene_scatter: np.ndarray  # by gene: log variance that is known beforehand
    covariate: np.ndarray  # by gene, centred: the platform effect may have a slope on it, with prior N(0, 1)
    independence: np.ndarray  # by gene: how much of a separate observation it is
    floor: np.ndarray  # a scalar: the level below which differences stop counting


class Fit(NamedTuple):
    amounts: np.ndarray  # samples by components, in the samples' own scale
    slope: np.ndarray  # by sample
    scatter: np.ndarray  # by sample: the log variance of its platform effect
    information: np.ndarray  # samples by components by components: the inverse covariance of `amounts`


def fit(design: Design, samples: np.ndarray, quanta: np.ndarray) -> Fit:
    """Minimise a Student-t loss of log(observed / expected) by damped Gauss-Newton steps.

    `samples` is samples by genes, scaled to about the profiles' level; `quanta` says what one count is worth in
    each place. All rows take the same number of steps, so that a row's answer depends on no other.
    """
    xp = module_of(samples)
    profiles, covariate = design.profiles, design.covariate
    count, components = len(samples), profiles.shape[1]
    best = amounts = xp.full((count, components), 1 / components, dtype=samples.dtype)
    slope = xp.zeros((count, 1), samples.dtype)
    scatter = xp.full((count, 1), STARTING_SCATTER, dtype=samples.dtype)
    for step in range(STEPS):
        untilt = xp.exp(-slope * covariate)
        expected = amounts @ profiles.T
        quantum = quanta * untilt
        floor = quantum + design.floor * amounts.sum(axis=1, keepdims=True)
        inverse = 1 / (expected + floor)
        above_floor = expected * inverse
        counting = above_floor * quantum * inverse
        # Half the counting variance undoes the downward bias of the log of a small count.
        residual = xp.log((samples * untilt + floor) * inverse) + counting / 2
        variance = (scatter + design.gene_scatter) * above_floor + counting + LEAST_VARIANCE
        variance += (amounts**2 @ design.variance.T) * inverse**2
        squares = residual**2
        weights = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variance + squares)
        if step > 2:
            scatter = xp.clip(scatter * (weights * squares).mean(axis=1, keepdims=True) ** 2, *SCATTER_RANGE)
        weights *= design.independence

        # The step is a weighted least-squares problem; the slope is solved out of it, and the rest is non-negative.
        tilt = above_floor * covariate
        target = residual + above_floor + tilt * slope
        gram, moments = normal_equations(profiles, target * (expected + floor), weights * inverse**2)
        weighted_tilt = weights * tilt
        cross = (weighted_tilt * inverse) @ profiles
        tilt_gram = (weighted_tilt * tilt).sum(axis=1, keepdims=True) + 1
        tilt_moment = (weighted_tilt * target).sum(axis=1, keepdims=True)
        information = gram - cross[:, :, None] * (cross / tilt_gram)[:, None, :]
        moments -= cross * tilt_moment / tilt_gram
        best = non_negative(information.astype(float), moments.astype(float), free=best > 0).astype(samples.dtype)
        slope += DAMPING * ((tilt_moment - (cross * best).sum(axis=1, keepdims=True)) / tilt_gram - slope)
        amounts = amounts + DAMPING * (best - amounts)
    return Fit(xp.where(best > 0, amounts, 0), slope[:, 0], scatter[:, 0], information)


def information_at(design: Design, expected: np.ndarray) -> np.ndarray:
    """What a deep sample with this expected level, and the usual scatter, would tell of the amounts."""
    weights = design.independence / ((STARTING_SCATTER / 2 + design.gene_scatter) * (expected + design.floor) ** 2)
    return normal_equations(design.profiles, expected, weights)[0][0]
