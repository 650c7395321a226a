"""Whether a fit deserves trust, and if not, why."""

from __future__ import annotations

import numpy as np

MOST_UNKNOWN = 0.5
LEAST_CORRELATION = 0.35
SLOPE_RANGE = (0.35, 1.8)
NO_MARKERS = "no expression in any gene that tells the reference's types apart"


def agreement(observed: np.ndarray, expected: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the correlation and the slope of log observed on log expected."""
    seen, fitted = (np.log(values + floor) for values in (observed, expected))
    seen, fitted = (logs - logs.mean(axis=1, keepdims=True) for logs in (seen, fitted))
    products, seen_squares, fitted_squares = (
        np.einsum("sg,sg->s", one, other) + 1e-6 for one, other in ((seen, fitted), (seen, seen), (fitted, fitted))
    )
    return products / np.sqrt(seen_squares * fitted_squares), products / fitted_squares


def for_bulk(correlation: np.ndarray, slope: np.ndarray, unknown: np.ndarray | None, species_hint: str) -> np.ndarray:
    reasons = np.full(len(slope), "", dtype=object)
    for row in np.flatnonzero(correlation < LEAST_CORRELATION):
        reasons[row] = (
            f"the fit hardly resembles the sample (r = {correlation[row]:.2f}): "
            f"check the tissue and the gene names{species_hint}"
        )
    for row in np.flatnonzero((correlation >= LEAST_CORRELATION) & (slope != slope.clip(*SLOPE_RANGE))):
        cause = "logged" if slope[row] < 1 else "unlogged with too large a base"
        reasons[row] = f"the values do not grow in step with the reference's: they may be {cause}; check --units"
    for row in np.flatnonzero(unknown > MOST_UNKNOWN) if unknown is not None else ():
        reasons[row] = (
            f"{unknown[row]:.0%} of the RNA is not explained by the reference: "  # type: ignore[index]
            f"it may be of another tissue, or lack a main cell type{species_hint}"
        )
    return reasons
