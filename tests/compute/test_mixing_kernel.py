from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellfrac.compute.groups import level_for
from cellfrac.compute.mixing import hierarchy
from cellfrac.compute.mixing.catalogue import Group, list_cells
from cellfrac.compute.mixing.draws import draw_uniformly
from cellfrac.compute.mixing.mixer import Mixer
from cellfrac.compute.mixing.panel import Panel
from cellfrac.compute.mixing.recipe import RECIPES, TEST_RECIPE, Recipe
from cellfrac.compute.mixing.records import as_float16
from cellfrac.compute.mixing.survey import choose_markers, take_survey
from tests import synthetic

TRUTH = synthetic.profiles(types=4, genes=300)
QUIET = Recipe("quiet", cells=(2000, 5000), by_tissue=True)


def made(studies, recipe, count=200, capacity=10**6):
    catalogue = list_cells(studies)
    mixer = Mixer(catalogue, TRUTH.index, recipe, capacity, take_survey(catalogue, 0))
    return map(np.concatenate, zip(*mixer.blocks(count, (0,)), strict=True))


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("cells", [1, 31, 64, 333])
def test_the_kernel_equals_a_plain_loop_over_the_same_cells(cells, normalise):
    study = synthetic.study(TRUTH, cells=cells)
    kept = TRUTH.index[::-2]
    rng = np.random.default_rng(0)
    panel = Panel(list_cells([study]), kept, replace(TEST_RECIPE, normalise_cells=normalise), 10**6, rng)
    whole = study.rows().toarray().astype(float)
    whole = whole / whole.sum(1, keepdims=True) if normalise else whole
    rows = np.repeat(np.arange(150), 2)
    pools, starts, lengths = (
        rng.integers(4, size=300),
        rng.integers(cells, size=300),
        rng.integers(1, 3 * cells + 1, 300),
    )

    expected, totals = np.zeros((150, len(kept))), np.zeros(300)
    for window, (row, pool, start, length) in enumerate(zip(rows, pools, starts, lengths, strict=True)):
        for place in range(start, start + length):
            cell = panel.order[panel.bounds[pool] + place % cells]
            assert study.obs["label"].iloc[cell] == f"type{pool}"
            expected[row] += whole[cell, ::-2]
            totals[window] += whole[cell].sum()
    np.testing.assert_allclose(panel.sums(rows, pools, starts, lengths), expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(panel.rna(pools, starts, lengths), totals, rtol=1e-6)
    assert sorted(panel.order) == list(range(len(study)))


def test_the_papers_draw_is_uniform_and_takes_no_more_cells_than_there_are():
    available = np.array([10**6] * 63 + [5])
    draw = draw_uniformly(RECIPES["unicell"], available, 4000, np.random.default_rng(0))
    cells, types = np.bincount(draw.mixtures, draw.lengths), np.bincount(draw.mixtures)
    assert (types.min(), types.max()) == (1, 32)
    assert types.mean() == pytest.approx(16.5, abs=0.7)
    assert 1 <= cells.min() < cells.max() <= 10_000
    assert cells.mean() == pytest.approx(5000 * 63 / 64, rel=0.04)
    assert draw.lengths[draw.pools == 63].max() == 5


@pytest.mark.parametrize("recipe", [replace(RECIPES["unicell"], cells=(500, 900)), TEST_RECIPE, QUIET])
@pytest.mark.parametrize("capacity", [10**6, 400])
def test_the_shares_are_those_in_the_expression(recipe, capacity):
    study = synthetic.study(TRUTH, cells=300, depth=np.array([[1000], [2000], [4000], [8000]]).T)
    expression, shares = made([study], recipe, capacity=capacity)
    fitted = np.linalg.lstsq(TRUTH.to_numpy(), expression.T / 10_000, rcond=None)[0].T
    np.testing.assert_allclose(shares.sum(1), 1, rtol=1e-5)
    assert np.abs(fitted - shares).max() < 0.02


def lacking_genes(name="narrow"):
    study = synthetic.study(TRUTH, name, seed=5)
    study = study.take(np.flatnonzero(study.obs["label"].isin(["type0", "type1"])))
    return replace(study, source=study.source[:, 20:], genes=study.genes[20:])


def test_a_gene_is_unmeasured_if_any_cell_drawn_lacks_it():
    whole = synthetic.study(TRUTH)
    others = whole.take(np.flatnonzero(whole.obs["label"].isin(["type2", "type3"])))
    expression, shares = made([others, lacking_genes()], RECIPES["unicell"])
    has_narrow = shares[:, :2].any(1)
    assert 0 < has_narrow.sum() < len(shares)
    np.testing.assert_array_equal(np.isnan(expression), np.outer(has_narrow, np.arange(300) < 20))


def test_the_default_recipe_fills_a_studys_gaps_from_other_studies():
    expression, shares = made([synthetic.study(TRUTH), lacking_genes()], QUIET)
    assert not np.isnan(expression).any()
    np.testing.assert_allclose(expression[:, :20].sum(1) / 10_000, shares @ TRUTH[:20].sum().to_numpy(), atol=0.015)


def test_missing_genes_do_not_point_to_a_type():
    expression, shares = made([synthetic.study(TRUTH), lacking_genes()], RECIPES["default"], 2000)
    missing = np.isnan(expression[:, :20]).all(1)
    assert missing.sum() > 20
    assert abs(np.corrcoef(missing, shares[:, :2].sum(1))[0, 1]) < 0.08
    assert np.nanmin(expression) >= 0
    assert np.isfinite(expression[~np.isnan(expression)].astype(np.float16)).all()


def test_the_survey_finds_profiles_sizes_and_markers_across_depths():
    sizes = np.array([1.0, 2.0, 4.0, 1.0])
    catalogue = list_cells(
        [synthetic.study(TRUTH, f"s{depth}", depth=depth * sizes, seed=depth) for depth in (500, 5000)]
    )
    survey = take_survey(catalogue, 0)
    np.testing.assert_allclose(survey.totals / survey.totals[0], sizes, rtol=0.06)
    assert np.abs(survey.profiles - TRUTH.loc[survey.genes].T.to_numpy()).sum(1).max() < 0.1
    assert set(survey.genes[choose_markers(catalogue, survey, np.arange(4), 100)]) <= set(TRUTH.index[: 4 * 37])


def test_a_broad_label_is_not_predicted_and_may_be_any_type_below_it():
    terms = {"T": "CL:0000084", "CD4": "CL:0000624", "CD8": "CL:0000625", "DC": "CL:0000451", "pDC": "CL:0000784"}
    terms |= {"Treg": "CL:0000792", "oddity": None}
    types = hierarchy.choose_types(terms, np.array([100, 300, 200, 50, 80, 3, 3]))
    assert list(types) == ["CD4", "CD8", "DC", "pDC"]
    may_be = {
        label: [t for t, on in zip(types, row, strict=True) if on]
        for label, row in zip(terms, hierarchy.targets(terms, types), strict=True)
    }
    assert may_be == {
        "T": ["CD4", "CD8"],
        "CD4": ["CD4"],
        "CD8": ["CD8"],
        "DC": ["DC"],
        "pDC": ["pDC"],
        "Treg": ["CD4"],
        "oddity": [],
    }


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_a_sample_of_a_group_has_distinct_rows(size, count):
    rows = Group(0, 0, np.arange(size) * 2).sample(count, np.random.default_rng(count))
    assert len(set(rows)) == min(size, count)
    assert (np.diff(rows) > 0).all()


@given(st.lists(st.integers(0, 500), min_size=1, max_size=20), st.integers(1, 5000))
def test_the_level_spends_the_budget(sizes, budget):
    assert np.minimum(sizes, level_for(np.array(sizes), budget)).sum() == pytest.approx(min(budget, sum(sizes)))


def test_half_precision_agrees_with_numpy():
    values = np.float32([0, -0.0, np.nan, -np.nan, 10_000, *np.geomspace(1e-9, 1e4, 5000)])
    np.testing.assert_allclose(np.float32(as_float16(values)), np.float32(np.float16(values)), rtol=1e-3, atol=3.1e-5)
