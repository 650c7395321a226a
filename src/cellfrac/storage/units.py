"""What the numbers in a matrix are, and how to make them proportional to molecules."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cellfrac.storage.dataset import Species, Units
from cellfrac.storage.genes import lengths


def molecule_factors(genes: pd.Index, species: Species, units: Units) -> np.ndarray:
    """What to multiply each gene by so that values are proportional to molecules. The median factor is 1."""
    if units not in ("counts", "cpm"):
        return np.ones(len(genes), np.float32)
    bases = lengths(genes, species)
    if np.isnan(bases).all():
        return np.ones(len(genes), np.float32)
    return np.nan_to_num(np.nanmedian(bases) / np.maximum(bases, 300), nan=1.0).astype(np.float32)
