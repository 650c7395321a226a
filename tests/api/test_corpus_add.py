import tracemalloc
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from typer.testing import CliRunner

from cellfrac.api import corpus as api
from cellfrac.cli.main import app
from cellfrac.errors import InputError
from cellfrac.storage.corpus import Corpus, draft
from cellfrac.storage.store import open_store
from tests import synthetic
from tests.loopback import ERROR_PAGE


def save(path, study):
    anndata.AnnData(study.source, study.obs, pd.DataFrame(index=study.genes)).write_h5ad(path)
    return path


def test_real_counts_labels_and_donors_arrive_as_in_the_file(shared):
    path = shared / "data/cells/pancreas_segerstolpe2016.h5ad"
    api.add_studies(path, label_key="broad_type")
    stored = Corpus(open_store()).study("pancreas_segerstolpe2016")
    source = anndata.read_h5ad(path)[stored.obs.index]
    genes = stored.genes.intersection(source.var_names)
    assert len(genes) > 1800
    assert (stored.rows()[:, stored.genes.get_indexer(genes)] != sparse.csr_matrix(source[:, genes].X)).nnz == 0
    assert stored.obs[["label", "donor"]].to_numpy().tolist() == source.obs[["broad_type", "donor"]].to_numpy().tolist()
    assert (stored.info["tissue"], stored.info["platform"]) == ("pancreas", "Smart-seq2")


def test_logged_values_are_stored_on_the_linear_scale_and_marked(shared):
    path = shared / "data/cells/headnecktumour_puram2017.h5ad"
    row = api.add_studies(path).iloc[0]
    assert (row["units"], row["origin"]) == ("tpm", "cancer")
    stored = Corpus(open_store()).study(row.name)
    logged = anndata.read_h5ad(path)[stored.obs.index, "CD74"].to_df()["CD74"]
    linear = stored.rows()[:, stored.genes.get_loc("CD74")].toarray().ravel()
    np.testing.assert_allclose(linear, 2**logged - 1, rtol=1e-3)


def test_a_bad_file_is_named_and_the_others_go_in(tmp_path):
    (tmp_path / "page.h5").write_bytes(ERROR_PAGE)
    good = save(tmp_path / "my study.h5ad", synthetic.study(synthetic.profiles()))
    with pytest.raises(InputError, match=r"(?s)1 of 2 files.*page\.h5.*(HTML|web page)"):
        api.add_studies([tmp_path / "page.h5", good])
    assert list(api.list_studies().index) == ["my_study"]


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_an_impossible_value_is_named(value):
    study = synthetic.study(synthetic.profiles())
    counts = study.source.toarray()
    counts[200, 9] = value
    with pytest.raises(InputError, match=r"cell200 .* gene9"):
        api.add_studies(replace(study, source=counts))
    assert api.list_studies().empty


def test_the_models_labels_do_not_become_the_authors_through_an_export(tmp_path):
    study = synthetic.study(synthetic.profiles())
    api.add_studies(replace(study, obs=study.obs.assign(label=study.obs["label"].where(np.arange(320) >= 80))))
    Corpus(open_store()).set_labels("study", study.obs[["label"]])
    again = api.add_studies(api.export_cells(tmp_path / "out.h5ad"), store=tmp_path / "other")
    assert again.loc["out", ["cells", "labelled"]].tolist() == [320, 240]


def test_a_file_four_times_the_memory_used_goes_in(tmp_path, monkeypatch):
    study = synthetic.study(synthetic.profiles(genes=3000), cells=100, depth=20_000)
    rows = np.random.default_rng(0).integers(len(study), size=6000)
    large = replace(study, source=study.source[rows], obs=study.obs.iloc[rows].set_axis(np.arange(6000).astype(str)))
    path = save(tmp_path / "large.h5ad", large)
    api.add_studies(save(tmp_path / "warm-up.h5ad", study))
    monkeypatch.setattr("cellfrac.storage.dataset.BLOCK_VALUES", 300_000)
    monkeypatch.setattr("cellfrac.storage.read.BLOCK_VALUES", 300_000)
    monkeypatch.setattr("cellfrac.storage.read.HELD_VALUES", 300_000)
    monkeypatch.setattr(draft, "ENTRIES_IN_A_WRITE", 2**19)
    tracemalloc.start()
    api.add_studies(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4 * peak < path.stat().st_size
    assert Corpus(open_store()).study("large").rows().sum(dtype=float) == large.source.sum(dtype=float)


def test_the_commands(tmp_path):
    def run(line, code=0):
        result = CliRunner().invoke(app, ["corpus", *line.split()], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return " ".join(result.stdout.split())

    assert "empty" in run("list")
    run(f"add {save(tmp_path / 'a.h5ad', synthetic.study(synthetic.profiles()))} --tissue liver --origin cell-line")
    assert "a 320 320 320 4 600 umi human liver cell line unreviewed 80" in run("list --type type1")
    assert "type3 author 80 80 2" in run("show a")
    snapshot = run("snapshots --take").split()[-4]
    run("exclude a --reason mislabelled")
    assert "No cells: tissue liver" in run("list --tissue liver")
    run("approve a")
    run(f"export --approved --type type2 -o {tmp_path}/out.h5ad")
    assert anndata.read_h5ad(tmp_path / "out.h5ad").shape == (80, 600)
    assert snapshot in run("remove a")
    assert "sound" in run("verify")
    next(tmp_path.rglob("genes.json")).unlink()
    run("verify --quick", code=1)
    assert "no snapshots" in run(f"snapshots --drop {snapshot}")
