import numpy as np
import pytest
from scipy.integrate import quad

from tests import synthetic


def cosine_moment(function, concentration, dimensions):
    """The mean of `function(t)` under the density (1 + t)^concentration on the sphere, by quadrature."""

    def density(t):
        return (1 + t) ** concentration * (1 - t**2) ** ((dimensions - 3) / 2)

    return quad(lambda t: function(t) * density(t), -1, 1)[0] / quad(density, -1, 1)[0]


@pytest.mark.parametrize("concentration", [0.0, 3.0, 80.0])
def test_draws_and_divergence_follow_the_density(concentration):
    import tensorflow as tf

    from cellfrac.model.autoencoder import divergence_from_uniform, draw_power_spherical

    direction = np.tile(np.full(30, 30**-0.5, np.float32), (20_000, 1))
    concentrations = tf.fill([20_000], concentration)
    points = draw_power_spherical(tf.constant(direction), concentrations, tf.constant([1, 2])).numpy()
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=1e-4)
    mean_cosine = cosine_moment(lambda t: t, concentration, 30)
    np.testing.assert_allclose(points.mean(0), direction[0] * mean_cosine, atol=0.006)

    normaliser = cosine_moment(lambda t: (1 + t) ** concentration, 0, 30)
    expected = concentration * cosine_moment(np.log1p, concentration, 30) - np.log(normaliser)
    assert divergence_from_uniform(concentrations[:1], 30).numpy()[0] == pytest.approx(expected, abs=2e-3)


def test_training_lowers_the_loss_and_repeats():
    from cellfrac.compute.integration import log_normalised
    from cellfrac.compute.toolkit import Toolkit
    from cellfrac.model.autoencoder import SphericalAutoencoder

    logged = log_normalised(synthetic.study(synthetic.profiles(genes=200), cells=50).rows())
    studies = np.zeros(200, int)
    first, second = (SphericalAutoencoder(logged, studies, np.ones((1, 200), bool), Toolkit()) for _ in range(2))
    before = first.loss(logged.toarray(), studies, [1, 2])
    points = first.train().embed(logged, studies)
    assert first.loss(logged.toarray(), studies, [1, 2]) < before - 5
    assert points.shape == (200, 30)
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(points, second.train().embed(logged, studies))
