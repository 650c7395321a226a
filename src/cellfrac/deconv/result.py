"""The answer, as labelled tables."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from anndata import AnnData

UNKNOWN = "unknown"
NUCLEI = "n_nuclei"


@dataclass(frozen=True, repr=False)
class Result:
    """Every table has one row a sample, in the input's order.

    `fractions` has a column a type, as shares of cells, then `unknown` where the method estimates it; its rows
    sum to 1, and a failed sample's row is empty. `lower` and `upper` (the 90% interval) and `rna_fractions`
    have the type columns, on the same scale; they are empty where the method gives none. `samples` has
    `status`, `reason` and the figures of the fit.
    """

    fractions: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame
    rna_fractions: pd.DataFrame
    samples: pd.DataFrame
    coordinates: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def types(self) -> list[str]:
        return list(self.lower.columns)

    @property
    def cells(self) -> pd.DataFrame | None:
        """Cells of each type in each spot, where the input gave `n_nuclei`."""
        return self.fractions.mul(self.samples[NUCLEI], axis=0) if NUCLEI in self.samples else None

    @property
    def details(self) -> pd.DataFrame:
        """One row a sample and type."""
        samples, types = self.lower.shape
        return pd.DataFrame(
            {
                "sample": np.repeat(self.fractions.index.to_numpy(), types),
                "cell_type": np.tile(np.array(self.types, dtype=object), samples),
                "fraction": self.fractions[self.types].to_numpy().ravel(),
                "lower": self.lower.to_numpy().ravel(),
                "upper": self.upper.to_numpy().ravel(),
                "rna_fraction": self.rna_fractions.to_numpy().ravel(),
                **({} if (cells := self.cells) is None else {"cells": cells[self.types].to_numpy().ravel()}),
            }
        )

    def verdicts(self) -> list[str]:
        """A line for each status other than ok: how many samples have it, and the first one's reason."""
        doubted = self.samples[self.samples["status"] != "ok"]
        return [
            f"{len(rows):,} of {len(self.samples):,} are {status}, such as {rows.index[0]}: {rows['reason'].iloc[0]}."
            for status, rows in doubted.groupby("status")
        ]

    def __repr__(self) -> str:
        return "\n".join([str(self.fractions.round(3)), *self.verdicts()])

    def write(self, path: str | Path) -> list[Path]:
        """Write .tsv, .csv, .parquet, .h5ad or .zarr, and return the paths written."""
        from cellfrac.deconv.result_files import write_result

        return write_result(self, path)

    def add_to(self, adata: AnnData, *, key_added: str = "cellfrac") -> None:
        """Put the tables in `obsm[key_added]` and `obsm[key_added + "_lower"]` etc., and the verdict in `obs`."""
        from cellfrac.deconv.result_files import add_to_anndata

        add_to_anndata(self, adata, key_added)
