"""Dampened weighted least squares."""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations, unconstrained
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.markers import against_the_rest
from cellfrac.deconv.contract import Method, Problem, Solver

SIGNATURE_SIZES = range(50, 201)
SUBSETS = 100
MOST_DOUBLINGS = 40
STEP = 0.2
TOLERANCE = 1e-5  # of the coefficients' total
ITERATIONS = 1000


def best_conditioned(profiles: np.ndarray, markers: list[np.ndarray]) -> np.ndarray:
    """The union of each type's first G markers, for the G that gives the smallest condition number."""
    ranks = np.full(len(profiles), np.inf)
    for own in markers:
        ranks[own] = np.minimum(ranks[own], np.arange(len(own)))
    parts = (profiles[ranks < size] for size in SIGNATURE_SIZES)
    conditions = [np.linalg.cond(part.T @ part) for part in parts]
    return np.flatnonzero(ranks < SIGNATURE_SIZES[int(np.argmin(conditions))])


def _weights(predicted: np.ndarray) -> np.ndarray:
    """Inverse squares, the smallest being 1; infinite where nothing is predicted."""
    with np.errstate(divide="ignore", over="ignore"):
        return (predicted.max(-1, keepdims=True) / predicted) ** 2


def _steadiest_cap(
    signature: np.ndarray, pairs: np.ndarray, subsets: np.ndarray, sample: np.ndarray, weights: np.ndarray
) -> float:
    """The cap on the weights, a power of 2, under which fits to random halves of the genes vary least.

    Genes are binned by the first cap that spares them, so one pass over them gives the normal equations of every cap.
    """
    types, doublings = signature.shape[1], np.ceil(np.log2(weights))
    count = int(np.clip(doublings[np.isfinite(doublings)].max(), 1, MOST_DOUBLINGS))
    order = np.argsort(doublings)
    edges = [0, *np.searchsorted(doublings[order], np.arange(count), side="right"), len(order)]
    terms, chosen = np.hstack([pairs, signature * sample[:, None]])[order], subsets[order].T
    weighted = terms * np.minimum(weights[order], 2.0**count)[:, None]
    bins = [slice(*ends) for ends in pairwise(edges)]
    spared = np.cumsum([chosen[:, genes] @ weighted[genes] for genes in bins[:-1]], axis=0)
    capped = np.cumsum([chosen[:, genes] @ terms[genes] for genes in bins[:0:-1]], axis=0)[::-1]
    caps = 2.0 ** np.arange(count)
    sums = spared + caps[:, None, None] * capped
    places = np.zeros((types, types), dtype=int)
    places[np.triu_indices(types)] = np.arange(pairs.shape[1])
    fits = unconstrained(sums[..., np.maximum(places, places.T)], sums[..., -types:])
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = (fits / fits.sum(-1, keepdims=True)).var(1).mean(1)
    return float(caps[np.nan_to_num(spread, nan=np.inf).argmin()])


def fit(signature: np.ndarray, samples: np.ndarray, seed: int = 0) -> np.ndarray:
    genes, types = signature.shape
    halves = np.tile(np.arange(genes)[:, None] < genes // 2, SUBSETS).astype(float)
    subsets = np.random.default_rng(seed).permuted(halves, axis=0)
    first, second = np.triu_indices(types)
    pairs = signature[:, first] * signature[:, second]
    amounts = non_negative(*normal_equations(signature, samples))
    rows, caps = np.flatnonzero(amounts.any(1)), np.ones((len(samples), 1))
    for row in rows:
        caps[row] = _steadiest_cap(signature, pairs, subsets, samples[row], _weights(signature @ amounts[row]))
    for _ in range(ITERATIONS):
        if not rows.size:
            break
        weights = np.minimum(_weights(amounts[rows] @ signature.T), caps[rows])
        step = STEP * (non_negative(*normal_equations(signature, samples[rows], weights)) - amounts[rows])
        amounts[rows] += step
        rows = rows[np.abs(step).sum(1) > TOLERANCE * amounts[rows].sum(1)]
    return amounts


def prepare(problem: Problem) -> Solver:
    inputs = align(problem).scaled("non-negative")
    if not inputs.is_signature:
        inputs = inputs.take(best_conditioned(inputs.profiles, against_the_rest(inputs)))
    return solver(inputs, partial(fit, inputs.profiles, seed=problem.seed))


METHOD = Method(
    name="dwls",
    summary="Weighted non-negative least squares, with a cap on the weights chosen for each sample",
    citation="Tsoucas et al. 2019, Nat Commun 10:2975",
    needs=frozenset({"reference"}),
    prepare=prepare,
)
