"""Estimating the proportions of immune and cancer cells."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.least_squares import on_simplex
from cellfrac.compute.normalise.plain import divide
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import Inputs, align
from cellfrac.deconv.classic.markers import signature_genes
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.deconv.rna_content import default_choice
from cellfrac.storage.dataset import dense

WEIGHT_CAP = 100  # times the median


def _gene_weights(inputs: Inputs) -> np.ndarray:
    """A gene's mean over its SD between cells, summed over the types. A table of profiles has no SD."""
    if inputs.cells is None:
        return np.ones(len(inputs.genes))
    cells = dense(inputs.cells)
    spreads = np.column_stack([cells[inputs.cell_types == kind].std(0) for kind in range(inputs.type_count)])
    weights = divide(inputs.profiles, spreads).sum(1)
    return np.minimum(weights, WEIGHT_CAP * np.median(weights[weights > 0])) if weights.any() else weights + 1


def fit(signature: np.ndarray, weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The last column is the other cells, which express none of the signature."""
    design = np.column_stack([signature, np.zeros(len(signature))])
    return on_simplex(design * np.sqrt(weights)[:, None], samples * np.sqrt(weights))


def prepare(problem: Problem) -> Solver:
    inputs = align(problem)
    inputs = inputs.scaled("non-negative").per_million().take(signature_genes(inputs))
    kernel = partial(fit, inputs.profiles, _gene_weights(inputs))
    return solver(inputs, kernel, rna_per_cell=default_choice(None, problem.mixtures.kind), unknown=True)


METHOD = Method(
    name="epic",
    summary="Least squares weighted by how steady each gene is, with a share for other cells",
    citation="Racle et al. 2017, eLife 6:e26476",
    needs=frozenset({"reference"}),
    prepare=prepare,
)
