"""The default method when there is a reference."""

from __future__ import annotations

from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.errors import InputError


def _prepare(problem: Problem) -> Solver:
    if problem.neighbours and problem.mixtures.coordinates is None:
        raise InputError(f"--neighbours needs positions, and {problem.mixtures.name} has none.")
    from cellfrac.deconv.default import bulk

    return bulk.prepare(problem)


METHOD = Method(
    name="cellfrac",
    summary="Robust fit on the log scale for bulk, a count model for spots; with intervals and a verdict",
    citation="cellfrac",
    needs=frozenset({"reference"}),
    prepare=_prepare,
    options=frozenset({"rna_per_cell", "neighbours"}),
)
