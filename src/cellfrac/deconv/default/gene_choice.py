"""Which genes the default method fits."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cellfrac.storage.dataset import Species
from cellfrac.storage.genes import is_protein_coding

# Their levels follow the protocol or the donor's sex more than the cell type.
PROTOCOL_GENES = r"(RP[LS]\d+[AXYL]?\d?|RPLP\d|RPSA|MT-.*|MALAT1|NEAT1|XIST)"
HAEMOGLOBINS = r"HB[ABDGMZ]\d?(-.*)?"
ERYTHROID_LEVEL = 20_000  # per million: with such a level in the reference, red cells are one of its types
ENOUGH_GENES = 500
MARKERS_PER_TYPE = 60
MARKER_PSEUDO_LEVEL = 20.0
STEADY_GENES = 750
STEADY_WEIGHT = 0.4  # many genes at a low weight, so that it matters little which were drawn
STEADY_LEVEL = 5.0
MODULE_CORRELATION = 0.005
MODULE_WIDTH = 0.03


def comparable_genes(genes: pd.Index, species: Species, levels: np.ndarray) -> np.ndarray:
    """A mask of the genes that protocols measure alike. A narrow panel keeps all it has."""
    names = genes.astype("string[pyarrow]").str
    usable, haemoglobins = ~names.fullmatch(PROTOCOL_GENES, case=False), names.fullmatch(HAEMOGLOBINS, case=False)
    usable, haemoglobins = np.array(usable, bool), np.array(haemoglobins, bool)
    if levels[haemoglobins].max(initial=0) < ERYTHROID_LEVEL:
        usable &= ~haemoglobins
    coding = usable & is_protein_coding(genes, species)
    return next((mask for mask in (coding, usable) if mask.sum() >= ENOUGH_GENES), np.ones(len(genes), bool))


def marker_genes(levels: np.ndarray, variance: np.ndarray, per_type: int) -> np.ndarray:
    """Positions of the genes whose level in one type, less its error, stands highest above the others'.

    The mean of the others counts too, so that a type with a close sibling gets the genes that set both apart.
    """
    types = levels.shape[1]
    ordered = np.sort(levels, axis=1)
    highest_other = np.where(levels >= ordered[:, -1:], ordered[:, -2:-1], ordered[:, -1:])
    mean_other = (levels.sum(axis=1, keepdims=True) - levels) / (types - 1)
    own = np.maximum(levels - np.sqrt(variance), 0) + MARKER_PSEUDO_LEVEL
    score = own / (highest_other + MARKER_PSEUDO_LEVEL) * np.sqrt(own / (mean_other + MARKER_PSEUDO_LEVEL))
    best = np.argsort(-score, axis=0, kind="stable")[:per_type]
    return np.unique(best[np.take_along_axis(levels, best, axis=0) > 0])


def steady_genes(levels: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """Positions of other expressed genes, which show how much RNA there is in all."""
    return np.setdiff1d(np.flatnonzero(levels.mean(axis=1) > STEADY_LEVEL), markers)[:STEADY_GENES]


def gene_weights(levels: np.ndarray, markers: int) -> np.ndarray:
    """For the markers, then the steady genes. Genes of one pattern rise and fall together, so each counts less."""
    weights = np.where(np.arange(len(levels)) < markers, 1, STEADY_WEIGHT)
    shapes = np.sqrt(levels / levels.sum(axis=1, keepdims=True))
    parts = np.array_split(shapes, len(shapes) // 1000 + 1)
    alike = np.concatenate([np.exp((part @ shapes.T - 1) / MODULE_WIDTH) @ weights for part in parts])
    return weights / (1 + MODULE_CORRELATION * (alike - weights))
