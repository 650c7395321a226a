from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cellfrac
from cellfrac.api.reference import build_reference, list_references, load_reference
from cellfrac.storage import dataset
from tests import synthetic

TRUTH = synthetic.profiles()


def test_means_equal_those_of_pandas_whatever_the_block_size(monkeypatch):
    study = synthetic.study(TRUTH, cells=30)
    study.obs.loc[study.obs.index[::7], "label"] = None
    monkeypatch.setattr(dataset, "BLOCK_VALUES", 11 * len(TRUTH))
    expected = pd.DataFrame(study.rows().toarray()).groupby(study.obs["label"].to_numpy()).mean()
    np.testing.assert_allclose(load_reference(study).mean_profiles().T, expected, rtol=1e-5)


def test_an_unmeasured_gene_is_not_a_zero():
    wide, narrow = synthetic.study(TRUTH, "wide"), synthetic.study(TRUTH.iloc[:300], "narrow")
    joined = load_reference([wide, narrow])
    assert len(joined.genes) == 600
    np.testing.assert_allclose(joined.mean_profiles()[300:], load_reference(wide).mean_profiles()[300:], rtol=1e-5)


def test_a_type_of_one_donor_is_kept():
    eight = synthetic.profiles(types=8, genes=900)
    study = synthetic.study(eight, donors=4)
    study.obs.loc[study.obs["label"] == "type7", "donor"] = "study-d0"
    mixtures, shares = synthetic.mixtures(eight)
    np.testing.assert_allclose(
        cellfrac.deconvolve(mixtures, reference=study).fractions[shares.columns], shares, atol=0.03
    )


def test_a_bad_value_in_a_reference_is_named():
    study = synthetic.study(TRUTH)
    values = study.rows().toarray()
    values[5, 9] = np.nan
    with pytest.raises(cellfrac.InputError, match=r"cell5.*missing value at gene gene9"):
        load_reference(replace(study, source=values))


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_stored_reference_opens_as_it_was_built(request, tmp_path, on_s3):
    store = request.getfixturevalue("s3_url") if on_s3 else tmp_path
    built = build_reference(synthetic.study(TRUTH, cells=20), name="mine", store=store)
    opened = load_reference("mine", store=store)
    assert list_references(store=store) == ["mine"]
    assert (opened.terms, list(opened.genes)) == (built.terms, list(built.genes))
    pd.testing.assert_frame_equal(opened.groups, built.groups)
    np.testing.assert_array_equal(opened.sums, built.sums)
    np.testing.assert_array_equal(opened.cells.toarray(), built.cells.toarray())


def test_a_folder_that_is_no_reference_is_never_replaced(tmp_path):
    (tmp_path / "cells.zarr").mkdir()
    (tmp_path / "cells.zarr/precious").write_text("data")
    with pytest.raises(cellfrac.InputError, match="not a cellfrac reference"):
        build_reference(synthetic.study(TRUTH), output=tmp_path / "cells.zarr")
    assert (tmp_path / "cells.zarr/precious").read_text() == "data"
