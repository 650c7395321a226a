"""The default method for bulk samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.compute import robust_fit
from cellfrac.compute.backend import array_module, to_host
from cellfrac.deconv.contract import Estimate, Problem, Solver
from cellfrac.deconv.default import gene_choice, intervals, verdict
from cellfrac.deconv.default.basis import Basis, basis_of
from cellfrac.deconv.default.unexplained import Gauge, gauge_for, generic_cell
from cellfrac.deconv.runner import in_parts
from cellfrac.storage import genes
from cellfrac.storage.dataset import Matrix, dense

FLOOR = 0.01  # of the median marker's level
ARRAY_BACKGROUND = 0.1  # the quantile of an array's intensities that is taken as no expression
GENES_PER_TYPE_FOR_TRENDS = 10
COVARIANCE_FACTOR = 3.0
LEVEL_VARIANCE = 0.03
LEVEL_VARIANCE_PER_SCATTER = 0.05
CPU_VALUES_PER_PART = 100_000  # the fit's tables then stay in the cache
GPU_VALUES_PER_PART = 20_000_000


@dataclass(frozen=True)
class BulkSolver:
    basis: Basis
    design: robust_fit.Design
    fitted: np.ndarray  # the design's genes, as positions in the basis
    markers: int  # how many of those, from the first, are markers
    log_lengths: np.ndarray  # of all the basis's genes, centred
    gauge: Gauge | None
    sums: intervals.Sums
    has_background: bool
    is_counted: bool
    device: str

    def __call__(self, block: Matrix) -> Estimate:
        values = GPU_VALUES_PER_PART if array_module(self.device) is not np else CPU_VALUES_PER_PART
        return in_parts(self._solve, block, max(1, values // len(self.fitted)))

    def _solve(self, block: Matrix) -> Estimate:
        samples, quanta = self._scaled(dense(block))
        observed = samples.take(self.fitted, axis=1)
        silent = ~observed[:, : self.markers].any(axis=1)
        observed[silent] = 1
        fit = self._fit(observed, quanta * self.basis.to_molecules[self.fitted])
        types = len(self.basis.sizes)
        amounts = fit.amounts[:, :types].astype(float)
        # Where no known type is left, their ratios are the least of the sample's troubles; the verdict says so.
        amounts[~amounts.any(axis=1)] = 1e-6
        covariance = intervals.covariance_from(fit.information / COVARIANCE_FACTOR, amounts.sum(axis=1))
        log_variance = self.basis.size_variance + LEVEL_VARIANCE + LEVEL_VARIANCE_PER_SCATTER * fit.scatter[:, None]
        expected = (fit.amounts @ self.design.profiles.T) * np.exp(fit.slope[:, None] * self.design.covariate)
        correlation, slope = verdict.agreement(observed, expected, 2 * self.design.floor + quanta)
        unknown = None
        if self.gauge is not None:
            samples *= np.exp(-fit.slope[:, None] * self.log_lengths)
            unknown = self.gauge.share(samples, quanta, fit, slope)
        reasons = verdict.for_bulk(correlation, slope, unknown, self.basis.species_hint)
        reasons[silent] = verdict.NO_MARKERS
        amounts[silent] = np.nan
        return self.sums.estimate(
            amounts,
            covariance[:, :types, :types],
            log_variance,
            self.basis.sizes_for(fit.scatter),
            unknown=unknown,
            reasons=reasons,
            figures={"correlation": correlation, "scatter": np.sqrt(fit.scatter)},
        )

    def _scaled(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Molecules on the basis's genes, near the reference's level; and what one count is then worth."""
        samples = block.take(self.basis.columns, axis=1).astype(np.float32, copy=False)
        if self.has_background:
            samples = np.maximum(
                samples - np.asarray(np.quantile(block, ARRAY_BACKGROUND, axis=1, keepdims=True), np.float32), 0
            )
        # Where there are zeros, the smallest value is one count in whatever scale the sample has been given.
        smallest = np.where(block > 0, block, np.inf).min(axis=1, keepdims=True)
        quanta = smallest * (self.is_counted & (block.min(axis=1, keepdims=True) == 0))
        samples *= self.basis.to_molecules
        scales = _typical_level(samples.take(self.fitted, axis=1)) / _typical_level(self.design.profiles.mean(axis=1))
        scales[scales == 0] = 1
        samples /= scales
        return samples, np.asarray(quanta / scales, np.float32)

    def _fit(self, observed: np.ndarray, quanta: np.ndarray) -> robust_fit.Fit:
        xp = array_module(self.device)
        fit = robust_fit.fit(robust_fit.Design(*map(xp.asarray, self.design)), xp.asarray(observed), xp.asarray(quanta))
        return robust_fit.Fit(*map(to_host, fit))


def _typical_level(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.exp(np.log(values + 0.1 * values.mean(axis=-1, keepdims=True)).mean(axis=-1, keepdims=True))


def prepare(problem: Problem) -> Solver:
    solver = solver_for(problem, basis_of(problem))
    provenance = solver.basis.provenance | solver.sums.provenance | {"fitted_genes": len(solver.fitted)}
    return Solver(solver.basis.terms, solver, solver.sums.notes, provenance)


def solver_for(problem: Problem, basis: Basis) -> BulkSolver:
    assert problem.reference is not None
    types = len(basis.sizes)
    markers = gene_choice.marker_genes(basis.levels, basis.variance, gene_choice.MARKERS_PER_TYPE)
    fitted = np.concatenate([markers, gene_choice.steady_genes(basis.levels, markers)])
    # With few genes, a generic cell and a trend over length would be mistaken for the types themselves.
    has_trends = len(fitted) >= GENES_PER_TYPE_FOR_TRENDS * (types + 2)
    generic = generic_cell(basis.levels, fitted) * has_trends
    levels = np.asarray(np.column_stack([basis.levels, generic]), np.float32)
    known_lengths = np.ma.masked_invalid(np.log(genes.lengths(basis.genes, problem.reference.species)))
    log_lengths = np.asarray((known_lengths - known_lengths[fitted].mean()).filled(0) * has_trends, np.float32)
    design = robust_fit.Design(
        profiles=levels[fitted],
        variance=np.asarray(np.pad(basis.variance[fitted], ((0, 0), (0, 1))), np.float32),
        gene_scatter=np.asarray(basis.platform_variance[fitted], np.float32),
        covariate=log_lengths[fitted],
        independence=np.asarray(gene_choice.gene_weights(basis.levels[fitted], len(markers)), np.float32),
        floor=np.asarray(FLOOR * np.median(basis.levels[markers].max(axis=1)), np.float32),
    )
    even = design.profiles[:, :types].mean(axis=1)[None]
    information = robust_fit.information_at(design, even)[:types, :types]
    sums = intervals.Sums.of(basis, information)
    is_array = problem.mixtures.units == "array"
    return BulkSolver(
        basis=basis,
        design=design,
        fitted=fitted,
        markers=len(markers),
        log_lengths=log_lengths,
        gauge=gauge_for(levels, basis.variance, basis.platform_variance, markers, is_array=is_array)
        if has_trends
        else None,
        sums=sums,
        # Profiles from arrays hold the same background as the samples.
        has_background=is_array and has_trends and not (problem.reference.studies["units"] == "array").all(),
        is_counted=not is_array and has_trends,
        device=problem.device,
    )
