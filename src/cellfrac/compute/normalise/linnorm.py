"""Linnorm's normalisation (Yip 2017): a power law for each sample, fitted on genes that are stable over all."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.normalise import Step
from cellfrac.compute.normalise.plain import divide, to_total

DETECTED = 0.75
FEWEST_GENES = 200
LOW_ABUNDANCE = 0.3
STRENGTH = 0.5


def _logs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = values > 0
    return np.log(values, out=np.zeros_like(values), where=seen), seen


def _on_trend(means: np.ndarray, statistic: np.ndarray) -> np.ndarray:
    """Genes within the central 95% of a normal scatter about the statistic's trend with the mean."""
    design = np.vander(means - means.mean(), 3)
    residuals = statistic - design @ np.linalg.lstsq(design, statistic)[0]
    return np.abs(residuals) <= 1.96 * residuals.std() + 1e-9


def _apply(values: np.ndarray, total: float, stable: np.ndarray, means: np.ndarray) -> np.ndarray:
    values = to_total(values, total)
    logs, seen = _logs(values[:, stable].astype(float))
    count = seen.sum(1, keepdims=True)
    own_centre, centre = divide(logs.sum(1, keepdims=True), count), divide(seen @ means[:, None], count)
    deviations = (logs - own_centre) * seen
    slope = divide(deviations @ means[:, None], (deviations**2).sum(1, keepdims=True))
    slope = np.where(slope > 0, slope, 1)
    power, factor = 1 + STRENGTH * (slope - 1), np.exp(STRENGTH * (centre - slope * own_centre))
    return values ** power.astype(values.dtype) * factor.astype(values.dtype)


def power_law(table: np.ndarray) -> Step:
    total = float(np.median(table.sum(1)))
    detected = (table > 0).mean(0)
    enough = min(DETECTED, np.sort(detected)[-FEWEST_GENES:][0])
    genes = np.flatnonzero((detected >= enough) & (detected > 0))
    logs, seen = _logs(to_total(table, total)[:, genes].astype(float))
    means = logs.sum(0) / seen.sum(0)
    deviations = (logs - means) * seen
    spread = np.sqrt((deviations**2).sum(0) / seen.sum(0))
    skew = divide((deviations**3).sum(0) / seen.sum(0), spread**3)
    kept = means >= np.quantile(means, LOW_ABUNDANCE)
    kept[kept] = _on_trend(means[kept], spread[kept]) & _on_trend(means[kept], skew[kept])
    return partial(_apply, total=total, stable=genes[kept], means=means[kept])
