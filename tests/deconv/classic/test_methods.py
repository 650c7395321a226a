"""Each of the 25 methods on mixtures of known fractions."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cellfrac.compute import metrics
from cellfrac.deconv import registry, runner
from cellfrac.deconv.classic import regression
from cellfrac.deconv.reference_build import build_reference
from cellfrac.errors import InputError
from tests import synthetic

# The largest RMSE, in shares of cells. An even guess has 0.19.
LEVELS = {
    **dict.fromkeys(["dwls", "fardeep", "music", "nnls", "rlr", "epidish", "ols", "proportionsinadmixture"], 0.01),
    **dict.fromkeys(["epic", "cibersort", "deconrnaseq", "elasticnet", "lasso"], 0.02),
    **dict.fromkeys(["ridge", "cdseq", "cpm", "dsa", "deconf", "dtangle", "ssfrobenius", "sskl"], 0.05),
    "scdc": 0.08,  # it plays down variable genes in the profiles only, which biases it
}
# These shrink hard, or take their level from the reference, so only the trend is theirs to recover.
TRENDS = ["dcq", "bisque", "timer"]
ALL = [*LEVELS, *TRENDS]
NEED_SEVERAL = ["bisque", "timer", "dsa", "deconf", "ssfrobenius", "sskl"]
NEED_CELLS = ["music", "scdc", "bisque", "cpm"]


def test_all_25_are_listed(command):
    listing = command("methods", "--citations").stdout
    assert len(set(ALL)) == 25
    for name in ALL:
        assert f"  {name} " in listing
        assert registry.get_method(name).citation in listing
    assert "median-ratios" in listing


@pytest.mark.parametrize("name", LEVELS)
def test_recovers_shares_of_cells_and_of_rna(world, name):
    result = world.solve(name, rna_per_cell="reference")
    assert metrics.rmse(world.cells, result.fractions[result.types].to_numpy()) < LEVELS[name]
    assert metrics.rmse(world.rna, result.rna_fractions.to_numpy()) < LEVELS[name]


@pytest.mark.parametrize("name", TRENDS)
def test_recovers_each_types_trend(world, name):
    assert metrics.pearson_by_type(world.cells, world.solve(name).fractions.to_numpy()).min() > 0.7


@pytest.mark.parametrize("name", ALL)
def test_a_prepared_method_pickles_and_answers_each_row_alike_in_any_block(world, name):
    solver = runner.prepare(registry.get_method(name), world.problem)
    rows = world.mixtures.rows()[:4]
    alone = pickle.loads(pickle.dumps(solver)).solve(rows[2:3])
    assert_allclose(alone.fractions[0], solver.solve(rows).fractions[2], atol=1e-6)


@pytest.mark.parametrize("name", ALL)
def test_one_sample_alone(world, name):
    one = world.mixtures.take(np.array([3]))
    if name in NEED_SEVERAL:
        with pytest.raises(InputError, match=f"{name} learns from the mixtures together"):
            world.solve(name, mixtures=one)
    else:
        alone, together = world.solve(name, mixtures=one), world.solve(name)
        assert_allclose(alone.fractions, together.fractions.iloc[[3]], atol=0.02 if name == "cdseq" else 1e-6)


@pytest.mark.parametrize("name", [name for name in LEVELS if name not in NEED_CELLS])
def test_a_table_of_profiles_and_a_table_of_rna_per_cell(world, name):
    sizes = pd.Series(world.sizes, index=world.profiles.columns)[::-1]
    rows = np.arange(16 if name in NEED_SEVERAL else 2)
    reference, mixtures = world.table(world.profiles * 1e6), world.mixtures.take(rows)
    result = world.solve(name, mixtures=mixtures, reference=reference, rna_per_cell=sizes)
    assert metrics.rmse(world.cells[rows], result.fractions[result.types].to_numpy()) < LEVELS[name]


@pytest.mark.parametrize("name", ["dwls", "nnls", "deconrnaseq", "epic", "fardeep", "rlr"])
def test_a_signature_of_six_genes(world, name):
    signature = pd.DataFrame(np.kron(np.eye(3), [[50], [20]]) + 1, index=world.profiles.index[:6], columns=[*"abc"])
    signature["c"] *= 2
    shares = np.array([[0.5, 0.3, 0.2]])
    mixtures = replace(
        world.mixtures.take(np.array([0])), source=shares @ signature.to_numpy().T, genes=signature.index
    )
    result = world.solve(name, mixtures=mixtures, reference=world.table(signature))
    assert_allclose(result.fractions[[*"abc"]], shares, atol=1e-4)
    assert result.rna_fractions.isna().all().all()


def test_methods_that_give_shares_of_rna_say_so(world):
    result = world.solve("deconrnaseq")
    assert_allclose(result.fractions, world.rna, atol=0.02)
    assert any("not corrected for RNA per cell" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "options"), [("bisque", {}), ("timer", {}), ("nnls", {"transform": "log"}), ("ols", {"normalise": "row"})]
)
def test_rna_per_cell_is_refused_where_the_estimate_is_no_share_of_rna(world, name, options):
    with pytest.raises(InputError, match="no share of RNA"):
        world.solve(name, rna_per_cell="measured", **options)


def test_rna_per_cell_is_refused_for_a_signature(world):
    with pytest.raises(InputError, match="a signature holds only some genes"):
        world.solve("dwls", reference=world.table(world.profiles[:160]), rna_per_cell="measured")


def test_epic_reports_rna_that_no_type_explains(world):
    profiles = synthetic.profiles(types=5)
    profiles.iloc[:160, 4] = 0
    profiles /= profiles.sum()
    mixtures, _ = synthetic.mixtures(profiles, shares=[[0.3, 0.1, 0.1, 0.1, 0.4]])
    result = world.solve("epic", mixtures=mixtures, reference=build_reference([synthetic.study(profiles.iloc[:, :4])]))
    assert_allclose(result.fractions, [[0.3, 0.1, 0.1, 0.1, 0.4]], atol=0.02)


@pytest.mark.parametrize("name", ["fardeep", "rlr", "cibersort"])
def test_robust_methods_pass_over_outlying_genes(world, name):
    values = world.mixtures.rows().copy()
    values[:, :4] *= 30
    mixtures = replace(world.mixtures, source=values)
    errors = {
        m: metrics.rmse(world.cells, world.solve(m, mixtures=mixtures).fractions.to_numpy()) for m in (name, "ols")
    }
    assert errors[name] < errors["ols"] / 4


def with_donors(world, donors):
    return build_reference([replace(world.study, obs=world.study.obs.assign(donor=donors))])


def test_music_keeps_a_type_of_one_donor(world):
    obs = world.study.obs
    result = world.solve("music", reference=with_donors(world, obs["donor"].where(obs["label"] != "type3", "donor0")))
    assert metrics.rmse(world.cells, result.fractions.to_numpy()) < 0.01


def test_one_donor(world):
    reference = with_donors(world, "only")
    for name in ("music", "bisque"):
        with pytest.raises(InputError, match="--donor-key"):
            world.solve(name, reference=reference)
    assert metrics.rmse(world.cells, world.solve("scdc", reference=reference).fractions.to_numpy()) < 0.07


def test_bisque_refuses_donors_that_do_not_differ(world):
    with pytest.raises(InputError, match="do not differ"):
        world.solve("bisque", reference=build_reference([synthetic.study(world.profiles)]))


@pytest.mark.parametrize("name", NEED_SEVERAL)
def test_a_cohort_of_copies_is_refused(world, name):
    copies = replace(world.mixtures, source=world.mixtures.rows()[:1] * np.arange(1, 17, dtype=np.float32)[:, None])
    with pytest.raises(InputError, match="differ"):
        world.solve(name, mixtures=copies)


def test_the_lasso_answers_where_a_few_high_genes_would_empty_its_model():
    rng = np.random.default_rng(3)
    signature = rng.lognormal(0, 1.5, (100, 1)) * rng.lognormal(0, 1, (100, 3))
    samples = signature @ [0.6, 0.3, 0.1] * rng.lognormal(0, 0.5, (10, 100))
    assert (regression.penalised(signature, samples, alpha=1.0, seed=0) > 0).any(1).all()
