"""The genes behind a model's answers, as labelled tables."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd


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
