"""SCCAF-D: DWLS on an optimised reference, both sides normalised by TMM."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cellfrac.compute.normalise.plain import to_total
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.deconv.default.gene_choice import comparable_genes
from cellfrac.deconv.methods import dwls
from cellfrac.deconv.rna_content import default_choice


def prepare(problem: Problem) -> Solver:
    from cellfrac.deconv.optimise import optimise

    given = problem.reference
    assert given is not None
    reference = given if "optimised" in given.provenance else optimise(given, device=problem.device, seed=problem.seed)
    # Among 100 cells, one that carries a red cell's RNA makes haemoglobin a marker, and whole blood is full of it.
    levels = to_total(np.nan_to_num(reference.mean_profiles().T)).T
    comparable = np.flatnonzero(comparable_genes(reference.genes, reference.species, levels))
    problem = replace(problem, reference=reference.take_genes(comparable))
    if problem.normalise in (None, "tmm") and problem.transform in (None, "none"):
        # TMM removes RNA per cell from the profiles, so the fit gives shares of RNA.
        problem = replace(problem, rna_per_cell=default_choice(problem.rna_per_cell, problem.mixtures.kind))
    solver = dwls.prepare(replace(problem, normalise=problem.normalise or "tmm"))
    return replace(
        solver,
        notes=(*reference.notes[len(given.notes) :], *solver.notes),
        provenance={**solver.provenance, "optimised": reference.provenance["optimised"]},
    )


METHOD = Method(
    name="sccaf-d",
    summary="DWLS with TMM, on the most self-consistent cells of several integrated studies",
    citation="Feng et al. 2024, Nat Commun 15:10867",
    needs=frozenset({"reference", "cells"}),
    prepare=prepare,
)
