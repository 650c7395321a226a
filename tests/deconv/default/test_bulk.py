from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cellfrac
from cellfrac.deconv.reference_build import build_reference
from tests import synthetic

TRUTH = synthetic.profiles(types=5, genes=1500)


@pytest.fixture(scope="module")
def reference():
    return build_reference([synthetic.study(TRUTH, cells=150)])


def known(result):
    fractions = result.fractions[result.types]
    return fractions.div(fractions.sum(axis=1), axis=0)


def test_recovers_the_shares_and_leaves_nothing_unknown(reference):
    mixtures, shares = synthetic.mixtures(TRUTH)
    result = cellfrac.deconvolve(mixtures, reference=reference)
    np.testing.assert_allclose(result.fractions[shares.columns], shares, atol=0.02)
    np.testing.assert_allclose(result.fractions.sum(axis=1), 1)
    assert (result.samples["status"] == "ok").all()


def test_shares_of_cells_and_of_rna_differ_by_rna_per_cell():
    two = synthetic.profiles(types=2)
    mixtures, _ = synthetic.mixtures(two, shares=[[0.2, 0.8]])
    result = cellfrac.deconvolve(mixtures, reference=synthetic.study(two, cells=300, depth=np.array([2000, 8000])))
    np.testing.assert_allclose(known(result), [[0.5, 0.5]], atol=0.02)
    np.testing.assert_allclose(result.rna_fractions, [[0.2, 0.8]], atol=0.02)


@pytest.mark.parametrize(
    ("choice", "monocytes"),
    [("reference", 0.5), ("measured", 0.40 / (0.40 + 1.42)), ({"b cell": 1, "Monocytes": 3}, 0.25)],
)
def test_rna_per_cell_follows_the_choice(choice, monocytes):
    two = synthetic.profiles(types=2).set_axis(["B", "Monocyte"], axis=1)
    mixtures, _ = synthetic.mixtures(two, shares=[[0.5, 0.5]])
    result = cellfrac.deconvolve(mixtures, reference=two * 1e4, rna_per_cell=choice)
    assert known(result)["Monocyte"].item() == pytest.approx(monocytes, abs=0.01)


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1e-4, 0.37, 1e3]))
def test_an_answer_depends_on_neither_company_nor_order_nor_scale(reference, seed, scale):
    mixtures, _ = synthetic.mixtures(TRUTH, samples=5, depth=3e4, platform_sd=0.7, seed=seed)
    order = np.random.default_rng(seed).permutation(len(TRUTH))
    alone = replace(
        mixtures,
        source=mixtures.rows(3, 4)[:, order] * np.float32(scale),
        obs=mixtures.obs[3:4],
        genes=mixtures.genes[order],
    )
    together, apart = (cellfrac.deconvolve(one, reference=reference) for one in (mixtures, alone))
    np.testing.assert_allclose(apart.fractions, together.fractions[3:4], atol=2e-4)
    np.testing.assert_allclose(apart.upper, together.upper[3:4], atol=2e-4)


def test_a_rare_type_is_covered_under_strong_platform_effects(reference):
    shares = [[0.05, 0.4, 0.25, 0.2, 0.1]]
    samples = [synthetic.mixtures(TRUTH, shares=shares, platform_sd=1, seed=seed)[0] for seed in range(40)]
    cohort = replace(samples[0], source=np.vstack([one.rows() for one in samples]), obs=pd.DataFrame(index=range(40)))
    result = cellfrac.deconvolve(cohort, reference=reference)
    true = 0.05 * (1 - result.fractions["unknown"])
    assert true.between(result.lower["type0"], result.upper["type0"]).mean() >= 0.85
    assert known(result)["type0"].between(0.015, 0.1).all()
    assert (result.upper - result.lower)["type0"].mean() < 0.1


def test_a_type_that_is_absent_gets_nearly_nothing(reference):
    mixtures, _ = synthetic.mixtures(TRUTH, shares=[[0.5, 0.3, 0.2, 0, 0]], platform_sd=0.5)
    result = cellfrac.deconvolve(mixtures, reference=reference)
    assert (result.fractions[["type3", "type4"]] < 0.02).all(axis=None)


def test_unknown_follows_a_type_that_the_reference_lacks():
    missing = np.array([0, 0.2, 0.5, 0.8, 0.9])
    shares = np.column_stack([np.outer(1 - missing, [0.4, 0.3, 0.2, 0.1]), missing])
    mixtures, _ = synthetic.mixtures(TRUTH, shares=shares, platform_sd=0.3)
    result = cellfrac.deconvolve(mixtures, reference=synthetic.study(TRUTH.iloc[:, :4], cells=200))
    np.testing.assert_allclose(result.fractions["unknown"], missing, atol=0.2)
    assert result.fractions["unknown"].iloc[0] < 0.05
    assert list(result.samples["status"].iloc[[0, 1, 3, 4]]) == ["ok", "ok", "poor_fit", "poor_fit"]
    assert "not explained" in result.samples["reason"].iloc[-1]


def test_five_types_among_a_hundred():
    many = synthetic.profiles(types=100, genes=3000)
    shares = np.zeros((1, 100))
    shares[0, :5] = 0.2
    mixtures, _ = synthetic.mixtures(many, shares=shares, platform_sd=0.3)
    result = cellfrac.deconvolve(mixtures, reference=many * 1e6)
    assert known(result).iloc[0, :5].sum() > 0.85
    assert (result.lower.iloc[0, :5] > 0.05).all()
    assert (result.lower.iloc[0, 5:] < 0.01).all()
    assert result.samples["correlation"].item() > 0.9


def test_twins_are_flagged_and_their_sum_is_right():
    twins = TRUTH.assign(twin=TRUTH["type0"] * np.random.default_rng(0).lognormal(0, 0.03, len(TRUTH)))
    mixtures, shares = synthetic.mixtures(twins, platform_sd=0.2)
    result = cellfrac.deconvolve(mixtures, reference=twins * 1e6)
    assert [sorted(group) for group in result.provenance["inseparable"]] == [["twin", "type0"]]
    name = " + ".join(result.provenance["inseparable"][0])
    np.testing.assert_allclose(result.samples[name], shares["type0"] + shares["twin"], atol=0.04)


def test_logged_values_passed_as_linear_fit_poorly(reference):
    mixtures, _ = synthetic.mixtures(TRUTH, samples=2)
    result = cellfrac.deconvolve(replace(mixtures, source=np.log2(mixtures.rows() + 1)), reference=reference)
    assert result.samples["reason"].str.contains("logged").all()


def test_shuffled_gene_names_fit_poorly(reference):
    mixtures, _ = synthetic.mixtures(TRUTH, samples=2)
    shuffled = replace(mixtures, genes=mixtures.genes[np.random.default_rng(0).permutation(len(TRUTH))])
    assert (cellfrac.deconvolve(shuffled, reference=reference).samples["status"] == "poor_fit").all()


def test_studies_with_their_own_platforms_genes_and_types_join():
    first = synthetic.study(TRUTH.iloc[:1200, :4], "first", platform_sd=0.5, seed=1)
    second = synthetic.study(TRUTH.iloc[:, 1:], "second", depth=9000, platform_sd=0.5, seed=2)
    mixtures, shares = synthetic.mixtures(TRUTH)
    result = cellfrac.deconvolve(mixtures, reference=[first, second])
    np.testing.assert_allclose(known(result)[shares.columns], shares, atol=0.06)


def test_a_tiny_signature_is_solved_exactly():
    signature = pd.DataFrame(
        [[90, 1, 2], [60, 3, 1], [2, 80, 4], [1, 70, 3], [3, 2, 100], [4, 4, 50]],
        list("uvwxyz"),
        ["a", "b", "c"],
        float,
    )
    mixtures = (signature @ np.array([0.5, 0.3, 0.2])).to_frame("only")
    np.testing.assert_allclose(
        cellfrac.deconvolve(mixtures, reference=signature).fractions, [[0.5, 0.3, 0.2]], atol=2e-3
    )


def test_requested_types_are_summed_with_intervals():
    blood = TRUTH.set_axis(["CD4 T", "CD8 T", "B", "NK", "Monocyte"], axis=1)
    mixtures, shares = synthetic.mixtures(blood)
    result = cellfrac.deconvolve(mixtures, reference=blood * 1e6, types="T cell,B", rna_per_cell="reference")
    assert list(result.fractions) == ["T cell", "B", "other", "unknown"]
    true = shares["CD4 T"] + shares["CD8 T"]
    np.testing.assert_allclose(result.fractions["T cell"], true, atol=0.02)
    assert true.between(result.lower["T cell"], result.upper["T cell"]).all()
