from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from cellfrac.model.attribution import integrated_gradients
from cellfrac.model.registry import load_model


def network(widths, gain=1.0):
    rng = np.random.default_rng(0)
    layers = [
        (gain * rng.normal(0, size**-0.5, (size, width)), rng.normal(0, 0.3, width)) for size, width in pairwise(widths)
    ]
    return replace(load_model("starter"), layers=layers)


INPUTS = np.random.default_rng(1).uniform(0, 2, (4, 6))
BASELINE = np.full((1, 6), -0.5)
TARGETS = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 1], [1, 0, 0]], float)


@pytest.mark.parametrize("widths", [(6, 8, 3), (6, 8, 5, 4, 3)])
def test_attributions_match_numerical_gradients_along_the_path(widths):
    model, expected = network(widths), np.zeros_like(INPUTS)
    for share in (np.arange(400) + 0.5) / 400:
        point = BASELINE + share * (INPUTS - BASELINE)
        for gene, nudge in enumerate(np.eye(6) * 1e-5):
            rise = model.predict(point + nudge) - model.predict(point - nudge)
            expected[:, gene] += (rise * TARGETS).sum(1) / 2e-5 / 400
    found = integrated_gradients(model, INPUTS, BASELINE, TARGETS)
    assert found == pytest.approx(expected * (INPUTS - BASELINE), abs=3e-4)


def test_attributions_sum_to_the_change_in_output_even_where_it_is_abrupt():
    model = network((6, 8, 5, 3), gain=3)
    inputs = np.random.default_rng(2).normal(0, 5, (40, 6))
    targets = np.eye(3)[model.predict(inputs).argmax(1)]
    change = ((model.predict(inputs) - model.predict(BASELINE)) * targets).sum(1)
    assert np.abs(change).max() > 0.8
    assert integrated_gradients(model, inputs, BASELINE, targets).sum(1) == pytest.approx(change, abs=1e-3)


def test_the_dropout_path_is_seeded_and_credits_no_silent_gene():
    inputs = np.where(np.arange(6) == 2, BASELINE, INPUTS)
    model = network((6, 8, 3))
    first, again = (
        integrated_gradients(model, inputs, BASELINE, TARGETS, dropout=np.random.default_rng(0)) for _ in range(2)
    )
    assert (first == again).all()
    assert (first[:, 2] == 0).all()
    assert np.abs(first - integrated_gradients(model, inputs, BASELINE, TARGETS)).max() > 1e-3
