"""Deconfounding."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations
from cellfrac.compute.normalise.plain import to_total
from cellfrac.deconv.classic import factorise
from cellfrac.deconv.classic.answer import on_markers, solver
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.progress import track

TOLERANCE = 1e-4  # in any share


def learn_profiles(shares: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    profiles = np.ones((cohort.shape[1], shares.shape[1]))
    for _ in track(range(factorise.ITERATIONS), "Factorising"):
        profiles = non_negative(*normal_equations(shares, cohort.T), free=profiles > 0)
        before, shares = shares, to_total(factorise.least_squares_amounts(profiles, cohort), 1)
        if np.abs(shares - before).max() < TOLERANCE:
            break
    return profiles


def prepare(problem: Problem) -> Solver:
    inputs, owners = on_markers(problem, "non-negative")
    cohort = inputs.cohort("deconf", at_least=inputs.type_count)
    profiles = learn_profiles(factorise.marker_shares(owners, cohort), cohort)
    return solver(inputs, partial(factorise.least_squares_amounts, factorise.named(profiles, owners)))


METHOD = Method(
    name="deconf",
    summary="Factorises the cohort by alternating non-negative least squares; markers name the parts",
    citation="Repsilber et al. 2010, BMC Bioinformatics 11:27",
    needs=frozenset({"reference", "cohort"}),
    prepare=prepare,
)
