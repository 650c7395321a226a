"""The cases of a benchmark: mixtures whose fractions are known, made from labelled cells."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.compute import simulate
from cellfrac.compute.groups import membership, random_places, sample_each
from cellfrac.deconv.reference import Reference
from cellfrac.errors import InputError
from cellfrac.storage import labels
from cellfrac.storage.dataset import Dataset, Kind

log = logging.getLogger(__name__)

FEWEST_CELLS_OF_A_TYPE = 5
MOST_CELLS_OF_A_TYPE = 1000
FEWEST_SQUARES = 4
MOST_CELLS_IN_A_SPOT = 50
# UniCell's sweeps move one of these at a time.
SWEEP_BASELINE = {"cells": 100, "types": 5, "dropout": 0.0}
SWEEP_LEVELS = {"cells": (1, 10, 100, 1000), "types": (1, 2, 4, 8), "dropout": (0, 0.25, 0.5, 0.75, 0.9)}


@dataclass(frozen=True)
class Case:
    design: str
    name: str
    mixtures: Dataset
    truth: pd.DataFrame
    rna_per_cell: Any = "reference"  # right for sums of cells


@dataclass(frozen=True)
class Pool:
    """Cells to mix, labelled with those of `types` that the study and the reference share."""

    cells: Dataset
    types: list[str]  # all that the reference can report

    def mix(self, design: str, name: str, *, samples: int, cells: int, seed: int, **recipe: Any) -> Case:
        rng = np.random.default_rng(seed)
        codes, shared = pd.factorize(self.cells.obs["label"], sort=True)
        counts = simulate.random_compositions(rng, samples, len(shared), cells=cells, present=recipe.get("types"))
        sums = simulate.sum_drawn_cells(rng, self.cells.rows(), codes, counts)
        names = pd.Index([f"mixture{number + 1}" for number in range(samples)])
        kind: Kind = "spots" if cells <= MOST_CELLS_IN_A_SPOT else "bulk"
        mixtures = _like(self.cells, simulate.drop_genes(rng, sums, recipe.get("dropout", 0)), names, kind)
        truth = pd.DataFrame(counts / cells, names, list(shared)).reindex(columns=self.types, fill_value=0.0)
        return Case(design, name, mixtures, truth)

    def sweep(self, design: str, levels: Sequence[float] | None, *, samples: int, seed: int) -> Iterator[Case]:
        if design == "types":
            levels = [min(level, self.cells.obs["label"].nunique()) for level in levels or SWEEP_LEVELS[design]]
        for level in dict.fromkeys(levels or SWEEP_LEVELS[design]):
            recipe: dict[str, Any] = SWEEP_BASELINE | {design: level if design == "dropout" else int(level)}
            yield self.mix(design, f"{design} {level:g}: {self.cells.name}", samples=samples, seed=seed, **recipe)


def _like(study: Dataset, values: Any, names: pd.Index, kind: Kind) -> Dataset:
    return Dataset(study.name, values, pd.DataFrame(index=names), study.genes, study.units, kind, study.species)


def _relabelled(study: Dataset, cell_labels: pd.Series) -> Dataset:
    return replace(study, obs=study.obs.assign(label=cell_labels.to_numpy(object)))


def divide(study: Dataset, first: np.ndarray) -> tuple[Dataset, Dataset]:
    """The study twice: with only the cells of `first` labelled, and with only the others."""
    cell_labels = study.obs["label"]
    return _relabelled(study, cell_labels.where(first)), _relabelled(study, cell_labels.where(~first))


def halves(study: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Each type's cells in two random halves."""
    return divide(study, random_places(study.obs["label"], np.random.default_rng(seed)) % 2 == 0)


def in_shared_types(study: Dataset, reference: Reference, label_map: Any) -> tuple[Dataset, list[str]]:
    """The study labelled at the finest level that it and the reference both reach, and the reference's types there.

    Cells of a type that the reference lacks lose their label.
    """
    own = study.obs["label"].dropna().astype(object).value_counts().to_dict()
    joint = labels.harmonise({"study": own, "reference": reference.types}, label_map=label_map).dropna(subset="type")
    theirs = joint[joint["study"] == "reference"].groupby("type", sort=False)["label"].agg(list)
    names = {kind: parts[0] if len(parts) == 1 else kind for kind, parts in theirs.items()}
    type_of = joint[joint["study"] == "study"].set_index("label")["type"].map(names).dropna()
    if lacking := [str(label) for label in own if label not in type_of.index]:
        log.info(f"{study.name}: the reference lacks these types, so they are not scored: {', '.join(lacking)}.")
    if type_of.nunique() < 2:
        raise InputError(
            f"{study.name} shares fewer than two cell types with its reference, which has "
            f"{', '.join(reference.types)}. Say with --label-map which labels mean the same."
        )
    return _relabelled(study, study.obs["label"].astype(object).map(type_of)), list(names.values())


def pool_of(study: Dataset, reference: Reference, *, label_map: Any, seed: int) -> Pool:
    study, types = in_shared_types(study, reference, label_map)
    sizes = study.obs["label"].value_counts()
    enough = sizes.index[sizes >= FEWEST_CELLS_OF_A_TYPE]
    if len(enough) < 2:
        raise InputError(f"{study.name} has fewer than two types with {FEWEST_CELLS_OF_A_TYPE} cells to mix.")
    if len(enough) < len(sizes):
        log.info(f"{study.name}: too few cells to mix: {', '.join(sizes.index.difference(enough))}.")
    drawn = sample_each(study.obs["label"], MOST_CELLS_OF_A_TYPE, np.random.default_rng(seed))
    kept = study.obs["label"].isin(enough).to_numpy() & drawn
    return Pool(study.take(np.flatnonzero(kept)), types)


@dataclass(frozen=True)
class Grid:
    """Squares over a slide of single cells. Each donor is a section with coordinates of its own."""

    side: float
    squares: np.ndarray
    places: np.ndarray  # each cell's square

    @classmethod
    def over(cls, slide: Dataset, side: float) -> Grid:
        if slide.coordinates is None or not np.isfinite(slide.coordinates).all():
            raise InputError(
                f"{slide.name} does not place every cell. Keep the places in obsm['spatial'], or name two columns "
                "of the cells' table with --coordinates X,Y."
            )
        sections, _ = pd.factorize(slide.obs["donor"], use_na_sentinel=False)
        grid = cls(side, *simulate.grid_squares(slide.coordinates, sections, side))
        if len(grid.squares) < FEWEST_SQUARES:
            width, height = np.ptp(slide.coordinates[:, :2], axis=0)
            raise InputError(f"{slide.name} spans {width:g} by {height:g}, so squares of {side:g} are too large.")
        return grid

    @property
    def on_black(self) -> np.ndarray:
        """The cells on a chessboard's black squares."""
        return (self.squares[:, 1:].sum(1) % 2 == 0)[self.places]

    def case(self, slide: Dataset, reference: Reference, label_map: Any) -> Case:
        """A spot for each square that has cells of the reference's types, holding all of its cells."""
        slide, types = in_shared_types(slide, reference, label_map)
        counts = pd.crosstab(self.places, slide.obs["label"].to_numpy()).reindex(columns=types, fill_value=0)
        members = membership(counts.index.get_indexer(self.places), len(counts))
        squares = self.squares[counts.index]
        names = pd.Index(["_".join(map(str, square)) for square in squares])
        spots = replace(
            _like(slide, group_sums(slide, members), names, "spots"), coordinates=squares[:, 1:] * self.side
        )
        log.info(f"{slide.name}: {len(spots):,} spots, with a median of {counts.sum(axis=1).median():g} cells.")
        truth = counts.div(counts.sum(axis=1), axis=0).set_axis(names).rename_axis(columns=None)
        return Case("grid", f"grid {self.side:g}: {slide.name}", spots, truth)


def group_sums(cells: Dataset, members: Any) -> Any:
    """The sum of each group's rows, a block at a time. `members` is groups by cells."""
    by_column = members.tocsc()
    return sum(by_column[:, place].tocsr() @ block for place, block in cells.blocks())
