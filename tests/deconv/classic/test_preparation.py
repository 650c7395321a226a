from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from cellfrac.compute import metrics
from cellfrac.deconv import registry, runner
from cellfrac.deconv.classic import markers
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.scaling import NORMALISATIONS, TRANSFORMS
from cellfrac.deconv.reference_build import build_reference
from cellfrac.errors import InputError
from cellfrac.storage import genes
from tests import synthetic

OPTIONS = [{"normalise": name} for name in NORMALISATIONS] + [{"transform": name} for name in TRANSFORMS]


def error(world, result):
    return metrics.rmse(world.cells, result.fractions.to_numpy())


def test_there_are_18_normalisations_and_4_transforms():
    assert (len(NORMALISATIONS), len(TRANSFORMS)) == (18, 4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("column", [[0, 0.25, 0.75], [1 / 6, 2 / 6, 3 / 6]]),
        ("row", [[0, 0.2, 1 / 3], [1, 0.8, 2 / 3]]),
        ("mean", [[-4 / 3, -1 / 3, 5 / 3], [-2, 0, 2]]),
        ("column-z-score", [np.array([-4, -1, 5]) / 21**0.5, [-1, 0, 1]]),
        ("global-z-score", (np.array([[0, 1, 3], [2, 4, 6]]) - 8 / 3) / (14 / 3) ** 0.5),
        ("column-min-max", [[0, 1 / 3, 1], [0, 0.5, 1]]),
        ("global-min-max", [[0, 1 / 6, 0.5], [1 / 3, 2 / 3, 1]]),
        ("lognormalize", [[0, 2500, 7500], [1e4 / 6, 1e4 / 3, 5000]]),
        ("tpm", [[0, 2.5e5, 7.5e5], [1e6 / 6, 1e6 / 3, 5e5]]),
    ],
)
def test_plain_normalisations(name, expected):
    table = np.array([[0.0, 1, 3], [2, 4, 6]])
    assert_allclose(NORMALISATIONS[name].learn(table)(table), expected, atol=1e-9)


def test_linnorm_halves_a_samples_power_law_distortion():
    rng = np.random.default_rng(0)
    levels = rng.lognormal(4, 1, 500)
    table = levels * rng.lognormal(0, 0.02, (30, 500))
    table[0] **= 1.25
    normalised = NORMALISATIONS["linnorm"].learn(table)(table)
    assert np.polyfit(np.log(levels), np.log(normalised[0]), 1)[0] == pytest.approx(1.125, abs=0.02)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_scaling_keeps_the_trend_and_treats_a_row_alike_in_any_block(world, options):
    method = "nnls" if options.get("normalise") == "row" else "ols"  # scaled markers add up to the intercept
    solver = runner.prepare(registry.get_method(method), replace(world.problem, **options))
    fractions = solver.solve(world.mixtures.rows()).fractions
    assert max(metrics.pearson_by_type(truth, fractions).mean() for truth in (world.cells, world.rna)) > 0.9
    assert_allclose(solver.solve(world.mixtures.rows(5, 6)).fractions[0], fractions[5], atol=1e-9)


@pytest.mark.parametrize("method", ["dwls", "music"])
@pytest.mark.parametrize("name", [name for name, scaling in NORMALISATIONS.items() if scaling.linear])
def test_shares_of_cells_survive_any_linear_normalisation(world, name, method):
    assert error(world, world.solve(method, normalise=name, rna_per_cell="reference")) < 0.015


@pytest.mark.parametrize("spelling", ["Column z-score", "column_z_score", "COLUMN-Z-SCORE"])
def test_the_papers_spellings(world, spelling):
    assert world.solve("ols", normalise=spelling).fractions.equals(
        world.solve("ols", normalise="column-z-score").fractions
    )


@pytest.mark.parametrize(
    ("method", "options", "reason"),
    [
        ("ols", {"normalise": "mean", "transform": "log"}, "log is not defined"),
        ("dwls", {"normalise": "global-z-score"}, "negative values"),
        ("ols", {"normalise": "tmm", "transform": "vst"}, "raw counts"),
        ("dtangle", {"transform": "log"}, "logarithms itself"),
        ("cdseq", {"transform": "sqrt"}, "models reads"),
        ("ols", {"normalise": "rpkm"}, "Choose from: none, column"),
    ],
)
def test_pairings_that_cannot_work(world, method, options, reason):
    with pytest.raises(InputError, match=reason):
        world.solve(method, **options)


def test_scalings_that_the_data_cannot_take(world):
    with pytest.raises(InputError, match="table of mean profiles"):
        world.solve("ols", reference=world.table(world.profiles), normalise="scran")
    with pytest.raises(InputError, match="the input holds tpm"):
        world.solve("ols", mixtures=replace(world.mixtures, units="tpm"), transform="vst")
    with pytest.raises(InputError, match="at least 2 mixtures"):
        world.solve("ols", mixtures=world.mixtures.take(np.array([0])), normalise="row")


@pytest.mark.parametrize("choose", [markers.against_the_rest, markers.against_the_nearest])
def test_markers_are_the_planted_genes(world, choose):
    for kind, found in enumerate(choose(align(world.problem))):
        planted = set(range(40 * kind, 40 * kind + 40))
        assert set(found[:30]) <= planted
        assert len(planted & set(found)) >= 38


def test_discoveries_agree_with_scipy():
    from scipy.stats import false_discovery_control

    p_values = np.random.default_rng(0).random(200) ** 4
    assert (markers._significant(p_values, 0.05) == (false_discovery_control(p_values) <= 0.05)).all()


def test_a_type_with_no_marker_is_named(world):
    profiles = world.profiles.assign(twin=world.profiles["type0"])
    with pytest.raises(InputError, match="higher in type0"):
        world.solve("dtangle", reference=world.table(profiles))


def cut(study, columns, name):
    return replace(study, name=name, source=study.rows()[:, columns], genes=study.genes[columns])


def test_studies_are_joined_on_their_common_genes_and_a_panel_is_left_out(world):
    studies = [world.study, cut(world.study, np.arange(599, 19, -1), "wide"), cut(world.study, np.arange(30), "panel")]
    result = world.solve("music", reference=build_reference(studies))
    assert result.provenance["genes"] == 580
    assert any("panel was left out" in note for note in result.notes)
    assert error(world, result) < 0.01


def test_read_counts_are_corrected_for_length_on_each_side(world):
    names = genes.protein_coding("human")[:600]
    lengths = np.nan_to_num(genes.lengths(names, "human"), nan=2000).astype(np.float32) / 1000
    study, mixtures = replace(world.study, genes=names), replace(world.mixtures, genes=names)
    reads = replace(study, name="reads", source=sparse.csr_matrix(study.rows().multiply(lengths * 50)), units="counts")
    long_mixtures = replace(mixtures, source=mixtures.rows() * lengths, units="counts")
    assert error(world, world.solve("nnls", mixtures=long_mixtures, reference=build_reference([study]))) < 0.01
    assert error(world, world.solve("nnls", mixtures=mixtures, reference=build_reference([reads]))) < 0.01
    wrong = replace(long_mixtures, units="umi")
    assert error(world, world.solve("nnls", mixtures=wrong, reference=build_reference([study]))) > 0.02


def test_a_deep_study_of_other_units_does_not_inflate_its_types(world):
    some = world.study.take(np.flatnonzero(world.study.obs["label"].isin(["type0", "type2"])))
    deep = replace(some, name="deep", source=some.rows() * 300, units="tpm")
    assert error(world, world.solve("nnls", reference=build_reference([world.study, deep]))) < 0.01


def test_order_depth_and_sparsity_of_the_mixtures_change_nothing(world):
    order = np.random.default_rng(0).permutation(600)
    other = cut(world.mixtures, order, "other")
    other = replace(other, source=sparse.csr_matrix(other.rows() / 1024))
    for method in ("dwls", "music", "bisque", "fardeep"):
        assert_allclose(world.solve(method, mixtures=other).fractions, world.solve(method).fractions, atol=1e-6)


def test_bad_rows_keep_their_place_and_teach_a_cohort_method_nothing(world):
    values = np.vstack([world.mixtures.rows(), np.zeros((2, 600), np.float32)])
    values[16, 0] = np.nan
    mixtures = replace(world.mixtures, source=values, obs=pd.DataFrame(index=[f"s{row}" for row in range(18)]))
    result = world.solve("dsa", mixtures=mixtures)
    assert list(result.samples["status"][-3:]) == ["ok", "failed", "failed"]
    assert_allclose(result.fractions[:16], world.solve("dsa").fractions)


def test_a_sample_with_counts_only_outside_the_markers_says_so(world):
    values = world.mixtures.rows().copy()
    values[0, :599] = 0
    samples = world.solve("nnls", mixtures=replace(world.mixtures, source=values)).samples
    assert tuple(samples.iloc[0]) == ("failed", "no signal in the method's genes")


def test_dwls_picks_markers_from_a_whole_transcriptome_table(world):
    profiles = synthetic.profiles(genes=4000)
    mixtures, shares = synthetic.mixtures(profiles, samples=3)
    result = world.solve("dwls", mixtures=mixtures, reference=world.table(profiles))
    assert result.provenance["genes"] <= 800
    assert_allclose(result.fractions, shares, atol=0.01)
