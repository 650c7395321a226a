"""SCDC with one reference."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.normalise.plain import to_total
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.donors import SAMPLE_TOTAL, DonorProfiles, reweighted
from cellfrac.deconv.classic.inputs import Inputs, align
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.storage.dataset import dense

VARIANCE_QUANTILES = (0.15, 0.85)


def _largest_spread(inputs: Inputs, donor: int) -> np.ndarray:
    """Each gene's largest SD between a donor's cells of one type, clipped to the middle genes' range."""
    assert inputs.cells is not None
    own = inputs.groups["donor"].to_numpy()[inputs.cell_groups] == donor
    members = (np.flatnonzero(own & (inputs.cell_types == kind)) for kind in range(inputs.type_count))
    largest = np.zeros(len(inputs.genes))
    for rows in (rows for rows in members if len(rows) > 1):
        largest = np.maximum(largest, dense(inputs.cells[rows]).var(0, ddof=1))
    if not largest.any():
        return largest + 1
    return np.sqrt(np.clip(largest, *np.maximum(np.quantile(largest, VARIANCE_QUANTILES), largest[largest > 0].min())))


def prepare(problem: Problem) -> Solver:
    inputs = align(problem, all_cells=True).scaled("non-negative")
    donors = DonorProfiles.of(inputs)
    spreads = {donor: _largest_spread(inputs, donor) for donor in set(donors.donors)}
    damped = to_total(donors.abundances / np.array([spreads[donor] for donor in donors.donors]), 1)
    sizes = donors.mean(donors.sizes)
    design = donors.mean(damped * donors.abundances.sum(1, keepdims=True)) * sizes
    floor = 1e-4 if donors.counts.max() > 1 else 1e-10 * SAMPLE_TOTAL**2
    variances = donors.variances() * sizes**2
    kernel = partial(reweighted, design, variances, floor=floor, tolerance=0.001, iterations=200, skip_zeros=False)
    return solver(inputs, kernel, rna=sizes)


METHOD = Method(
    name="scdc",
    summary="As music, with profiles that play down genes which vary between a donor's cells",
    citation="Dong et al. 2021, Brief Bioinform 22:416",
    needs=frozenset({"reference", "cells"}),
    prepare=prepare,
)
