"""Labels of single cells, as labelled tables."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from anndata import AnnData

UNASSIGNED = "unassigned"


@dataclass(frozen=True, repr=False)
class Annotation:
    """Both tables have one row a cell, in the input's order.

    `cells` has `label` (a type, or "unassigned"), `confidence` (the label's probability) and `reason` (why a
    cell is unassigned), and `cluster` where clusters were labelled. `probabilities` has a column a type.
    `coordinates` places the cells in a plane: the file's own embedding if it has one.
    """

    cells: pd.DataFrame
    probabilities: pd.DataFrame
    coordinates: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def summary(self) -> pd.DataFrame:
        """One row a label, the commonest first: `cells`, `share` and median `confidence`."""
        by_label = self.cells.groupby("label", observed=True)["confidence"]
        counts = by_label.size()
        table = pd.DataFrame({"cells": counts, "share": counts / len(self.cells), "confidence": by_label.median()})
        return table.sort_values("cells", ascending=False, kind="stable")

    @property
    def clusters(self) -> pd.DataFrame:
        """Where clusters were labelled, one row for each: `cells`, `label`, `confidence` and `reason`."""
        by_cluster = self.cells.groupby("cluster", observed=True)
        return pd.concat([by_cluster.size().rename("cells"), by_cluster.first()], axis=1)

    def of_cells(self, names: pd.Index) -> Annotation:
        rows = self.cells.index.get_indexer(names)
        coordinates = None if self.coordinates is None else self.coordinates[rows]
        cells, probabilities = self.cells.iloc[rows], self.probabilities.iloc[rows]
        return replace(self, cells=cells, probabilities=probabilities, coordinates=coordinates)

    def add_to(self, adata: AnnData, *, key_added: str = "cellfrac") -> None:
        """Put the labels in `obs[key_added + "_label"]` etc., and `obsm[key_added + "_probabilities"]`."""
        from cellfrac.deconv.annotation_files import add_to_anndata

        add_to_anndata(self, adata, key_added)

    def __repr__(self) -> str:
        return f"cellfrac annotation of {len(self.cells)} cells\n{self.summary.round(3)}"
