import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cellfrac
from cellfrac.api.models import sum_up_ontology
from cellfrac.errors import InputError
from tests import synthetic, trained

TERMS = {"CD4 T": "CL:0000624", "CD8 T": "CL:0000625", "DC": "CL:0000451", "pDC": "CL:0000784"}
TRUTH = synthetic.profiles().set_axis(list(TERMS), axis=1)
MIXTURES, SHARES = synthetic.mixtures(TRUTH)
BLOOD = ["B", "CD4 T", "CD8 T", "NK", "Monocyte", "DC"]


@pytest.fixture
def solve(tmp_path):
    trained.register(TRUTH, tmp_path, terms=TERMS, totals=[1, 1, 2, 4])
    return lambda mixtures=MIXTURES, **options: cellfrac.deconvolve(mixtures, model="m", store=tmp_path, **options)


def test_shares_of_rna_become_shares_of_cells_and_types_never_overlap(solve):
    result = solve(rna_per_cell="reference")
    assert result.types == ["CD4 T", "CD8 T", "DC"]
    cells = (SHARES / [1, 1, 2, 4]).apply(lambda row: row / row.sum(), axis=1)
    for table, truth in ((result.rna_fractions, SHARES), (result.fractions, cells)):
        assert (table - truth.assign(DC=truth["DC"] + truth["pDC"])[result.types]).abs().mean(axis=None) < 0.03
    assert (result.samples["status"] == "ok").all()


def test_any_level_of_the_ontology_can_be_read(solve):
    result, chosen = solve(), solve(types=["T cell", "pDC"])
    t_cells = result.fractions["CD4 T"] + result.fractions["CD8 T"]
    np.testing.assert_allclose(chosen.fractions["T cell"], t_cells)
    assert (chosen.fractions["pDC"] < result.fractions["DC"]).all()
    levels = sum_up_ontology(result)
    np.testing.assert_allclose(levels["T cell"], t_cells)
    np.testing.assert_allclose(levels["leukocyte"], 1)


def test_order_scale_sparsity_and_a_few_missing_genes_do_not_matter(solve):
    expected, order = solve().fractions, np.random.default_rng(0).permutation(len(TRUTH))
    same = replace(MIXTURES, source=sparse.csr_matrix(MIXTURES.source[:, order] * 7), genes=TRUTH.index[order])
    np.testing.assert_allclose(solve(same).fractions, expected, atol=1e-5)
    fewer = replace(MIXTURES, source=MIXTURES.source[:, order[30:]], genes=TRUTH.index[order[30:]])
    assert (solve(fewer).fractions - expected).abs().mean(axis=None) < 0.02


def test_rna_of_an_unknown_type_is_a_poor_fit(solve):
    values = MIXTURES.source.copy()
    values[:3, np.argsort(TRUTH.max(axis=1).to_numpy())[:10]] += 1e5
    samples = solve(replace(MIXTURES, source=values)).samples
    assert list(samples["status"]) == ["poor_fit"] * 3 + ["ok"] * 9
    assert samples["unexplained"].iloc[0] == pytest.approx(0.5, abs=0.05)


def test_a_tissue_that_was_merely_seen_is_a_poor_fit(tmp_path):
    tissues = {"tested": {"known": True, "types": ["CD4 T", "CD8 T"]}, "seen": {"known": False, "types": list(TERMS)}}
    trained.register(TRUTH, tmp_path, tissues=tissues)
    mixtures, _ = synthetic.mixtures(TRUTH, shares=[[0.45, 0.45, 0.05, 0.05], [0.1, 0.1, 0.4, 0.4]])
    samples = cellfrac.deconvolve(mixtures, model="m", store=tmp_path).samples
    assert list(samples["status"]) == ["ok", "poor_fit"]
    assert "(tested)" in samples["reason"].iloc[1]


def test_too_few_shared_genes_are_refused(solve):
    with pytest.raises(InputError, match="genes"):
        solve(replace(MIXTURES, source=MIXTURES.source[:, :20], genes=TRUTH.index[:20]))


def test_the_starter_on_real_blood(shared):
    scores = {}
    for case in sorted((shared / "benchmark").glob("blood_*")):
        units = "array" if case.name == "blood_sdy420" else "tpm"
        result = cellfrac.deconvolve(case / "mixtures.tsv.gz", units=units, types=BLOOD)
        scores[case.name] = cellfrac.evaluate(result, case / "truth.tsv").loc["estimate"]
        assert (result.samples["status"] != "ok").mean() <= 0.05
    means = pd.DataFrame(scores).mean(axis=1)
    assert means["rmse"] <= 0.09
    assert means["type_r"] >= 0.70


@pytest.mark.parametrize(
    ("cohort", "least", "most"),
    [("hoang2019", 0.9, 1), ("nance2014", 0.9, 1), ("beckerman2017", 0.9, 1), ("fadista2014", 0, 0.05)],
)
def test_the_starter_knows_what_it_does_not_know(shared, cohort, least, most):
    samples = cellfrac.deconvolve(shared / "data" / "cohorts" / cohort / "expression.tsv.gz").samples
    assert least <= (samples["status"] == "poor_fit").mean() <= most


def test_the_starter_answers_without_tensorflow_or_numba():
    script = """
import sys, pandas, cellfrac
from cellfrac.model.registry import load_model
model = load_model()
profiles = pandas.DataFrame(model.profiles, list(model.terms), model.profile_genes).fillna(0) * 1e6
types = ["B", "NK", "pancreatic delta cell", "neuron"]
result = cellfrac.deconvolve(profiles.loc[types].T, units="tpm")
assert result.types == list(model.terms)
assert cellfrac.sum_up_ontology(result)["neuron"].equals(result.fractions["neuron"])
assert result.fractions.idxmax(axis=1).tolist() == types
assert not {"tensorflow", "keras", "numba", "distributed"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
