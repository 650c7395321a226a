from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse

import cellfrac
from cellfrac.compute import count_fit
from cellfrac.compute.metrics import rmse
from tests import synthetic

TRUTH = synthetic.profiles(types=4, genes=1200)
PROFILES = TRUTH * 1e6


def slide(**options):
    spots, shares = synthetic.mixtures(TRUTH, kind="spots", **options)
    return replace(spots, source=sparse.csr_matrix(spots.rows())), shares


def test_the_count_fit_finds_the_poisson_maximum():
    rng = np.random.default_rng(0)
    profiles, prior = rng.dirichlet(np.ones(40), 3).T, np.full(3, 0.5)
    counts = rng.poisson(profiles @ [300, 50, 0]).astype(float)

    def loss(logs):
        expected = profiles @ np.exp(logs)
        return expected.sum() - counts @ np.log(expected) - prior @ logs

    best = np.exp(optimize.minimize(loss, np.full(3, 4.0)).x)
    np.testing.assert_allclose(count_fit.fit(profiles, counts[None], prior)[0], best, atol=2)


def test_a_slide_wide_platform_effect_is_removed():
    # A slide has one draw of the effect, which moves all its spots together.
    errors, coverages = [], []
    for seed in range(8):
        spots, shares = slide(samples=300, depth=1500, platform_sd=1, seed=seed)
        result = cellfrac.deconvolve(spots, reference=PROFILES)
        errors.append(rmse(shares.to_numpy(), result.fractions.to_numpy()))
        coverages.append(((result.lower <= shares) & (shares <= result.upper)).mean(axis=None))
    assert np.mean(errors) < 0.05
    assert np.mean(coverages) > 0.8


def test_every_spot_keeps_its_row():
    spots, _ = slide(samples=30, depth=3000)
    counts = spots.rows().toarray()
    counts[:3] = 0
    counts[1, -1], counts[2, 0] = 50, 2
    profiles = PROFILES.iloc[:-1]
    samples = cellfrac.deconvolve(replace(spots, source=sparse.csr_matrix(counts)), reference=profiles).samples
    assert list(samples["status"][:4]) == ["failed", "failed", "poor_fit", "ok"]
    assert "tells the reference's types apart" in samples["reason"].iloc[1]


def test_cells_per_spot_sum_to_the_nuclei():
    spots, _ = slide(samples=3, depth=2000)
    result = cellfrac.deconvolve(replace(spots, obs=spots.obs.assign(n_nuclei=[1, 5, 20])), reference=PROFILES)
    np.testing.assert_allclose(result.cells.sum(axis=1), [1, 5, 20])
    np.testing.assert_allclose(result.details.groupby("sample")["cells"].sum(), [1, 5, 20])


def test_neighbours_help_shallow_spots():
    positions = np.column_stack(np.divmod(np.arange(400), 20)).astype(float)
    left = positions[:, :1] / 19
    spots, shares = slide(depth=60, shares=np.hstack([left, 1 - left, left, 1 - left]) / 2)
    spots = replace(spots, coordinates=positions)
    alone, helped = (cellfrac.deconvolve(spots, reference=PROFILES, neighbours=on).fractions for on in (False, True))
    assert rmse(shares.to_numpy(), helped.to_numpy()) < 0.8 * rmse(shares.to_numpy(), alone.to_numpy())
    np.testing.assert_allclose(helped.sum(axis=1), 1)


def test_neighbours_need_positions():
    with pytest.raises(cellfrac.InputError, match="positions"):
        cellfrac.deconvolve(slide()[0], reference=PROFILES, neighbours=True)


def test_a_slide_of_another_tissue_fits_poorly():
    spots, _ = slide(samples=50, depth=3000)
    other = synthetic.profiles(types=4, genes=1200, seed=5).iloc[::-1].set_axis(TRUTH.index) * 1e6
    assert (cellfrac.deconvolve(spots, reference=other).samples["status"] == "poor_fit").all()
