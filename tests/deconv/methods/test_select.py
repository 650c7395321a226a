import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellfrac.api.deconvolve import deconvolve, pose
from cellfrac.deconv import runner
from cellfrac.deconv.methods import select
from cellfrac.errors import InputError
from tests import synthetic
from tests.starter_cells import BLOOD, starter_profiles

PROFILES = starter_profiles(BLOOD).set_axis(["first", "second", "third", "fourth"], axis=1)
STUDY = synthetic.study(PROFILES, cells=60, depth=[2000, 2000, 6000, 2000])
MIXTURES, RNA = synthetic.mixtures(PROFILES, samples=20, platform_sd=0.4)


@pytest.fixture(autouse=True)
def _few_bags(monkeypatch):
    monkeypatch.setattr(select, "BAGS", 6)


def solve(mixtures=MIXTURES, **options):
    return deconvolve(mixtures, **{"reference": STUDY, "method": "select", "rna_per_cell": "reference"} | options)


@pytest.mark.parametrize("features", select.MODES)
def test_each_mode_recovers_the_users_own_types_across_platforms(features):
    result = solve(features=features)
    cells = RNA / [2, 2, 6, 2]
    assert (result.rna_fractions - RNA).abs().mean(axis=None) < 0.05
    assert (result.fractions - cells.div(cells.sum(axis=1), axis=0)).abs().mean(axis=None) < 0.05
    assert ("model" in result.provenance) == (features != "features")


def test_combat_does_not_pull_a_lopsided_cohort_to_an_even_split():
    shares = np.random.default_rng(0).dirichlet([70, 15, 10, 5], 20)
    result = solve(synthetic.mixtures(PROFILES, shares=shares, platform_sd=0.4)[0])
    assert any("ComBat" in note for note in result.notes)
    assert result.rna_fractions[PROFILES.columns].mean().to_numpy() == pytest.approx(shares.mean(0), abs=0.07)


def test_order_and_blocks_change_nothing_and_bad_rows_keep_their_place():
    values = MIXTURES.rows().copy()
    values[3], values[4, 0] = 0, np.nan
    values[5] = np.random.default_rng(0).permutation(values[5])
    mixtures = replace(MIXTURES, source=values)
    result = solve(mixtures)
    assert list(result.samples["status"].iloc[2:6]) == ["ok", "failed", "failed", "poor_fit"]
    method, problem = pose(
        replace(mixtures, source=values[::-1]), reference=STUDY, method="select", rna_per_cell="reference"
    )
    solver = pickle.loads(pickle.dumps(runner.prepare(method, problem)))
    assert solver.solve(values[:1]).fractions == pytest.approx(result.fractions.iloc[:1].to_numpy(), abs=1e-4)


def test_one_sample_and_mean_profiles_are_enough():
    profiles = replace(MIXTURES, source=PROFILES.to_numpy(np.float32).T * 1e6, obs=pd.DataFrame(index=PROFILES.columns))
    result = solve(MIXTURES.take(np.array([0])), reference=profiles)
    assert result.fractions.iloc[0].to_dict() == pytest.approx(RNA.iloc[0].to_dict(), abs=0.08)


def test_genes_that_the_model_lacks_leave_only_gene_features():
    foreign = synthetic.profiles()
    mixtures, truth = synthetic.mixtures(foreign)
    result = solve(mixtures, reference=synthetic.study(foreign))
    assert any("embeddings were left out" in note for note in result.notes)
    assert (result.fractions - truth).abs().mean(axis=None) < 0.04
    with pytest.raises(InputError, match="--features features"):
        solve(mixtures, reference=synthetic.study(foreign), features="embeddings")
    with pytest.raises(InputError, match="one of both"):
        solve(features="genes")
