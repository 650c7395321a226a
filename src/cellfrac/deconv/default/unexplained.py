"""The share of a bulk sample's RNA that comes from cells which the reference lacks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.compute.least_squares import non_negative, normal_equations
from cellfrac.compute.robust_fit import Fit
from cellfrac.deconv.default.intervals import covariance_from
from cellfrac.deconv.default.pooling import MILLION

EXPRESSED_LEVEL = 30.0
ANCHORS = 800
FEWEST_ANCHORS = 20
FOREIGN_FOLD = 10
FOREIGN_ERRORS = 3
FOREIGN_FLOOR = 5.0
FOREIGN_RATE = 0.6
FOREIGN_ALLOWANCE = 0.9
SHORTFALL_ALLOWANCE = 0.45
SHORTFALL_REACH = 1.4
# Between sequencing protocols. More scatter than this is itself a sign of foreign cells, and excuses nothing.
USUAL_SCATTER = 0.35
# Foreign RNA fills the genes that known types leave low, so observed rises slower than fitted. Factors that fall on
# genes at random leave that slope near 1, and then excuse all scatter; the fit's floor hides about half of it.
PLATFORM_SLOPES = (0.8, 0.88)
PLATFORM_SCATTERS = (0.1, 0.25)
PLATFORM_SHORTFALLS = (0.3, 0.55)  # nor do they make the markers fall short together
HIDDEN_SCATTER = 2.0
GENERIC_QUANTILE = 0.25
LEAST_SHARED = 0.2  # the mean correlation of types' log levels; it is above 0.5 over whole transcriptomes
LEAST_DISTINCT = 0.15  # what the nearest mixture of types must leave of the generic cell
LEAST_SHARPNESS = 2.0


@dataclass(frozen=True)
class Gauge:
    """Two signs of missing types: known markers fall short of the genes that all cells share; other genes appear."""

    levels: np.ndarray  # genes by components: the types, then the generic cell
    gene_scatter: np.ndarray
    anchors: np.ndarray  # positions of genes that all types express alike
    exclusive: np.ndarray  # positions of the sharpest markers
    extrapolation: np.ndarray  # anchors by exclusive: the anchors' trend over level, read at each marker's level
    trust: np.ndarray  # by exclusive marker
    most_scatter: float
    has_shared_genes: bool

    def share(self, samples: np.ndarray, quanta: np.ndarray, fit: Fit, slope: np.ndarray) -> np.ndarray:
        """`samples` are over all genes, in the fit's scale and with its length trend removed.

        `slope` is that of log observed on log fitted.
        """
        total = fit.amounts.sum(axis=1, keepdims=True) + 1e-6
        shortfall = self._shortfall(samples, quanta + total, fit.amounts[:, :-1])
        scatter = np.minimum(fit.scatter, self.most_scatter)
        at_random = np.interp(slope, PLATFORM_SLOPES, (0, 1)) * np.interp(fit.scatter, PLATFORM_SCATTERS, (0, 1))
        at_random *= np.interp(shortfall, PLATFORM_SHORTFALLS, (1, 0))
        scatter = scatter + at_random * (HIDDEN_SCATTER * fit.scatter - scatter)
        foreign, evidence = self._foreign(samples, quanta, fit._replace(scatter=scatter), total)
        if not self.has_shared_genes:
            # With no genes in common to anchor on, what the fit gave to the generic cell is the measure.
            error = np.sqrt(covariance_from(fit.information, total[:, 0])[:, -1, -1])
            foreign = np.maximum(foreign, (fit.amounts[:, -1] - 2 * error) / total[:, 0])
        # The shortfall says how much is possible; the foreign genes say where in that range to stand.
        least = shortfall - SHORTFALL_ALLOWANCE * np.sqrt(scatter)
        most = np.maximum(shortfall, 0) + SHORTFALL_REACH * np.sqrt(fit.scatter + np.median(self.gene_scatter))
        suggested = FOREIGN_RATE * (evidence - FOREIGN_ALLOWANCE * scatter)
        return np.maximum(-np.expm1(-np.clip(suggested, least, most)), foreign)

    def _shortfall(self, samples: np.ndarray, floor: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The log of all RNA, by the anchors, over the known types' RNA, by a weighted median of their markers."""

        def residuals(genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            expected = known @ self.levels[genes, :-1].T
            return np.log((samples[:, genes] + floor) / (expected + floor)), expected

        on_markers, expected = residuals(self.exclusive)
        gaps = residuals(self.anchors)[0] @ self.extrapolation - on_markers
        order = np.argsort(gaps, axis=1)
        weights = np.take_along_axis(expected * self.trust, order, axis=1).cumsum(axis=1)
        # The mean of the middle half: as robust as a median, but it moves smoothly with the data.
        middle = np.diff(np.clip(weights / (weights[:, -1:] + 1e-20), 0.25, 0.75), axis=1, prepend=0.25)
        return 2 * (middle * np.take_along_axis(gaps, order, axis=1)).sum(axis=1)

    def _foreign(
        self, samples: np.ndarray, quanta: np.ndarray, fit: Fit, total: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The share of RNA in genes far above their expected level, and a sum in which many genes outweigh few."""
        floor = FOREIGN_FLOOR * total + 2 * quanta
        expected = fit.amounts @ self.levels.T
        limit = expected * FOREIGN_FOLD
        limit += (FOREIGN_FOLD - 1) * floor
        rows, genes = np.divmod(np.flatnonzero(samples > limit), samples.shape[1])
        observed, expected, floor = samples[rows, genes], expected[rows, genes], floor[rows, 0]
        variance = fit.scatter[rows] + self.gene_scatter[genes] + 0.15 + quanta[rows, 0] / (expected + floor)
        far = np.log((observed + floor) / (expected + floor)) > FOREIGN_ERRORS * np.sqrt(variance)
        excess = far * (observed - expected) / (total[rows, 0] * MILLION)
        odds, evidence = (np.bincount(rows, terms, len(samples)) for terms in (excess, np.sqrt(excess)))
        return odds / (1 + odds), evidence


def _share_genes(levels: np.ndarray) -> bool:
    """Whether a gene that is high in one type tends to be high in the others, as it is not in a panel of markers."""
    logs = np.log1p(levels)
    logs -= logs.mean(axis=0)
    types = levels.shape[1]
    return bool((logs.sum(axis=1) ** 2).sum() > (1 + (types - 1) * LEAST_SHARED) * (logs**2).sum())


def generic_cell(levels: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """What to expect of a type that the reference lacks; zero where a mixture of its own types looks the same."""
    generic = (
        np.quantile(levels, GENERIC_QUANTILE, axis=1) if _share_genes(levels) else np.full(len(levels), levels.mean())
    )
    profiles, target = levels[fitted].astype(float), generic[None, fitted].astype(float)
    weights = 1 / (target + profiles.mean(axis=1)) ** 2
    nearest = non_negative(*normal_equations(profiles, target, weights)) @ profiles.T
    return generic * ((weights * (target - nearest) ** 2).sum() > LEAST_DISTINCT**2 * (weights * target**2).sum())


def gauge_for(
    levels: np.ndarray, variance: np.ndarray, gene_scatter: np.ndarray, markers: np.ndarray, *, is_array: bool
) -> Gauge | None:
    """None if the genes are too few to tell."""
    highest = levels[:, :-1].max(axis=1)
    sharpness = (highest + 2) / (np.quantile(levels[:, :-1], GENERIC_QUANTILE, axis=1) + 2)
    expressed = np.flatnonzero(highest > EXPRESSED_LEVEL)
    blunt = expressed[np.argsort(sharpness[expressed], kind="stable")[: int(0.4 * len(expressed))]]
    anchors = np.sort(blunt)[:ANCHORS]
    if len(anchors) < FEWEST_ANCHORS:
        return None
    # In a narrow panel, most of the genes that were taken as markers mark nothing.
    least = max(np.median(sharpness[markers]), min(LEAST_SHARPNESS, sharpness[markers].max()))
    exclusive = markers[sharpness[markers] >= least]
    # Platforms differ by a trend over level, so each marker is compared with anchors as high as itself.
    span = np.log(highest[anchors])
    on_level = [np.vander(np.log(highest[genes]).clip(span.min(), span.max()), 2) for genes in (anchors, exclusive)]
    unsteadiness = variance[exclusive].sum(axis=1) / (levels[exclusive] ** 2).sum(axis=1) + gene_scatter[exclusive]
    return Gauge(
        levels=levels,
        gene_scatter=gene_scatter,
        anchors=anchors,
        exclusive=exclusive,
        extrapolation=np.asarray(on_level[1] @ np.linalg.pinv(on_level[0]), np.float32).T,
        trust=1 / (highest[exclusive] * (unsteadiness + 0.1)),
        most_scatter=np.inf if is_array else USUAL_SCATTER,
        has_shared_genes=_share_genes(levels[:, :-1]),
    )
