"""What must hold of the store, in a folder and on S3."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cellfrac.api import corpus as api
from cellfrac.errors import InputError, NotFoundError
from cellfrac.storage.corpus import Corpus, Query, catalog, draft, history
from cellfrac.storage.store import open_store
from tests import synthetic


@pytest.fixture(params=["folder", "s3"])
def corpus(request, tmp_path):
    return Corpus(open_store(request.getfixturevalue("s3_url") + "/store" if request.param == "s3" else tmp_path / "s"))


def study(name="a", seed=0, unlabelled=0, **columns):
    """120 cells of four types in random order; cell7 is empty."""
    made = synthetic.study(synthetic.profiles(), name, cells=30, seed=seed)
    order = np.random.default_rng(seed).permutation(len(made))
    counts = made.source.toarray()
    counts[7] = 0
    obs = made.obs.iloc[order].assign(**columns)
    obs["label"] = obs["label"].astype(object).where(np.arange(len(obs)) >= unlabelled)
    return replace(made, source=sparse.csr_matrix(counts[order]), obs=obs)


def add(corpus, dataset, **options):
    return api.add_studies(dataset, store=corpus.store, **options)["outcome"].iloc[0]


def frame(dataset):
    return pd.DataFrame(dataset.rows().toarray(), dataset.obs.index, dataset.genes)


def files(corpus):
    return corpus.store.fs.find(corpus.store.url("corpus"))


def test_cells_come_back_sorted_by_label_and_none_is_deleted(corpus, monkeypatch):
    monkeypatch.setattr("cellfrac.storage.dataset.BLOCK_VALUES", 600 * 17)
    monkeypatch.setattr(draft, "ENTRIES_IN_A_WRITE", 20_011)
    given = study(unlabelled=5)
    add(corpus, given)
    whole = corpus.study("a")
    assert frame(whole).equals(frame(given).loc[whole.obs.index].set_axis(whole.genes, axis=1))
    assert list(whole.obs.index[~whole.obs["passes_qc"]]) == ["cell7"]
    (chosen,) = pickle.loads(pickle.dumps(corpus.select()))
    assert list(chosen.obs["label"].dropna()) == sorted(given.obs["label"].drop("cell7").dropna())
    assert chosen.obs["label"].tail(5).isna().all()
    expected = frame(whole).to_numpy()[chosen.obs.index]
    for start, stop in [(0, 119), (3, 3), (5, 31), (118, 500)]:
        np.testing.assert_array_equal(chosen.rows(start, stop).toarray(), expected[start:stop])


def test_adding_twice_changes_nothing_and_shared_barcodes_keep_both(corpus):
    assert [add(corpus, study()), add(corpus, study("b", seed=1))] == ["added", "added"]
    before = files(corpus)
    assert [add(corpus, study()), add(corpus, study("renamed"))] == ["unchanged", "duplicate"]
    with pytest.raises(InputError, match="--replace"):
        add(corpus, study(seed=2))
    assert files(corpus) == before
    assert [len(one) for one in corpus.select()] == [119, 119]


def test_a_study_that_fails_midway_leaves_nothing(corpus, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(draft, "write_matrix", interrupted)
    with pytest.raises(KeyboardInterrupt):
        add(corpus, study())
    assert (corpus.records(), files(corpus)) == ({}, [])


def test_later_labels_never_overwrite_the_authors(corpus):
    given = study(unlabelled=10)
    add(corpus, given)
    ids = given.obs.index
    corpus.set_labels("a", pd.DataFrame({"label": "guess", "confidence": 0.75}, ids))
    corpus.set_labels("a", pd.DataFrame({"label": "fixed"}, ids[[0, 20]]), "curator")
    corpus.set_labels("a", pd.DataFrame({"label": ["fixed", None]}, ids[[21, 20]]), "curator")
    obs = corpus.study("a").obs.loc[ids]
    assert list(obs["label_source"].iloc[[0, 1, 20, 21]]) == ["curator", "model", "author", "curator"]
    assert list(obs["label"].iloc[[0, 1, 20, 21]]) == ["fixed", "guess", given.obs["label"].iloc[20], "fixed"]
    assert list(obs["author_label"].dropna()) == list(given.obs["label"].dropna())
    (chosen,) = corpus.select(Query(type="fixed"), full=True)
    np.testing.assert_array_equal(frame(chosen), frame(given).loc[chosen.obs.index])
    assert set(chosen.obs.index) == set(ids[[0, 21]])
    with pytest.raises(InputError, match="no cell 'stranger'"):
        corpus.set_labels("a", pd.DataFrame({"label": "x"}, ["stranger"]))


def test_a_snapshot_opens_the_same_after_every_kind_of_change(corpus):
    add(corpus, study(unlabelled=10))
    add(corpus, study("b", seed=1))
    ids = corpus.study("a").obs.index
    corpus.set_labels("a", pd.DataFrame({"label": "first guess"}, ids))
    name, before = corpus.snapshot(), [(one.obs, frame(one)) for one in corpus.select(full=True)]
    assert corpus.snapshot() == name
    corpus.set_labels("a", pd.DataFrame({"label": "second guess"}, ids))
    corpus.set_labels("a", pd.DataFrame({"label": "fixed"}, ids[:1]), "curator")
    assert add(corpus, study(seed=5), replace_existing=True) == "replaced"
    assert corpus.record("a").labels["fixed"] == 1
    api.exclude_studies("a", store=corpus.store)
    assert api.remove_studies("b", store=corpus.store) == [name]
    assert corpus.select() == []
    assert api.verify_corpus(store=corpus.store) == []
    for (obs, values), one in zip(before, Corpus(corpus.store).select(snapshot=name, full=True), strict=True):
        assert one.obs.equals(obs)
        assert frame(one).equals(values)


def test_purging_refuses_to_break_a_pinned_snapshot(corpus):
    add(corpus, study())
    name = corpus.snapshot(pin="model blood")
    for breaking in (lambda: corpus.history.remove(["a"], purge=True), lambda: corpus.history.drop([name])):
        with pytest.raises(InputError, match="pinned by model blood"):
            breaking()
    assert list(corpus.records()) == ["a"]
    api.remove_studies("a", purge=True, force=True, store=corpus.store)
    assert not [path for path in files(corpus) if "/log/" not in path]
    with pytest.raises(NotFoundError, match="no snapshot"):
        corpus.select(snapshot=name)


def test_writers_at_once_lose_nothing(corpus, monkeypatch):
    monkeypatch.setattr(catalog, "ENTRIES_BETWEEN_CHECKPOINTS", 4)
    add(corpus, study())

    def write(number):
        own = Corpus(corpus.store)
        own.set_labels("a", pd.DataFrame({"label": "fixed"}, [f"cell{number}"]), "curator")
        return add(own, study(f"s{number % 2}", seed=1 + number % 2))

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(write, range(3))) == ["added", "added", "unchanged"]
    reopened = Corpus(corpus.store)
    assert list(reopened.records()) == ["a", "s0", "s1"]
    assert reopened.record("a").labels["fixed"] == 3
    assert api.verify_corpus(store=corpus.store) == reopened.history.leftovers() == []


def test_a_writer_that_loses_the_race_tries_again(corpus):
    seen = []

    def decide(state):
        seen.append(state.position)
        if len(seen) == 1:
            Corpus(corpus.store).catalog.commit(lambda _: {"archive": {"theirs": {"n": 1}}})
        return {"archive": {"ours": {"n": 2}}}

    corpus.catalog.commit(decide)
    assert (seen, set(Corpus(corpus.store).catalog.latest().archive)) == ([0, 1], {"ours", "theirs"})


@pytest.mark.parametrize("part", ["cells.parquet", "a1.tdb", ".wrt"])
def test_verify_finds_damage(corpus, part):
    add(corpus, study())
    (path,) = (path for path in files(corpus) if path.endswith(part))
    content = bytearray(corpus.store.fs.cat_file(path))
    if content:
        content[len(content) // 2] ^= 0x10
        corpus.store.fs.pipe_file(path, bytes(content))
    else:
        corpus.store.fs.rm_file(path)
    (problem,) = api.verify_corpus(store=corpus.store)
    assert problem.startswith("a: ")


def test_unfinished_writes_are_swept_only_when_old(corpus, monkeypatch):
    add(corpus, study())
    corpus.store.write_bytes("corpus/studies/a/killed/cells.parquet", b"half")
    assert corpus.history.sweep() == []
    monkeypatch.setattr(history, "SECONDS_UNTIL_ABANDONED", -5)
    assert corpus.history.sweep() == ["corpus/studies/a/killed"]
    assert api.verify_corpus(store=corpus.store) == []


def test_export_joins_unlike_columns_and_tells_unmeasured_from_zero(corpus, tmp_path):
    first, second = study(note=np.nan, age=40), study("b", seed=1, note="treated", age="adult")
    second = replace(second, source=second.source[:, :99:-1], genes=second.genes[:99:-1])
    add(corpus, first)
    add(corpus, second)
    common = anndata.read_h5ad(api.export_cells(tmp_path / "shared.h5ad", store=corpus.store))
    assert common.shape == (238, 500)
    assert common.obs.loc[["a_cell3", "b_cell3"], "age"].tolist() == ["40", "adult"]
    assert common.obs["note"].value_counts().to_dict() == {"treated": 119}
    np.testing.assert_array_equal(common.to_df().loc["b_cell3"], frame(second).loc["cell3", common.var_names])
    every = anndata.read_h5ad(api.export_cells(tmp_path / "all.h5ad", genes="all", store=corpus.store))
    assert every.varm["measured"].sum().to_dict() == {"a": 600, "b": 500}
