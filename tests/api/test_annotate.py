import warnings
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cellfrac.api.annotate import annotate
from cellfrac.deconv import labelling
from cellfrac.deconv.annotation import UNASSIGNED
from cellfrac.deconv.cell_classifier import TOO_FEW_GENES, UNFAMILIAR
from cellfrac.errors import InputError
from cellfrac.storage import dataset
from tests import synthetic
from tests.starter_cells import BLOOD, starter_profiles

PROFILES = starter_profiles(BLOOD)
CELLS = synthetic.study(PROFILES, cells=15, platform_sd=0.3, seed=1)
TRUTH = CELLS.obs["label"].to_numpy()
REFERENCE = synthetic.study(PROFILES, "reference", cells=40)
MEANS = dataset.Dataset("means", np.float32(PROFILES.T), pd.DataFrame(index=BLOOD), PROFILES.index, "tpm", "bulk")


@pytest.fixture
def adata():
    obs = pd.DataFrame({"leiden": pd.factorize(TRUTH)[0], "note": ["mine", None] * 30}, CELLS.obs.index)
    places = np.arange(2.0 * len(CELLS)).reshape(-1, 2)
    counts = CELLS.rows()
    var = pd.DataFrame(index=CELLS.genes.str.lower())
    return anndata.AnnData(counts.log1p(), obs, var, layers={"counts": counts}, obsm={"X_umap": places}, uns={"k": 1})


@pytest.mark.parametrize("reference", [None, REFERENCE, MEANS], ids=["model", "cells", "profiles"])
def test_known_cells_are_labelled_and_strange_ones_are_not(reference):
    rng = np.random.default_rng(0)
    strange = rng.poisson(rng.permutation(PROFILES["B"].to_numpy()) * 3000, (5, len(PROFILES)))
    droplet, empty, damaged = rng.poisson(PROFILES["B"] * 20), np.zeros(len(PROFILES)), np.full(len(PROFILES), -1)
    values = np.vstack([CELLS.rows().toarray(), strange, droplet, empty, damaged]).astype(np.float32)
    cells = replace(CELLS, source=values, obs=pd.DataFrame(index=[f"c{row}" for row in range(len(values))]))
    found = annotate(cells, reference=reference, neighbours=3).cells
    assert list(found["label"]) == [*TRUTH, *[UNASSIGNED] * 8]
    assert list(found["reason"].iloc[-8:-2]) == [UNFAMILIAR] * 5 + [TOO_FEW_GENES]
    assert "negative" in found["reason"].iloc[-1]


def test_blocks_change_nothing(monkeypatch):
    whole = annotate(CELLS).probabilities
    monkeypatch.setattr(dataset, "BLOCK_VALUES", 7 * len(CELLS.genes))
    assert annotate(CELLS).probabilities.to_numpy() == pytest.approx(whole.to_numpy(), abs=1e-5)


def test_types_sum_the_probabilities_below_them():
    fine, broad = annotate(CELLS, reference=REFERENCE), annotate(CELLS, reference=REFERENCE, types="lymphocyte")
    assert broad.probabilities["lymphocyte"].to_numpy() == pytest.approx(fine.probabilities[["B", "NK"]].sum(axis=1))
    assert broad.summary["cells"].to_dict() == {"lymphocyte": 30, "other": 30}


def test_neighbours_outvote_a_cell_but_a_strange_cell_has_no_vote():
    points = np.array([[0.0], [1.0], [2.0], [1.1], [50.0], [51.0], [52.0]])
    chances = np.array([0.9, 0.3, 0.9, 0.0, 0.1, 0.1, 0.1])
    calls = labelling.Calls(np.c_[chances, 1 - chances], np.array(["", "", "", UNFAMILIAR, "", "", ""]), points)
    assert labelling.smoothed(calls, 2, 1, seed=0)[:, 0] == pytest.approx([0.7, 0.7, 0.7, 0, 0.1, 0.1, 0.1])


def test_a_cluster_gets_one_label_unless_it_is_mixed_or_strange():
    values = CELLS.rows().toarray()
    values[45:55] = np.random.default_rng(0).permuted(values[45:55], axis=1)
    clusters = pd.Series(["pure"] * 13 + ["mixed"] * 4 + ["pure", None] + ["rest"] * 11 + ["x"] * 15 + ["odd"] * 15)
    found = annotate(replace(CELLS, source=values), clusters=clusters.set_axis(CELLS.obs.index), min_confidence=0.6)
    expected = {"pure": "B", "mixed": UNASSIGNED, "rest": "NK", "x": BLOOD[2], "odd": UNASSIGNED}
    assert found.clusters["label"].to_dict() == expected
    assert found.clusters.loc["odd", "reason"] == UNFAMILIAR
    assert list(found.cells["label"].iloc[17:19]) == ["B", UNASSIGNED]


@pytest.mark.parametrize("form", ["h5ad", "zarr", "object"])
def test_the_copy_keeps_all_that_the_input_held(adata, tmp_path, form):
    with warnings.catch_warnings(action="ignore"):
        adata.obs_names = ["twice", "twice", *adata.obs_names[2:]]
        source = adata if form == "object" else tmp_path / f"in.{form}"
        if form != "object":
            getattr(adata.copy(), f"write_{form}")(source)
        before = source.read_bytes() if form == "h5ad" else None
        found = annotate(source, output=tmp_path / "out.h5ad", clusters="leiden")
        annotate(tmp_path / "out.h5ad", output=tmp_path / "again.h5ad")
        copy = anndata.read_h5ad(tmp_path / "again.h5ad")
    assert before is None or source.read_bytes() == before
    assert list(adata.obs) == ["leiden", "note"]
    assert list(copy.obs) == ["leiden", "note", "cellfrac_label", "cellfrac_confidence", "cellfrac_reason"]
    assert list(copy.obs["cellfrac_label"]) == list(TRUTH)
    assert (copy.X != adata.X).nnz == (copy.layers["counts"] != adata.layers["counts"]).nnz == 0
    assert copy.var_names.equals(adata.var_names)
    assert copy.uns["k"] == 1
    assert np.array_equal(copy.obsm["cellfrac_probabilities"], found.probabilities)
    assert np.array_equal(found.coordinates, adata.obsm["X_umap"])


def test_a_table_of_cells_becomes_an_h5ad_or_a_table(tmp_path, monkeypatch):
    pd.DataFrame(CELLS.rows().toarray().T, CELLS.genes, CELLS.obs.index).to_csv(tmp_path / "cells.csv")
    monkeypatch.setattr(dataset, "BLOCK_VALUES", 25 * len(CELLS.genes))
    slashed = replace(REFERENCE, obs=REFERENCE.obs.replace({"label": {"B": "=odd/name"}}))
    for name in ("out.h5ad", "out.csv"):
        annotate(tmp_path / "cells.csv", reference=slashed, output=tmp_path / name)
    stored = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert (sparse.csr_matrix(stored.X) != CELLS.rows()).nnz == 0
    assert list(stored.obs["cellfrac_label"].iloc[14:16]) == ["=odd/name", "NK"]
    assert list(pd.read_csv(tmp_path / "out.csv")["label"].iloc[14:16]) == ["'=odd/name", "NK"]


def test_labels_go_into_an_anndata_by_name(adata):
    part = adata[::-7].copy()
    annotate(adata).add_to(part, key_added="guess")
    assert list(part.obs["guess_label"]) == list(TRUTH[::-7])
    with pytest.raises(InputError, match="not annotated"):
        annotate(part).add_to(adata)


def test_mistakes_are_named_and_the_input_is_never_replaced(adata, tmp_path):
    adata.write_h5ad(path := tmp_path / "in.h5ad")
    for options, message in [
        ({"output": path}, "one of the inputs"),
        ({"output": tmp_path / "out.loom"}, ".h5ad"),
        ({"clusters": "louvain"}, "leiden"),
        ({"min_confidence": 50}, "from 0 to 1"),
        ({"reference": REFERENCE, "model": "starter"}, "not both"),
    ]:
        with pytest.raises(InputError, match=message):
            annotate(path, **options)


def test_a_reference_labels_another_study_but_not_another_tissue(shared):
    folder = shared / "data/cells"
    options = {"reference": folder / "pbmc_10x4k2017.h5ad", "label_key": "broad_type"}
    blood = anndata.read_h5ad(folder / "pbmc_10x3k2016.h5ad")[::3]
    assert (annotate(blood, **options).cells["label"].astype(str) == blood.obs["broad_type"].astype(str)).mean() > 0.9
    assert (annotate(folder / "brain_darmanis2015.h5ad", **options).cells["label"] == UNASSIGNED).mean() > 0.95


def test_the_command_needs_no_set_up(shared, command, tmp_path):
    source = shared / "data/cells/pancreas_segerstolpe2016.h5ad"  # left out of the starter's training
    command("annotate", source, "-o", "out.h5ad", "--report", "r.html", cwd=tmp_path)
    obs = anndata.read_h5ad(tmp_path / "out.h5ad").obs
    hormonal = obs[obs["cell_type"].isin(["alpha", "beta", "delta"])].astype(str)
    assert (hormonal["cellfrac_label"] == "pancreatic " + hormonal["cell_type"] + " cell").mean() > 0.9
    assert "The cells, by label." in (tmp_path / "r.html").read_text()
