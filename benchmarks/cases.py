"""The benchmark's cases, and its way of scoring them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

import cellfrac
from cellfrac.api.reference import load_reference
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.result import Result

_reference = cache(lambda files, label_key: load_reference(list(files), label_key=label_key))


@dataclass(frozen=True)
class Case:
    folder: Path
    facts: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def mixtures(self) -> Path:
        return self.folder / self.facts["mixtures"]

    @property
    def reference_files(self) -> tuple[Path, ...]:
        return tuple((self.folder / file).resolve() for file in self.facts["reference"])

    @property
    def reference(self) -> Reference:
        return _reference(self.reference_files, self.facts["label_key"])

    def solve(self) -> Result:
        options = {key: self.facts[key] for key in ("units", "rna_per_cell")}
        return cellfrac.deconvolve(self.mixtures, reference=self.reference, **options)

    def score(self, result: Result) -> dict[str, float]:
        """As the benchmark's score.py, with the intervals' coverage and mean width."""
        scores = cellfrac.evaluate(result, self.folder / "truth.tsv").loc["estimate"].to_dict()
        measured = pd.read_csv(self.folder / "truth.tsv", sep="\t", index_col=0).columns
        parts = [part for name in measured for part in self.facts["groups"].get(name, [name])]
        widths = (result.upper - result.lower).reindex(columns=measured)
        return scores | {"width": widths.div(result.fractions[parts].sum(axis=1), axis=0).mean(axis=None)}


def all_cases(data: Path) -> dict[str, Case]:
    files = sorted((data / "benchmark").glob("*/case.json"))
    return {file.parent.name: Case(file.parent, json.loads(file.read_text())) for file in files}
