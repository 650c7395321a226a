"""The share of a bulk sample's RNA that comes from cells which the reference lacks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.compute.robust_fit import Fit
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

    def share(self, samples: np.ndarray, quanta: np.ndarray, fit: Fit) -> np.ndarray:
        """`samples` are over all genes, in the fit's scale and with its length trend removed."""
        total = fit.amounts.sum(axis=1, keepdims=True)
        shortfall = self._shortfall(samples, quanta + total, fit.amounts[:, :-1])
        scatter = np.minimum(fit.scatter, self.most_scatter)
        foreign, evidence = self._foreign(samples, quanta, fit._replace(scatter=scatter), total)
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


def gauge_for(
    levels: np.ndarray, variance: np.ndarray, gene_scatter: np.ndarray, markers: np.ndarray, *, is_array: bool
) -> Gauge | None:
    """None if the genes are too few to tell."""
    highest, generic = levels[:, :-1].max(axis=1), levels[:, -1]
    sharpness = (highest + 2) / (generic + 2)
    expressed = np.flatnonzero(highest > EXPRESSED_LEVEL)
    blunt = expressed[np.argsort(sharpness[expressed], kind="stable")[: int(0.4 * len(expressed))]]
    anchors = np.sort(blunt)[:ANCHORS]
    if len(anchors) < FEWEST_ANCHORS:
        return None
    exclusive = markers[sharpness[markers] >= np.median(sharpness[markers])]
    # Platforms differ by a trend over level, so each marker is compared with anchors as high as itself.
    span = np.log(highest[anchors])
    on_level = [np.vander(np.log(highest[genes]).clip(span.min(), span.max()), 2) for genes in (anchors, exclusive)]
    unsteadiness = variance[exclusive].sum(axis=1) / (levels[exclusive] ** 2).sum(axis=1) + gene_scatter[exclusive]
    return Gauge(
        levels=levels,
        gene_scatter=gene_scatter,
        anchors=anchors,
        exclusive=exclusive,
        extrapolation=np.float32(on_level[1] @ np.linalg.pinv(on_level[0])).T,
        trust=1 / (highest[exclusive] * (unsteadiness + 0.1)),
        most_scatter=np.inf if is_array else USUAL_SCATTER,
    )
