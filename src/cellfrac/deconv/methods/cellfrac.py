"""The default method when there is a reference."""

from __future__ import annotations

from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.errors import InputError


def _prepare(problem: Problem) -> Solver:
    mixtures = problem.mixtures
    if problem.neighbours and (mixtures.kind == "bulk" or mixtures.coordinates is None):
        raise InputError(f"--neighbours needs spots with positions, which {mixtures.name} does not hold.")
    if mixtures.kind == "bulk":
        from cellfrac.deconv.default import bulk

        return bulk.prepare(problem)
    from cellfrac.deconv.default import spots

    return spots.prepare(problem)


METHOD = Method(
    name="cellfrac",
    summary="Robust fit on the log scale for bulk, a count model for spots; with intervals and a verdict",
    citation="cellfrac",
    needs=frozenset({"reference"}),
    prepare=_prepare,
    options=frozenset({"rna_per_cell", "neighbours"}),
)
