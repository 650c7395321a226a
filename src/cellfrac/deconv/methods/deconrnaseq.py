"""DeconRNASeq."""

from __future__ import annotations

from functools import partial

from cellfrac.compute.least_squares import on_simplex
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.markers import signature_genes
from cellfrac.deconv.contract import Method, Problem, Solver


def prepare(problem: Problem) -> Solver:
    inputs = align(problem)
    inputs = inputs.scaled("non-negative").per_million().take(signature_genes(inputs))
    return solver(inputs, partial(on_simplex, inputs.profiles))


METHOD = Method(
    name="deconrnaseq",
    summary="Least squares with shares that sum to 1",
    citation="Gong and Szustakowski 2013, Bioinformatics 29:1083",
    needs=frozenset({"reference"}),
    prepare=prepare,
)
