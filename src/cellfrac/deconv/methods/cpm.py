"""Cell population mapping."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from cellfrac.compute.normalise.plain import to_total, z_scores
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.markers import signature_genes
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.storage.dataset import dense

CELLS_OF_A_TYPE = 100
MODEL_SIZE = 50
NEIGHBOURHOOD = 10
SELECTIONS = 5  # of each cell, at least
GENE_SHARE = 0.4
GENES_OF_A_STATE = 10
EPSILON = 0.1
ITERATIONS = 20


@dataclass(frozen=True)
class Run:
    """One regression: a few states of each type, on the genes that tell them apart."""

    genes: np.ndarray
    units: np.ndarray  # each gene's SD over the states
    design: np.ndarray
    to_types: np.ndarray  # states by types: what a state's coefficient adds to each


def _state_space(cells: np.ndarray) -> np.ndarray:
    """The first two principal components of scaled log expression."""
    from scipy.sparse.linalg import svds

    scaled = z_scores(np.log1p(to_total(cells, 1e4)).T).T
    left, values, _ = svds(scaled, k=min(2, min(scaled.shape) - 1), rng=0)
    return left * values


def _draws(places: np.ndarray, states: int, runs: int, rng: np.random.Generator) -> np.ndarray:
    """Runs by states: one cell from each slice of a type's space, every cell of a slice in its turn."""
    order = np.argsort(places[:, places.var(0).argmax()])
    return np.column_stack([np.resize(rng.permutation(part), runs) for part in np.array_split(order, states)])


def plan(cells: np.ndarray, types: np.ndarray, seed: int) -> list[Run]:
    rng, space, kinds = np.random.default_rng(seed), _state_space(cells), np.eye(types.max() + 1)
    members = [np.flatnonzero(types == kind) for kind in range(len(kinds))]
    states = max(1, MODEL_SIZE // len(kinds))
    count = -(-SELECTIONS * max(map(len, members)) // states)
    means, variances = np.empty_like(cells), np.empty_like(cells)
    for own in members:
        for cell in own:
            near = own[np.argsort(np.linalg.norm(space[own] - space[cell], axis=1))[:NEIGHBOURHOOD]]
            means[cell], variances[cell] = cells[near].mean(0), cells[near].var(0)
    runs = []
    for chosen in np.hstack([own[_draws(space[own], min(states, len(own)), count, rng)] for own in members]):
        wanted = GENES_OF_A_STATE * len(chosen)
        between = means[chosen].var(0)
        genes = rng.permutation(np.flatnonzero(between))[: max(wanted, int(GENE_SHARE * len(between)))]
        genes = genes[np.argsort(variances[chosen].mean(0)[genes] / between[genes])[:wanted]]
        units = np.sqrt(between[genes])
        runs.append(Run(genes, units, (means[np.ix_(chosen, genes)] / units).T.astype(float), kinds[types[chosen]]))
    return runs


def support_vector_fit(design: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Linear regression under the squared epsilon-insensitive loss: ridge fits to samples moved within their tube.

    It has no intercept, which on scaled genes would take up the share that all types have in common.
    """
    cost, tube = 1 / np.linalg.norm(design, axis=1).mean(), EPSILON * samples.std(1, keepdims=True)
    projection = np.linalg.solve(design.T @ design + np.eye(design.shape[1]) / (2 * cost), design.T).T
    terms = samples @ projection
    for _ in range(ITERATIONS):
        terms = (samples - np.clip(samples - terms @ design.T, -tube, tube)) @ projection
    return terms


def fit(runs: list[Run], samples: np.ndarray) -> np.ndarray:
    fits = (support_vector_fit(run.design, samples[:, run.genes] / run.units) @ run.to_types for run in runs)
    return np.sum(list(fits), axis=0)


def prepare(problem: Problem) -> Solver:
    inputs = align(problem)
    inputs = inputs.scaled("non-negative").take(signature_genes(inputs))
    assert inputs.cells is not None
    rng, types = np.random.default_rng(problem.seed), inputs.cell_types
    rows = np.concatenate([rng.permutation(np.flatnonzero(types == k))[:CELLS_OF_A_TYPE] for k in np.unique(types)])
    return solver(inputs, partial(fit, plan(dense(inputs.cells[rows]), types[rows], problem.seed)))


METHOD = Method(
    name="cpm",
    summary="Support-vector regressions on many draws of cell states, summed by type",
    citation="Frishberg et al. 2019, Nat Methods 16:327",
    needs=frozenset({"reference", "cells"}),
    prepare=prepare,
)
