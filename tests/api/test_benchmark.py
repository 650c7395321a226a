import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellfrac.api.benchmark import FILES, benchmark
from cellfrac.deconv import designs
from cellfrac.deconv.contract import Estimate, Method, Solver
from cellfrac.deconv.reference_build import build_reference
from cellfrac.deconv.scoreboard import CONSTANT
from cellfrac.errors import CellfracError, InputError
from tests import synthetic
from tests.starter_cells import BLOOD, starter_profiles

PROFILES = synthetic.profiles()
STUDIES = [synthetic.study(PROFILES, name, cells=40, platform_sd=0.2, seed=seed) for seed, name in enumerate("abc")]


def own_method(name, prepare):
    return Method(name, "", "", frozenset({"reference"}), prepare, frozenset())


def spy(look):
    """A method that tells what it was given. It runs on a worker, so it answers through its error."""

    def prepare(problem):
        raise InputError(look(problem))

    return own_method("spy", prepare)


def even_split(problem):
    types = len(problem.reference.terms)
    return Solver(problem.reference.terms, lambda block: Estimate(np.full((block.shape[0], types), 1 / types)))


@pytest.fixture
def slide():
    study = STUDIES[0]
    coordinates = np.random.default_rng(0).uniform(0, 40, (len(study), 2))
    return replace(study, obs=study.obs.assign(donor="section"), coordinates=coordinates)


def test_each_study_is_left_out_of_its_own_reference():
    names = spy(lambda problem: [problem.mixtures.name, *problem.reference.studies.index])
    found = benchmark(STUDIES, methods=[names, own_method("even", even_split), "nnls"], samples=30)
    assert list(found.scores["error"].dropna()) == ["['a', 'b', 'c']", "['b', 'a', 'c']", "['c', 'a', 'b']"]
    assert list(found.ranking.index) == ["nnls", CONSTANT, "even", "spy"]
    assert found.ranking.loc["nnls", "rmse"] < 0.04
    assert list(found.table().columns) == ["cross: a", "cross: b", "cross: c"]


def test_the_halves_of_a_study_share_no_cell_and_have_every_type():
    mixed, kept = (half.obs["label"] for half in designs.halves(STUDIES[0], seed=0))
    assert (mixed.isna() != kept.isna()).all()
    assert set(mixed.value_counts()) == set(kept.value_counts()) == {20}


def test_accuracy_falls_with_dropout_and_the_seed_repeats_it():
    options = {"design": "dropout", "levels": [0, 0.9], "methods": "nnls", "samples": 30}
    first, second = (benchmark(STUDIES[0], **options).table().loc["nnls"] for _ in range(2))
    assert first["dropout 0: a"] < first["dropout 0.9: a"] / 3
    assert first.equals(second)


def test_sweeps_move_one_setting_at_a_time():
    pool = designs.pool_of(STUDIES[0], build_reference(STUDIES[1:]), label_map=None, seed=0)
    by_cells = list(pool.sweep("cells", [1, 1000], samples=10, seed=0))
    assert [case.mixtures.rows().sum(1).mean() for case in by_cells] == pytest.approx([3e3, 3e6], rel=0.1)
    by_types = list(pool.sweep("types", None, samples=10, seed=0))
    assert [set((case.truth > 0).sum(axis=1)) for case in by_types] == [{1}, {2}, {4}]


def test_labels_of_different_depths_meet_at_the_coarser():
    fine = PROFILES.set_axis(["CD4 T", "CD8 T", "B", "Monocyte"], axis=1)
    coarse = synthetic.study(fine, "coarse", cells=30)
    renamed = {"CD4 T": "T cells", "CD8 T": "T cells", "B": "B cells", "Monocyte": "Monocytes"}
    coarse = replace(coarse, obs=coarse.obs.replace({"label": renamed}))
    found = benchmark([synthetic.study(fine, "fine", cells=30, seed=1), coarse], methods="nnls", samples=20)
    assert found.by_type.groupby("case").size().tolist() == [3, 3]
    assert (found.table().loc["nnls"] < 0.02).all()


def test_a_square_holds_the_sum_and_the_shares_of_its_cells(slide):
    case = designs.Grid.over(slide, 10).case(slide, build_reference(STUDIES[1:]), None)
    inside = (slide.coordinates < slide.coordinates.min(0) + 10).all(1)
    assert case.mixtures.rows()[0].toarray() == pytest.approx(np.asarray(slide.rows()[inside].sum(0)))
    shares = slide.obs["label"][inside].value_counts(normalize=True)
    assert case.truth.iloc[0][shares.index].to_dict() == pytest.approx(shares.to_dict())


def test_a_slide_alone_is_tested_on_squares_that_its_reference_lacks(slide):
    total = spy(lambda problem: problem.mixtures.rows().sum() + problem.reference.sums.sum())
    found = benchmark(slide, grid=10, methods=["nnls", total])
    assert float(found.scores["error"].dropna().item()) == pytest.approx(slide.rows().sum())
    assert found.table().loc["nnls", "grid 10: a"] < 0.05


def test_real_samples_in_percent_against_each_reference():
    mixtures, truth = synthetic.mixtures(PROFILES)
    found = benchmark(mixtures, truth=truth * 100, reference=STUDIES[:2], each_reference=True, methods="nnls")
    table = found.table()
    assert [name.split(" | ")[1] for name in table] == ["all", "a", "b"]
    assert table.loc[CONSTANT].to_numpy() == pytest.approx(np.sqrt(truth.var(ddof=0).mean()))
    assert (table.loc["nnls"] < 0.04).all()


def test_a_method_that_fails_somewhere_is_named_and_ranked_last():
    def fussy(problem):
        if problem.mixtures.name == "a":
            raise ZeroDivisionError("oh dear")
        return even_split(problem)

    found = benchmark(STUDIES[:2], methods=[own_method("fussy", fussy), "nnls+log"], samples=10)
    assert found.ranking["failed_cases"].iloc[[0, -1]].to_dict() == {found.ranking.index[0]: 0, "fussy": 1}
    assert found.failures == ["fussy failed on cross: a: ZeroDivisionError: oh dear"]
    with pytest.raises(CellfracError, match="oh dear"):
        benchmark(STUDIES[0], methods=[own_method("fussy", fussy)], samples=10)


def test_a_method_that_kills_its_worker_costs_only_its_own_scores():
    from distributed import LocalCluster

    deadly = own_method("deadly", lambda problem: os._exit(1))
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **settings) as cluster:
        found = benchmark(STUDIES[0], methods=[deadly, "nnls"], samples=10, scheduler=cluster.scheduler_address)
    assert found.failures == ["deadly failed on self: a: Its Dask worker died."]
    assert found.ranking.loc["nnls", "rmse"] < 0.02


def test_a_model_is_scored_on_the_studys_types_and_a_leak_is_named():
    study = synthetic.study(starter_profiles(BLOOD), "pbmc_kang2018", cells=20)
    found = benchmark(study, methods="base", samples=10)
    assert list(found.ranking.index) == ["base", CONSTANT]
    assert "trained on pbmc_kang2018" in found.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "cross"}, "second study"),
        ({"design": "leave-one"}, "no design"),
        ({"design": "grid"}, "--grid"),
        ({"grid": 5}, "does not place"),
        ({"grid": 5, "coordinates": "x,y"}, "two columns"),
        ({"design": "dropout", "levels": [50]}, "a share"),
        ({"levels": [5]}, "one sweep"),
        ({"methods": "nnls+tnm"}, "cannot follow"),
        ({"methods": "nls"}, "no method"),
        ({"samples": 10**6}, "at most"),
        ({"reference": STUDIES[0]}, "twice"),
        ({"truth": pd.DataFrame({"type0": [1.0]}), "reference": STUDIES[1]}, "No sample is in both"),
        ({"reference": synthetic.study(PROFILES.add_prefix("other "), cells=5)}, "--label-map"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        benchmark(STUDIES[0], **{"methods": "nnls"} | options)


def test_the_command_agrees_with_the_shared_scorer(shared, command, tmp_path):
    from runpy import run_path

    from cellfrac.api.deconvolve import deconvolve

    case, study = shared / "benchmark/blood_hoek", shared / "data/cells/pbmc_10x4k2017.h5ad"
    words = ["--truth", case / "truth.tsv", "-r", study, "--label-key", "broad_type", "--methods", "nnls,music"]
    done = command("benchmark", case / "mixtures.tsv.gz", *words, "-o", tmp_path)
    assert "music failed" in done.stderr
    assert all((tmp_path / name).stat().st_size for name in FILES)
    fractions = deconvolve(case / "mixtures.tsv.gz", reference=study, label_key="broad_type", method="nnls").fractions
    expected = run_path(str(shared / "benchmark/score.py"))["score"](case, fractions)
    ranking = pd.read_csv(tmp_path / "ranking.tsv", sep="\t", index_col=0)
    assert ranking.loc["nnls", list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)
