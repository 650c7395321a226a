"""The cells that mixtures may be drawn from, by study and label, without their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from cellfrac.compute.mixing.hierarchy import same_term
from cellfrac.storage import genes, labels, ontology, units
from cellfrac.storage.dataset import Dataset, RowSource, Species

ROWS_A_READ = 2048


@dataclass(frozen=True)
class Study:
    name: str
    tissue: str
    origin: str
    source: RowSource
    genes: pd.Index
    factors: np.ndarray  # make values proportional to molecules
    counts_molecules: bool  # whether a cell's total tells its size
    donors: np.ndarray  # a code for each cell

    def read(self, rows: np.ndarray) -> Iterator[csr_matrix]:
        """These ascending rows, a stretch at a time."""
        for stretch in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            for start in range(stretch[0], stretch[-1] + 1, ROWS_A_READ):
                yield csr_matrix(self.source[start : min(start + ROWS_A_READ, int(stretch[-1]) + 1)])


@dataclass(frozen=True)
class Group:
    """The cells of one study that its authors labelled alike."""

    study: int
    label: int
    rows: np.ndarray

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows in a few evenly spread stretches, which read fast and still span the donors."""
        size = len(self.rows)
        if count >= size:
            return self.rows
        pieces = int(np.clip(count // 128, 1, 4))
        places = np.arange(count)
        places += places * pieces // count * ((size - count) // pieces) + rng.integers(size)
        return self.rows[np.sort(places % size)]


@dataclass(frozen=True)
class Catalogue:
    species: Species
    terms: dict[str, str | None]  # label -> Cell Ontology id
    studies: list[Study]
    groups: list[Group]

    def column(self, name: str) -> np.ndarray:
        """Each group's `study`, `label` or number of `cells`."""
        return np.array(
            [len(group.rows) if name == "cells" else getattr(group, name) for group in self.groups], dtype=np.int64
        )

    def cell_counts(self) -> np.ndarray:
        """Studies by labels."""
        counts = np.zeros((len(self.studies), len(self.terms)), dtype=np.int64)
        np.add.at(counts, (self.column("study"), self.column("label")), self.column("cells"))
        return counts

    def of_studies(self, names: Sequence[str]) -> Catalogue:
        """The same labels, with the cells of these studies only."""
        places = {old: new for new, old in enumerate(i for i, s in enumerate(self.studies) if s.name in names)}
        groups = [Group(places[g.study], g.label, g.rows) for g in self.groups if g.study in places]
        return Catalogue(self.species, self.terms, [self.studies[old] for old in places], groups)


def list_cells(datasets: Sequence[Dataset], *, label_map: Any = None) -> Catalogue:
    """Genes are named as in the species that has the most cells."""
    cells: Counter[Species] = Counter()
    for dataset in datasets:
        cells[dataset.species] += len(dataset)
    species = cells.most_common(1)[0][0]
    rows = [dataset.obs.groupby("label", observed=True).indices for dataset in datasets]
    named = _name_labels(datasets, rows, label_map)
    terms = dict(sorted(set(named.values()), key=lambda pair: (pair[0].casefold(), pair[0], pair[1] or "")))
    place = {name: position for position, name in enumerate(terms)}
    groups = [
        Group(study, place[named[dataset.name, label][0]], found.astype(np.int32))
        for study, dataset in enumerate(datasets)
        for label, found in rows[study].items()
        if (dataset.name, label) in named
    ]
    studies = [
        Study(
            name=dataset.name,
            tissue=tissue,
            origin=dataset.info.get("origin") or "primary",
            source=dataset.source,
            genes=genes.translate(dataset.genes, dataset.species, species),
            factors=units.molecule_factors(dataset.genes, dataset.species, dataset.units).astype(np.float32),
            counts_molecules=dataset.units == "umi",
            donors=pd.factorize(dataset.obs["donor"], use_na_sentinel=False)[0].astype(np.int32),
        )
        for dataset, tissue in zip(datasets, _tissues(datasets, groups, len(terms)), strict=True)
    ]
    return Catalogue(species, terms, studies, groups)


def _name_labels(
    datasets: Sequence[Dataset], rows: list[dict[str, np.ndarray]], label_map: Any
) -> dict[tuple[str, str], tuple[str, str | None]]:
    """(study, label) -> (name, term), each at its own depth. Labels of a term merge unless all studies agree."""
    # One study at a time, since a joint call would coarsen all labels to the broadest.
    table = pd.concat(
        labels.harmonise(
            {dataset.name: {label: len(cells) for label, cells in found.items()}},
            label_map=label_map,
            tissues={dataset.name: dataset.info.get("tissue")},
        )
        for dataset, found in zip(datasets, rows, strict=True)
    ).dropna(subset="type")
    terms = {term: term for term in sorted(table["type_term"].dropna().unique())}
    first = {term: list(terms)[same.argmax()] for term, same in zip(terms, same_term(terms, terms), strict=True)}
    pairs = zip(table["type"], table["type_term"], strict=True)
    meaning = np.array([first.get(term) or name.casefold() for name, term in pairs])
    named = {}
    for _, alike in table.groupby(meaning):
        term = alike["type_term"].iloc[0] if pd.notna(alike["type_term"].iloc[0]) else None
        agreed = len({frozenset(names) for _, names in alike.groupby("study")["type"]}) == 1
        shared = ontology.name_of(term) if term else alike["type"].iloc[0]
        for study, label, name in zip(alike["study"], alike["label"], alike["type"], strict=True):
            named[study, label] = (name if agreed else shared, term)
    return named


def _tissues(datasets: Sequence[Dataset], groups: list[Group], label_count: int) -> list[str]:
    """Studies that name no tissue are taken to share one when they share most of their labels."""
    named = [(dataset.info.get("tissue") or "").casefold().replace("unknown", "") for dataset in datasets]
    has = np.zeros((len(datasets), label_count))
    for group in groups:
        has[group.study, group.label] = not named[group.study]
    shared = has @ has.T
    kin = connected_components(2 * shared > np.minimum.outer(shared.diagonal(), shared.diagonal()))[1]
    return [name or f"tissue of {datasets[int(np.argmax(kin == kin[i]))].name}" for i, name in enumerate(named)]
