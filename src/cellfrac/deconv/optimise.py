"""SCCAF-D's optimised reference: of several studies' cells, those that best stand for each type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from cellfrac.compute import integration, qc
from cellfrac.compute.doublets import doublet_scores
from cellfrac.compute.groups import membership
from cellfrac.compute.self_projection import most_confident, reconcile, self_projection
from cellfrac.compute.toolkit import Toolkit, toolkit_for
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.reference_build import join_references, summarise
from cellfrac.errors import InputError
from cellfrac.storage.dataset import Dataset

CANDIDATES_PER_LABEL = 2500
MAX_CANDIDATES = 50_000
FEWEST_SHARED_GENES = 30
COMPONENTS = 50
NEIGHBOURS = 15
RESOLUTION = 1.0
DOUBLET_SCORE = 0.25
FEWEST_CELLS_TO_SEEK_DOUBLETS = 100
LOW_QUALITY, DOUBLET, INCONSISTENT, SPARE, KEPT = FATES = ("low_quality", "doublet", "inconsistent", "spare", "kept")


def optimised_reference(
    studies: Sequence[Dataset], *, label_map: Any = None, device: str = "auto", seed: int = 0
) -> Reference:
    """The reference of each type's 100 most confident self-consistent cells.

    Its `notes` and `provenance["optimised"]` say what was relabelled and dropped.
    """
    labels = sum(study.obs["label"].nunique() for study in studies if study.kind == "cells")
    quota = min(CANDIDATES_PER_LABEL, MAX_CANDIDATES // max(labels, 1) + 1)
    candidates = join_references([summarise(study, quota, seed) for study in studies], label_map=label_map)
    return optimise(candidates, device=device, seed=seed)


def optimise(reference: Reference, *, device: str = "auto", seed: int = 0) -> Reference:
    """Optimise a built reference, from its sampled cells."""
    toolkit = toolkit_for(device, seed)
    if reference.cells is None or reference.cell_groups is None:
        raise InputError("An optimised reference is chosen from single cells, and mean profiles have none.")
    shared = np.flatnonzero(reference.measured.all(0))
    if len(shared) < FEWEST_SHARED_GENES:
        sizes = ", ".join(f"{n} {g:,}" for n, g in zip(reference.studies.index, reference.measured.sum(1), strict=True))
        raise InputError(
            f"The studies share {len(shared)} genes, and integrating them needs {FEWEST_SHARED_GENES}. "
            f"Leave out the one that differs. Genes in each: {sizes}."
        )
    studies = reference.group_studies[reference.cell_groups]
    given = reference.group_types[reference.cell_groups]
    fates = np.full(len(given), SPARE, object)

    fates[_sparing_types(_low_quality(reference, reference.cells, studies, given), given)] = LOW_QUALITY
    rows = np.flatnonzero(fates == SPARE)
    counts = reference.cells[rows][:, shared]
    axes = integration.fit_axes(counts, integration.SCCAF_D, toolkit, components=COMPONENTS, studies=studies[rows])
    doublets = _sparing_types(_doublets(counts, studies[rows], axes, toolkit), given[rows])
    fates[rows[doublets]] = DOUBLET
    rows, counts = rows[~doublets], counts[~doublets]

    samples = reference.groups.groupby(["study", "donor"]).ngroup().to_numpy()[reference.cell_groups]
    points = integration.merge_batches(axes.project(counts), samples[rows], toolkit)
    clusters = integration.leiden_clusters(toolkit.graph(points, NEIGHBOURS), RESOLUTION, toolkit)
    predicted, log_odds = self_projection(points, given[rows], seed)
    # The classifier must agree with the cluster, or naive CD8 T cells, which lie among CD4, would all be relabelled.
    types = given.copy()
    types[rows] = np.where(reconcile(given[rows], clusters, studies[rows]) == predicted, predicted, given[rows])
    consistent = types[rows] == predicted
    fates[rows[~consistent]] = INCONSISTENT
    fates[rows[most_confident(types[rows], studies[rows], clusters, consistent, log_odds)]] = KEPT

    cells = reference.groups.iloc[reference.cell_groups].reset_index(drop=True)
    cells = cells.assign(given=cells["type"], type=np.array(reference.types, object)[types], fate=fates)
    recognised = set(types[rows[consistent]])
    unrecognised = [name for kind, name in enumerate(reference.types) if kind not in recognised]
    account = _account(cells, unrecognised if len(reference.types) > 1 else [])
    return replace(
        _of_cells(reference, reference.cells[fates == KEPT], cells[fates == KEPT]),
        notes=(*reference.notes, *_notes(account)),
        provenance={**reference.provenance, "optimised": {**account, "seed": seed, "device": toolkit.device}},
    )


def _low_quality(reference: Reference, counts: csr_matrix, studies: np.ndarray, types: np.ndarray) -> np.ndarray:
    figures = qc.cell_figures(counts, qc.is_mitochondrial(reference.genes))
    failed = np.zeros(len(studies), bool)
    for study in np.unique(studies):
        own = studies == study
        verdicts, _ = qc.judge(
            figures.of(own),
            types[own],
            measured_genes=reference.measured[study].sum(),
            is_counts=reference.studies["units"].iloc[study] in ("counts", "umi"),
        )
        failed[own] = verdicts > 0
    return failed


def _doublets(counts: csr_matrix, studies: np.ndarray, axes: integration.Axes, toolkit: Toolkit) -> np.ndarray:
    doublets = np.zeros(len(studies), bool)
    for study in np.flatnonzero(np.bincount(studies) >= FEWEST_CELLS_TO_SEEK_DOUBLETS):
        doublets[studies == study] = doublet_scores(counts[studies == study], axes, toolkit) > DOUBLET_SCORE
    return doublets


def _sparing_types(dropped: np.ndarray, types: np.ndarray) -> np.ndarray:
    """A filter that would take all of a type's cells is wrong about that type."""
    return dropped & np.isin(types, types[~dropped])


def _of_cells(reference: Reference, counts: csr_matrix, cells: pd.DataFrame) -> Reference:
    """The reference of these cells alone, with its types, genes and names as they were."""
    grouped = cells.groupby(["study", "donor", "label", "type"], sort=False)
    groups, places = grouped.size().rename("cells").reset_index(), grouped.ngroup().to_numpy()
    used = reference.studies.index.isin(groups["study"])
    return replace(
        reference,
        studies=reference.studies[used],
        measured=reference.measured[used],
        groups=groups,
        sums=(membership(places, len(groups)) @ counts).toarray(),
        cells=counts,
        cell_groups=places,
    )


def _account(cells: pd.DataFrame, unrecognised: list[str]) -> dict[str, Any]:
    fates = pd.crosstab([cells["study"], cells["type"]], cells["fate"]).reindex(columns=FATES, fill_value=0)
    moved = cells[cells["given"] != cells["type"]].groupby(["study", "label", "type"]).size()
    return {
        "cells": fates.reset_index().to_dict("records"),
        "relabelled": moved.sort_values(ascending=False, kind="stable")
        .rename("cells")
        .reset_index()
        .to_dict("records"),
        "unrecognised": unrecognised,
    }


def _notes(account: dict[str, Any]) -> list[str]:
    fates = pd.DataFrame(account["cells"])
    total = fates[list(FATES)].sum()
    kept = ", ".join(f"{name} {count}" for name, count in fates.groupby("type")[KEPT].sum().items())
    notes = [
        f"Optimised from {total.sum():,} cells: dropped {total[LOW_QUALITY]:,} of low quality, {total[DOUBLET]:,} "
        f"likely doublets and {total[INCONSISTENT]:,} that were not self-consistent. Kept: {kept}."
    ]
    if moves := account["relabelled"]:
        largest = "; ".join("{cells:,} {label} of {study} to {type}".format(**move) for move in moves[:5])
        notes.append(f"Relabelled {sum(move['cells'] for move in moves):,} cells by their clusters. Most: {largest}.")
    if account["unrecognised"]:
        notes.append(
            f"No cell of these types could be told from other types: {', '.join(account['unrecognised'])}. "
            "They keep their own cells, but their fractions are doubtful."
        )
    return notes
