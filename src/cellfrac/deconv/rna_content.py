"""RNA per cell, which turns shares of RNA into shares of cells."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.deconv.reference import Reference
from cellfrac.errors import InputError
from cellfrac.storage import labels, ontology

# mRNA per sorted blood cell, in relative units: Racle et al. 2017, eLife 6:e26476. A term stands for all below it.
MEASURED = {
    "CL:0000236": 0.40,  # B cell
    "CL:0000084": 0.40,  # T cell
    "CL:0000623": 0.44,  # natural killer cell
    "CL:0000576": 1.42,  # monocyte
    "CL:0000775": 0.13,  # neutrophil
    # Not measured there: the other mononuclear phagocytes are taken to be like monocytes.
    "CL:0000451": 1.42,  # dendritic cell
    "CL:0000235": 1.42,  # macrophage
}


def _measurement(term: str | None) -> float:
    lineage = {term, *ontology.ancestors(term)} if term else set()
    return next((size for measured, size in MEASURED.items() if measured in lineage), np.nan)


def measured_sizes(terms: Mapping[str, str | None], totals: np.ndarray) -> np.ndarray:
    """Published RNA per cell where there is any; for other types their `totals`, put on the same scale."""
    published = np.array([_measurement(term) for term in terms.values()])
    known = ~np.isnan(published)
    if not known.any():
        return totals
    return np.where(known, published * np.exp(np.mean(np.log(totals[known] / published[known]))), totals)


def chosen_sizes(terms: Mapping[str, str | None], totals: np.ndarray, choice: Any) -> np.ndarray:
    """RNA per cell of each type, by `choice`: "measured", "reference", or a Series by type."""
    if isinstance(choice, pd.Series):
        return _from_table(terms, choice)
    return measured_sizes(terms, totals) if choice == "measured" else totals


def _from_table(terms: Mapping[str, str | None], table: pd.Series) -> np.ndarray:
    by_name = {str(name).strip().casefold(): size for name, size in table.items()}
    read = labels.terms_of([*map(str, table.index), *terms])
    by_term = {read[str(name)]: size for name, size in table.items()}
    sizes = {name: by_name.get(name.casefold(), by_term.get(term) if term else None) for name, term in terms.items()}
    if missing := [name for name, size in sizes.items() if size is None]:
        raise InputError(f"The table of RNA per cell has no row for: {', '.join(missing)}.")
    return np.array(list(sizes.values()), dtype=float)


def default_choice(choice: Any, kind: str) -> Any:
    """Measurements describe cells as RNA is extracted from them; spots and cells are captured like the reference."""
    return ("measured" if kind == "bulk" else "reference") if choice is None else choice


def cell_sizes(reference: Reference, choice: Any) -> np.ndarray:
    totals = np.nansum(reference.mean_profiles(), axis=0)
    return chosen_sizes(reference.terms, totals, choice)
