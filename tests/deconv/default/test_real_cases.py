"""The default method on real data, scored by the benchmark's own script."""

import functools
import json
import runpy

import pandas as pd
import pytest
from scipy import stats

import cellfrac
from cellfrac.api.reference import load_reference

BLOOD = ["blood_finotello", "blood_hoek", "blood_newman2019", "blood_sdy420"]


@pytest.fixture(scope="module")
def solve(shared):
    references = functools.cache(lambda files, key: load_reference(list(files), label_key=key))

    @functools.cache
    def solved(case, mixtures=None):
        folder = shared / "benchmark" / case
        facts = json.loads((folder / "case.json").read_text())
        reference = references(tuple((folder / file).resolve() for file in facts["reference"]), facts["label_key"])
        if mixtures:
            return cellfrac.deconvolve(shared / "data/cohorts" / mixtures / "expression.tsv.gz", reference=reference)
        options = {key: facts[key] for key in ("units", "rna_per_cell")}
        return cellfrac.deconvolve(folder / facts["mixtures"], reference=reference, **options)

    return solved


@pytest.fixture(scope="module")
def score(shared, solve):
    scorer = runpy.run_path(str(shared / "benchmark/score.py"))["score"]
    return lambda case: scorer(shared / "benchmark" / case, solve(case).fractions)


def test_real_blood(score):
    means = pd.DataFrame(map(score, BLOOD)).mean()
    assert means["rmse"] <= 0.068
    assert means["type_ccc"] >= 0.60
    assert means["type_r"] >= 0.76


def test_simulated_and_retina(score):
    assert (score("mix_pbmc3k")["rmse"] + score("mix_islet")["rmse"]) / 2 <= 0.040
    assert score("retina_guo")["rmse"] <= 0.10


@pytest.mark.parametrize("case", ["spatial_iss_heart", "spatial_seqfish_cortex"])
def test_spots_beat_every_peer(shared, score, case):
    peers = pd.read_csv(shared / "benchmark/peers.tsv", sep="\t")
    peers = peers[(peers["case"] == case) & (peers["method"] != "trial")]
    assert score(case)["rmse"] < peers["rmse"].min()
    assert score(case)["type_ccc"] > peers["type_ccc"].max()


@pytest.mark.parametrize("cases", [[*BLOOD, "retina_guo"], ["mix_islet", "mix_pbmc3k", "mix_zheng"]])
def test_intervals_cover_and_evaluate_agrees_with_the_scorer(shared, solve, score, cases):
    ours = pd.DataFrame(
        [cellfrac.evaluate(solve(case), shared / "benchmark" / case / "truth.tsv").loc["estimate"] for case in cases]
    )
    theirs = pd.DataFrame(map(score, cases))
    assert ours[theirs.columns].to_numpy() == pytest.approx(theirs.to_numpy(), abs=1e-4)
    assert 0.80 <= ours["coverage"].mean() <= 0.97


@pytest.mark.parametrize("cohort", ["fadista2014", "hoang2019", "nance2014", "beckerman2017"])
def test_other_tissues_fit_blood_poorly(solve, cohort):
    assert (solve("blood_hoek", cohort).samples["status"] == "poor_fit").mean() >= 0.95


def test_pbmc_fits_blood(solve):
    statuses = pd.concat(solve(case).samples["status"] for case in BLOOD if case != "blood_newman2019")
    assert (statuses != "ok").mean() <= 0.05


def test_unknown_rises_with_neutrophils(shared, solve):
    truth = pd.read_csv(shared / "data/cohorts/newman2019/truth.tsv", sep="\t", index_col=0)
    assert solve("blood_newman2019").fractions["unknown"].corr(truth["Neutrophils"]) > 0.5


def test_beta_cells_fall_as_hba1c_rises(shared, solve):
    phenotype = pd.read_csv(shared / "data/cohorts/fadista2014/phenotype.tsv", sep="\t", index_col=0)
    beta = solve("mix_islet", "fadista2014").fractions["beta"]
    assert (
        stats.spearmanr(beta, phenotype.rename(columns=str.lower).loc[beta.index, "hba1c"], alternative="less").pvalue
        < 0.01
    )
