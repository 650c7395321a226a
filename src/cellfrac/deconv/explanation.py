"""The genes behind a model's answers, as labelled tables."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file
from cellfrac.storage.tables import write_table

FORMAT_VERSION = 1
SUFFIXES = (".h5ad", *TABLE_SUFFIXES)


@dataclass(frozen=True, repr=False)
class Explanation:
    """Both tables have a row for each sample and type that was explained, indexed by (`sample`, `cell_type`).

    `attributions` has a column a gene: how much it adds to the type's fraction, or takes away. `outputs` has
    `group` (the sample's group, or "all"), `fraction` (the model's output) and `baseline` (its output for no
    expression at all).
    """

    attributions: pd.DataFrame
    outputs: pd.DataFrame
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def means(self) -> pd.DataFrame:
        """The mean attributions, indexed by (`group`, `cell_type`)."""
        keys = [self.outputs["group"], self.outputs.index.get_level_values("cell_type")]
        return self.attributions.groupby(keys, sort=False).mean()

    def top_genes(self, count: int = 20) -> pd.DataFrame:
        """The genes that add most, on average: `group`, `cell_type`, `rank`, `gene`, `attribution`."""
        rows = [
            (*key, rank, gene, value)
            for key, mean in self.means.iterrows()
            for rank, (gene, value) in enumerate(mean[mean > 0].nlargest(count).items(), start=1)
        ]
        return pd.DataFrame(rows, columns=["group", "cell_type", "rank", "gene", "attribution"])

    def write(self, path: str | Path, *, top: int = 50) -> None:
        """Write the `top` genes as .tsv or .csv, or every attribution as .h5ad, with `outputs` as its obs."""
        check_output_file(path, SUFFIXES)
        if Path(path).suffix.lower() != ".h5ad":
            write_table(self.top_genes(top), path, index=False)
            return
        from anndata import AnnData

        facts = {"cellfrac": stamp("explanation", FORMAT_VERSION), "notes": self.notes} | self.provenance
        obs, var = self.outputs.reset_index().rename(index=str), pd.DataFrame(index=self.attributions.columns)
        with atomic_path(path) as draft:
            AnnData(self.attributions.to_numpy(), obs, var, uns={"cellfrac": json.dumps(facts)}).write_h5ad(draft)

    def __repr__(self) -> str:
        leading = self.top_genes(8).groupby(["group", "cell_type"], sort=False)["gene"].agg(" ".join)
        return f"cellfrac explanation\n{leading.to_string()}"
