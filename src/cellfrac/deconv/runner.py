"""The one runner of all methods: prepare, solve block by block, assemble."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import cellfrac
from cellfrac.compute.backend import on_all_cores
from cellfrac.deconv.contract import OPTIONS, Estimate, Method, Problem, Solver
from cellfrac.deconv.reference_build import in_species
from cellfrac.deconv.result import NUCLEI, UNKNOWN, Result
from cellfrac.deconv.screening import faults
from cellfrac.errors import InputError
from cellfrac.progress import track
from cellfrac.storage import labels
from cellfrac.storage.dataset import Matrix

_TABLES = ("fractions", "rna_fractions", "lower", "upper", "unknown", "reasons")


def solve(method: Method, problem: Problem) -> Result:
    return solve_with(prepare(method, problem), method, problem)


def solve_with(solver: Solver, method: Method, problem: Problem) -> Result:
    mixtures = problem.mixtures
    starts = range(0, len(mixtures), mixtures.block_rows)
    estimates = on_all_cores(
        lambda start: solve_block(solver, mixtures.rows(start, start + mixtures.block_rows), mixtures.genes), starts
    )
    return assemble(method, problem, solver, list(track(estimates, "Solving", len(starts))))


def prepare(method: Method, problem: Problem) -> Solver:
    """Check that the method has what it needs, and make it ready."""
    for option in set(OPTIONS) - method.options:
        if (value := getattr(problem, option)) is not None and value is not False:
            raise InputError(f"--{option.replace('_', '-')} does not apply to the method {method.name}.")
    reference = problem.reference
    if method.uses_reference and reference is None:
        raise InputError(f"The method {method.name} needs a reference: give one with -r.")
    if reference is not None:
        if method.needs & {"cells", "donors"} and reference.cells is None:
            raise InputError(f"The method {method.name} needs labelled cells; this reference has only mean profiles.")
        if len(reference.terms) < 2:
            raise InputError(f"The reference has one cell type, {reference.types[0]!r}; it needs at least two.")
        problem = replace(problem, reference=in_species(reference, problem.mixtures.species))
    solver = method.prepare(problem)
    if problem.reference is not None:
        solver = replace(solver, notes=(*problem.reference.notes, *solver.notes))
    if problem.types is None or list(solver.terms) in ([*problem.types], [*problem.types, "other"]):
        return solver
    terms, membership = grouping(solver.terms, problem.types)
    return replace(solver, terms=terms, solve=partial(_summed, solver.solve, membership))


def grouping(terms: dict[str, str | None], wanted: Sequence[str]) -> tuple[dict[str, str | None], np.ndarray]:
    """The wanted types, then `other` if any is left; and a 0/1 table of `terms` by those."""
    group_of = labels.group_types(terms, wanted)
    names = list(dict.fromkeys([*wanted, *group_of.values()]))
    membership = np.array([[group_of[name] == group for group in names] for name in terms], dtype=float)
    read = labels.terms_of([*terms, *wanted])
    return {name: terms.get(name) or read.get(name) for name in names}, membership


def _summed(solve_finely: Callable[[Matrix], Estimate], membership: np.ndarray, block: Matrix) -> Estimate:
    fine = solve_finely(block)
    # Bounds do not add up, so only a group of one type keeps its interval.
    alone = np.where(membership.sum(axis=0) == 1, 1.0, np.nan)
    return replace(
        fine,
        fractions=fine.fractions @ membership,
        rna_fractions=None if fine.rna_fractions is None else fine.rna_fractions @ membership,
        lower=None if fine.lower is None else fine.lower @ membership * alone,
        upper=None if fine.upper is None else fine.upper @ membership * alone,
    )


def solve_block(solver: Solver, block: Matrix, genes: pd.Index) -> Estimate:
    """Solve any rows: one that cannot be solved keeps its place, with the reason."""
    reasons = faults(block, genes)
    sound = np.flatnonzero(reasons == "")
    if not len(sound):
        return Estimate(np.full((len(reasons), len(solver.terms)), np.nan), reasons=reasons)
    estimate = solver.solve(block if len(sound) == len(reasons) else block[sound])

    def spread(values: np.ndarray) -> np.ndarray:
        full = np.full((len(reasons), *values.shape[1:]), np.nan)
        full[sound] = values
        return full

    if estimate.reasons is not None:
        reasons[sound] = estimate.reasons
    tables = {name: spread(table) for name in _TABLES[:-1] if (table := getattr(estimate, name)) is not None}
    failed = ~np.isfinite(tables["fractions"]).all(axis=1)
    reasons[failed & (reasons == "")] = "the method found no solution"
    for table in tables.values():
        table[failed] = np.nan
    figures = {name: spread(values) for name, values in estimate.figures.items()}
    return Estimate(**tables, reasons=reasons, figures=figures)


def in_parts(solve_part: Callable[[Matrix], Estimate], block: Matrix, rows: int) -> Estimate:
    """Solve a block `rows` at a time, on all cores."""
    if block.shape[0] <= rows:
        return solve_part(block)
    starts = range(0, block.shape[0], rows)
    return concatenate(list(on_all_cores(lambda start: solve_part(block[start : start + rows]), starts)))


def concatenate(estimates: Sequence[Estimate]) -> Estimate:
    """Blocks from `solve_block` as one. A block of failed rows alone lacks the optional tables."""

    def joined(parts: list[np.ndarray | None]) -> Any:
        model = next((part for part in parts if part is not None), None)
        if model is None:
            return None
        sizes = (len(estimate.fractions) for estimate in estimates)
        return np.concatenate(
            [
                np.full((size, *model.shape[1:]), np.nan) if part is None else part
                for part, size in zip(parts, sizes, strict=True)
            ]
        )

    names = dict.fromkeys(name for estimate in estimates for name in estimate.figures)
    return Estimate(
        **{name: joined([getattr(estimate, name) for estimate in estimates]) for name in _TABLES},
        figures={name: joined([estimate.figures.get(name) for estimate in estimates]) for name in names},
    )


def assemble(method: Method, problem: Problem, solver: Solver, estimates: Sequence[Estimate]) -> Result:
    """The result for all of the problem's mixtures, from their blocks in order."""
    whole = concatenate(estimates)
    if solver.refine is not None and whole.lower is not None:
        whole = solver.refine(whole)
    mixtures = problem.mixtures
    index = mixtures.obs.index.rename("sample")
    known = 1.0 if whole.unknown is None else 1 - whole.unknown[:, None]

    def table(values: np.ndarray | None) -> pd.DataFrame:
        scaled = np.nan if values is None else values * known
        return pd.DataFrame(scaled, index=index, columns=list(solver.terms), copy=False)

    fractions = table(whole.fractions)
    if whole.unknown is not None:
        fractions[UNKNOWN] = whole.unknown
    statuses = np.array(["ok", "poor_fit", "failed"], dtype=object)
    status = statuses[np.where(np.isnan(whole.fractions[:, 0]), 2, whole.reasons != "")]
    nuclei = {NUCLEI: pd.to_numeric(mixtures.obs[NUCLEI], errors="coerce").to_numpy()} if NUCLEI in mixtures.obs else {}
    return Result(
        fractions=fractions,
        lower=table(whole.lower),
        upper=table(whole.upper),
        rna_fractions=table(whole.rna_fractions),
        samples=pd.DataFrame({"status": status, "reason": whole.reasons, **whole.figures, **nuclei}, index=index),
        coordinates=mixtures.coordinates,
        notes=(*mixtures.notes, *solver.notes),
        provenance={"method": method.name, "citation": method.citation, "terms": solver.terms}
        | problem_facts(problem)
        | solver.provenance,
    )


def problem_facts(problem: Problem) -> dict[str, Any]:
    """What a result says of its input."""
    mixtures, reference = problem.mixtures, problem.reference
    facts: dict[str, Any] = {
        "cellfrac_version": cellfrac.__version__,
        "mixtures": {
            "name": mixtures.name,
            "kind": mixtures.kind,
            "units": mixtures.units,
            "species": mixtures.species,
            "genes": len(mixtures.genes),
        },
        "seed": problem.seed,
    }
    if reference is not None:
        facts["reference"] = {
            "studies": list(reference.studies.index),
            "types": reference.types,
            "cells": int(
                reference.groups["cells"][
                    reference.studies["kind"].to_numpy()[reference.group_studies] == "cells"
                ].sum()
            ),
        }
    facts |= {key: value for key in ("transform", "normalise", "features") if (value := getattr(problem, key))}
    if "image" in mixtures.info:
        facts |= {"image": str(mixtures.info["image"]), "image_scale": mixtures.info.get("image_scale")}
    return facts
