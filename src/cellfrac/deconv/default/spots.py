"""The default method for spots and single cells: few counts each, and one platform for the whole slide."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from cellfrac.compute import count_fit
from cellfrac.compute.backend import array_module, to_host
from cellfrac.deconv.contract import Estimate, Problem, Solver
from cellfrac.deconv.default import bulk, gene_choice, intervals, verdict
from cellfrac.deconv.default.basis import Basis, basis_of
from cellfrac.deconv.default.neighbours import borrow_from_neighbours
from cellfrac.deconv.default.pooling import MILLION
from cellfrac.deconv.runner import in_parts
from cellfrac.deconv.screening import faults
from cellfrac.errors import InputError
from cellfrac.storage.dataset import Dataset, Matrix

SURVEYED_RUNS, RUN_LENGTH = 32, 64
MARKER_STEPS = (60, 100, 160, 250, 400)  # genes a type; the fewest are taken that give a spot enough counts
ENOUGH_COUNTS = 1000
FEWEST_COUNTS = 10
NORMALISED_DEPTH = 3000  # taken for rows whose depth has been scaled away
OVERDISPERSION = 0.02
PLATFORM_ROUNDS = 4
GROUPS_PER_TYPE, FEWEST_GROUPS = 14, 128
PRIOR_COUNTS = 1.5
STRAY_LEVEL = 0.003  # of a gene's mean level, in every type: one stray count then rules no type out
COVARIANCE_FACTOR = 2.0
LEVEL_VARIANCE = 0.05
CPU_SPOTS_PER_PART, GPU_SPOTS_PER_PART = 1024, 100_000


@dataclass(frozen=True)
class Grouping:
    """How a row over all the mixtures' genes becomes weighted sums of markers."""

    groups: np.ndarray  # by gene
    weights: np.ndarray  # by gene; zero for all but markers

    def __call__(self, block: Matrix) -> np.ndarray:
        rows = sparse.csr_matrix(block)
        entries = (rows.data * self.weights.take(rows.indices), self.groups.take(rows.indices), rows.indptr)
        # Making it dense adds up the entries of each group, several times faster than a sparse product.
        return sparse.csr_matrix(entries, (rows.shape[0], self.groups.max() + 1), np.float32).toarray()


@dataclass(frozen=True)
class CountModel:
    profiles: np.ndarray  # groups by types, each column summing to 1
    yields: np.ndarray  # by type: the weighted counts that a unit of its RNA gives

    @classmethod
    def of(cls, weighted_rates: np.ndarray, groups: np.ndarray) -> CountModel:
        profiles = count_fit.group_sums(weighted_rates, groups)
        return cls(np.asarray(profiles / profiles.sum(axis=0), np.float32), profiles.sum(axis=0))


@dataclass(frozen=True)
class SpotSolver:
    basis: Basis
    model: CountModel
    grouping: Grouping
    prior: np.ndarray
    sizes: np.ndarray
    sums: intervals.Sums
    is_counted: bool
    slide_reason: str
    device: str

    def __call__(self, block: Matrix) -> Estimate:
        return in_parts(
            self._solve, block, CPU_SPOTS_PER_PART if array_module(self.device) is np else GPU_SPOTS_PER_PART
        )

    def _solve(self, block: Matrix) -> Estimate:
        counts = self.grouping(_as_counts(block, self.is_counted))
        xp = array_module(self.device)
        profiles = xp.asarray(self.model.profiles)
        fitted = count_fit.fit(profiles, xp.asarray(counts), xp.asarray(self.prior))
        information = to_host(count_fit.information(profiles, fitted)) / COVARIANCE_FACTOR
        fitted, depth = to_host(fitted).astype(float), counts.sum(axis=1)
        covariance = intervals.covariance_from(information, fitted.sum(axis=1))
        reasons = np.full(len(counts), self.slide_reason, dtype=object)
        reasons[depth < FEWEST_COUNTS] = f"fewer than {FEWEST_COUNTS} counts in the genes that tell the types apart"
        reasons[depth == 0] = verdict.NO_MARKERS
        fitted[depth == 0] = np.nan
        return self.sums.estimate(
            fitted / self.model.yields,
            covariance / np.outer(self.model.yields, self.model.yields),
            self.basis.size_variance + LEVEL_VARIANCE,
            self.sizes,
            unknown=None,
            reasons=reasons,
            figures={"informative_counts": depth.round(1)},
        )


def _as_counts(block: Matrix, is_counted: bool) -> Matrix:
    if is_counted:
        return block
    return sparse.diags(np.float32(NORMALISED_DEPTH / np.asarray(block.sum(axis=1)).ravel())) @ block


def prepare(problem: Problem) -> Solver:
    mixtures = problem.mixtures
    basis = basis_of(problem)
    is_counted = mixtures.units in ("umi", "counts")
    survey = _as_counts(_survey(mixtures), is_counted)
    slide_total = np.asarray(survey.sum(axis=0), np.float32).reshape(1, -1)
    # The slide as one bulk sample gives a start that a strong platform effect cannot spoil, and its verdict.
    ungrouped = replace(problem, types=None)
    whole = bulk.solver_for(ungrouped, basis_of(ungrouped) if problem.types else basis)(slide_total)
    assert whole.rna_fractions is not None
    assert whole.reasons is not None
    markers = _markers(basis, slide_total[0, basis.columns] / survey.shape[0])
    totals = slide_total[0, basis.columns[markers]].astype(float)
    levels = basis.levels[markers].astype(float)
    rates = (levels + STRAY_LEVEL * levels.mean(axis=1, keepdims=True)) / basis.to_molecules[markers, None] / MILLION
    # Negative-binomial weights: a gene's counts, where it is expressed, are worth less the more of them there are.
    unsteadiness = OVERDISPERSION + basis.variance[markers].sum(axis=1) / (levels**2).sum(axis=1) / 2
    weights = 1 / (1 + unsteadiness * totals / survey.shape[0] * (levels**2).mean(axis=1) / levels.mean(axis=1) ** 2)
    groups = count_fit.pattern_groups(rates * weights[:, None], max(FEWEST_GROUPS, GROUPS_PER_TYPE * levels.shape[1]))
    grouping = Grouping(np.zeros(len(mixtures.genes), np.int32), np.zeros(len(mixtures.genes), np.float32))
    grouping.groups[basis.columns[markers]], grouping.weights[basis.columns[markers]] = groups, weights
    counts = grouping(survey)

    composition = np.nan_to_num(whole.rna_fractions[0], nan=1 / levels.shape[1])
    prior = np.full(levels.shape[1], PRIOR_COUNTS / levels.shape[1], np.float32)
    for _ in range(PLATFORM_ROUNDS):
        model = CountModel.of(rates * (weights * _platform_factors(totals, rates @ composition))[:, None], groups)
        fitted = count_fit.fit(model.profiles, counts, prior)
        composition = np.maximum(fitted - prior, 1e-9).sum(axis=0) / model.yields
    shares = fitted.sum(axis=0) / fitted.sum()
    typical = np.float32(fitted.sum(axis=1).mean())
    even = np.full((1, len(prior)), 1 / len(prior), np.float32)
    # Types are flagged for what the profiles leave open, not for a shallow slide's counting noise.
    information = count_fit.information(model.profiles, even)[0] * max(typical, ENOUGH_COUNTS) / COVARIANCE_FACTOR
    sums = intervals.Sums.of(basis, information)
    solver = SpotSolver(
        basis=basis,
        model=model,
        grouping=grouping,
        prior=(prior + PRIOR_COUNTS * shares) / 2,
        sizes=basis.sizes_for(np.nan_to_num(whole.figures["scatter"] ** 2)),
        sums=sums,
        is_counted=is_counted,
        slide_reason=whole.reasons[0] and f"over all {mixtures.kind}, {whole.reasons[0]}",
        device=problem.device,
    )
    return Solver(
        basis.terms,
        solver,
        sums.notes,
        basis.provenance | sums.provenance | {"fitted_genes": len(markers), "neighbours": problem.neighbours},
        refine=partial(borrow_from_neighbours, mixtures.coordinates)
        if problem.neighbours and mixtures.coordinates is not None
        else None,
    )


def _survey(mixtures: Dataset) -> sparse.csr_matrix:
    """Sound rows from all over the slide, read in runs so that a large file is not read twice."""
    stride = max(RUN_LENGTH, len(mixtures) // SURVEYED_RUNS)
    for step, length in ((stride, RUN_LENGTH), (mixtures.block_rows, mixtures.block_rows)):
        runs = []
        for start in range(0, len(mixtures), step):
            run = mixtures.rows(start, start + length)
            runs.append(sparse.csr_matrix(run[faults(run, mixtures.genes) == ""]))
            if length > RUN_LENGTH and runs[-1].shape[0]:
                break
        if (survey := sparse.vstack(runs, format="csr")).shape[0]:
            return survey
    raise InputError(f"No row of {mixtures.name} can be used: each is all zero, or has missing or negative values.")


def _markers(basis: Basis, mean_counts: np.ndarray) -> np.ndarray:
    for per_type in MARKER_STEPS:
        markers = gene_choice.marker_genes(basis.levels, basis.variance, per_type)
        if mean_counts[markers].sum() >= ENOUGH_COUNTS:
            break
    return markers


def _platform_factors(totals: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """For each gene, the slide's total over its expected one, drawn towards 1 as far as counting explains it."""
    expected = shape * max(totals.sum(), 1) / shape.sum()
    logs = np.log((totals + 1) / (expected + 1))
    logs -= np.median(logs)
    variance = np.mean(logs**2) + 1e-6
    return np.exp(logs * variance / (variance + 1 / (np.maximum(totals, expected) + 1)))
