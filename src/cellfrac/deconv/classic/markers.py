"""Genes that tell types apart. Each function gives, for each type, positions in `inputs.genes`, best first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.compute.normalise.plain import divide, to_total
from cellfrac.deconv.classic.inputs import Inputs
from cellfrac.errors import InputError
from cellfrac.storage.dataset import dense

PSEUDOCOUNT = 5e-5  # of a mean cell's total: DWLS's 0.1 in a cell of 2,000 counts
FEWEST_MARKERS = 20
MOST_MARKERS = 200


@dataclass(frozen=True)
class Moments:
    """Of log expression in sets of cells: tables are sets by genes."""

    cells: np.ndarray
    detected: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    def of_the_rest(self) -> Moments:
        return Moments(*(part.sum(0) - part for part in vars(self).values()))

    def of_all(self) -> Moments:
        return Moments(*(part.sum(0, keepdims=True) for part in vars(self).values()))

    def scatter(self, count: np.ndarray) -> np.ndarray:
        return np.maximum(self.squares - divide(self.sums**2, count), 0)


def _moments(inputs: Inputs, *, pseudocount: float, per_million: bool) -> Moments:
    assert inputs.cells is not None
    parts = []
    for kind in range(inputs.type_count):
        cells = dense(inputs.cells[np.flatnonzero(inputs.cell_types == kind)])
        logs = np.log1p((to_total(cells) if per_million else cells) / np.float32(pseudocount))
        parts.append(([len(cells)], (cells > 0).sum(0), logs.sum(0, dtype=float), (logs**2).sum(0, dtype=float)))
    return Moments(*(np.array(part, dtype=float) for part in zip(*parts, strict=True)))


def _significant(p_values: np.ndarray, false_discoveries: float) -> np.ndarray:
    """Benjamini-Hochberg."""
    ordered = np.sort(p_values)
    passing = ordered[ordered <= false_discoveries * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= passing.max(initial=-1)


def _hurdle_p_values(own: Moments) -> np.ndarray:
    """Likelihood ratios for how often a gene is detected and for its level when it is, added (Finak 2015)."""

    def detection(cells: Moments) -> np.ndarray:
        counts = np.stack([cells.detected, cells.cells - cells.detected])
        return (counts * np.log(np.maximum(counts, 1) / cells.cells)).sum(0)

    rest, together = own.of_the_rest(), own.of_all()
    within = own.scatter(own.detected) + rest.scatter(rest.detected)
    between = np.maximum(together.scatter(together.detected) - within, 0)
    # Two cells' worth of the typical variance keep a gene that is always counted once from looking certain.
    prior = 2 * np.median(divide(within, together.detected)[within > 0]) if within.any() else 1.0
    level = together.detected * np.log1p(between / (within + prior))
    return np.exp(-(detection(own) + detection(rest) - detection(together)) - level / 2)  # chi-square, 2 degrees


def _ranked(fold: np.ndarray, passes: np.ndarray, name: str) -> np.ndarray:
    """The genes that pass, by fold change; a type with too few takes the next best that are higher in it at all."""
    order = np.lexsort((-fold, ~passes))
    order = order[fold[order] > 1]
    if not order.size:
        raise InputError(
            f"No gene of the mixtures is higher in {name} than in the other types, so it has no markers. "
            "Merge it with its nearest type (--types or --label-map), or use the default method."
        )
    return order[: np.clip(passes.sum(), FEWEST_MARKERS, MOST_MARKERS)]


def against_the_rest(inputs: Inputs) -> list[np.ndarray]:
    """DWLS's markers: log2 fold change over all other cells above 0.5, and a hurdle test at a 1% discovery rate."""
    profiles, counts = inputs.profiles.T, inputs.type_cells[:, None]
    rest = ((profiles * counts).sum(0) - profiles * counts) / (counts.sum() - counts)
    pseudocount = PSEUDOCOUNT * inputs.rna.mean()
    folds = (profiles + pseudocount) / (rest + pseudocount)
    passes = folds > 2**0.5
    if inputs.cells is not None:
        p_values = _hurdle_p_values(_moments(inputs, pseudocount=pseudocount, per_million=False))
        for candidates, own in zip(passes, p_values, strict=True):
            candidates[candidates] = _significant(own[candidates], 0.01)
    passes &= ~inputs.genes.str.match(r"(?i)mir(\d|let)")
    return [_ranked(*each) for each in zip(folds, passes, inputs.reference.types, strict=True)]


def against_the_nearest(inputs: Inputs) -> list[np.ndarray]:
    """Twice the next type's level per million, in 30% of the type's cells, and Welch's test at a 5% discovery rate.

    No gene marks two types.
    """
    profiles = to_total(inputs.profiles.T)
    order = np.argsort(-profiles, axis=0, kind="stable")
    rivals = np.where(np.arange(len(profiles))[:, None] == order[0], order[1], order[0])
    pseudocount = PSEUDOCOUNT * profiles[0].sum()
    folds = (profiles + pseudocount) / (np.take_along_axis(profiles, rivals, 0) + pseudocount)
    passes = folds >= 2
    if inputs.cells is not None:
        from scipy.special import ndtr

        logs = _moments(inputs, pseudocount=pseudocount, per_million=True)
        means = logs.sums / logs.cells
        errors = divide(logs.scatter(logs.cells), logs.cells * (logs.cells - 1))
        gaps = means - np.take_along_axis(means, rivals, 0)
        p_values = ndtr(-divide(gaps, np.sqrt(errors + np.take_along_axis(errors, rivals, 0))))
        passes &= logs.detected >= 0.3 * logs.cells
        for candidates, own in zip(passes, p_values, strict=True):
            candidates[candidates] = _significant(own[candidates], 0.05)
    return [_ranked(*each) for each in zip(folds, passes, inputs.reference.types, strict=True)]


def signature_genes(inputs: Inputs) -> np.ndarray:
    """All genes of a table that is already a signature; otherwise the markers of every type."""
    return np.arange(len(inputs.genes)) if inputs.is_signature else np.sort(np.concatenate(against_the_nearest(inputs)))


def ownership(markers: list[np.ndarray]) -> np.ndarray:
    """The genes of `np.concatenate(markers)` by types: true where a gene marks a type."""
    return np.repeat(np.eye(len(markers), dtype=bool), [len(own) for own in markers], axis=0)
