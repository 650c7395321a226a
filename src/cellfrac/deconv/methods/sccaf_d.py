"""SCCAF-D: DWLS on an optimised reference, both sides normalised by TMM."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.deconv.methods import dwls
from cellfrac.deconv.rna_content import default_choice


def prepare(problem: Problem) -> Solver:
    from cellfrac.compute.integration import follows_protocol
    from cellfrac.deconv.optimise import optimise

    given = problem.reference
    assert given is not None
    reference = given if "optimised" in given.provenance else optimise(given, device=problem.device, seed=problem.seed)
    # A type with few markers of its own, such as CD4 T, would otherwise be told by its ribosomal genes.
    problem = replace(problem, reference=reference.take_genes(np.flatnonzero(~follows_protocol(reference.genes))))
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
