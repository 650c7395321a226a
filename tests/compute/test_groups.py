import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

from cellfrac.compute.groups import group_means, membership, sample_each

VALUES = np.random.default_rng(0).random((7, 3))


def test_membership_sums_groups_and_skips_rows_in_none():
    groups = np.array([2, -1, 0, 2, 0, -1, 2])
    expected = pd.DataFrame(VALUES).groupby(groups).sum().reindex(range(4), fill_value=0)
    np.testing.assert_allclose(membership(groups, 4) @ VALUES, expected)


@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
def test_group_means_are_zero_for_an_empty_group(form):
    groups = np.array([2, 3, 0, 2, 0, 2, 2])
    expected = pd.DataFrame(VALUES).groupby(groups).mean().reindex(range(5), fill_value=0)
    np.testing.assert_allclose(group_means(form(VALUES), groups, 5), expected, rtol=1e-6)


def test_each_group_gives_its_quota_and_rows_in_none_give_nothing():
    names = pd.Series(["a"] * 9 + ["b"] * 2 + [None] * 3)
    taken = sample_each(names, 4, np.random.default_rng(0))
    assert names[taken].tolist() == ["a"] * 4 + ["b"] * 2
