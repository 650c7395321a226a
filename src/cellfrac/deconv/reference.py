"""What is known of each cell type, from one study or several."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.storage.dataset import Species

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


@dataclass(frozen=True)
class Reference:
    """Summed expression of groups of cells, and a bounded sample of the cells themselves.

    Values are in each study's own units, with no correction. A table of mean profiles is one study with a
    group of one cell for each type, and no `cells`.
    """

    genes: pd.Index  # the union over studies
    species: Species
    terms: dict[str, str | None]  # type -> Cell Ontology id, in reporting order
    studies: pd.DataFrame  # indexed by name; columns `units`, `tissue` and `kind` ("cells", or "bulk" for profiles)
    measured: np.ndarray  # studies by genes, bool
    groups: pd.DataFrame  # columns `study`, `donor`, `type`, `label` (the study's own), `cells`
    sums: np.ndarray  # groups by genes, float32
    cells: csr_matrix | None = None  # sampled cells by genes
    cell_groups: np.ndarray | None = None  # each sampled cell's row in `groups`
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def types(self) -> list[str]:
        return list(self.terms)

    @property
    def group_types(self) -> np.ndarray:
        """Each group's position in `types`."""
        return pd.Index(self.types).get_indexer(self.groups["type"])

    @property
    def group_studies(self) -> np.ndarray:
        """Each group's position in `studies`."""
        return self.studies.index.get_indexer(self.groups["study"])

    def mean_profiles(self) -> np.ndarray:
        """Genes by types: the mean over the cells whose study measured the gene; NaN where none did."""
        membership = np.eye(len(self.terms), dtype=np.float32)[self.group_types]
        cells = self.measured[self.group_studies] * self.groups["cells"].to_numpy(np.float32)[:, None]
        with np.errstate(invalid="ignore"):
            return (self.sums.T @ membership) / (cells.T @ membership)

    def label_table(self) -> pd.DataFrame:
        """Which of each study's labels went into which type, with their numbers of cells."""
        table = self.groups.groupby(["type", "study", "label"], as_index=False)["cells"].sum()
        return table.assign(term=table["type"].map(self.terms).fillna(""))[["type", "term", "study", "label", "cells"]]

    def take_genes(self, positions: np.ndarray) -> Reference:
        return replace(
            self,
            genes=self.genes[positions],
            measured=self.measured[:, positions],
            sums=self.sums[:, positions],
            cells=None if self.cells is None else self.cells[:, positions],
        )
