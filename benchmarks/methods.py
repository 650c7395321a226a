"""Accuracy and time of the 25 classic methods on the bulk benchmark cases, as Markdown tables."""

from __future__ import annotations

import argparse
import json
import resource
import runpy
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellfrac.api.deconvolve import pose
from cellfrac.deconv import registry, runner
from cellfrac.deconv.contract import Problem
from cellfrac.errors import InputError

METHODS = [
    *("dwls", "fardeep", "music", "nnls", "rlr", "epidish", "ols", "epic", "elasticnet", "lasso", "ridge"),
    *("proportionsinadmixture", "cibersort", "scdc", "bisque", "cdseq", "cpm", "dcq", "dsa", "deconrnaseq"),
    *("timer", "deconf", "dtangle", "ssfrobenius", "sskl"),
]
TIMED_CASE = "mix_pbmc3k"
DWLS_SAMPLES = 900


def read_case(case: Path) -> Problem:
    about = json.loads((case / "case.json").read_text())
    references = [case / name for name in about["reference"]]
    options = {"label_key": about["label_key"], "units": about["units"]}
    return pose(case / about["mixtures"], reference=references, method="dwls", **options)[1]


def markdown(table: pd.DataFrame) -> str:
    rows = [[table.index.name, *table.columns], ["---", *["---:"] * table.shape[1]], *table.itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + "\n"


def method_table(folder: Path, methods: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scores and times; and the gaps to the authors' fractions, where the folder has any."""
    score = runpy.run_path(str(folder / "score.py"))["score"]
    table, gaps = pd.DataFrame(index=pd.Index(methods, name="Method")), {}
    seconds = pd.DataFrame(index=table.index)
    for case in sorted(path.parent for path in folder.glob("*/mixtures.tsv.gz")):
        problem = read_case(case)
        for name in methods:
            start = time.process_time()
            try:
                result = runner.solve(registry.get_method(name), problem)
            except InputError:
                table.loc[name, case.name] = "refused"
                continue
            seconds.loc[name, case.name] = time.process_time() - start
            scores, failed = score(case, result.fractions), (result.samples["status"] == "failed").sum()
            table.loc[name, case.name] = f"{scores['rmse']:.3f} / {scores['type_r']:.2f}" + f" ({failed})" * bool(
                failed
            )
            if name in ("music", "bisque") and (oracle := folder / f"oracles/{case.name}.{name}.tsv").exists():
                gaps[f"{name}, {case.name}"] = gap(result.fractions, oracle)
    table[f"CPU s, {TIMED_CASE}"] = seconds[TIMED_CASE].map("{:.1f}".format)
    table["CPU s, all cases"] = seconds.sum(axis=1).map("{:.1f}".format)
    return table, pd.DataFrame(gaps, index=["Mean gap", "Largest gap"]).T


def gap(fractions: pd.DataFrame, oracle: Path) -> list[str]:
    gaps = (fractions - pd.read_csv(oracle, sep="\t", index_col=0)).abs().to_numpy()
    return [f"{gaps.mean():.4f}", f"{gaps.max():.4f}"]


def dwls_on_its_signature(folder: Path) -> tuple[pd.DataFrame, str]:
    gaps = {}
    for oracle in sorted(folder.glob("oracles/*.dwls.tsv")):
        case = oracle.name.split(".")[0]
        signature = folder / "oracles/dwls_signature.tsv"
        method, problem = pose(folder / case / "mixtures.tsv.gz", reference=signature, method="dwls")
        gaps[f"dwls, {case}"] = gap(runner.solve(method, problem).fractions, oracle)
    rng, mixtures = np.random.default_rng(0), problem.mixtures
    values = rng.dirichlet(np.ones(len(mixtures)), DWLS_SAMPLES).astype(np.float32) @ mixtures.rows()
    cohort = replace(mixtures, source=values, obs=pd.DataFrame(index=pd.RangeIndex(DWLS_SAMPLES).astype(str)))
    wall, cpu = time.perf_counter(), time.process_time()
    runner.solve(method, replace(problem, mixtures=cohort))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    speed = f"DWLS: {DWLS_SAMPLES / wall:.0f} samples a second, {DWLS_SAMPLES / cpu:.0f} a CPU second"
    return pd.DataFrame(gaps, index=["Mean gap", "Largest gap"]).T, speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared"))
    parser.add_argument("--methods", nargs="+", default=METHODS)
    arguments, start = parser.parse_args(), time.perf_counter()
    folder = arguments.data.resolve() / "benchmark"
    dwls_gaps, speed = dwls_on_its_signature(folder)
    table, gaps = method_table(folder, arguments.methods)
    print("RMSE / mean r of a type across samples (failed samples, if any)\n")
    print(markdown(table))
    print(markdown(pd.concat([dwls_gaps, gaps.sort_index()]).rename_axis("Method and case")))
    print(speed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"In all: {time.perf_counter() - start:.0f} s, {time.process_time():.0f} CPU s, {peak:.0f} MB at the peak")


if __name__ == "__main__":
    main()
