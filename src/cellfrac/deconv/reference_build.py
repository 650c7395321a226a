"""References from labelled cells or mean profiles, in one pass and bounded memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.compute.groups import membership, sample_each
from cellfrac.deconv.reference import Reference
from cellfrac.errors import InputError, LimitError
from cellfrac.progress import track
from cellfrac.storage import genes, labels
from cellfrac.storage.dataset import Dataset, Matrix, dense

MAX_TYPES = 1000
# Further donors of a study share these places, so that an atlas's sums stay small.
MAX_DONORS = 32
SAMPLED_CELLS_PER_LABEL = 400
MAX_SAMPLED_CELLS = 30_000


def build_reference(studies: Sequence[Dataset], *, label_map: Any = None, seed: int = 0) -> Reference:
    """Join studies on the union of their genes and on harmonised labels. Cells with no label are left out.

    A dataset that is not of cells is a table of mean profiles, whose rows are the types.
    """
    labelled = sum(study.obs["label"].nunique() for study in studies if study.kind == "cells")
    quota = min(SAMPLED_CELLS_PER_LABEL, MAX_SAMPLED_CELLS // max(labelled, 1) + 1)
    parts = [summarise(study, quota, seed) for study in studies]
    return join_references(parts, label_map=label_map)


def summarise(study: Dataset, quota: int, seed: int) -> Reference:
    """One study under its own labels, with up to `quota` cells of each."""
    if study.kind != "cells":
        return _from_profiles(study)
    from scipy.sparse import csr_matrix, vstack

    groups, group_of_cell = _group_cells(study)
    sampled = sample_each(study.obs["label"], quota, np.random.default_rng(seed))
    sums = np.zeros((len(groups), len(study.genes)))
    kept = []
    for place, block in track(study.blocks(), f"Reading {study.name}", -(-len(study) // study.block_rows)):
        rows = np.flatnonzero(group_of_cell[place] >= 0)
        _refuse_bad_values(study, place, block, rows)
        sums += dense(membership(group_of_cell[place], len(groups)) @ block)
        kept.append(csr_matrix(block[np.flatnonzero(sampled[place])]))
    return replace(
        _one_study(study, groups, sums), cells=vstack(kept, format="csr"), cell_groups=group_of_cell[sampled]
    )


def _group_cells(study: Dataset) -> tuple[pd.DataFrame, np.ndarray]:
    """The study's (label, donor) groups, and each cell's group or -1."""
    label_codes, names = pd.factorize(study.obs["label"], sort=True)
    if not len(names):
        raise InputError(f"No cell of {study.name} has a label. Name another column with --label-key.")
    _check_type_count(len(names), study)
    donor_codes, donors = pd.factorize(study.obs["donor"].astype(str), sort=True)
    if len(donors) > MAX_DONORS:
        donor_codes, donors = donor_codes % MAX_DONORS, [f"pool{number}" for number in range(MAX_DONORS)]
    labelled = label_codes >= 0
    pairs, inverse, sizes = np.unique(
        (label_codes * MAX_DONORS + donor_codes)[labelled], return_inverse=True, return_counts=True
    )
    group_of_cell = np.full(len(study), -1)
    group_of_cell[labelled] = inverse
    label, donor = np.asarray(names, str)[pairs // MAX_DONORS], np.asarray(donors)[pairs % MAX_DONORS]
    return pd.DataFrame({"label": label, "donor": donor, "cells": sizes}), group_of_cell


def _check_type_count(count: int, study: Dataset) -> None:
    if count > MAX_TYPES:
        raise LimitError(
            f"{study.name} would give {count:,} cell types; the limit is {MAX_TYPES:,}. "
            "If it holds cells, name their column of types with --label-key."
        )


def _refuse_bad_values(study: Dataset, place: slice, block: Matrix, rows: np.ndarray) -> None:
    from cellfrac.deconv.screening import faults

    reasons = faults(block, study.genes, allow_empty=study.kind == "cells")[rows]
    for row in np.flatnonzero(reasons != "")[:1]:
        raise InputError(f"In the reference {study.name}, {study.obs.index[place][rows[row]]!r} has {reasons[row]}.")


def _from_profiles(table: Dataset) -> Reference:
    _check_type_count(len(table), table)
    profiles = dense(table.rows())
    _refuse_bad_values(table, slice(None), profiles, np.arange(len(table)))
    groups = pd.DataFrame({"label": table.obs.index.astype(str), "donor": table.name, "cells": 1})
    return _one_study(table, groups, profiles)


def _one_study(study: Dataset, groups: pd.DataFrame, sums: np.ndarray) -> Reference:
    unlabelled = len(study) - groups["cells"].sum()
    return Reference(
        genes=study.genes,
        species=study.species,
        terms=dict.fromkeys(groups["label"]),
        studies=pd.DataFrame(
            {"units": study.units, "kind": study.kind, "tissue": str(study.info.get("tissue") or "")},
            index=[study.name],
        ),
        measured=np.ones((1, len(study.genes)), bool),
        groups=groups.assign(study=study.name, type=groups["label"]),
        sums=sums.astype(np.float32),
        notes=(f"{study.name}: {unlabelled:,} cells with no label were left out.",) if unlabelled else (),
    )


def join_references(parts: Sequence[Reference], *, label_map: Any = None) -> Reference:
    """One reference from several, with their types mapped onto one set."""
    if not parts:
        raise InputError("A reference needs at least one study.")
    species = Counter(part.species for part in parts).most_common(1)[0][0]
    parts = _named_apart([in_species(part, species) for part in parts])
    union = pd.Index(np.concatenate([part.genes.to_numpy(object) for part in parts])).unique()
    columns = [union.get_indexer(part.genes) for part in parts]

    def spread(tables: list[np.ndarray]) -> np.ndarray:
        wide = [np.zeros((len(table), len(union)), table.dtype) for table in tables]
        for target, table, places in zip(wide, tables, columns, strict=True):
            target[:, places] = table
        return np.concatenate(wide)

    groups = pd.concat([part.groups for part in parts], ignore_index=True)
    studies = pd.concat([part.studies for part in parts])
    mapping = labels.harmonise(
        {study: _cells_by_type(rows, studies["kind"][study]) for study, rows in groups.groupby("study", sort=False)},
        label_map=label_map,
        tissues=studies["tissue"].to_dict(),
    )
    mapped = mapping.set_index(["study", "label"]).reindex(pd.MultiIndex.from_frame(groups[["study", "type"]]))
    groups["type"] = mapped["type"].to_numpy()
    named = mapped.dropna(subset="type").drop_duplicates("type")
    cells, cell_groups = _join_cells(parts, columns, len(union))
    reference = Reference(
        genes=union,
        species=species,
        terms={name: term if isinstance(term, str) else None for name, term in named[["type", "type_term"]].to_numpy()},
        studies=studies,
        measured=spread([part.measured for part in parts]),
        groups=groups,
        sums=spread([part.sums for part in parts]),
        cells=cells,
        cell_groups=cell_groups,
        notes=tuple(note for part in parts for note in part.notes),
    )
    return _without_untyped(reference)


def _cells_by_type(groups: pd.DataFrame, kind: str) -> Any:
    return groups.groupby("type", sort=False)["cells"].sum().to_dict() if kind == "cells" else list(groups["type"])


def in_species(reference: Reference, species: Any) -> Reference:
    if reference.species == species:
        return reference
    note = (
        f"The {reference.species} genes of {', '.join(reference.studies.index)} were read as their {species} orthologs."
    )
    return replace(
        reference,
        genes=genes.translate(reference.genes, reference.species, species),
        species=species,
        notes=(*reference.notes, note),
        provenance={**reference.provenance, "translated_from": reference.species},
    )


def _named_apart(parts: list[Reference]) -> list[Reference]:
    """Files of one name in different folders are different studies."""
    seen: Counter[str] = Counter()
    renamed = []
    for part in parts:
        seen.update(part.studies.index)
        names = {name: f"{name} ({seen[name]})" for name in part.studies.index if seen[name] > 1}
        groups = part.groups.assign(study=part.groups["study"].replace(names))
        renamed.append(replace(part, studies=part.studies.rename(index=names), groups=groups))
    return renamed


def _join_cells(parts: Sequence[Reference], columns: list[np.ndarray], width: int) -> tuple[Any, np.ndarray | None]:
    blocks, cell_groups, offset = [], [], 0
    for part, places in zip(parts, columns, strict=True):
        if part.cells is None or part.cell_groups is None:
            return None, None
        cells = part.cells
        blocks.append(type(cells)((cells.data, places[cells.indices], cells.indptr), (cells.shape[0], width)))
        cell_groups.append(part.cell_groups + offset)
        offset += len(part.groups)
    from scipy.sparse import vstack

    return vstack(blocks, format="csr").sorted_indices(), np.concatenate(cell_groups)


def _without_untyped(reference: Reference) -> Reference:
    """Drop the groups whose label was mapped to nothing."""
    typed = reference.groups["type"].notna().to_numpy()
    if typed.all():
        return reference
    if not typed.any():
        raise InputError("No label of the reference names a cell type.")
    left_out = ", ".join(reference.groups["label"][~typed].unique())
    cells, cell_groups = reference.cells, reference.cell_groups
    if cells is not None and cell_groups is not None:
        cells, cell_groups = cells[typed[cell_groups]], (np.cumsum(typed) - 1)[cell_groups[typed[cell_groups]]]
    return replace(
        reference,
        groups=reference.groups[typed].reset_index(drop=True),
        sums=reference.sums[typed],
        cells=cells,
        cell_groups=cell_groups,
        notes=(*reference.notes, f"These labels were left out of the reference: {left_out}."),
    )
