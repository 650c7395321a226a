"""The digital sorting algorithm."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.deconv.classic import factorise
from cellfrac.deconv.classic.answer import on_markers, solver
from cellfrac.deconv.contract import Method, Problem, Solver


def fit(weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return samples @ weights


def prepare(problem: Problem) -> Solver:
    inputs, owners = on_markers(problem, "non-negative")
    cohort = inputs.cohort("dsa", at_least=inputs.type_count)
    return solver(inputs, partial(fit, owners * factorise.unit_sum_scales(cohort @ owners)))


METHOD = Method(
    name="dsa",
    summary="Markers' mean levels, scaled so that each sample of the cohort sums to 1",
    citation="Zhong et al. 2013, BMC Bioinformatics 14:89",
    needs=frozenset({"reference", "cohort"}),
    prepare=prepare,
)
