"""From the user's files and choices to the rounds of a benchmark."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.deconv import designs
from cellfrac.deconv.designs import SWEEP_LEVELS, Case, Grid
from cellfrac.deconv.reference import Reference
from cellfrac.errors import InputError, LimitError
from cellfrac.storage.dataset import Dataset

DESIGNS = ("self", "cross", *SWEEP_LEVELS, "grid", "real")
MAX_SAMPLES = 10_000
MAX_CELLS = 10_000_000


@dataclass(frozen=True)
class Round:
    """Cases that share a reference."""

    sources: list[Any]
    cases: Callable[[Reference], list[Case]]
    suffix: str = ""  # names the reference, where the same cases meet several


@dataclass(frozen=True)
class Plan:
    designs: list[str]
    references: list[Any]
    each_reference: bool
    samples: int
    cells: int
    levels: Sequence[float] | None
    grid: float | None
    label_map: Any
    seed: int

    def __post_init__(self) -> None:
        if self.samples < 2 or self.cells < 2:
            raise InputError("A case needs at least 2 samples, of at least 2 cells.")
        if self.samples > MAX_SAMPLES or max([self.cells, *(self.levels or ())]) > MAX_CELLS:
            raise LimitError(f"A case has at most {MAX_SAMPLES:,} samples, of at most {MAX_CELLS:,} cells.")
        if ("grid" in self.designs) != (self.grid is not None and 0 < self.grid < np.inf):
            raise InputError("The grid design and --grid go together: the side of a square, in the slide's units.")
        if self.levels is not None:
            self._check_levels(self.levels)

    @property
    def sweeps(self) -> list[str]:
        return [design for design in self.designs if design in SWEEP_LEVELS]

    def _check_levels(self, levels: Sequence[float]) -> None:
        if len(self.sweeps) != 1:
            raise InputError("--levels belongs to one sweep: give --design cells, types or dropout.")
        if self.sweeps == ["dropout"]:
            if not all(0 <= level < 1 for level in levels):
                raise InputError("A level of dropout is a share, from 0 to below 1.")
        elif not all(level >= 1 and float(level).is_integer() for level in levels):
            raise InputError(f"A level of {self.sweeps[0]} is a whole number, 1 or more.")

    def real_rounds(self, mixtures: Dataset, truth: pd.DataFrame, rna_per_cell: Any) -> Iterator[Round]:
        case = Case("real", f"real: {mixtures.name}", mixtures, truth, rna_per_cell)
        return self._against(self.references, lambda _: [case])

    def simulated_rounds(self, studies: list[Dataset]) -> Iterator[Round]:
        """A sweep meets other studies as its reference where there are any, else the other half of its own."""
        for study in studies:
            others = self.references or [other for other in studies if other is not study]
            if "cross" in self.designs and not others:
                raise InputError("The cross design needs a second study, or a reference given with -r.")
            if wanted := [design for design in ("cross", *self.sweeps) if design in self.designs and others]:
                yield from self._against(others, partial(self._mixed, study, wanted))
            if wanted := ["self"] * ("self" in self.designs) + ([] if others else self.sweeps):
                mixed, kept = designs.halves(study, self.seed)
                yield Round([kept], partial(self._mixed, mixed, wanted))
            if self.grid is not None:
                yield from self._gridded(study, Grid.over(study, self.grid))

    def _against(self, sources: list[Any], cases: Callable[[Reference], list[Case]]) -> Iterator[Round]:
        if not self.each_reference or len(sources) < 2:
            yield Round(sources, cases)
            return
        yield Round(sources, cases, " | all")
        for source, name in zip(sources, named_apart(sources), strict=True):
            yield Round([source], cases, f" | {name}")

    def _mixed(self, study: Dataset, wanted: list[str], reference: Reference) -> list[Case]:
        pool = designs.pool_of(study, reference, label_map=self.label_map, seed=self.seed)
        cases: list[Case] = []
        for design in wanted:
            if design in SWEEP_LEVELS:
                cases += pool.sweep(design, self.levels, samples=self.samples, seed=self.seed)
            else:
                name = f"{design}: {study.name}"
                cases.append(pool.mix(design, name, samples=self.samples, cells=self.cells, seed=self.seed))
        return cases

    def _gridded(self, slide: Dataset, grid: Grid) -> Iterator[Round]:
        sources = self.references
        if not sources:
            slide, kept = designs.divide(slide, grid.on_black)
            sources = [kept]
        return self._against(sources, lambda reference: [grid.case(slide, reference, self.label_map)])


def choose_designs(words: Sequence[str], *, has_truth: bool, has_grid: bool, has_others: bool) -> list[str]:
    usual = "real" if has_truth else "grid" if has_grid else "cross" if has_others else "self"
    chosen = [word.lower().removesuffix("-reference") for word in words] or [usual]
    chosen = list(dict.fromkeys(part for word in chosen for part in (SWEEP_LEVELS if word == "sweeps" else [word])))
    if unknown := [word for word in chosen if word not in DESIGNS]:
        raise InputError(f"There is no design {unknown[0]!r}. Choose from: {', '.join(DESIGNS)}, sweeps.")
    if (has_truth or "real" in chosen) and not (has_truth and chosen == ["real"]):
        raise InputError("The real design takes samples and their --truth, and runs alone; the others take cells.")
    return chosen


def named_apart(sources: Sequence[Any]) -> list[str]:
    names = pd.Series([_name_of(source) for source in sources])
    repeats = names.groupby(names).cumcount()
    return [f"{name} ({repeat + 1})" if repeat else name for name, repeat in zip(names, repeats, strict=True)]


def _name_of(source: Any) -> str:
    if isinstance(source, str | Path):
        return Path(source).name.split(".")[0]
    return source.name if isinstance(source, Dataset) else "reference"


def refuse_repeats(sources: Sequence[Any]) -> None:
    """A study that is in its own reference would flatter every method."""
    seen = set()
    for source in sources:
        key = Path(source).resolve() if isinstance(source, str | Path) else id(source)
        if key in seen:
            raise InputError(f"{_name_of(source)} is given twice. To test a study against itself, use --design self.")
        seen.add(key)


def placed(slide: Dataset, columns: Sequence[str]) -> Dataset:
    """The slide with its coordinates taken from two columns of the cells' table."""
    numeric = slide.obs.select_dtypes("number").columns
    if len(columns) != 2 or not set(columns) <= set(numeric):
        raise InputError(f"--coordinates names two columns of numbers. {slide.name} has: {', '.join(numeric)}.")
    return replace(slide, coordinates=slide.obs[list(columns)].to_numpy(float))
