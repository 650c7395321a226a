"""Labelled cells of several studies, put on the genes of a study that is to learn from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from cellfrac.compute.integration import to_cell_total
from cellfrac.storage import genes, labels, ontology, units
from cellfrac.storage.dataset import Dataset, Matrix

FEWEST_SHARED_GENES = 200


@dataclass(frozen=True)
class Teachers:
    """Study 0 is the learner's, whether or not it has labelled cells."""

    levels: sparse.csr_matrix  # cells by the learner's genes, as molecules in 10,000
    studies: np.ndarray  # each cell's row in `measured`
    measured: np.ndarray
    types: np.ndarray  # each cell's position in `names`
    names: list[str]
    within: np.ndarray  # types by types: the first is the second, or a kind of it


def molecule_levels(block: Matrix, study: Dataset) -> sparse.csr_matrix:
    """Rows of `study` as molecules in 10,000, so that full-length and 3' data compare."""
    levels = sparse.csr_matrix(block, dtype=np.float32, copy=True)
    levels.data *= units.molecule_factors(study.genes, study.species, study.units)[levels.indices]
    return to_cell_total(levels)


def gather_teachers(studies: Sequence[Dataset], learner: Dataset) -> Teachers | None:
    """The cells of `studies`, all of which have labels; None if no study shares enough genes with the learner."""
    measured = [np.ones(len(learner.genes), bool)]
    blocks, origins, given = [], [], []
    for study in studies:
        columns = genes.match_genes(learner.genes, learner.species, study, minimum=0)
        shared = np.flatnonzero(columns >= 0)
        if len(shared) < min(FEWEST_SHARED_GENES, len(learner.genes)):
            continue
        if study.name != learner.name:
            measured.append(columns >= 0)
        part = molecule_levels(study.rows(), study)[:, columns[shared]]
        blocks.append(sparse.csr_matrix((part.data, shared[part.indices], part.indptr), (len(study), len(columns))))
        origins.append(np.full(len(study), 0 if study.name == learner.name else len(measured) - 1))
        own = study.obs["label"].astype(str)
        given.append(pd.DataFrame({"label": own, "term": own.map(labels.terms_of(own.unique()))}))
    if not blocks:
        return None
    types, names, within = _types_of(pd.concat(given, ignore_index=True))
    levels = sparse.vstack(blocks, format="csr")
    return Teachers(levels, np.concatenate(origins), np.array(measured), types, names, within)


def _types_of(cells: pd.DataFrame) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Labels of one Cell Ontology term are one type, which takes the term's name if they are spelt differently."""
    types, keys = pd.factorize(cells["term"].where(cells["term"].notna(), cells["label"]), sort=True)
    spellings = cells["label"].groupby(types).unique()
    names = [found[0] if len(found) == 1 else ontology.name_of(key) for found, key in zip(spellings, keys, strict=True)]
    return types, names, np.array([[labels.covers(broad, fine) for broad in keys] for fine in keys])
