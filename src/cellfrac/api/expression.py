"""Expression by cell type."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from cellfrac.api.deconvolve import pose
from cellfrac.deconv import runner
from cellfrac.deconv.expression import Expression, estimate
from cellfrac.deconv.phenotype import shares_names
from cellfrac.deconv.reference_build import in_species
from cellfrac.deconv.result_files import read_result
from cellfrac.errors import InputError
from cellfrac.phrases import as_list, split_names

log = logging.getLogger(__name__)


def expression(
    mixtures: Any,
    *,
    reference: Any,
    fractions: Any = None,
    types: str | Sequence[str] | None = None,
    genes: str | Sequence[str] | None = None,
    counts: bool = False,
    **options: Any,
) -> Expression:
    """Estimate each cell type's expression in each sample.

    `fractions` is a result, its file, or any table of shares of cells; without it they are estimated first. `types`
    and `genes` choose what is kept. Values are per million of the type's RNA or, with `counts`, parts of the
    sample's own values. The other options are those of `deconvolve`.
    """
    if not as_list(reference):
        raise InputError("Expression by type needs a reference: give one with -r.")
    result = None if fractions is None else read_result(fractions)
    method, problem = pose(mixtures, reference=reference, **options)
    assert problem.reference is not None
    samples = problem.mixtures.obs.index
    estimated = result is None
    if result is None:
        result = runner.solve(method, problem)
    elif not shares_names(samples, result.fractions.index) and shares_names(samples, result.fractions.columns):
        result = read_result(result.fractions.T)
    answer = estimate(
        problem.mixtures,
        in_species(problem.reference, problem.mixtures.species),
        result,
        rna_per_cell=None if estimated else problem.rna_per_cell,
        types=split_names(types),
        genes=split_names(genes),
        counts=counts,
    )
    for note in (*(result.notes if estimated else problem.mixtures.notes), *result.verdicts(), *answer.notes):
        log.info(note)
    return answer
