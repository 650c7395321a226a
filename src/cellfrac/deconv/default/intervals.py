"""Shares of cells with 90% intervals, from amounts of RNA and their covariance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cellfrac.deconv.contract import Estimate
from cellfrac.deconv.default.basis import Basis

Z90 = 1.645
INSEPARABLE_CORRELATION = -0.7
INSEPARABLE_ERROR = 0.4  # relative to the amount
SMALL_SHARE = 0.01


def covariance_from(information: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The inverse, with the weak prior that no amount is off by more than about half the sample's total."""
    prior = np.eye(information.shape[-1]) * (4 / totals**2)[:, None, None]
    return np.linalg.inv(information + prior)


@dataclass(frozen=True)
class Sums:
    """What is reported: each type or requested group, then the sum of each set that cannot be told apart."""

    membership: np.ndarray  # the reference's types by the sums
    inseparable: list[list[str]]

    @classmethod
    def of(cls, basis: Basis, information: np.ndarray) -> Sums:
        """`information` is that of an even mixture whose amounts sum to 1."""
        reported = basis.membership
        covariance = reported.T @ covariance_from(information[None], np.ones(1))[0] @ reported
        errors = np.sqrt(np.diag(covariance))
        uncertain = errors > INSEPARABLE_ERROR * reported.mean(axis=0)
        correlation = covariance / np.outer(errors, errors)
        # Among several look-alikes, each pair's correlation is weak; what marks them is that together they cancel.
        mirrored = np.where(np.outer(uncertain, uncertain) & (correlation < -0.2), correlation, 0)
        mirrored[mirrored.sum(axis=1) > INSEPARABLE_CORRELATION] = 0
        groups: list[set[int]] = []
        for pair in map(set, np.argwhere(mirrored * mirrored.T > 0).tolist()):
            touching = [group for group in groups if group & pair]
            groups = [group for group in groups if not group & pair] + [pair.union(*touching)]
        members, names = sorted(map(sorted, groups)), list(basis.terms)
        membership = np.column_stack([reported, *(reported[:, group].sum(axis=1) for group in members)])
        return cls(membership, [[names[member] for member in group] for group in members])

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"The data cannot tell {' from '.join(group)}: trust their sum, which is in the table of samples."
            for group in self.inseparable
        )

    @property
    def provenance(self) -> dict[str, Any]:
        return {"inseparable": self.inseparable}

    def estimate(
        self,
        amounts: np.ndarray,
        covariance: np.ndarray,
        log_variance: np.ndarray,
        sizes: np.ndarray,
        *,
        unknown: np.ndarray | None,
        reasons: np.ndarray,
        figures: dict[str, np.ndarray],
    ) -> Estimate:
        """`log_variance` is the error in proportion to each amount, which no depth of sequencing removes."""
        per_amount = 1 / (sizes * (amounts / sizes).sum(axis=1, keepdims=True))
        shares = amounts * per_amount
        scaled = covariance * per_amount[:, :, None] * per_amount[:, None, :]
        np.einsum("skk->sk", scaled)[:] += log_variance * shares**2
        fractions = shares @ self.membership
        lower, upper = _bounds(fractions, _variance_of_sums(fractions, scaled, self.membership))
        reported = self.membership.shape[1] - len(self.inseparable)
        known = 1 if unknown is None else 1 - unknown
        for column, group in enumerate(self.inseparable, start=reported):
            for suffix, table in (("", fractions), (" lower", lower), (" upper", upper)):
                figures[" + ".join(group) + suffix] = table[:, column] * known
        return Estimate(
            fractions=fractions[:, :reported],
            rna_fractions=amounts @ self.membership[:, :reported] / amounts.sum(axis=1, keepdims=True),
            lower=lower[:, :reported],
            upper=upper[:, :reported],
            unknown=unknown,
            reasons=reasons,
            figures=figures,
        )


def _variance_of_sums(fractions: np.ndarray, covariance: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """By the delta method: a sum's share f moves with part k at the rate (member_k - f)."""
    with_sums = (covariance.reshape(-1, len(membership)) @ membership).reshape(len(covariance), *membership.shape)
    own, with_all = np.einsum("skg,kg->sg", with_sums, membership), with_sums.sum(axis=1)
    return np.maximum(own - 2 * fractions * with_all + fractions**2 * covariance.sum(axis=(1, 2))[:, None], 0)


def _bounds(fractions: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As on the logit scale, the interval reaches further towards one half than away from it."""
    error = Z90 * np.sqrt(variance)
    lean = error**2 * (0.5 - fractions) / ((fractions + SMALL_SHARE) * (1 - fractions + SMALL_SHARE))
    centre = fractions + np.clip(lean, -error / 3, error / 3)
    return np.clip(centre - error, 0, 1), np.clip(centre + error, 0, 1)
