"""Quality control of single cells: figures for each cell, and the limits that it must keep."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np

from cellfrac.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from scipy.sparse import csr_matrix

Preset = Literal["adaptive", "unicell", "sccaf-d", "none"]
# A verdict is a position in this tuple.
REASONS = ("", "empty", "few genes", "few counts", "many counts", "mitochondrial")

DEVIATIONS = 3 * 1.4826  # Three standard deviations, in median absolute deviations.
SMALLEST_DROP = np.log(3)  # However uniform a study is, a third of the usual depth is no fault.
HARMLESS_MITOCHONDRIAL = 0.1
FEWEST_CELLS_FOR_OWN_LIMITS = 10


class Figures(NamedTuple):
    """For each cell: its summed values, its detected genes and its mitochondrial share."""

    total: np.ndarray
    genes: np.ndarray
    mitochondrial: np.ndarray

    def of(self, cells: np.ndarray) -> Figures:
        return Figures(*(figure[cells] for figure in self))


@dataclass(frozen=True)
class Limits:
    min_genes: float = 0
    min_total: float = 0
    max_total: float | None = None
    max_mitochondrial: float = 1

    def verdicts(self, figures: Figures) -> np.ndarray:
        failures = [
            figures.genes == 0,
            figures.genes < self.min_genes,
            figures.total < self.min_total,
            figures.total > (self.max_total or np.inf),
            figures.mitochondrial > self.max_mitochondrial,
        ]
        return np.select(failures, range(1, len(REASONS))).astype(np.int8)


def check_preset(preset: str) -> None:
    if preset not in get_args(Preset):
        raise InputError(f"{preset!r} is not a QC preset; choose from {', '.join(get_args(Preset))}.")


def is_mitochondrial(genes: Iterable[str]) -> np.ndarray:
    return np.array([gene.upper().startswith("MT-") for gene in genes], dtype=bool)


def cell_figures(block: csr_matrix, mitochondrial: np.ndarray) -> Figures:
    """The figures of a block of cells that stores no zeros. `mitochondrial` marks genes."""
    total = (block @ np.ones(block.shape[1], block.dtype)).astype(np.float64)
    share = block @ mitochondrial.astype(block.dtype) / np.where(total > 0, total, 1)
    return Figures(total, np.diff(block.indptr), share)


def join_figures(parts: Iterable[Figures]) -> Figures:
    return Figures(*map(np.concatenate, zip(*parts, strict=True)))


def judge(
    figures: Figures, groups: np.ndarray, *, measured_genes: int, is_counts: bool, preset: str = "adaptive"
) -> tuple[np.ndarray, Limits]:
    """Each cell's verdict (0 passes; see REASONS) and the study's limits.

    `groups` numbers the cells' labels, with -1 for none. The adaptive preset fails a cell only if it is an outlier
    both in the study and among cells of its label, so that small or mitochondria-rich types stay.
    """
    check_preset(preset)
    if preset != "adaptive":
        limits = _fixed_limits(figures, preset, is_counts)
        return limits.verdicts(figures), limits
    floor = _floor(figures, measured_genes, is_counts)
    verdicts = floor.verdicts(figures)
    plausible = verdicts == 0
    if not plausible.any():
        return verdicts, floor
    limits = _outlier_limits(figures.of(plausible), floor, is_counts)
    verdicts = limits.verdicts(figures)
    for group in np.unique(groups[plausible & (verdicts > 0) & (groups >= 0)]):
        members = np.flatnonzero(plausible & (groups == group))
        if len(members) >= FEWEST_CELLS_FOR_OWN_LIMITS:
            own = figures.of(members)
            verdicts[members[_outlier_limits(own, floor, is_counts).verdicts(own) == 0]] = 0
    return verdicts, limits


def _fixed_limits(figures: Figures, preset: str, is_counts: bool) -> Limits:
    if preset == "none":
        return Limits()
    max_mitochondrial = 0.15 if preset == "sccaf-d" else 0.2
    if not is_counts:
        return Limits(max_mitochondrial=max_mitochondrial)
    max_total = 6000.0
    if preset == "unicell" and len(depth := np.log(figures.total[figures.total >= 200])):
        max_total = float(np.ceil(np.exp(depth.mean() + 2 * depth.std())))
    return Limits(min_total=200, max_total=max_total, max_mitochondrial=max_mitochondrial)


def _floor(figures: Figures, measured_genes: int, is_counts: bool) -> Limits:
    """What tells a cell from an empty droplet or well, scaled down for narrow gene panels."""
    min_genes = min(100, measured_genes // 200)
    if not is_counts or np.median(figures.genes) >= min_genes:
        return Limits(min_genes)
    # Most barcodes are empty, so cells have not been called yet: keep those within a tenth of the deepest.
    deepest = np.sort(figures.total[figures.genes >= min_genes])[-3000:]
    return Limits(min_genes, float(np.quantile(deepest, 0.99) / 10) if len(deepest) else 0)


def _outlier_limits(figures: Figures, floor: Limits, is_counts: bool) -> Limits:
    centre, reach = _centre_and_reach(figures.mitochondrial)
    return Limits(
        min_genes=max(floor.min_genes, _low_limit(figures.genes)),
        min_total=max(floor.min_total, _low_limit(figures.total)) if is_counts else 0,
        max_mitochondrial=min(1, max(centre + reach, 2 * centre, HARMLESS_MITOCHONDRIAL)),
    )


def _low_limit(values: np.ndarray) -> float:
    centre, reach = _centre_and_reach(np.log(values))
    return float(np.floor(np.exp(centre - max(reach, SMALLEST_DROP))))


def _centre_and_reach(values: np.ndarray) -> tuple[float, float]:
    centre = float(np.median(values))
    return centre, DEVIATIONS * float(np.median(np.abs(values - centre)))
