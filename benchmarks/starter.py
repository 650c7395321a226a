"""A model with no reference: its scores on the real blood cases, and its verdicts on other tissues."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import pandas as pd
from cases import Case, all_cases
from measure import parser, timed

import cellfrac
from cellfrac.storage.read import read_dataset

BLOOD_TYPES = ["B", "CD4 T", "CD8 T", "NK", "Monocyte", "DC"]
SCORES = ["rmse", "type_r", "type_ccc"]
COHORTS = {
    "islets": "data/cohorts/fadista2014/expression.tsv.gz",
    "liver": "data/cohorts/hoang2019/expression.tsv.gz",
    "lung": "data/cohorts/nance2014/expression.tsv.gz",
    "mouse kidney": "data/cohorts/beckerman2017/expression.tsv.gz",
    "retina": "benchmark/retina_guo/mixtures.tsv.gz",
}

read = cache(read_dataset)


def score(case: Case, model: str, store: str | None = None) -> pd.Series:
    mixtures = read(case.mixtures, units=case.facts["units"])
    options = {"types": BLOOD_TYPES, "rna_per_cell": case.facts["rna_per_cell"], "store": store}
    result = cellfrac.deconvolve(mixtures, model=model, **options)
    scores = cellfrac.evaluate(result, case.folder / "truth.tsv").loc["estimate", SCORES]
    return pd.concat([scores, pd.Series({"poor_fit": (result.samples["status"] == "poor_fit").mean()})])


def real_blood(data: Path, model: str, store: str | None = None) -> pd.DataFrame:
    cases = {name: case for name, case in all_cases(data).items() if name.startswith("blood_")}
    table = pd.DataFrame({name: score(case, model, store) for name, case in cases.items()}).T
    table.loc["mean"] = table.mean()
    return table


def verdicts(data: Path, model: str) -> pd.DataFrame:
    rows = {}
    for tissue, file in COHORTS.items():
        samples = cellfrac.deconvolve(read(data / file), model=model).samples
        medians = samples[["unexplained", "outside_known_tissue"]].median()
        rows[tissue] = {"samples": len(samples), "poor_fit": (samples["status"] == "poor_fit").mean(), **medians}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="starter")
    options = arguments.parse_args()
    with timed("All cohorts"):
        print(real_blood(options.data, options.model).round(3).to_string())
        print(verdicts(options.data, options.model).round(3).to_string())
