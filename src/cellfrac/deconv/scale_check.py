"""Which scale and units a small table has, where only the other side of the problem can tell."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.screening import faults
from cellfrac.storage.dataset import Dataset, dense
from cellfrac.storage.genes import match_genes
from cellfrac.storage.units import molecule_factors

TRIED_SAMPLES = 12
# Another reading must leave this much less unexplained. Differences under the second figure are rounding.
DECISIVE_FOLD = 2.0
NEGLIGIBLE_MISFIT = 0.001
EXACT_MISFIT = 1e-6


def best_readings(mixtures: Sequence[Dataset], references: Sequence[Reference]) -> tuple[Dataset, Reference]:
    """The first of each, unless another pair fits decisively better."""
    pairs = list(product(mixtures, references))
    if len(pairs) == 1:
        return pairs[0]
    misfits = np.array([_misfit(*pair) for pair in pairs])
    # Profiles of two levels fit exactly on any scale. Where the mixtures' scale is open, the last reading is linear.
    if misfits[-1] < EXACT_MISFIT and (pairs[0][0].rows(0, 1) != pairs[-1][0].rows(0, 1)).sum():
        return pairs[-1]
    misfits += NEGLIGIBLE_MISFIT
    misfits[0] /= DECISIVE_FOLD
    return pairs[misfits.argmin()]


def _misfit(mixtures: Dataset, reference: Reference) -> float:
    """The share of a typical sample's log variance that a plain non-negative fit leaves."""
    columns = match_genes(reference.genes, reference.species, mixtures, minimum=0)
    to_molecules = partial(molecule_factors, reference.genes, reference.species)
    profiles = reference.mean_profiles().astype(float) * to_molecules(reference.studies["units"].iloc[0])[:, None]
    shared = (columns >= 0) & (profiles.sum(axis=1) > 0)
    rows = mixtures.rows(0, TRIED_SAMPLES)
    samples = dense(rows)[faults(rows, mixtures.genes) == ""][:, columns[shared]].astype(float)
    samples *= to_molecules(mixtures.units)[shared]
    samples, profiles = samples[samples.any(axis=1)], profiles[shared]
    if not len(samples) or len(profiles) <= len(reference.terms):
        return np.inf
    samples, profiles = samples / samples.mean(axis=1, keepdims=True), profiles / profiles.mean()
    floor = 0.1 * np.median(profiles.mean(axis=1))
    weights = 1 / (samples + profiles.mean(axis=1) + floor) ** 2
    fitted = non_negative(*normal_equations(profiles, samples, weights)) @ profiles.T
    seen = np.log(samples + floor)
    return float(np.median((seen - np.log(fitted + floor)).var(axis=1) / (seen.var(axis=1) + 1e-12)))
