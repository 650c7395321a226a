"""Tell logged values from linear ones, find the logarithm, and refuse z-scores."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from cellfrac.errors import InputError

BASES = {"log2": 2.0, "ln": math.e, "log10": 10.0}
# Two to this power is more than any gene's count.
LARGEST_LOG = 30


class Logarithm(NamedTuple):
    """Values are the logarithm `name` of x + c. `floor` is what zero became: the logarithm of c."""

    name: str
    floor: float

    def undo(self, values: np.ndarray) -> np.ndarray:
        rate = np.float32(math.log(BASES[self.name]))
        with np.errstate(over="ignore"):
            if self.floor == -math.inf:
                return np.exp(values * rate)
            return np.expm1((values - np.float32(self.floor)) * rate) * np.exp(np.float32(self.floor) * rate)

    @property
    def stretch(self) -> float:
        """How much undoing widens a small difference near zero."""
        return math.log(BASES[self.name]) * (1 if self.floor == -math.inf else BASES[self.name] ** self.floor)

    def __str__(self) -> str:
        return (
            f"{self.name}(x)" if self.floor == -math.inf else f"{self.name}(x + {BASES[self.name] ** self.floor:.3g})"
        )


def finite_rows(probe: np.ndarray) -> list[np.ndarray]:
    rows = (row[np.isfinite(row)] for row in probe)
    return [row for row in rows if row.any()]


def whole_share(row: np.ndarray) -> float:
    values = row[row > 0]
    return float(np.mean(values == np.rint(values))) if len(values) else 0.0


def rounding(rows: list[np.ndarray]) -> float:
    """0.01 if values were rounded to two decimals, and so on; 0 if to more than five."""
    small = np.concatenate([row[(row != 0) & (np.abs(row) < 8)][:500] for row in rows]).astype(float)
    grains = (10.0**-decimals for decimals in range(1, 6))
    return next(
        (size for size in grains if len(small) and np.abs(small - np.rint(small / size) * size).max() < 1e-6), 0.0
    )


def count_step(row: np.ndarray, grain: float) -> float | None:
    """What one count became, if the row is counts times a factor. Division by gene length leaves no such step.

    `grain` is the step that rounding alone would leave.
    """
    levels, repeats = np.unique(row[row > 0], return_counts=True)
    levels, repeats = levels[:300], repeats[:300]
    if repeats.sum() < 30 or repeats.max() < 3:
        return None
    # Measured from the lowest level, steps show even where low counts were filtered out or a pseudocount was added.
    heights = levels[1:] - levels[0]
    gap = np.median(np.diff(levels)) if len(heights) else 0
    trials = [(levels, repeats, levels[repeats.argmax()]), (levels, repeats, levels[0]), (heights, repeats[1:], gap)]
    for values, weights, step in trials:
        if step > 2.5 * grain and (refined := _fit_step(values, weights, float(step))):
            return refined
    return None


def _fit_step(levels: np.ndarray, repeats: np.ndarray, step: float) -> float | None:
    """The step near this one that most of the lowest levels are multiples of. Each pass reaches further up."""
    for reach in (2, 4, 12):
        multiples = np.rint(levels / step)
        near = (multiples >= 2) & (levels <= levels[0] + (reach + 0.5) * step)
        fitting = near & (np.abs(levels / step - multiples) < 0.2)
        if fitting.any():
            step = float(np.average(levels[fitting] / multiples[fitting], weights=(repeats * multiples)[fitting]))
    fits = len(np.unique(multiples[fitting])) >= 2 and repeats[fitting].sum() > max(10, 0.85 * repeats[near].sum())
    return step if fits else None


def refuse_z_scores(probe: np.ndarray, place: str) -> None:
    rows = finite_rows(probe)
    if not rows or np.median([np.mean(row < 0) for row in rows]) < 0.2:
        return
    values = np.nan_to_num(probe, posinf=0, neginf=0)
    centred_genes = len(rows) > 1 and np.mean(values.mean(0) ** 2) < 0.25 * np.mean(values**2)
    if centred_genes or np.median([row.std() for row in rows]) < 1.5:
        raise InputError(
            f"{place} holds z-scores or other centred values, from which amounts of RNA cannot be recovered. "
            "Give counts, TPM or array intensities, logged or not."
        )


def looks_logged(row: np.ndarray) -> bool:
    """Expression on the linear scale has a long upper tail; its logarithm has almost none."""
    values = row[row > 0]
    if len(values) < 30 or not 2 <= values.max() <= LARGEST_LOG or whole_share(row) > 0.9:
        return False
    return bool(values.max() < np.quantile(values, 0.9) * (12 if len(row) >= 5000 else 4))


def find_logarithm(probe: np.ndarray, *, name: str | None, single_cells: bool) -> Logarithm:
    """The logarithm, of base `name` if given, under which totals come out equal or counts whole."""
    rows = finite_rows(probe)[:12]
    floor = _floor(rows)
    floors = [floor] if floor is not None else [0.0, -math.inf] if min(map(np.min, rows)) >= 0 else [-math.inf]
    candidates = [Logarithm(base, start) for base in ([name] if name else BASES) for start in floors]
    linear = {candidate: [candidate.undo(row) for row in rows] for candidate in candidates}
    totals = {candidate: np.array([row.sum(dtype=float) for row in linear[candidate]]) for candidate in candidates}

    def unevenness(candidate: Logarithm) -> float:
        logs = np.log10(np.clip(totals[candidate], 1e-9, 1e30))
        from_round = min(abs(np.median(logs) - power) for power in (4, 5, 6))
        return min(from_round, 10 * np.median(np.abs(logs - np.median(logs)))) if len(logs) > 3 else from_round

    best = min(candidates, key=unevenness)
    if unevenness(best) < 0.002:
        return best
    # The bases give totals some tenfold apart, so of those that remain take the one nearest a usual total.
    start = floors[0] if np.median([row.min() for row in rows]) < 1 else floors[-1]
    is_deep = not single_cells and np.median([np.median(row[row != 0]) for row in rows]) > 0.3
    plausible = [Logarithm(base, start) for base in ([name] if name else list(BASES)[: 2 + is_deep])]
    grain = rounding(rows)
    stepped = [
        candidate
        for candidate in candidates
        if candidate.name in dict(plausible)
        and np.mean([count_step(row, candidate.stretch * grain) is not None for row in linear[candidate]]) > 0.5
    ]
    usual = (1e5 if single_cells else 1e6) * min(1, probe.shape[1] / 15_000)
    return min(stepped or plausible, key=lambda one: abs(math.log(max(np.median(totals[one]), 1e-9) / usual)))


def _floor(rows: list[np.ndarray]) -> float | None:
    """The value that unexpressed genes share in most rows."""
    lowest = float(np.sort([row.min() for row in rows])[len(rows) // 2])
    shared = np.mean([np.mean(row == lowest) > 0.002 and (row == lowest).sum() > 1 for row in rows])
    return lowest if shared > 0.6 or (lowest == 0 and shared > 0) else None
