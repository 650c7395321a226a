"""Whether a sample looks like anything that a model was trained on. A softmax alone always gives an answer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.model.trained import Model, gather
from cellfrac.storage import genes, units
from cellfrac.storage.dataset import Dataset, Matrix

FOLD = 10  # how far above its expected level a gene may be for reasons of protocol
ROWS_AT_A_TIME = 64


@dataclass(frozen=True)
class Familiarity:
    """The model's mean profiles, on the genes that a dataset measured."""

    columns: np.ndarray
    factors: np.ndarray
    profiles: np.ndarray
    has_background: bool

    def unexplained(self, block: Matrix, rna_shares: np.ndarray) -> np.ndarray:
        """Each row's share of RNA that lies in genes far above what its estimated types express."""
        parts = range(0, len(rna_shares), ROWS_AT_A_TIME)
        return np.concatenate(
            [self._excess(block[at : at + ROWS_AT_A_TIME], rna_shares[at : at + ROWS_AT_A_TIME]) for at in parts]
        )

    def _excess(self, block: Matrix, rna_shares: np.ndarray) -> np.ndarray:
        observed = gather(block, self.columns, self.factors)
        if self.has_background:
            observed = np.maximum(observed - np.median(observed, axis=1, keepdims=True), 0)
        total = np.maximum(observed.sum(1, keepdims=True), 1e-20)
        expected = rna_shares.astype(np.float32) @ self.profiles
        expected *= FOLD * total / np.maximum(expected.sum(1, keepdims=True), 1e-20)
        # Twice the mean of the genes found is chance: a count or two in a shallow cell.
        expected += 2 * total / np.maximum(np.count_nonzero(observed, axis=1, keepdims=True), 1)
        observed -= expected
        return np.maximum(observed, 0, out=observed).sum(1) / total[:, 0]


def familiarity(model: Model, dataset: Dataset) -> Familiarity:
    columns = genes.match_genes(model.profile_genes, model.species, dataset, minimum=1)
    profiles = model.profiles[:, columns >= 0]
    # Where a type's studies did not measure a gene, any level that another type reaches is allowed.
    profiles = np.where(np.isnan(profiles), np.nan_to_num(np.fmax.reduce(profiles)), profiles)
    factors = units.molecule_factors(dataset.genes, dataset.species, dataset.units)
    return Familiarity(columns[columns >= 0], factors, profiles, dataset.units == "array")
