"""Accuracy and time of the 25 classic methods on the bulk benchmark cases, as Markdown tables."""

from __future__ import annotations

import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from measure import parser, timed

from cellfrac.api.deconvolve import pose
from cellfrac.deconv import registry, runner
from cellfrac.deconv.contract import Problem
from cellfrac.errors import InputError

METHODS = [
    *("dwls", "fardeep", "music", "nnls", "rlr", "epidish", "ols", "epic", "elasticnet", "lasso", "ridge"),
    *("proportionsinadmixture", "cibersort", "scdc", "bisque", "cdseq", "cpm", "dcq", "dsa", "deconrnaseq"),
    *("timer", "deconf", "dtangle", "ssfrobenius", "sskl"),
]
PAGE = Path(__file__).resolve().parents[1] / "docs/methods.md"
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
            try:
                with timed() as cost:
                    result = runner.solve(registry.get_method(name), problem)
            except InputError:
                table.loc[name, case.name] = "refused"
                continue
            seconds.loc[name, case.name] = cost.cpu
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
    with timed() as cost:
        runner.solve(method, replace(problem, mixtures=cohort))
    speed = f"DWLS on {DWLS_SAMPLES} samples: {cost}; {DWLS_SAMPLES / cost.wall:.0f} samples a second"
    return pd.DataFrame(gaps, index=["Mean gap", "Largest gap"]).T, speed


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--methods", nargs="+", default=METHODS)
    options.add_argument("--write", action="store_true", help="put the tables in docs/methods.md")
    arguments = options.parse_args()
    folder = arguments.data.resolve() / "benchmark"
    with timed("In all"):
        dwls_gaps, speed = dwls_on_its_signature(folder)
        table, gaps = method_table(folder, arguments.methods)
        print("RMSE / mean r of a type across samples (failed samples, if any)\n")
        tables = [markdown(table), markdown(pd.concat([dwls_gaps, gaps.sort_index()]).rename_axis("Method and case"))]
        print(*tables, speed, sep="\n")
    if arguments.write:
        page = PAGE.read_text()
        for text in tables:
            start = page.index(text[: text.index("\n")])
            page = page[:start] + text + page[page.index("\n\n", start) + 1 :]
        PAGE.write_text(page)


if __name__ == "__main__":
    main()
