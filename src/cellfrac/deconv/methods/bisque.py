"""Bisque without paired samples."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from cellfrac.compute.least_squares import on_simplex
from cellfrac.compute.normalise.plain import MILLION, divide, to_total
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.donors import too_few_donors
from cellfrac.deconv.classic.inputs import Inputs, align
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.errors import InputError


def _mean_cell_per_million(inputs: Inputs) -> np.ndarray:
    """Genes by types. The sums are exact but weigh cells by depth; the sampled cells measure what that changes."""
    assert inputs.cells is not None
    depths, places = np.asarray(inputs.cells.sum(1)).ravel(), inputs.cell_groups
    counts = np.bincount(places)
    changes = (1 / depths - counts[places] / np.bincount(places, depths)[places]) / counts[places]
    weights = changes * inputs.groups["cells"].to_numpy()[places] / inputs.type_cells[inputs.cell_types]
    corrections = inputs.cells.T @ (np.eye(inputs.type_count)[inputs.cell_types] * weights[:, None])
    return inputs.by_type(to_total(inputs.means)) + MILLION * corrections


def fit(profiles: np.ndarray, slopes: np.ndarray, offsets: np.ndarray, samples: np.ndarray) -> np.ndarray:
    used = slopes > 0
    return on_simplex(profiles[used], (to_total(samples) * slopes + offsets)[:, used])


def _donor_shares(inputs: Inputs) -> np.ndarray:
    shares = to_total(inputs.groups.pivot_table("cells", "donor", "type", "sum", fill_value=0).to_numpy(float), 1)
    if len(shares) < 2:
        raise too_few_donors("bisque")
    if np.allclose(shares, shares[0]):
        raise InputError(
            "bisque takes its scale from how the reference's donors differ in their shares of types, "
            "and they do not differ. Choose another method."
        )
    return shares


def prepare(problem: Problem) -> Solver:
    inputs = align(problem, all_cells=True).scaled("non-negative")
    profiles, cohort = _mean_cell_per_million(inputs), to_total(inputs.cohort("bisque", at_least=2))
    donors = _donor_shares(inputs) @ profiles.T
    spreads = np.sqrt(donors.var(0) * len(donors) / (len(donors) + 1))
    slopes = divide(spreads, cohort.std(0, ddof=1) * (np.ptp(cohort, axis=0) > 0))
    kernel = partial(fit, profiles, slopes, donors.mean(0) - slopes * cohort.mean(0))
    # The level comes from the reference's counts of cells, so the answer is of cells and never of RNA.
    return solver(replace(inputs, linear=False, per_cell=True), kernel)


METHOD = Method(
    name="bisque",
    summary="Maps each gene to the mean and spread of the reference's donors, then solves with shares that sum to 1",
    citation="Jew et al. 2020, Nat Commun 11:1971",
    needs=frozenset({"reference", "donors", "cohort"}),
    prepare=prepare,
)
