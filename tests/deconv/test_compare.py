from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.multitest import multipletests

from cellfrac.api.compare import compare
from cellfrac.deconv.result_files import read_result
from cellfrac.errors import InputError, LimitError

TYPES = ["a", "b", "c", "d", "e"]


def cohort(samples=45, seed=0):
    """Fractions in which `e` is often zero, and phenotypes that have nothing to do with them."""
    rng = np.random.default_rng(seed)
    amounts = rng.gamma([8, 6, 5, 4, 0.5], size=(samples, 5))
    amounts[amounts[:, 4] < 0.15, 4] = 0
    names = [f"S-{row}" for row in range(samples)]
    phenotype = {
        "arm": np.resize(["treated", "control"], samples),
        "site": np.resize(["x", "y", "z"], samples),
        "age": rng.integers(20, 80, samples),
        "hba1c": rng.normal(6, 1, samples).round(1),
    }
    return pd.DataFrame(amounts / amounts.sum(1, keepdims=True), names, TYPES), pd.DataFrame(phenotype, names)


def closed(amounts):
    return amounts.div(amounts.sum(axis=1), axis=0)


@pytest.mark.parametrize("samples", [10, 45])
def test_two_groups_agree_with_scipy_and_statsmodels(samples):
    fractions, phenotype = cohort(samples)
    table = compare(fractions, phenotype, by="arm").table.loc[TYPES]
    treated = phenotype["arm"] == "treated"
    expected = [stats.mannwhitneyu(fractions[name][treated], fractions[name][~treated]).pvalue for name in TYPES]
    np.testing.assert_allclose(table["p_value"], expected)
    np.testing.assert_allclose(table["q_value"], multipletests(expected, method="fdr_bh")[1])
    np.testing.assert_allclose(table["mean"], fractions[treated].mean())
    assert set(table["contrast"]) == {"treated vs control"}
    strict = compare(fractions, phenotype, by="arm", correction="Bonferroni").table.loc[TYPES]
    np.testing.assert_allclose(strict["q_value"], multipletests(expected, method="bonferroni")[1])


def test_three_groups_get_one_overall_test_and_a_contrast_each():
    fractions, phenotype = cohort()
    comparison = compare(fractions, phenotype, by="site", baseline="Y")
    parts = {site: rows["a"] for site, rows in fractions.groupby(phenotype["site"])}
    assert comparison.overall.loc["a", "p_value"] == pytest.approx(stats.kruskal(*parts.values()).pvalue)
    pairs = comparison.contrasts.loc["a"].set_index("contrast")["p_value"]
    assert pairs.to_dict() == pytest.approx(
        {f"{s} vs y": stats.mannwhitneyu(parts[s], parts["y"]).pvalue for s in "xz"}
    )


def test_trends_agree_with_spearman():
    fractions, phenotype = cohort()
    stages = phenotype["site"].map({"z": 0, "x": 1, "y": 2})
    for options, values in (({"by": "hba1c"}, phenotype["hba1c"]), ({"by": "site", "order": "z,x,y"}, stages)):
        table = compare(fractions, phenotype, **options).table
        for name in TYPES:
            expected = stats.spearmanr(fractions[name], values)
            assert tuple(table.loc[name, ["rho", "p_value"]]) == pytest.approx(tuple(expected))


def test_a_perfect_trend_in_five_samples_is_one_order_in_sixty():
    fractions, phenotype = cohort(5)
    table = compare(fractions, phenotype.assign(dose=fractions["a"].rank()), by="dose").table
    assert table.loc["a", "p_value"] == pytest.approx(2 / 120)


@pytest.mark.parametrize(("by", "term"), [("hba1c", "hba1c"), ("site", "site[T.z]")])
def test_covariates_and_effects_agree_with_statsmodels(by, term):
    fractions, phenotype = cohort()
    comparison = compare(fractions, phenotype, by=by, covariates="AGE, arm")
    row = comparison.contrasts.loc[["e"]].sort_values("contrast").iloc[-1]
    formula = f"y ~ {by} + age + arm"
    ranked = phenotype.assign(y=fractions["e"].rank(), age=phenotype["age"].rank(), hba1c=phenotype["hba1c"].rank())
    fit = smf.ols(formula, ranked).fit()
    assert row["p_value"] == pytest.approx(fit.pvalues[term])
    overall = fit.compare_f_test(smf.ols("y ~ age + arm", ranked).fit())[1]
    assert comparison.overall.loc["e", "p_value"] == pytest.approx(overall)
    share = fractions["e"].clip(lower=0.001)
    fit = smf.ols(formula, phenotype.assign(y=np.log2(share / (1 - share)))).fit(cov_type="HC3", use_t=True)
    expected = [fit.params[term], *fit.conf_int().loc[term]]
    assert list(row[["log2_odds_ratio", "lower", "upper"]]) == pytest.approx(expected)


def test_a_covariate_removes_what_it_explains():
    fractions, phenotype = cohort(200)
    fractions = closed(fractions.assign(a=fractions["a"] * np.exp(phenotype["age"] / 40)))
    phenotype["hba1c"] += phenotype["age"] / 15
    assert compare(fractions, phenotype, by="hba1c").table.loc["a", "q_value"] < 1e-6
    assert compare(fractions, phenotype, by="hba1c", covariates="age").table.loc["a", "q_value"] > 0.05


def test_a_doubled_type_is_told_from_those_it_displaces():
    before, _ = cohort(200)
    after = closed(before.assign(a=2 * before["a"])).rename(index="{}+".format)
    fractions = pd.concat([before, after])[TYPES[:4]].pipe(closed)
    table = compare(fractions, pd.Series(np.repeat(["before", "after"], 200), fractions.index, name="t"), by="t").table
    assert (table["q_value"] < 0.05).all()
    assert table.loc["a", "log2_odds_ratio"] == pytest.approx(1)
    assert table["log2_relative"].to_dict() == pytest.approx({"a": 1, "b": 0, "c": 0, "d": 0}, abs=1e-9)


@pytest.mark.parametrize(
    "options", [{"by": "arm"}, {"by": "site"}, {"by": "hba1c"}, {"by": "arm", "covariates": "age,site"}]
)
def test_shuffled_phenotypes_give_five_percent(options):
    # Independent types stand for shuffles: 1,500 tests in one call.
    rng = np.random.default_rng(1)
    _, phenotype = cohort(40)
    amounts = rng.gamma(0.7, size=(40, 1500)) * (rng.random((40, 1500)) > 0.3)
    p_values = compare(closed(pd.DataFrame(amounts, phenotype.index)), phenotype, floor=1e-5, **options).overall[
        "p_value"
    ]
    assert 0.033 < (p_values < 0.05).mean() < 0.067


@pytest.mark.parametrize("groups", [["x"], ["x", "y"]])
@pytest.mark.parametrize("covariates", ["", "age"])
def test_a_rare_type_in_a_small_group_is_no_discovery(groups, covariates):
    # Two samples of 105 have the type. That one is among the five cases happens one time in eleven.
    fractions, phenotype = cohort(105)
    fractions["e"] = np.isin(np.arange(105), [0, 50]) * 0.01
    phenotype["arm"] = ["case"] * 5 + list(np.resize(groups, 100))
    assert stats.mannwhitneyu(fractions["e"][:5], fractions["e"][5:]).pvalue < 0.005
    table = compare(fractions, phenotype, by="arm", covariates=covariates, baseline="x").table
    assert table.loc[["e"], "p_value"].min() > 0.03


def test_zeros_and_a_solvers_near_zeros_are_the_same():
    fractions, phenotype = cohort()
    fractions["never"] = np.linspace(0, 0.0005, len(fractions))
    noise = np.random.default_rng(0).random(fractions.shape) * 1e-11
    exact = compare(fractions, phenotype, by="arm").table
    pd.testing.assert_frame_equal(compare(fractions.mask(fractions == 0, noise), phenotype, by="arm").table, exact)
    assert exact.loc["never", ["p_value", "q_value", "log2_odds_ratio"]].isna().all()
    assert np.isfinite(exact.drop("never").select_dtypes("number")).all(axis=None)
    assert exact.loc["e", "below_floor"] == (fractions["e"] < 0.001).mean()


@pytest.mark.parametrize(
    "change",
    [
        lambda f, p: (f, p.iloc[::-1]),
        lambda f, p: (f * 100, p),
        lambda f, p: (f.T, p),
        lambda f, p: (f, p.T),
        lambda f, p: (f.assign(**{"P-value": 0.5, "Correlation": -0.1, "RMSE": 1.0}), p),
        lambda f, p: (f.rename(index=lambda name: name.replace("-", ".").lower()), p.rename(columns=str.upper)),
        lambda f, p: (f, p.reset_index(names="id").set_index("age")),
        lambda f, p: (f, p.assign(arm=p["arm"].mask(p["age"] > 70, p["arm"].str.title() + " "))),
    ],
)
def test_tables_as_users_keep_them_give_the_same_answer(change):
    clean = compare(*cohort(), by="arm").table
    pd.testing.assert_frame_equal(compare(*change(*cohort()), by="arm").table, clean, check_index_type=False)


def test_numbered_batches_are_groups():
    fractions, phenotype = cohort()
    phenotype["Batch_ID"] = phenotype["site"].map({"x": 2, "y": 3, "z": 1})
    named, numbered = (compare(fractions, phenotype, by="hba1c", covariates=name) for name in ("site", "batch_id"))
    pd.testing.assert_frame_equal(numbered.table, named.table)


def test_genotypes_keep_their_case():
    fractions, phenotype = cohort()
    phenotype["site"] = phenotype["site"].map({"x": "AA", "y": "Aa", "z": "aa"})
    assert compare(fractions, phenotype, by="site").contrast_names == ["Aa vs AA", "aa vs AA"]


def test_samples_left_out_and_poor_fits_are_named():
    fractions, phenotype = cohort()
    fractions.loc["S-1"] = np.nan
    result = read_result(fractions)
    result = replace(
        result,
        samples=result.samples.assign(status=result.samples["status"].mask(fractions.index == "S-2", "poor_fit")),
    )
    phenotype = phenotype.astype({"hba1c": object}).drop("S-4")
    phenotype.loc["S-3", "hba1c"] = "n.d."
    comparison = compare(result, phenotype, by="hba1c")
    assert set(fractions.index) - set(comparison.shares.index) == {"S-1", "S-3", "S-4"}
    for name, why in {"S-1": "failed", "S-2": "poor fit", "S-3": "no hba1c", "S-4": "no row"}.items():
        assert any(name in note and why in note for note in comparison.notes)
    assert "S-2" not in compare(result, phenotype, by="hba1c", drop_poor_fits=True).shares.index


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda p: p.rename(index="P{}".format), {}, "No sample is in both.*S-0.*PS-0"),
        (lambda p: p.rename(index={"S-7": "S-70"}), {}, "Only the fractions have S-7; only the phenotypes have S-70"),
        (lambda p: p.rename(index={"S-7": "S-8"}), {}, "repeat in the phenotypes: S-8"),
        (lambda p: p, {"by": "sex"}, "no phenotype 'sex'.*arm, site, age and hba1c"),
        (lambda p: p.assign(arm="one"), {}, "same arm"),
        (lambda p: p.assign(arm=p.index), {}, "two groups of at least two"),
        (lambda p: p.assign(arm=np.nan), {}, "No sample is left"),
        (lambda p: p.assign(batch=p["arm"].str[0]), {"covariates": "batch"}, "cannot be told apart from batch"),
        (lambda p: p.assign(age=["<18", *p["age"][1:]]), {"by": "age"}, "'S-0' has '<18'"),
        (lambda p: p[:3], {"by": "age"}, "too few"),
        (lambda p: p, {"baseline": "sham"}, "no arm group 'sham'"),
        (lambda p: p, {"floor": 0}, "floor"),
        (lambda p: p, {"correction": "none"}, "bh or bonferroni"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_cause(change, options, message):
    fractions, phenotype = cohort()
    with pytest.raises(InputError, match=message):
        compare(fractions, change(phenotype), **{"by": "arm", **options})


def test_tables_that_are_not_fractions_are_refused():
    fractions, phenotype = cohort()
    with pytest.raises(InputError, match="negative"):
        compare(fractions - 0.1, phenotype, by="arm")
    with pytest.raises(LimitError, match="deconvolve"):
        compare(pd.DataFrame(1.0, range(3000), phenotype.index), phenotype, by="arm")
