import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from cellfrac.api.corpus import add_studies
from cellfrac.api.curation import export_labels, import_labels, transfer_labels
from cellfrac.api.preprocess import preprocess, save_qc_page
from cellfrac.cli.main import app
from cellfrac.errors import InputError
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import open_store
from tests import synthetic

TRUTH = synthetic.profiles(types=5)
NEW = synthetic.study(TRUTH, "new", cells=40, platform_sd=0.2, seed=3)


def hidden(study):
    return replace(study, obs=study.obs[["donor"]].assign(label=None))


def cells_of(store, name="new"):
    return Corpus(open_store(store)).study(name).obs


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Two studies know four types. `new` has a fifth, and no label but an author's odd one on its first cell."""
    store = tmp_path_factory.mktemp("labelled")
    teachers = [synthetic.study(TRUTH.iloc[:, :4], f"s{seed}", cells=50, platform_sd=0.2, seed=seed) for seed in (1, 2)]
    new = hidden(NEW)
    new.obs.loc["cell0", "label"] = "odd"
    add_studies([*teachers, new], store=store)
    assert transfer_labels(store=store).to_dict("index") == {
        "new": {"outcome": "transferred", "labelled": 159, "unlabelled": 40}
    }
    return store


@pytest.fixture
def store(labelled, tmp_path):
    return shutil.copytree(labelled, tmp_path / "store")


def test_known_types_are_labelled_as_the_models_and_a_new_one_is_not(store):
    cells = cells_of(store).loc[NEW.obs.index]
    assert cells.loc["cell0", ["label", "label_source"]].tolist() == ["odd", "author"]
    assert cells["label"][1:160].tolist() == NEW.obs["label"][1:160].tolist()
    assert set(cells["label_source"][1:160]) == {"model"}
    assert cells["label_confidence"][1:160].between(0.5, 1).all()
    assert cells["label"][160:].isna().all()


def test_clusters_have_their_types_markers(store):
    clusters = export_labels("new", clusters=True, store=store)
    assert clusters["cells"].sum() == 199
    for label, markers in clusters[["label", "markers"]].to_numpy():
        blocks = {int(gene.removeprefix("gene")) // 40 for gene in markers.split(", ")}
        assert blocks == {int(label[-1]) if label else 4}


def test_transfer_is_redone_only_when_its_inputs_change(store):
    corpus = Corpus(open_store(store))
    snapshot = corpus.snapshot()
    assert transfer_labels(store=store)["outcome"].tolist() == ["unchanged"]
    assert corpus.snapshot() == snapshot
    for name in ("s1", "s2"):
        corpus.set_status(name, "excluded")
    import_labels("new", pd.DataFrame({"cell": ["cell0"], "label": ["unknown"]}), store=store)
    assert transfer_labels(store=store).loc["new"].tolist() == ["skipped", 0, 199]


def test_a_curator_corrects_cells_and_takes_it_back(store, tmp_path):
    def run(*words):
        done = CliRunner().invoke(app, ["corpus", *map(str, words), "--store", str(store)], catch_exceptions=False)
        return done.output

    path = tmp_path / "labels.csv"
    run("export-labels", "new", "-o", path)
    assert "labels of 0 cells" in run("import-labels", "new", path)
    table = pd.read_csv(path, index_col=0)
    table.loc[["cell0", "cell50", "cell199"], "label"] = "=mine"
    table.rename(columns=str.title).to_csv(path, sep=";")
    assert "labels of 3 cells" in run("import-labels", "new", path)
    cells = cells_of(store)
    assert sorted(cells.index[cells["label_source"] == "curator"]) == ["cell0", "cell199", "cell50"]
    assert cells.loc["cell0", ["label", "author_label"]].tolist() == ["=mine", "odd"]

    table = export_labels("new", store=store)
    table.loc["cell0", "label"] = None
    assert import_labels("new", table, store=store).to_dict("index") == {"cell0": {"before": "=mine", "after": "odd"}}
    with pytest.raises(InputError, match="may hold corrections"):
        export_labels("new", output=path, store=store)


def test_a_curator_names_clusters_and_the_page_follows(store, tmp_path):
    preprocess(store=store, studies="new")
    clusters = export_labels("new", clusters=True, store=store)
    changed = import_labels("new", clusters.replace({"label": {"": " the\u00a0fifth"}}), store=store)
    assert sorted(changed.index) == sorted(NEW.obs.index[160:])
    assert "the fifth" in save_qc_page("new", output=tmp_path / "new.html", store=store).read_text()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"cell": ["cell1", "nobody"], "label": ["x", "x"]}, "no cell 'nobody'"),
        ({"cell": ["cell1", "cell1"], "label": ["x", "y"]}, "two labels"),
        ({"cell": ["cell1"], "label": [""]}, "erased"),
        ({"cell": ["cell1"], "type": ["x"]}, "The table has: cell, type"),
        ({"cell": ["cell1"], "label": ["x"], "study": ["s1"]}, "exported from s1"),
        ({"cluster": ["c0_00000"], "label": ["x"]}, "labelled again"),
    ],
)
def test_bad_corrections_change_nothing(store, table, message):
    before = cells_of(store)
    with pytest.raises(InputError, match=message):
        import_labels("new", pd.DataFrame(table), store=store)
    pd.testing.assert_frame_equal(cells_of(store), before)


def test_cells_beyond_the_sample_follow_their_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr("cellfrac.model.label_transfer.SAMPLED_CELLS", 100)
    add_studies([synthetic.study(TRUTH, "known", cells=40), hidden(NEW)], store=tmp_path)
    transfer_labels(store=tmp_path)
    assert cells_of(tmp_path)["label"][NEW.obs.index].tolist() == NEW.obs["label"].tolist()


def test_real_blood_is_labelled_and_real_brain_is_not(shared, tmp_path):
    def read(name, key):
        return read_dataset(shared / f"data/cells/{name}.h5ad", kind="cells", label_key=key)

    known, blood = read("pbmc_10x4k2017", "broad_type"), read("pbmc_10x3k2016", "broad_type")
    add_studies([known, hidden(blood), hidden(read("brain_darmanis2015", "cell_type"))], store=tmp_path)
    done = transfer_labels(store=tmp_path, studies=[blood.name, "brain_darmanis2015"])
    assert done.loc["brain_darmanis2015", "labelled"] == 0
    truth = blood.obs["label"].dropna().astype(str)
    assert np.mean(cells_of(tmp_path, blood.name)["label"][truth.index].astype(str) == truth) > 0.85
