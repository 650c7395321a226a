"""The default method's accuracy beside the peers, its unknown share and its verdicts."""

from __future__ import annotations

import itertools
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from cases import Case, all_cases
from measure import parser
from scipy import stats

import cellfrac
from cellfrac.deconv.default import gene_choice
from cellfrac.storage.read import read_dataset

SHARES = (0, 0.2, 0.5, 0.8)
BLOOD = ("pbmc_10x3k2016", "pbmc_10x4k2017", "pbmc_kang2018", "pbmc_zheng2017")
# The study that is mixed, the studies of the reference, and the types that the reference loses.
LEFT_OUT = [
    *(
        (mixed, [study for study in BLOOD if study != mixed], lost)
        for mixed in BLOOD
        for lost in (["B"], ["Monocyte", "DC"])
    ),
    *(
        ("pancreas_segerstolpe2016", ["pancreas_baron2016"], [lost])
        for lost in ("alpha", "beta", "ductal", "endothelial")
    ),
]
# The constants that were compared on the blood cases, with the values tried.
TRIED = {
    "MARKERS_PER_TYPE": (40, 60, 80),
    "MARKER_PSEUDO_LEVEL": (10, 20),
    "STEADY_GENES": (250, 750, 1500),
    "MODULE_CORRELATION": (0, 0.005, 0.05),
}


def beside_peers(cases: dict[str, Case], data: Path) -> None:
    peers = pd.read_csv(data / "benchmark/peers.tsv", sep="\t").query("method not in ['true mean', 'trial']")
    best = peers.sort_values("rmse").groupby("case").first()[["method", "rmse", "type_r", "type_ccc"]]
    ours = pd.DataFrame({name: case.score(case.solve()) for name, case in cases.items()}).T
    table = ours[["rmse", "type_r", "type_ccc", "coverage", "width"]].join(best.add_prefix("peer_"))
    for name, rows in {"blood": "blood", "real bulk": "blood|retina", "simulated": "mix"}.items():
        table.loc[f"mean, {name}"] = table.loc[ours.index].filter(regex=rows, axis=0).mean(numeric_only=True)
    print(table.round(3).to_string(na_rep=""))


def with_each_cohort_left_out(cases: dict[str, Case]) -> None:
    """Choose the constants on three blood cohorts, and score the fourth."""
    blood = {name: case for name, case in cases.items() if name.startswith("blood")}
    read = {name: read_dataset(case.mixtures, units=case.facts["units"]) for name, case in blood.items()}
    scores = {}
    for values in itertools.product(*TRIED.values()):
        with ExitStack() as stack:
            for constant, value in zip(TRIED, values, strict=True):
                stack.enter_context(patch.object(gene_choice, constant, value))
            for name, case in blood.items():
                scores[name, str(values)] = case.score(cellfrac.deconvolve(read[name], reference=case.reference))
    table = pd.DataFrame(scores).T[["rmse", "type_r", "type_ccc"]].sort_index()
    held_out = table.loc[[(name, table["rmse"].drop(name).groupby(level=1).mean().idxmin()) for name in blood]]
    print(f"\nEach cohort left out of the choice of {list(TRIED)}\n{held_out.round(3)}\n{held_out.mean().round(3)}")


def unknown_share(data: Path) -> None:
    rng = np.random.default_rng(0)
    names = {name for mixed, others, _ in LEFT_OUT for name in (mixed, *others)}
    studies = {name: read_dataset(data / f"data/cells/{name}.h5ad", label_key="broad_type") for name in names}
    print("\nMean unknown (true share of RNA) when the left-out type is", SHARES, "of the cells")
    for mixed, others, lost in LEFT_OUT:
        study = studies[mixed]
        labels, cells = study.obs["label"], study.rows()
        means = {name: np.asarray(cells[(labels == name).to_numpy()].mean(0))[0] for name in labels.dropna().unique()}
        kept = np.array([mean for name, mean in means.items() if name not in lost])
        shares = np.repeat(SHARES, 10)[:, None]
        known, missing = (1 - shares) * rng.dirichlet([2] * len(kept), len(shares)) @ kept, shares * means[lost[0]]
        truth = missing.sum(1) / (known + missing).sum(1)
        counts = np.float32(rng.poisson(1000 * (known + missing)))
        mixtures = replace(study, source=counts, obs=pd.DataFrame(index=range(len(counts))), kind="bulk")
        reference = [
            replace(studies[name], obs=studies[name].obs.replace({"label": dict.fromkeys(lost)})) for name in others
        ]
        unknown = cellfrac.deconvolve(mixtures, reference=reference).fractions["unknown"].to_numpy()
        pairs = zip(unknown.reshape(4, -1).mean(1), truth.reshape(4, -1).mean(1), strict=True)
        found = "  ".join(f"{estimate:.2f} ({true:.2f})" for estimate, true in pairs)
        print(f"{mixed:26}{lost[0]:12}{found}  r = {np.corrcoef(truth, unknown)[0, 1]:.2f}")


def on_cohorts(cases: dict[str, Case], data: Path) -> None:
    cohorts = data / "data/cohorts"
    files = {
        name: cohorts / name / "expression.tsv.gz"
        for name in ("fadista2014", "hoang2019", "nance2014", "beckerman2017")
    }
    files |= {name: case.mixtures for name, case in cases.items() if name.startswith("blood")}
    print("\nAgainst the blood reference")
    results = {name: cellfrac.deconvolve(file, reference=cases["blood_hoek"].reference) for name, file in files.items()}
    for name, result in results.items():
        poor = (result.samples["status"] == "poor_fit").mean()
        print(f"{name:18}{poor:5.0%} poor_fit, median unknown {result.fractions['unknown'].median():.2f}")
    neutrophils = pd.read_csv(cohorts / "newman2019/truth.tsv", sep="\t", index_col=0)["Neutrophils"]
    unknown = results["blood_newman2019"].fractions["unknown"]
    print(f"Whole blood, unknown and neutrophils: r = {unknown.corr(neutrophils):.2f}")
    islets = cellfrac.deconvolve(files["fadista2014"], reference=cases["mix_islet"].reference).fractions
    phenotype = pd.read_csv(cohorts / "fadista2014/phenotype.tsv", sep="\t", index_col=0).rename(columns=str.lower)
    trend = stats.spearmanr(islets["beta"] / (1 - islets["unknown"]), phenotype.loc[islets.index, "hba1c"])
    print(f"fadista2014, beta cells and HbA1c: Spearman {trend.statistic:.2f}, p = {trend.pvalue:.4f}")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--left-out", action="store_true", help="also score with each cohort left out of the tuning")
    options = arguments.parse_args()
    found = all_cases(options.data)
    beside_peers(found, options.data)
    unknown_share(options.data)
    on_cohorts(found, options.data)
    if options.left_out:
        with_each_cohort_left_out(found)
