"""Multi-subject single-cell deconvolution."""

from __future__ import annotations

from functools import partial

from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.donors import DonorProfiles, reweighted, too_few_donors
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.contract import Method, Problem, Solver


def prepare(problem: Problem) -> Solver:
    inputs = align(problem).scaled("non-negative")
    donors = DonorProfiles.of(inputs)
    if donors.counts.max() < 2:
        raise too_few_donors("music")
    sizes = donors.mean(donors.sizes)
    design, variances = donors.mean(donors.abundances) * sizes, donors.variances() * sizes**2
    kernel = partial(reweighted, design, variances, floor=1e-4, tolerance=0.01, iterations=1000, skip_zeros=True)
    return solver(inputs, kernel, rna=sizes)


METHOD = Method(
    name="music",
    summary="Non-negative least squares on all genes, weighted against variation between donors",
    citation="Wang et al. 2019, Nat Commun 10:380",
    needs=frozenset({"reference", "donors"}),
    prepare=prepare,
)
