"""The answer of `compare`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cellfrac.deconv.result import Result
from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file
from cellfrac.storage.tables import write_table

ANY_GROUP = "any group"
CORRECTIONS = {"bh": "Benjamini-Hochberg", "bonferroni": "Bonferroni"}
SIGNIFICANT = 0.05


@dataclass(frozen=True, repr=False)
class Comparison:
    """`table` has a row for each type and contrast, indexed by type, the smallest p-value first.

    With three groups or more, it begins with a row a type for the contrast "any group". `shares` and `values`
    are the fractions and the phenotype of the samples that were tested.
    """

    table: pd.DataFrame
    shares: pd.DataFrame
    values: pd.Series
    covariates: tuple[str, ...]
    correction: str
    floor: float
    result: Result
    notes: tuple[str, ...] = ()

    @property
    def by(self) -> str:
        return str(self.values.name)

    @property
    def is_trend(self) -> bool:
        return self.values.dtype == float or self.values.cat.ordered

    @property
    def positions(self) -> np.ndarray:
        """Each sample's value, or the number of its stage or group."""
        return (self.values if self.values.dtype == float else self.values.cat.codes).to_numpy(float)

    @property
    def contrast_names(self) -> list[str]:
        if self.is_trend:
            return [f"per {'unit' if self.values.dtype == float else 'step'} of {self.by}"]
        baseline, *others = self.values.cat.categories
        return [f"{name} vs {baseline}" for name in others]

    @property
    def overall(self) -> pd.DataFrame:
        """One row a type: its only test, or that of all groups together."""
        return self.table[self.table["contrast"] == self.table["contrast"].iloc[0]]

    @property
    def contrasts(self) -> pd.DataFrame:
        """The rows that have an effect size."""
        return self.table[self.table["contrast"] != ANY_GROUP]

    def write(self, path: str | Path) -> Path:
        """Write `table` as .tsv or .csv."""
        check_output_file(path, TABLE_SUFFIXES)
        write_table(self.table, path)
        return Path(path)

    def summary(self) -> str:
        """The main columns, as text."""
        main = ["contrast", "baseline_mean", "mean", "rho", "p_value", "q_value", "log2_odds_ratio"]
        table = self.table.filter(main).rename_axis(None)
        return table.to_string(na_rep="", float_format="{:.3g}".format, max_rows=60)

    def __repr__(self) -> str:
        return f"cellfrac comparison of {len(self.shares):,} samples by {self.by}\n{self.summary()}"
