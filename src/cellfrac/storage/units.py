"""What the numbers in a matrix are, and how to make them proportional to molecules."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from cellfrac.errors import InputError
from cellfrac.storage import scale
from cellfrac.storage.dataset import Kind, Species, Units
from cellfrac.storage.genes import as_text, lengths

_UNITS: dict[str, Units] = {
    **dict.fromkeys(("counts", "count", "reads"), "counts"),
    **dict.fromkeys(("umi", "umis"), "umi"),
    **dict.fromkeys(("tpm", "fpkm", "rpkm"), "tpm"),
    **dict.fromkeys(("array", "microarray"), "array"),
    "cpm": "cpm",
}
_SCALES = {"log": "log", "log1p": "ln", "linear": "linear", **{name: name for name in scale.BASES}}
_DESCRIPTIONS = {
    "counts": "full-length read counts, to be divided by gene length",
    "umi": "counts that do not grow with gene length (UMI or 3')",
    "cpm": "normalised read counts (such as CPM), to be divided by gene length",
    "tpm": "normalised values that need no length correction (such as TPM or FPKM)",
    "array": "array intensities",
}
# Families of the machinery that every cell has, so that their levels say more of the protocol than of the tissue.
_HOUSEKEEPING = (
    r"^(PSM[ABCD]\d|EIF[1-6]|NDUF|HNRNP|SRSF|MRP[LS]|POLR2|DDX|DHX|COP[ABEGSZ]|ATP5|ATP6V|SNRP|PRPF|SF3|CCT\d|UBE2"
    r"|USP\d|NUP\d|VPS\d|RBM\d|MED\d|TIMM|TOMM|UQCR|CNOT|EXOC|ANAPC|TRAPPC|CUL\d|SMC[1-6]|IPO\d|XPO\d|KPN|SEC\d|LSM\d"
    r"|PPP[1246]|GTF|TAF\d)"
)
FEWEST_HOUSEKEEPING = 100
# Long genes have fewer molecules: log level against log length slopes at about -0.6, and counting reads adds about 1.
# Between the two, depth decides, since sums of cells are shallow and bulk libraries deep.
SLOPE_IF_SHALLOW, SLOPE_IF_DEEP = 0.1, -0.35
SHALLOW, DEEP = 5e5, 3e6
# A gene's fragments are about this long whatever its own length.
SHORTEST = 300


class Stated(NamedTuple):
    units: Units | None = None
    scale: str | None = None


class Finding(NamedTuple):
    units: Units
    logarithm: scale.Logarithm | None
    note: str
    alternatives: tuple[str, ...]  # other values of --units that the data alone cannot rule out; the plainest last


def molecule_factors(genes: pd.Index, species: Species, units: Units) -> np.ndarray:
    """What to multiply each gene by so that values are proportional to molecules. The median factor is 1."""
    bases = lengths(genes, species) if units in ("counts", "cpm") else np.array([])
    if np.isnan(bases).all():
        return np.ones(len(genes), np.float32)
    bases = np.maximum(bases, SHORTEST)
    return np.nan_to_num(np.nanmedian(bases) / bases, nan=1.0).astype(np.float32)


def parse_units(text: str | None) -> Stated:
    """Read `--units`: a unit, a scale, or both, as in "fpkm", "log2" and "log2(tpm+1)"."""
    words = re.findall(r"log(?:1p|10|2)?|[a-z]+", (text or "").lower().replace("logged", "log"))
    units = [_UNITS[word] for word in words if word in _UNITS]
    scales = [_SCALES[word] for word in words if word in _SCALES]
    if (
        text
        and words != ["auto"]
        and (not words or len(units) + len(scales) < len(words) or max(len(units), len(scales)) > 1)
    ):
        raise InputError(
            f"Unknown units {text!r}. Use counts, umi, tpm, fpkm, rpkm, cpm or array; for logged values, log2, ln or "
            "log10, alone or as in log2-tpm."
        )
    return Stated(units[0] if units else None, scales[0] if scales else None)


def housekeeping(genes: pd.Index, species: Species) -> tuple[np.ndarray, np.ndarray]:
    """The columns of housekeeping genes, and their lengths."""
    columns = np.flatnonzero(pc.match_substring_regex(as_text(genes), _HOUSEKEEPING, ignore_case=True))
    columns = columns[~genes[columns].str.contains(r"\dP\d*$|-", case=False)] if len(columns) else columns
    bases = lengths(genes[columns], species) if len(columns) else np.array([])
    return columns[np.isfinite(bases)], bases[np.isfinite(bases)]


def length_slope(probe: np.ndarray, genes: pd.Index, species: Species) -> float | None:
    """The slope of log level on log length among housekeeping genes, if there are enough."""
    columns, bases = housekeeping(genes, species)
    values = np.nan_to_num(probe[:, columns], posinf=0).clip(0)
    pooled = (values / np.maximum(values.sum(1, keepdims=True), 1e-30)).sum(0)
    seen = pooled > 0
    if seen.sum() < FEWEST_HOUSEKEEPING:
        return None
    return float(np.polyfit(np.log(bases[seen]), np.log(pooled[seen]), 1)[0])


def find_units(
    probe: np.ndarray, genes: pd.Index, species: Species, *, kind: Kind, stated: Stated, from_reads: bool, place: str
) -> Finding:
    """The units of `probe`, some rows of a matrix. `from_reads` says that a read counter wrote the file."""
    scale.refuse_z_scores(probe, place)
    rows = scale.finite_rows(probe)
    logarithm, grain = None, scale.rounding(rows) if rows else 0.0
    if rows and _is_logged(rows, stated, place):
        name = stated.scale if stated.scale in scale.BASES else None
        logarithm = scale.find_logarithm(probe, name=name, single_cells=kind != "bulk")
        probe, grain = logarithm.undo(probe), grain * logarithm.stretch
    units = stated.units or _linear_units(probe, genes, species, kind, grain, from_reads=from_reads)
    note = f"{f'undid {logarithm} and ' if logarithm else ''}read as {_DESCRIPTIONS[units]}"
    alternatives = _alternatives(rows, stated, units if kind == "bulk" and not from_reads else None)
    is_open = alternatives and len(housekeeping(genes, species)[0]) < FEWEST_HOUSEKEEPING
    return Finding(units, logarithm, note, alternatives if is_open else ())


def _alternatives(rows: list[np.ndarray], stated: Stated, found: Units | None) -> tuple[str, ...]:
    """Without housekeeping genes, small values may be logged or not, and counts may be of reads or molecules."""
    is_small = all(row.max() <= scale.LARGEST_LOG for row in rows)
    if is_small and not stated.scale and any(scale.whole_share(row) <= 0.9 for row in rows):
        return tuple(f"{stated.units or ''} {name}" for name in (*scale.BASES, "linear"))
    if stated == Stated() and found in ("counts", "umi"):
        return ("umi" if found == "counts" else "counts",)
    return ()


def _is_logged(rows: list[np.ndarray], stated: Stated, place: str) -> bool:
    if stated.scale == "linear":
        return False
    large = np.mean([row.max() > scale.LARGEST_LOG for row in rows])
    if stated.scale:
        if large > 0.5:
            raise InputError(f"--units says logged, but {place} has values up to {max(map(np.max, rows)):,.0f}.")
        return True
    logged = 0.0 if large == 1 else np.mean([scale.looks_logged(row) for row in rows])
    # Unlogged samples beside logged ones reach far higher; values that merely straddle the limit are all linear.
    if large and max(map(np.max, rows)) < 10 * scale.LARGEST_LOG:
        return False
    if logged and large and min(map(np.count_nonzero, rows)) > 2000:
        raise InputError(
            f"Some samples of {place} look logged and others not. Put them on one scale, or give --units linear."
        )
    return bool(logged > 0.5)


def _linear_units(
    probe: np.ndarray, genes: pd.Index, species: Species, kind: Kind, grain: float, *, from_reads: bool
) -> Units:
    rows = [row for row in scale.finite_rows(probe) if row.max() > 0]
    if not rows:
        return "counts" if kind == "bulk" else "umi"
    total = float(np.median([row.sum(dtype=float) for row in rows]))
    rows = rows[:: max(1, len(rows) // 15)]
    step: float | None = 1.0
    # Quantifiers share some reads between genes, so estimated counts are only partly whole.
    if np.median([scale.whole_share(row) for row in rows]) < 0.4:
        steps = [scale.count_step(row, grain) for row in rows]
        found = [size for size in steps if size]
        step = float(np.median(found)) if 2 * len(found) > len(steps) else None
        if step and np.allclose(found, 1, atol=0.01):
            step = 1.0
    if step is None:
        if _has_background(rows):
            return "array"
        # TPM and FPKM sum to about a million; far more means counts normalised for depth alone.
        slope = length_slope(probe, genes, species) if total > DEEP and kind == "bulk" else None
        return "cpm" if slope is not None and slope > SLOPE_IF_SHALLOW else "tpm"
    # Mean profiles of cells have a step too, and a cell's total.
    is_cell_sized = kind == "bulk" and step != 1 and total < 2e5
    singles = float(np.median([np.mean(row[row > 0] < 1.5 * row[row > 0].min()) for row in rows]))
    if kind == "spots" or is_cell_sized or (kind == "cells" and singles > 0.25):
        grows = False
    else:
        deep = from_reads or (kind == "cells" and total / step > 5e4)
        grows = _grows_with_length(length_slope(probe, genes, species), DEEP if deep else total / step)
    return ("counts" if grows else "umi") if step == 1 else ("cpm" if grows else "tpm")


def _grows_with_length(slope: float | None, depth: float) -> bool:
    if slope is None:
        return depth > SHALLOW
    return bool(slope > np.interp(np.log(max(depth, 1)), np.log([SHALLOW, DEEP]), [SLOPE_IF_SHALLOW, SLOPE_IF_DEEP]))


def _has_background(rows: list[np.ndarray]) -> bool:
    """Every probe of an array glows a little, so its lowest values lie close to its median."""
    low, middle = np.median([np.quantile(row, [0.02, 0.5]) for row in rows], axis=0)
    total = np.median([row.sum(dtype=float) for row in rows])
    return bool(len(rows[0]) >= 5000 and low > 0.08 * middle > 0 and abs(total / 1e6 - 1) > 0.01 and total > 1e5)
