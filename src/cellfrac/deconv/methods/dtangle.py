"""dtangle."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.deconv.classic.answer import on_markers, solver
from cellfrac.deconv.contract import Method, Problem, Solver


def fit(pure: np.ndarray, owners: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """`pure` is each marker's level in its own type."""
    return np.exp((np.log1p(samples) - np.log1p(pure)) @ owners / owners.sum(0))


def prepare(problem: Problem) -> Solver:
    inputs, owners = on_markers(problem, "unlogged")
    return solver(inputs, partial(fit, inputs.profiles[owners], owners))


METHOD = Method(
    name="dtangle",
    summary="The mean log ratio of a type's markers to their level in the pure type",
    citation="Hunt et al. 2019, Bioinformatics 35:2093",
    needs=frozenset({"reference"}),
    prepare=prepare,
)
