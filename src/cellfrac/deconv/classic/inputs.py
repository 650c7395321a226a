"""A reference and its mixtures on the same genes and the same scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from cellfrac.compute.least_squares import normal_equations, unconstrained
from cellfrac.compute.normalise import Step, plain, size_factors
from cellfrac.compute.normalise.stabilise import evenly
from cellfrac.deconv.classic import scaling as scalings
from cellfrac.deconv.contract import Problem
from cellfrac.deconv.reference import Reference
from cellfrac.errors import InputError
from cellfrac.storage.dataset import Matrix, dense
from cellfrac.storage.genes import match_genes
from cellfrac.storage.units import molecule_factors

CELLS_OF_A_TYPE = 300
CELLS_IN_ALL = 6000
COHORT_SAMPLES = 1000
SIGNATURE_GENES = 3000  # a table of profiles with no more genes than this is already a signature
NARROW_STUDY = 0.25  # of the widest study's genes


@dataclass(frozen=True)
class Reader:
    """Turns rows of the mixtures into a method's input."""

    columns: np.ndarray
    factors: np.ndarray
    steps: tuple[Step, ...] = ()

    def __call__(self, block: Matrix) -> np.ndarray:
        values = dense(block[:, self.columns]) * self.factors
        for step in self.steps:
            values = step(values)
        return values

    def then(self, step: Step) -> Reader:
        return replace(self, steps=(*self.steps, step))

    def take(self, genes: np.ndarray) -> Reader:
        if self.steps:
            return self.then(partial(np.take, indices=genes, axis=1))
        return Reader(self.columns[genes], self.factors[genes])


@dataclass(frozen=True)
class Inputs:
    """A group is the cells of one study, donor and label."""

    problem: Problem
    reference: Reference
    genes: pd.Index
    groups: pd.DataFrame  # `type` and `donor` (positions), `cells`, and `rna`: a mean cell's total over all genes
    means: np.ndarray  # groups by genes
    cells: Matrix | None  # a sample of cells by genes
    cell_groups: np.ndarray
    read: Reader
    sizes: np.ndarray  # each type's RNA per cell in the reference
    linear: bool = True  # values are proportional to molecules
    per_cell: bool = True  # profiles keep each type's RNA per cell
    notes: tuple[str, ...] = ()

    @property
    def type_count(self) -> int:
        return len(self.reference.terms)

    @property
    def is_signature(self) -> bool:
        return self.reference.cells is None and len(self.reference.genes) <= SIGNATURE_GENES

    @property
    def group_types(self) -> np.ndarray:
        return self.groups["type"].to_numpy()

    @property
    def cell_types(self) -> np.ndarray:
        return self.group_types[self.cell_groups]

    @property
    def type_cells(self) -> np.ndarray:
        return np.bincount(self.group_types, self.groups["cells"])

    def by_type(self, values: np.ndarray) -> np.ndarray:
        """The mean over each type's cells of values that have a row a group. Types are the last axis."""
        weights = np.eye(self.type_count)[self.group_types] * self.groups["cells"].to_numpy()[:, None]
        return values.T @ (weights / weights.sum(0))

    @cached_property
    def profiles(self) -> np.ndarray:
        """Genes by types."""
        return self.by_type(self.means)

    @property
    def rna(self) -> np.ndarray:
        """The RNA that one unit of each profile stands for."""
        return self.by_type(self.groups["rna"].to_numpy())

    def cohort(self, method: str, at_least: int = 1) -> np.ndarray:
        """The sound mixtures as `read` gives them, or an evenly spaced sample of them."""
        mixtures = self.problem.mixtures
        rows = evenly(np.arange(len(mixtures)), COHORT_SAMPLES)
        values = dense(mixtures.take(rows).rows()[:, self.read.columns])
        values = values[np.isfinite(values).all(1) & (values >= 0).all(1) & values.any(1)]
        if len(values) < at_least:
            raise InputError(
                f"{method} learns from the mixtures together, so it needs at least {at_least} with sound values, "
                f"and there are {len(values)}. Give the whole cohort in one file, or choose another method."
            )
        if at_least > 1 and np.allclose(plain.to_total(values), plain.to_total(values[:1]), rtol=1e-4):
            raise InputError(f"{method} learns from how the mixtures differ, and they do not. Choose another method.")
        return replace(self.read, columns=np.arange(values.shape[1]))(values)

    def take(self, genes: np.ndarray) -> Inputs:
        cells = None if self.cells is None else self.cells[:, genes]
        return replace(
            self, genes=self.genes[genes], means=self.means[:, genes], cells=cells, read=self.read.take(genes)
        )

    def per_million(self) -> Inputs:
        """Each profile and each mixture scaled to a total of a million, so that coefficients are shares of RNA."""
        factors = plain.MILLION / self.profiles.sum(0)
        return replace(self._times(factors), read=self.read.then(plain.to_total))

    def _times(self, factors: np.ndarray) -> Inputs:
        """Each type multiplied by its factor."""
        factors = factors.astype(np.float32)
        cells = None if self.cells is None else _rows_times(self.cells, factors[self.cell_types])
        groups = self.groups.assign(rna=self.groups["rna"] * factors[self.group_types])
        means = self.means * factors[self.group_types, None]
        return replace(self, groups=groups, means=means, cells=cells, per_cell=False)

    def scaled(self, takes: scalings.Values) -> Inputs:
        """With the problem's normalisation and transform, each learnt on the reference and on the mixtures apart."""
        inputs = self
        for name, scaling in scalings.choose(self.problem, takes).items():
            for_mixtures = scaling if scaling.made_for != "cells" else replace(scaling, learn=size_factors.library_size)
            cohort = inputs.cohort(name) if scaling.cohort else np.zeros((1, 0))
            read = inputs.read.then(scalings.learn(name, for_mixtures, cohort, "mixtures"))
            notes = (f"{name} was learnt from the mixtures together, so each depends on the others.",)
            inputs = replace(
                inputs._reference_scaled(name, scaling),
                read=read,
                linear=inputs.linear and scaling.linear,
                notes=inputs.notes + notes * scaling.cohort,
            )
        return inputs

    def _reference_scaled(self, name: str, scaling: scalings.Scaling) -> Inputs:
        if scaling.made_for == "types":
            table = self.profiles.T
            return self._times(scalings.learn(name, scaling, table, "types")(table).sum(1) / table.sum(1))
        table = self.means if self.cells is None else dense(self.cells)
        table = scalings.learn(name, scaling, table, "types" if self.cells is None else "cells")(table)
        kept, cells, cell_groups, means = np.arange(len(self.groups)), None, self.cell_groups, table
        if self.cells is not None:
            kept, cell_groups = np.unique(self.cell_groups, return_inverse=True)
            cells, means = table, np.array([table[cell_groups == group].mean(0) for group in range(len(kept))])
        groups = self.groups.iloc[kept]
        groups = groups.assign(rna=groups["rna"] * means.sum(1) / self.means[kept].sum(1))
        return replace(self, groups=groups, means=means, cells=cells, cell_groups=cell_groups, per_cell=False)


def _rows_times(table: Matrix, factors: np.ndarray) -> Matrix:
    return table * factors[:, None] if isinstance(table, np.ndarray) else table.multiply(factors[:, None]).tocsr()


def _wide_studies(reference: Reference, shared: np.ndarray) -> np.ndarray:
    """The studies to join. A gene panel would cut all others down to its genes, so it stays only for its own types."""
    widths = (reference.measured & shared).sum(1)
    wide = widths >= NARROW_STUDY * widths.max()
    covered = np.isin(reference.group_types, reference.group_types[wide[reference.group_studies]])
    wide[reference.group_studies[~covered]] = True
    return wide


def _depths(reference: Reference, totals: np.ndarray) -> np.ndarray:
    """Each study's part in log(total per cell) = study + type, so that its mix of types does not count as depth."""
    studies, types, cells = len(reference.studies), len(reference.terms), reference.groups["cells"].to_numpy()
    design = np.hstack([np.eye(studies)[reference.group_studies], np.eye(types)[reference.group_types]])
    logs = np.log(np.where(totals > 0, totals / cells, 1))
    gram, moments = normal_equations(design, logs[None], 1.0 * cells[None] * (totals > 0))
    # Where studies share no type, the penalty leaves their difference to the studies.
    return np.exp(unconstrained(gram + np.diag([0] * studies + [1e-3] * types), moments)[0, :studies])


def _study_factors(reference: Reference, joined: np.ndarray, studies: np.ndarray) -> np.ndarray:
    """Studies by genes: to molecules on the joined genes and, where units differ, to the shallowest study's depth."""
    units = reference.studies["units"]
    by_units = {name: molecule_factors(reference.genes, reference.species, name) for name in units.unique()}
    factors = np.array([by_units[name] for name in units]) * joined
    if units[studies].nunique() > 1:
        places = reference.group_studies
        depths = _depths(reference, np.einsum("gj,gj->g", reference.sums, factors.astype(np.float32)[places]))
        factors = factors / (depths[:, None] / depths[studies].min())
    return factors.astype(np.float32)


def _sample_cells(types: np.ndarray, usable: np.ndarray, seed: int) -> np.ndarray:
    rng, kinds = np.random.default_rng(seed), np.unique(types)
    most = int(np.clip(CELLS_IN_ALL // len(kinds), 30, CELLS_OF_A_TYPE))
    return np.sort(np.concatenate([rng.permutation(np.flatnonzero(usable & (types == k)))[:most] for k in kinds]))


def align(problem: Problem, *, all_cells: bool = False) -> Inputs:
    """Both sides as molecules, on the genes that the mixtures and all studies measured and that some type has.

    `all_cells` keeps the reference's whole sample of cells, unless a scaling will make them dense.
    """
    reference, mixtures = problem.reference, problem.mixtures
    if reference is None:
        raise InputError("This method needs a reference. Give labelled cells or a table of profiles with -r.")
    columns = match_genes(reference.genes, reference.species, mixtures, minimum=len(reference.terms))
    studies = _wide_studies(reference, columns >= 0)
    factors = _study_factors(reference, reference.measured[studies].all(0), studies)
    places = reference.group_studies
    means = reference.sums * factors[places] / reference.groups["cells"].to_numpy(np.float32)[:, None]
    genes = np.flatnonzero((columns >= 0) & means[studies[places]].any(0))
    kept = studies[places] & means[:, genes].any(1)
    silent = [name for place, name in enumerate(reference.types) if place not in reference.group_types[kept]]
    if silent or len(genes) < len(reference.terms):
        raise InputError(
            f"Only {len(genes)} genes are in the mixtures and in every study of the reference"
            + (f", and none is expressed in {', '.join(silent)}" if silent else "")
            + ". Leave out the narrowest study, or use the default method, which does not join studies."
        )
    donors = reference.groups.groupby(["study", "donor"], sort=False, dropna=False, observed=True).ngroup()
    groups = pd.DataFrame(
        {"type": reference.group_types, "donor": donors, "cells": reference.groups["cells"], "rna": means.sum(1)}
    )
    cells, cell_groups = None, np.zeros(0, dtype=int)
    if reference.cells is not None and reference.cell_groups is not None:
        usable = kept[reference.cell_groups] & (reference.cells @ np.isin(np.arange(len(columns)), genes) > 0)
        rows = np.flatnonzero(usable)
        if not all_cells or scalings.choose(problem, "signed"):
            rows = _sample_cells(reference.group_types[reference.cell_groups], usable, problem.seed)
        cells, cell_groups = reference.cells[rows][:, genes].astype(np.float32), reference.cell_groups[rows]
        cells.data *= factors[np.repeat(places[cell_groups], np.diff(cells.indptr)), genes[cells.indices]]
        cell_groups = (np.cumsum(kept) - 1)[cell_groups]
    read = Reader(columns[genes], molecule_factors(mixtures.genes, mixtures.species, mixtures.units)[columns[genes]])
    notes = [f"Study {name} was left out: it measured too few genes." for name in reference.studies.index[~studies]]
    groups = groups[kept]
    sizes = np.bincount(groups["type"], groups["rna"] * groups["cells"]) / np.bincount(groups["type"], groups["cells"])
    return Inputs(
        problem=problem,
        reference=reference,
        genes=reference.genes[genes],
        groups=groups,
        sizes=sizes,
        means=means[kept][:, genes],
        cells=cells,
        cell_groups=cell_groups,
        read=replace(read, factors=read.factors.astype(float)),
        notes=tuple(notes),
    )
