from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import spatial, stats

import cellfrac
from cellfrac.deconv.result_files import read_result
from cellfrac.storage import dataset
from tests import synthetic

TRUTH = synthetic.profiles().set_axis(["a", "layer 5/6", "=SUM(A1)", "d"], axis=1)


@pytest.fixture(scope="module")
def flawed():
    mixtures, shares = synthetic.mixtures(TRUTH, samples=8)
    values = mixtures.rows().copy()
    values[0], values[1, 3], values[2, 4], values[3, 5] = 0, np.nan, -1, np.inf
    return replace(mixtures, source=values, coordinates=np.arange(16.0).reshape(8, 2)), shares


@pytest.fixture(scope="module")
def result(flawed):
    return cellfrac.deconvolve(flawed[0], reference=TRUTH * 1e6)


def test_bad_samples_keep_their_rows_and_the_rest_are_solved(flawed, result):
    assert list(result.samples["status"]) == ["failed"] * 4 + ["ok"] * 4
    assert list(result.samples["reason"][1:4]) == [
        "a missing value at gene gene3",
        "a negative value at gene gene4",
        "an infinite value at gene gene5",
    ]
    assert result.fractions[:4].isna().all(axis=None)
    np.testing.assert_allclose(result.fractions[TRUTH.columns][4:], flawed[1][4:], atol=0.02)


def test_blocks_give_the_same_as_the_whole(monkeypatch, flawed, result):
    monkeypatch.setattr(dataset, "BLOCK_VALUES", 2 * len(TRUTH))
    in_blocks = cellfrac.deconvolve(flawed[0], reference=TRUTH * 1e6)
    pd.testing.assert_frame_equal(in_blocks.details, result.details, atol=1e-5)


@pytest.mark.parametrize("suffix", ["tsv", "csv", "parquet", "h5ad", "zarr"])
def test_every_format_holds_the_same_facts(tmp_path, result, suffix):
    for _ in range(2):
        result.write(tmp_path / f"out.{suffix}")
    opened = read_result(tmp_path / f"out.{suffix}")
    for table in ("fractions", "details", "samples"):
        pd.testing.assert_frame_equal(getattr(opened, table), getattr(result, table), check_dtype=False, atol=1e-5)
    np.testing.assert_array_equal(opened.coordinates, result.coordinates)
    assert opened.provenance == result.provenance


def test_results_go_into_an_anndata_by_name(tmp_path, result):
    data = anndata.AnnData(obs=pd.DataFrame(index=["sample7", "sample4"]))
    result.add_to(data)
    data.write_h5ad(tmp_path / "with.h5ad")
    assert list(anndata.read_h5ad(tmp_path / "with.h5ad").obsm["cellfrac"]["a"]) == list(
        result.fractions["a"].iloc[[7, 4]]
    )


def test_an_option_that_a_method_would_ignore_is_refused(flawed):
    with pytest.raises(cellfrac.InputError, match="--normalise does not apply"):
        cellfrac.deconvolve(flawed[0], reference=TRUTH, normalise="tmm")


def test_scores_agree_with_scipy():
    rng = np.random.default_rng(0)
    truth, estimate = (pd.DataFrame(rng.dirichlet([1] * 3, 9), list("rstuvwxyz"), ["p", "q", "o"]) for _ in range(2))
    scores = cellfrac.evaluate(estimate.assign(Remarks="fine"), 100 * truth.T)
    assert scores.loc["estimate", "type_r"] == pytest.approx(stats.pearsonr(truth, estimate).statistic.mean())
    divergence = spatial.distance.jensenshannon(truth, estimate, base=2, axis=1) ** 2
    assert scores.loc["estimate", "jensen_shannon"] == pytest.approx(divergence.mean())
    assert scores.loc["constant: true mean", "rmse"] == pytest.approx(np.sqrt(truth.var(ddof=0).mean()))


def test_a_word_among_the_shares_is_named():
    table = pd.DataFrame({"p": [0.5, "n.d."], "q": [0.5, 0.2]}, ["s1", "s2"])
    with pytest.raises(cellfrac.InputError, match=r"'n\.d\.' at s2, p"):
        read_result(table)


def test_a_requested_type_that_comes_first_in_the_reference_still_groups_the_rest():
    blood = TRUTH.set_axis(["B cell", "CD4 T", "Monocyte", "NK"], axis=1)
    mixtures, shares = synthetic.mixtures(blood)
    fractions = cellfrac.deconvolve(mixtures, reference=blood * 1e6, method="nnls", types="B cell").fractions
    assert list(fractions) == ["B cell", "other"]
    np.testing.assert_allclose(fractions["other"], 1 - shares["B cell"], atol=0.02)
