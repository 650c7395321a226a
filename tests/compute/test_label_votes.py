import numpy as np
import pytest

from cellfrac.compute.label_votes import decide, lineages, marker_presence, resemblance, tally
from tests import synthetic

T, CD4, CD8, B = range(4)
WITHIN = np.eye(4, dtype=bool)
WITHIN[[CD4, CD8], T] = True


@pytest.mark.parametrize(
    ("votes", "expected", "confidence"),
    [
        ([0.6, 0.3, 0.1, 0.0], CD4, 0.75),  # a study that says only "T" does not outvote finer ones
        ([0.9, 0.1, 0.0, 0.0], T, 1.0),  # too few finer votes to go by
        ([0.2, 0.4, 0.4, 0.0], T, 1.0),
        ([0.0, 0.3, 0.0, 0.7], B, 0.7),
    ],
)
def test_votes_of_different_depths(votes, expected, confidence):
    chosen, found = decide(np.array([votes]), WITHIN)
    assert (chosen[0], found[0]) == (expected, pytest.approx(confidence))


def test_nearer_neighbours_weigh_more():
    np.testing.assert_allclose(tally(np.array([[2, 0, 0]]), 3), [[0.5, 0, 0.5]])


def test_types_that_mix_are_one_lineage():
    assert lineages(np.array([[0.98, 0.02, 0], [0.3, 0.7, 0], [0.01, 0, 0.99]])).tolist() == [0, 0, 1]


def test_a_shallow_cluster_still_resembles_its_type():
    truth = synthetic.profiles(genes=3000).to_numpy().T
    rng = np.random.default_rng(0)
    halves = rng.poisson(np.tile(truth[0] * 3000, (2, 1))).astype(float)
    plain = np.corrcoef(np.log1p(1e4 * halves.sum(0) / halves.sum()), np.log1p(1e4 * truth[0]))[0, 1]
    assert plain < 0.85 < resemblance(halves, truth[0])
    assert resemblance(halves, rng.permutation(truth[0])) < 0.1


def test_marker_presence_runs_from_other_types_to_the_type_itself():
    truth = synthetic.profiles(types=5).to_numpy().T
    assert marker_presence(truth[0], truth[0], truth[1:4]) == pytest.approx(1)
    assert abs(marker_presence(truth[4], truth[0], truth[1:4])) < 0.1
