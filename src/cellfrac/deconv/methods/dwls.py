"""Dampened weighted least squares."""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.markers import against_the_rest
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.progress import track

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


def _eliminate(packed: np.ndarray, types: int) -> np.ndarray:
    """Solve thousands of small systems in step, which is several times faster than LAPACK on each.

    The first axis of `packed` holds the upper triangle of [S'WS, S'Wb], row after row. It is overwritten.
    """
    rows = np.split(packed, np.cumsum(np.arange(types + 1, 2, -1)))
    for place, row in enumerate(rows):
        for offset, later in enumerate(rows[place + 1 :], start=1):
            later -= row[offset] / row[0] * row[offset:]
    answer = np.empty_like(packed[:types])
    for place in reversed(range(types)):
        row = rows[place]
        answer[place] = (row[-1] - (row[1:-1] * answer[place + 1 :]).sum(0)) / row[0]
    return answer


def steadiest_cap(signature: np.ndarray, subsets: np.ndarray, sample: np.ndarray, weights: np.ndarray) -> float:
    """The cap on the weights, a power of 2, under which fits to the subsets of genes (genes by 0/1) vary least.

    Genes are binned by the first cap that spares them, so one pass over them gives the normal equations of every cap.
    """
    types, doublings = signature.shape[1], np.ceil(np.log2(weights))
    count = int(np.clip(doublings[np.isfinite(doublings)].max(), 1, MOST_DOUBLINGS))
    caps, order = 2.0 ** np.arange(count), np.argsort(doublings)
    edges = [0, *np.searchsorted(doublings[order], np.arange(count), side="right"), len(order)]
    bins = [order[start:stop] for start, stop in pairwise(edges)]
    columns, (first, second) = np.vstack([signature.T, sample]), np.triu_indices(types, m=types + 1)

    def products(genes: np.ndarray) -> np.ndarray:
        part = columns[:, genes]
        return part[first] * part[second]

    packed = np.empty((len(first), count, subsets.shape[1]))
    spared, capped = np.zeros((2, len(first), subsets.shape[1]))
    for place, genes in enumerate(bins[:-1]):
        spared += (products(genes) * weights[genes]) @ subsets[genes]
        packed[:, place] = spared
    for place in reversed(range(count)):
        capped += products(bins[place + 1]) @ subsets[bins[place + 1]]
        packed[:, place] += caps[place] * capped
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        fits = _eliminate(packed, types)
        fits /= fits.sum(0)
        fits = np.compress(np.isfinite(fits[:, 0]).all(0), fits, axis=2)  # a subset may lack a type's every gene
        spread = fits.var(2).mean(0) if fits.size else np.zeros(count)
    return float(caps[np.nan_to_num(spread, nan=np.inf).argmin()])


def fit(signature: np.ndarray, samples: np.ndarray, seed: int = 0) -> np.ndarray:
    genes = len(signature)
    halves = np.tile(np.arange(genes)[:, None] < genes // 2, SUBSETS).astype(float)
    subsets = np.random.default_rng(seed).permuted(halves, axis=0)
    amounts = non_negative(*normal_equations(signature, samples))
    rows, caps = np.flatnonzero(amounts.any(1)), np.ones((len(samples), 1))
    for row in track(rows, "Choosing the damping"):
        caps[row] = steadiest_cap(signature, subsets, samples[row], _weights(signature @ amounts[row]))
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
