"""What the methods that learn profiles from the cohort share. They take only markers from the reference."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations
from cellfrac.compute.normalise.plain import divide
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.markers import against_the_nearest, ownership
from cellfrac.deconv.contract import Problem, Solver

ITERATIONS = 500
OTHER_GENES = 1000
TINY = 1e-30


def unit_sum_scales(amounts: np.ndarray) -> np.ndarray:
    """The factor for each type under which every sample's amounts come nearest to a sum of 1 (Zhong 2013).

    A type that least squares would silence is scaled instead to the mean amount of the others.
    """
    scales = non_negative(*normal_equations(amounts, np.ones((1, len(amounts)))))[0]
    means = amounts.mean(0)
    return np.where(scales > 0, scales, divide(np.full_like(means, (scales * means).mean()), means))


def marker_shares(owners: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    levels = cohort @ owners
    return levels * unit_sum_scales(levels)


def least_squares_amounts(profiles: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return non_negative(*normal_equations(profiles, samples))


def _update(target: np.ndarray, left: np.ndarray, right: np.ndarray, divergence: bool) -> np.ndarray:
    """Lee and Seung's multiplicative step on `left`, where target = left @ right.T. Zeros stay zero."""
    if divergence:
        return left * (target / (left @ right.T + TINY) @ right) / (right.sum(0) + TINY)
    return left * (target @ right) / (left @ (right.T @ right) + TINY)


def divergence_amounts(profiles: np.ndarray, samples: np.ndarray, prior: float = 0.0) -> np.ndarray:
    """The amounts of fixed profiles with the least Kullback-Leibler divergence; `prior` is added to each."""
    amounts = np.ones((len(samples), profiles.shape[1]))
    for _ in range(ITERATIONS):
        amounts = _update(samples, amounts, profiles, divergence=True) + prior
    return amounts


def marked_profiles(allowed: np.ndarray, start: np.ndarray, cohort: np.ndarray, divergence: bool) -> np.ndarray:
    """Factorise the cohort, with profiles that are zero wherever `allowed` (genes by types) is false."""
    amounts, profiles = start + 1e-3, allowed * cohort.mean(0)[:, None]
    for _ in range(ITERATIONS):
        profiles = _update(cohort.T, profiles, amounts, divergence)
        amounts = _update(cohort, amounts, profiles, divergence)
    return divide(profiles, unit_sum_scales(amounts))


def semi_supervised(problem: Problem, name: str, *, divergence: bool) -> Solver:
    """On the markers, each held to its type, and the cohort's most variable other genes."""
    inputs = align(problem)
    markers = against_the_nearest(inputs)
    marked, owners = np.concatenate(markers), ownership(markers)
    inputs = inputs.scaled("non-negative").per_million()
    cohort = inputs.cohort(name, at_least=inputs.type_count)
    order = np.argsort(-divide(cohort.var(0), cohort.mean(0)), kind="stable")
    others = order[~np.isin(order, marked)][:OTHER_GENES]
    genes, allowed = np.concatenate([marked, others]), np.vstack([owners, np.ones((len(others), len(markers)))])
    profiles = marked_profiles(allowed, marker_shares(owners, cohort[:, marked]), cohort[:, genes], divergence)
    return solver(inputs.take(genes), partial(divergence_amounts if divergence else least_squares_amounts, profiles))


def named(components: np.ndarray, types: np.ndarray) -> np.ndarray:
    """The components' columns, paired one to one with the columns of `types` that they correlate with best."""
    from scipy.optimize import linear_sum_assignment

    def unit(table: np.ndarray) -> np.ndarray:
        return divide(table - table.mean(0), table.std(0))

    return components[:, linear_sum_assignment(unit(1.0 * types).T @ unit(components), maximize=True)[1]]
