"""The elastic net."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic import regression
from cellfrac.deconv.classic.answer import on_signature
from cellfrac.deconv.contract import Method, Problem, Solver


def prepare(problem: Problem) -> Solver:
    return on_signature(problem, partial(regression.penalised, alpha=0.2, seed=problem.seed))


METHOD = Method(
    name="elasticnet",
    summary="The elastic net (alpha 0.2), its penalty chosen by cross-validation",
    citation="Friedman, Hastie and Tibshirani 2010, J Stat Softw 33:1",
    needs=frozenset({"reference"}),
    prepare=prepare,
)
