"""The 18 normalisations and 4 transforms, and which pairings can work."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from cellfrac.compute.normalise import Step, linnorm, plain, sctransform, size_factors, stabilise
from cellfrac.deconv.contract import Problem
from cellfrac.errors import InputError

Learn = Callable[[np.ndarray], Step]
# What a method can take. Each also takes all that come after it.
Values = Literal["signed", "non-negative", "unlogged", "counts"]


@dataclass(frozen=True)
class Scaling:
    summary: str
    learn: Learn
    linear: bool = False  # a sample is only multiplied by a number, so shares of RNA keep their meaning
    signed: bool = False
    samples: int = 1  # the fewest that it can learn from
    cohort: bool = True  # a sample's values depend on the other samples
    # `types`: single cells have too many zeros, so each takes the factor of its type's mean profile.
    # `cells`: a model of single cells; mixtures are only brought to one library size.
    made_for: Literal["any", "types", "cells"] = "any"


def _alone(summary: str, step: Step, *, linear: bool = False, signed: bool = False) -> Scaling:
    return Scaling(summary, lambda _: step, linear=linear, signed=signed, cohort=False)


def _pooled(cells: np.ndarray) -> Step:
    return partial(plain.divide, by=size_factors.pooled_factors(cells)[:, None])


NORMALISATIONS = {
    "none": _alone("Unchanged", np.asarray, linear=True),
    "column": _alone("Each sample over its total", partial(plain.to_total, total=1), linear=True),
    "row": Scaling("Each gene over its total", plain.gene_totals, samples=2),
    "mean": _alone("Each sample minus its mean", plain.centre, signed=True),
    "column-z-score": _alone("Each sample to mean 0 and SD 1", plain.z_scores, signed=True),
    "global-z-score": Scaling("The table to mean 0 and SD 1", plain.global_z_scores, signed=True),
    "column-min-max": _alone("Each sample to the range 0 to 1", plain.unit_range),
    "global-min-max": Scaling("The table to the range 0 to 1", plain.global_unit_range),
    "lognormalize": _alone("Counts per 10,000, without the log", partial(plain.to_total, total=1e4), linear=True),
    "qn": Scaling("Quantile normalisation", plain.quantiles),
    "tmm": Scaling("Counts per million by the trimmed mean of M values", size_factors.trimmed_mean, linear=True),
    "uq": Scaling(
        "Counts per million by the upper quartile", size_factors.upper_quartile, linear=True, made_for="types"
    ),
    "median-ratios": Scaling("DESeq2's size factors", size_factors.median_ratios, linear=True, made_for="types"),
    "tpm": _alone("Molecules per million", plain.to_total, linear=True),
    "sctransform": Scaling(
        "Corrected counts of a regularised negative-binomial model", sctransform.corrected_counts, made_for="cells"
    ),
    "scran": Scaling("Size factors from pools of cells", _pooled, linear=True, made_for="cells"),
    "scater": Scaling("Each sample to the mean library size", size_factors.library_size, linear=True),
    "linnorm": Scaling("A power law fitted on stable genes", linnorm.power_law, samples=3),
}
TRANSFORMS = {
    "none": NORMALISATIONS["none"],
    "log": _alone("Natural log of 1 + x", np.log1p),
    "sqrt": _alone("Square root", np.sqrt),
    "vst": Scaling("DESeq2's variance-stabilising transformation", stabilise.negative_binomial, samples=3),
}


def _find(name: str | None, known: Iterable[str], option: str) -> str:
    def letters(text: str) -> str:
        return re.sub(r"[\s_-]", "", text.lower()).replace("normalise", "normalize")

    for candidate in known:
        if letters(candidate) == letters("none" if name is None else name):
            return candidate
    raise InputError(f"Unknown {option} {name!r}. Choose from: {', '.join(known)}.")


def _objection(normalise: str, transform: str, takes: Values) -> str | None:
    if NORMALISATIONS[normalise].signed and transform != "none":
        return f"{normalise} gives negative values, and {transform} is not defined for them"
    if NORMALISATIONS[normalise].signed and takes != "signed":
        return f"{normalise} gives negative values, which this method cannot take"
    if transform == "vst" and normalise != "none":
        return "vst models raw counts and finds its own size factors"
    if takes == "unlogged" and transform in ("log", "vst"):
        return "this method takes logarithms itself"
    if takes == "counts" and not (NORMALISATIONS[normalise].linear and TRANSFORMS[transform].linear):
        return "this method models reads, so its input must stay proportional to them"
    return None


def _data_objection(normalise: str, transform: str, problem: Problem) -> str | None:
    reference = problem.reference
    assert reference is not None
    units = set(reference.studies["units"])
    if reference.cells is None and (NORMALISATIONS[normalise].made_for == "cells" or transform == "vst"):
        return "it models the counts of single cells, and the reference is a table of mean profiles"
    if normalise == "sctransform" and units != {"umi"}:
        return f"sctransform models UMI counts, and the reference holds {', '.join(sorted(units))}"
    if transform == "vst" and (others := (units | {problem.mixtures.units}) - {"counts", "umi"}):
        return f"vst models counts, and the input holds {', '.join(sorted(others))}"
    if normalise == "scran" and reference.cells is not None and reference.cells.shape[0] < size_factors.POOL_SIZES[0]:
        return f"scran pools at least {size_factors.POOL_SIZES[0]} cells, and the reference has fewer"
    return None


def choose(problem: Problem, takes: Values) -> dict[str, Scaling]:
    """The scalings to apply, by name and in order: the normalisation, then the transform."""
    normalise = _find(problem.normalise, NORMALISATIONS, "normalisation")
    transform = _find(problem.transform, TRANSFORMS, "transform")
    if reason := _objection(normalise, transform, takes) or _data_objection(normalise, transform, problem):
        options = {"--normalise": normalise, "--transform": transform}
        pairing = " with ".join(f"{option} {name}" for option, name in options.items() if name != "none")
        raise InputError(f"{pairing} cannot work here: {reason}.")
    chosen = {normalise: NORMALISATIONS[normalise], transform: TRANSFORMS[transform]}
    return {name: scaling for name, scaling in chosen.items() if name != "none"}


def learn(name: str, scaling: Scaling, table: np.ndarray, rows: str) -> Step:
    """`rows` says what the table's rows are, for the message."""
    if len(table) < scaling.samples:
        raise InputError(f"{name} compares at least {scaling.samples} {rows}, and there are {len(table)}.")
    step = scaling.learn(table)
    if scaling.made_for == "types" and not step(table).any():
        raise InputError(f"{name} finds no size factor for the {rows}, which have too many zeros. Use tmm.")
    return step
