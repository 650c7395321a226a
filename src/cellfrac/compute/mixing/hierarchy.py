"""Labels at different depths: which of them a network should predict, and which predictions each one covers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from cellfrac.storage import ontology
from cellfrac.storage.labels import covers

Terms = Mapping[str, str | None]
FEWEST_CELLS = 10
NEOPLASTIC = "CL:0001063"


@lru_cache(maxsize=16)
def _covers(upper: tuple[str | None, ...], lower: tuple[str | None, ...]) -> np.ndarray:
    return np.array([[bool(broad and fine and covers(broad, fine)) for fine in lower] for broad in upper], dtype=bool)


def _both_ways(lower: Terms, upper: Terms) -> tuple[np.ndarray, np.ndarray]:
    low, high = tuple(lower.values()), tuple(upper.values())
    return _covers(high, low), _covers(low, high).T


def lies_below(lower: Terms, upper: Terms) -> np.ndarray:
    """`upper` by `lower`: whether the lower one is strictly below the upper one in the Cell Ontology."""
    down, up = _both_ways(lower, upper)
    return down & ~up


def same_term(rows: Terms, columns: Terms) -> np.ndarray:
    return np.logical_and(*_both_ways(columns, rows))


def choose_types(terms: Terms, cells: np.ndarray) -> dict[str, str | None]:
    """The labels to predict: those with enough cells, but for broad ones.

    A label is broad, like "T cell" beside "CD4 T" and "CD8 T", when several labels below it hold more cells than it.
    """
    enough = cells >= FEWEST_CELLS
    below = lies_below(terms, terms) & enough
    broad = (below.sum(1) >= 2) & (below @ cells > cells)
    return {name: term for (name, term), kept in zip(terms.items(), enough & ~broad, strict=True) if kept}


def covered(labels: Terms, types: Terms) -> np.ndarray:
    """Labels by types: the types at or below each label, or failing those the nearest above it."""
    named = np.array([[label.casefold() == kind.casefold() for kind in types] for label in labels])
    table = np.where(named.any(1, keepdims=True), named, same_term(labels, types)) | lies_below(types, labels)
    depth = np.array([len(ontology.ancestors(term)) + 1 if term else 0 for term in types.values()])
    above = lies_below(labels, types).T * depth
    nearest = (above == above.max(1, keepdims=True)) & (above > 0)
    return np.where(table.any(1, keepdims=True), table, nearest)


def targets(labels: Terms, types: Terms) -> np.ndarray:
    """Labels by types: what a cell of each label may be called in training. A predicted label stands for itself."""
    own = np.array([[label == kind for kind in types] for label in labels])
    return np.where(own.any(1, keepdims=True), own, covered(labels, types))


def origin_of_type(term: str | None, study_origins: np.ndarray) -> str:
    """Primary, cancer or cell line. Only malignant cells are cancer: a tumour's T cells are primary."""
    if (study_origins == "cell line").all():
        return "cell line"
    return "cancer" if term and ontology.falls_under(term, NEOPLASTIC) else "primary"
