from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from cellfrac.api.corpus import add_studies
from cellfrac.api.derived import EMBEDDING
from cellfrac.api.preprocess import preprocess, read_embedding, save_qc_page
from cellfrac.compute.cluster import connect
from cellfrac.errors import InputError, NotFoundError
from cellfrac.storage.store import open_store
from tests import synthetic

TRUTH = synthetic.profiles()


def test_only_new_or_changed_studies_are_preprocessed(tmp_path, monkeypatch):
    monkeypatch.setattr("cellfrac.api.preprocess.SAMPLED_CELLS", 100)
    study = synthetic.study(TRUTH, "one", cells=40)
    study.obs["label"] = study.obs["label"].replace("type0", "<script>x</script>")
    add_studies([study, synthetic.study(TRUTH, "tiny", cells=2, seed=1)])
    done = preprocess()
    assert done["outcome"].to_dict() == {"one": "preprocessed", "tiny": "skipped"}
    assert "8 cells pass QC" in done.loc["tiny", "reason"]

    cells = read_embedding("one")
    assert {name: array.shape for name, array in cells.obsm.items()} == {
        "X_pca": (160, 20),
        "X_pca_harmony": (160, 20),
        "X_umap": (160, 2),
        "X_umap_3d": (160, 3),
    }
    assert sorted(pd.crosstab(cells.obs["leiden"], cells.obs["label"]).max()) == [40] * 4
    page = save_qc_page("one", output=tmp_path / "one.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script>" not in page

    assert preprocess(studies="one")["outcome"].tolist() == ["unchanged"]
    add_studies(study.take(np.arange(120)), replace_existing=True)
    with pytest.raises(NotFoundError, match="not been preprocessed"):
        read_embedding("one")
    assert preprocess(studies="one")["outcome"].tolist() == ["preprocessed"]
    assert len(read_embedding("one")) == 120


def test_a_cluster_preprocesses_an_unlabelled_study():
    study = synthetic.study(TRUTH, "one", cells=10, donors=1)
    add_studies(replace(study, obs=study.obs.assign(label=None)))
    with connect(workers=1) as client:
        assert preprocess(scheduler=client.scheduler.address)["outcome"].tolist() == ["preprocessed"]
    assert read_embedding("one").obsm["X_umap"].shape == (40, 2)


def test_what_a_killed_run_left_on_s3_is_replaced(s3_url):
    store, record = open_store(s3_url), SimpleNamespace(name="one", digest="abc")
    store.write_bytes(f"{EMBEDDING.key('one')}/pca/zarr.json", b"half written")
    assert EMBEDDING.open(store, record) is None
    EMBEDDING.write(store, record, {"pca": np.eye(3)}, {})
    np.testing.assert_array_equal(EMBEDDING.open(store, record)["pca"][:], np.eye(3))


def test_an_absent_gpu_is_an_error_even_with_nothing_to_do(monkeypatch):
    monkeypatch.setattr("cellfrac.compute.backend.gpu_count", lambda: 0)
    with pytest.raises(InputError, match="No GPU"):
        preprocess(device="gpu")
