"""Deconfounding."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.normalise.plain import to_total
from cellfrac.deconv.classic import factorise
from cellfrac.deconv.classic.answer import on_markers, solver
from cellfrac.deconv.contract import Method, Problem, Solver

TOLERANCE = 1e-5


def learn_profiles(shares: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    for _ in range(factorise.ITERATIONS):
        profiles = factorise.least_squares_amounts(shares, cohort.T)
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
