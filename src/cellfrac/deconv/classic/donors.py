"""What MuSiC and SCDC share: profiles by donor, and least squares weighted by the variance between donors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations
from cellfrac.compute.normalise.plain import divide, to_total
from cellfrac.deconv.classic.inputs import Inputs
from cellfrac.errors import InputError

SAMPLE_TOTAL = 100


@dataclass(frozen=True)
class DonorProfiles:
    """A row for each donor and type that occur together."""

    donors: np.ndarray
    types: np.ndarray
    abundances: np.ndarray  # each gene's share of the RNA
    sizes: np.ndarray  # RNA per cell

    @classmethod
    def of(cls, inputs: Inputs) -> DonorProfiles:
        groups = inputs.groups
        pairs, places = np.unique(groups[["donor", "type"]].to_numpy(), axis=0, return_inverse=True)
        membership = (places == np.arange(len(pairs))[:, None]) * groups["cells"].to_numpy(np.float32)
        rna = membership @ groups["rna"].to_numpy()
        return cls(pairs[:, 0], pairs[:, 1], membership @ inputs.means / rna[:, None], rna / membership.sum(1))

    @property
    def counts(self) -> np.ndarray:
        """Donors of each type."""
        return np.bincount(self.types)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over each type's donors. Types are the last axis."""
        return values.T @ (np.eye(len(self.counts))[self.types] / self.counts)

    def variances(self) -> np.ndarray:
        """Genes by types. A type of one donor borrows the other types' coefficient of variation."""
        means, repeated = self.mean(self.abundances), self.counts > 1
        variances = self.mean((self.abundances - means.T[self.types]) ** 2) * divide(1.0 * self.counts, self.counts - 1)
        relative = divide(variances.sum(1), (means[:, repeated] ** 2).sum(1))
        return np.where(repeated, variances, relative[:, None] * means**2)


def too_few_donors(method: str) -> InputError:
    return InputError(
        f"{method} compares donors, and the reference has no type from two of them. "
        "Name the cells' column of donors with --donor-key, add a study, or choose another method."
    )


def reweighted(
    design: np.ndarray,
    variances: np.ndarray,
    samples: np.ndarray,
    *,
    floor: float,
    tolerance: float,
    iterations: int,
    skip_zeros: bool,
) -> np.ndarray:
    """Non-negative fits whose weights fall with the last weighted residual and with the variance of the prediction."""
    samples = to_total(samples, SAMPLE_TOTAL)
    used = 1.0 * (samples > 0) if skip_zeros else np.ones_like(samples)
    rows, weights = np.arange(len(samples)), used
    amounts = non_negative(*normal_equations(design, samples, weights))
    for iteration in range(iterations + 1):
        before = amounts[rows]
        squares = weights * (samples[rows] - before @ design.T) ** 2
        weights = used[rows] / (floor + squares + before**2 @ variances.T)
        amounts[rows] = non_negative(*normal_equations(design, samples[rows], weights), free=before > 0)
        moving = (np.abs(to_total(amounts[rows], 1) - to_total(before, 1)).sum(1) >= tolerance) | (iteration == 0)
        rows, weights = rows[moving], weights[moving]
        if not rows.size:
            break
    return amounts
