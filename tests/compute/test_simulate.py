import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cellfrac.compute import simulate


@given(st.integers(2, 9), st.integers(1, 500), st.integers(1, 12))
def test_a_composition_has_the_cells_and_types_asked_for(types, cells, present):
    counts = simulate.random_compositions(np.random.default_rng(0), 20, types, cells=cells, present=present)
    assert (counts.sum(1) == cells).all()
    assert ((counts > 0).sum(1) == min(present, types, cells)).all()


def test_compositions_favour_no_type_and_vary_in_their_number_of_types():
    counts = simulate.random_compositions(np.random.default_rng(0), 4000, 5, cells=100)
    assert counts.mean(0) == pytest.approx(20, abs=1.2)
    assert set((counts > 0).sum(1)) == {2, 3, 4, 5}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_sums_hold_exactly_the_cells_that_were_drawn(form):
    types = np.array([0, 1, 0, 1, 1, 2])
    counts = np.array([[3, 0, 1], [0, 3000, 0]])
    # Each cell has a gene of its own, so a sum says which cells went in.
    sums = simulate.sum_drawn_cells(np.random.default_rng(0), form(np.eye(6, dtype=np.float32)), types, counts)
    assert (sums @ np.eye(3)[types] == counts).all()
    assert sums[1, types == 1] == pytest.approx(1000, rel=0.1)


def test_dropout_zeroes_its_share_and_leaves_the_rest():
    left = simulate.drop_genes(np.random.default_rng(0), np.full((50, 400), 7.0), 0.25)
    assert set(left.ravel()) == {0, 7}
    assert (left == 0).mean() == pytest.approx(0.25, abs=0.01)


def test_squares_start_at_the_slides_corner_and_keep_sections_apart():
    coordinates = np.array([[-5, -5], [4, 4], [6, 0], [0, 0]])
    squares, places = simulate.grid_squares(coordinates, np.array([0, 0, 0, 1]), 10)
    assert squares[places].tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0], [1, 0, 0]]
