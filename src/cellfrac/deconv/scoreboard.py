"""What a benchmark found, as labelled tables."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

CONSTANT = "(constant guess)"
SCORES = ["rmse", "pooled_r", "type_r", "type_ccc", "jensen_shannon"]


@dataclass(frozen=True, repr=False)
class Benchmark:
    """`scores` has a row for each case and method: the scores, `seconds`, and `error` where the method failed.

    `by_type` has a row for each case, method and cell type. Among the methods is a constant guess: each case's true
    mean, given for every sample.
    """

    scores: pd.DataFrame
    by_type: pd.DataFrame
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def ranking(self) -> pd.DataFrame:
        """Mean scores over the cases, the lowest RMSE first.

        A method that failed a case comes after all that failed none, so that skipping hard cases never helps.
        """
        by_method = self.scores.groupby("method", sort=False)
        table = by_method[SCORES].mean()
        table["worst_rmse"] = by_method["rmse"].max()
        table["seconds"] = by_method["seconds"].mean()
        table["failed_cases"] = by_method["error"].count()
        table = table.sort_values(["failed_cases", "rmse"], kind="stable")
        table.insert(0, "rank", range(1, len(table) + 1))
        return table

    @property
    def failures(self) -> list[str]:
        """A line for each method and cause."""
        failed = self.scores.dropna(subset="error").groupby(["method", "error"], sort=False)["case"].agg(list)
        return [
            f"{method} failed on {cases[0] if len(cases) == 1 else f'{len(cases)} cases'}: {error}"
            for (method, error), cases in failed.items()
        ]

    def table(self, score: str = "rmse") -> pd.DataFrame:
        """One score, methods by cases, in the order of the ranking."""
        wide = self.scores.pivot(index="method", columns="case", values=score)
        return wide.loc[self.ranking.index, self.scores["case"].unique()]

    def __repr__(self) -> str:
        return "\n".join([f"cellfrac benchmark\n{self.ranking.round(3).to_string()}", *self.failures])
