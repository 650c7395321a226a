import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from cellfrac.compute.least_squares import non_negative, normal_equations, on_simplex

problems = st.tuples(st.integers(2, 40), st.integers(1, 14), st.integers(0, 10_000), st.booleans())


def draw(genes, types, seed, twins):
    rng = np.random.default_rng(seed)
    design = rng.lognormal(0, 2, (genes, 1)) * rng.lognormal(0, 0.5, (genes, types)) * rng.lognormal(0, 3, types)
    if twins:
        design[:, -1] = design[:, 0]
    return design, rng.lognormal(0, 2, (5, genes)), rng.lognormal(0, 1, (5, genes))


@given(problems, st.booleans())
def test_non_negative_fits_as_well_as_lawson_and_hanson(problem, guessed):
    design, targets, weights = draw(*problem)
    free = np.random.default_rng(0).random((5, design.shape[1])) < 0.5 if guessed else None
    answers = non_negative(*normal_equations(design, targets, weights), free=free)
    assert (answers >= 0).all()
    for answer, target, root in zip(answers, targets, np.sqrt(weights), strict=True):
        best = nnls(design * root[:, None], target * root)[1]
        assert np.linalg.norm((design @ answer - target) * root) <= best + 1e-5 * np.linalg.norm(target * root)


@given(problems)
def test_no_move_along_the_simplex_improves_its_answer(problem):
    design, targets, _ = draw(*problem)
    answers = on_simplex(design, targets)
    assert_allclose(answers.sum(1), 1)
    errors = np.linalg.norm(answers @ design.T - targets, axis=1)
    for corner in np.eye(design.shape[1]):
        moved = np.linalg.norm((0.999 * answers + 0.001 * corner) @ design.T - targets, axis=1)
        assert (moved >= errors - 1e-6 * np.linalg.norm(targets, axis=1)).all()


def test_a_type_without_genes_gets_zero():
    design = np.array([[1.0, 0], [2, 0]])
    assert_allclose(non_negative(*normal_equations(design, np.array([[3.0, 6]]))), [[3, 0]])
