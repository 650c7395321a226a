import numpy as np
import pytest
from scipy.optimize import nnls

from cellfrac.compute import transfer


def test_parts_span_their_data_and_loadings_are_scipys():
    rng = np.random.default_rng(0)
    features = rng.dirichlet(np.full(3, 0.3), 200) @ rng.gamma(0.3, size=(3, 40))
    parts = transfer.fit_parts(features, 3, seed=0)
    assert np.abs(transfer.loadings(features, parts) @ parts - features).mean() < 0.02 * features.mean()
    others = rng.gamma(0.3, size=(5, 40))
    assert transfer.loadings(others, parts) == pytest.approx(np.array([nnls(parts.T, row)[0] for row in others]))


def test_combat_finds_a_batchs_shift_and_beats_plain_means_on_few_rows():
    rng = np.random.default_rng(0)
    spread = rng.uniform(0.5, 5, 300)
    shift, anchor = spread * rng.normal(1, 0.3, 300), rng.normal(10, spread, (4000, 300))
    many, few = (rng.normal(10 + shift, spread, (rows, 300)) for rows in (2000, 6))
    assert transfer.combat_shift(many, anchor) == pytest.approx(shift, abs=0.45)
    plain = few.mean(0) - anchor.mean(0)
    assert np.std(transfer.combat_shift(few, anchor) - shift) < 0.85 * np.std(plain - shift)


def test_the_bag_is_the_mean_of_scikit_learns_linear_regressors():
    from sklearn.svm import NuSVR

    rng = np.random.default_rng(0)
    components = rng.normal(3, 2, (80, 4))
    targets, bags = components @ rng.normal(0, 0.1, (4, 2)), rng.integers(80, size=(3, 60))
    weights, intercepts = transfer.bagged_svr(components, targets, bags)
    scaled = components / components.std(0).mean()
    regressor = NuSVR(kernel="linear", C=transfer.PENALTY)
    expected = np.mean([regressor.fit(scaled[bag], targets[bag, 1]).predict(scaled) for bag in bags], axis=0)
    assert (components @ weights + intercepts)[:, 1] == pytest.approx(expected, abs=0.02)
