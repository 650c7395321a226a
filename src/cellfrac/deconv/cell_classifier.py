"""Each cell's probability of each type, from a trained model or a reference, and whether to believe it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from cellfrac.compute.groups import sample_each
from cellfrac.compute.likeness import Likeness
from cellfrac.deconv.contract import Problem
from cellfrac.deconv.default import gene_choice
from cellfrac.deconv.default.basis import Basis, basis_of
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.screening import faults
from cellfrac.errors import InputError
from cellfrac.model.trained import Model, gather
from cellfrac.storage.dataset import Dataset, Matrix
from cellfrac.storage.genes import match_genes
from cellfrac.storage.units import molecule_factors

MARKERS_PER_TYPE = 100
MOST_MARKERS = 3000
CELLS_OF_A_TYPE = 400
MADE_CELLS_OF_A_TYPE = 200
MOST_CELLS = 12_000
INVERSE_PENALTY = 5.0
# A narrower panel says too little of what a cell should not express.
GENES_TO_JUDGE = 500
FEWEST_DETECTED = 50
MOST_FOREIGN_PER_MARKER = 0.2
FEWEST_MARKERS = 0.5  # of what a cell of the type shows

TOO_FEW_GENES = "too few genes were detected"
UNFAMILIAR = "unlike any known type"


@dataclass(frozen=True)
class Judge:
    likeness: Likeness
    columns: np.ndarray
    factors: np.ndarray

    def cells(self, block: Matrix) -> sparse.csr_matrix:
        cells = sparse.csr_matrix(block[:, self.columns])
        cells.data = cells.data * self.factors[cells.indices]
        return cells

    def __call__(self, block: Matrix, types: np.ndarray) -> np.ndarray:
        cells = self.cells(block)
        foreign, markers = self.likeness.figures(cells, types)
        strange = (foreign > MOST_FOREIGN_PER_MARKER * markers) | (markers < FEWEST_MARKERS)
        return np.select([np.diff(cells.indptr) < FEWEST_DETECTED, strange], [TOO_FEW_GENES, UNFAMILIAR], "")


@dataclass(frozen=True)
class Classifier:
    terms: dict[str, str | None]
    features: Callable[[Matrix], np.ndarray]
    predict: Callable[[np.ndarray], np.ndarray]
    judge: Judge | None

    def __call__(self, block: Matrix, genes: pd.Index) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For any rows: probabilities, why a cell can have no label (or ""), and the features. A bad row's are NaN."""
        reasons = faults(block, genes)
        sound = np.flatnonzero(reasons == "")
        cells = block if len(sound) == len(reasons) else block[sound]
        found = self.features(cells)
        features = np.full((len(reasons), found.shape[1]), np.nan, np.float32)
        probabilities = np.full((len(reasons), len(self.terms)), np.nan, np.float32)
        if len(sound):
            features[sound], probabilities[sound] = found, self.predict(found)
            if self.judge:
                reasons[sound] = self.judge(cells, probabilities[sound].argmax(1))
        return probabilities, reasons, features


def _judge(profiles: np.ndarray, columns: np.ndarray, factors: np.ndarray) -> Judge | None:
    return Judge(Likeness.of(profiles), columns, factors) if len(columns) >= GENES_TO_JUDGE else None


def from_model(model: Model, cells: Dataset) -> Classifier:
    columns, factors = model.align(cells)
    places = match_genes(model.profile_genes, model.species, cells, minimum=0)
    shared = np.flatnonzero(places >= 0)
    levels = np.nan_to_num(model.profiles[:, shared].T) * 1e6
    shared = shared[gene_choice.comparable_genes(model.profile_genes[shared], model.species, levels)]
    judge = _judge(model.profiles[:, shared], places[shared], factors[places[shared]])
    return Classifier(model.terms, partial(model.inputs, columns=columns, factors=factors), model.predict, judge)


def from_reference(reference: Reference, cells: Dataset, seed: int) -> Classifier:
    """Logistic regression on the markers, in which each type weighs the same."""
    from sklearn.linear_model import LogisticRegression

    if len(reference.terms) < 2:
        raise InputError(f"The reference has one cell type, {reference.types[0]!r}; it needs at least two.")
    basis = basis_of(Problem(cells, reference))
    per_type = min(MARKERS_PER_TYPE, MOST_MARKERS // len(reference.terms) + 1)
    markers = gene_choice.marker_genes(basis.levels, basis.variance, per_type)
    examples, types = _examples(reference, basis, markers, np.random.default_rng(seed))
    regression = LogisticRegression(C=INVERSE_PENALTY, class_weight="balanced", max_iter=1000, tol=1e-3)
    regression.fit(_shape(examples), types)
    factors = molecule_factors(cells.genes, cells.species, cells.units)
    return Classifier(
        reference.terms,
        lambda block: _shape(gather(block, basis.columns[markers], factors)),
        regression.predict_proba,
        _judge(basis.levels.T, basis.columns, basis.to_molecules),
    )


def _shape(values: np.ndarray) -> np.ndarray:
    """Logs at one depth and of length 1, so that deep and shallow cells look alike."""
    logs = np.log1p(values * (2000 / np.maximum(values.sum(1, keepdims=True), 1e-9)))
    return logs / np.maximum(np.linalg.norm(logs, axis=1, keepdims=True), 1e-9)


def _examples(
    reference: Reference, basis: Basis, markers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The reference's cells on the markers, and their types.

    What no cell measured is drawn from the type's profile: the genes that a study lacks, or whole cells.
    """
    levels, count = basis.levels[markers].T, len(reference.terms)
    if reference.cells is None or reference.cell_groups is None:
        types = np.repeat(np.arange(count), min(MADE_CELLS_OF_A_TYPE, MOST_CELLS // count))
        rates = levels[types] * rng.lognormal(0, 1, (len(types), len(markers)))
        depths = np.exp(rng.uniform(np.log(50), np.log(2000), (len(types), 1)))
        return rng.poisson(rates * depths / np.maximum(rates.sum(1, keepdims=True), 1e-9)).astype(np.float32), types
    all_types = reference.group_types[reference.cell_groups]
    rows = np.flatnonzero(sample_each(all_types, min(CELLS_OF_A_TYPE, MOST_CELLS // count), rng))
    genes, types = reference.genes.get_indexer(basis.genes[markers]), all_types[rows]
    studies = reference.group_studies[reference.cell_groups[rows]]
    names, units = basis.genes[markers], reference.studies["units"]
    factors = np.array([molecule_factors(names, reference.species, own) for own in units], np.float32)
    values, measured = (
        reference.cells[rows][:, genes].toarray() * factors[studies],
        reference.measured[:, genes][studies],
    )
    depths = values.sum(1, keepdims=True) / np.maximum((levels[types] * measured).sum(1, keepdims=True), 1e-9)
    values[~measured] = rng.poisson((depths * levels[types])[~measured])
    return values, types
