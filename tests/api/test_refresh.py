"""Refreshes against every archive on loopback."""

import gzip
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from cellfrac.api import corpus as corpus_api
from cellfrac.api import refresh as api
from cellfrac.cli.main import app
from cellfrac.errors import CellfracError, InputError
from cellfrac.storage.archives.entry import Filters
from cellfrac.storage.archives.http import SERVICES
from cellfrac.storage.corpus import Corpus, Query
from cellfrac.storage.store import open_store
from tests import synthetic
from tests.loopback import ERROR_PAGE, Reply, standing_in
from tests.mock_archives import PRIMARY_CELLS, STORED, TISCH_ID, MockArchives, h5ad

STORE_ONLY = {"preprocess": False, "transfer": False}


@pytest.fixture(scope="module")
def served(shared):
    with standing_in() as site:
        yield MockArchives(site, shared)


@pytest.fixture
def archives(served, monkeypatch):
    monkeypatch.setattr(served.site, "routes", dict(served.site.routes))
    served.site.requests.clear()
    served.site.faults.clear()
    return served


@pytest.fixture(scope="module")
def filled(served, tmp_path_factory):
    corpus = Corpus(open_store(tmp_path_factory.mktemp("store")))
    served.site.requests.clear()
    served.misbehave()
    done = api.refresh(sources="all", store=corpus.store, **STORE_ONLY)
    assert not any(served.site.faults.values())
    return corpus, done, served.downloads()


def assert_same_cells(stored, truth, ids=None, scaled=False):
    rows = stored.obs.index.get_indexer(truth.obs_names if ids is None else ids)
    assert (len(stored), rows.min()) == (len(truth), 0)
    expected = truth.to_df()
    expected = expected.div(expected.sum(axis=1) / 1e4, axis=0) if scaled else expected
    found = pd.DataFrame(stored.rows()[rows].toarray(), columns=stored.genes)
    genes = stored.genes.intersection(truth.var_names)
    # A few genes gain the counts of their old names.
    assert np.isclose(found[genes], expected[genes], rtol=1e-4).all(axis=0).mean() > 0.99
    labels = stored.obs["label"].iloc[rows].astype(object).to_numpy()
    assert (labels == truth.obs["cell_type"].to_numpy())[pd.notna(labels)].all()
    assert pd.notna(labels).mean() > 0.99


def test_a_refresh_fills_the_store_through_every_kind_of_fault(filled):
    corpus, done, downloads = filled
    assert set(corpus.records()) == STORED
    assert (done.failures, done.snapshot) == ((), corpus.snapshot())
    reasons = done.studies["reason"]
    assert "cut short" in reasons["cellxgene-corrupt"]
    assert "bulk" in reasons["geo-GSE130970"]
    copies = {
        "geo-GSE164378": "cellxgene-hao",
        "biostudies-E-MTAB-5061": "atlas-E-MTAB-5061",
        "geo-GSE96584": "geo-GSE96583",
    }
    assert {copy: reasons[copy] for copy in copies} == {
        copy: f"The same study as {one}." for copy, one in copies.items()
    }
    assert not [
        path for path in downloads if path.endswith((".bam", "RAW.tar", "copies.h5ad", "slide.h5ad", "fish.h5ad"))
    ]
    assert corpus_api.verify_corpus(store=corpus.store) == []
    assert corpus.store.names("corpus/downloads") == []


@pytest.mark.parametrize("name", sorted(STORED - {"geo-GSE118767", "geo-GSE127471", "geo-GSE96583"}))
def test_counts_and_labels_arrive(filled, served, name):
    assert_same_cells(filled[0].study(name), served.truth[name])


def test_samples_of_a_series_are_joined_with_their_labels_and_facts(filled, served):
    stored = filled[0].study("geo-GSE96583")
    lists = (path for path in sorted(served.files) if "/samples/" in path and "barcodes" in path)
    ids = [
        f"{path.rsplit('/', 1)[1][:12]}_{barcode}"
        for path in lists
        for barcode in gzip.decompress(served.site.routes[path]).decode().split()
    ]
    assert_same_cells(stored, served.truth["geo-GSE96583"], ids)
    assert [set(one.obs["donor"]) for one in filled[0].select(Query(disease="lupus", tissue="blood"))] == [
        {"GSM2560248_A"}
    ]


def test_cells_that_are_not_primary_do_not_count(filled):
    assert filled[0].record("cellxgene-hao").qc["failed"]["not primary"] == 300 - PRIMARY_CELLS


def test_a_second_refresh_downloads_and_changes_nothing(filled, archives):
    corpus, first, _ = filled
    position = corpus.catalog.latest().position
    second = api.refresh(sources="all", store=corpus.store, **STORE_ONLY)
    assert (archives.downloads(), second.snapshot, corpus.catalog.latest().position) == ([], first.snapshot, position)


def test_tisch_is_stored_on_the_linear_scale_on_s3(archives, s3_url, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLFRAC_DOWNLOADS", str(tmp_path))
    plan = api.find_new("tisch", Filters.of(accession=TISCH_ID), store=s3_url)
    done = [api.take_in(pickle.loads(pickle.dumps(job)), store=s3_url) for job in plan.jobs]
    snapshot = api.finish(plan, done, store=s3_url, **STORE_ONLY).snapshot
    stored = Corpus(open_store(s3_url)).study(f"tisch-{TISCH_ID}", snapshot=snapshot)
    assert (stored.units in ("cpm", "tpm"), stored.info["origin"]) == (True, "cancer")
    assert_same_cells(stored, archives.truth[stored.name], scaled=True)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"organism": "mouse"}, {"ucsc-aging-brain"}),
        ({"tissue": ["pancreas", "Lung"], "since": "2019"}, {"hca-zilionis", "geo-GSE118767"}),
        ({"until": "2018"}, {"atlas-E-MTAB-5061"}),
        ({"max_gb": 0.001, "min_cells": 1000, "organism": "mouse"}, {"ucsc-aging-brain"}),
        ({"max_gb": 0.0001, "organism": "mouse"}, set()),
        ({"max_cells": 1000, "organism": "mouse"}, set()),
        ({"accession": "gse164378"}, {"cellxgene-hao"}),
        ({"limit": 1}, {"cellxgene-corrupt"}),
    ],
)
def test_filters(archives, filters, expected):
    found = api.index_archives(sources="all", **filters).studies
    assert set(found.index[found["outcome"] == "new"]) == expected


def test_a_dry_run_shows_sizes_and_touches_nothing(archives, tmp_path):
    size = len(archives.site.routes["/hca/bucket/cells"])
    for command in ("index", "refresh"):
        shown = CliRunner().invoke(app, ["corpus", command, "--source", "hca", "--dry-run"]).stdout
        assert f"would fetch 1: {size / 1e9:.3f} GB" in shown
        assert "hca-zilionis" in shown
    assert (archives.downloads(), list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize("command", ["index", "refresh"])
def test_the_table_of_studies_is_not_written_over_a_matrix(command, tmp_path):
    matrix = tmp_path / "cells.h5ad"
    matrix.write_bytes(b"precious")
    ran = CliRunner().invoke(app, ["corpus", command, "--source", str(tmp_path), "-o", str(matrix)])
    assert (type(ran.exception), matrix.read_bytes()) == (InputError, b"precious")


def test_a_listing_whose_pages_go_round_is_a_failure(archives):
    page = {"hits": [], "pagination": {"next": f"{archives.site.url}/hca/index/projects?search_after=1"}}
    archives.site.faults["/hca/index/projects"] = [Reply(page)] * 5
    assert "go round" in api.index_archives(sources="hca").failures[0]


def test_what_cannot_be_reached_is_reported_and_tried_again(archives):
    archives.site.faults["/ucsc/dataset.json"] = [Reply(b"", 500)] * 6
    archives.site.faults["/atlas/experiment/E-MTAB-5061/download/zip"] = [ERROR_PAGE] * 6
    options = {"sources": ["ucsc", "atlas", "biostudies"], "organism": "human", **STORE_ONLY}
    first = api.refresh(**options)
    with pytest.raises(CellfracError, match=r"(?s)ucsc: .* 500.*counts\.zip .* HTML"):
        first.raise_for_failures()
    assert list(corpus_api.list_studies().index) == ["biostudies-E-MTAB-9543"]
    second = api.refresh(**options)
    assert (second.failures, second.studies.loc["atlas-E-MTAB-5061", "outcome"]) == ((), "added")


def test_a_killed_refresh_leaves_a_sound_store_and_the_rerun_ends_the_same(filled, archives):
    line = [
        sys.executable,
        "-m",
        "cellfrac",
        "corpus",
        "refresh",
        "--source",
        "all",
        "--no-preprocess",
        "--no-transfer",
    ]
    folder = Path(open_store().url("corpus"))
    # While a study is being written, just after one is entered, and during a download.
    for pattern in ("studies/*/*/cells.parquet", "studies/atlas*/*/matrix/__commits/*", "downloads/geo-GSE118767/*/*"):
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None and not any(folder.glob(pattern)):
                time.sleep(0.01)
            child.kill()
        assert child.returncode == -9
        assert corpus_api.verify_corpus() == []
    assert api.refresh(sources="all", **STORE_ONLY).snapshot == filled[1].snapshot
    assert open_store().names("corpus/downloads") == []


def save(path, seed):
    study = synthetic.study(synthetic.profiles(), seed=seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(h5ad(anndata.AnnData(study.source, study.obs, pd.DataFrame(index=study.genes))))


def test_a_folder_gives_only_what_is_new_or_changed(tmp_path):
    def outcomes(**options):
        return api.refresh(sources=folder, **STORE_ONLY, **options).studies["outcome"].to_dict()

    folder = tmp_path / "incoming"
    for path, seed in {"a.h5ad": 0, "b/cells.h5ad": 1, "copy.h5ad": 0}.items():
        save(folder / path, seed)
    (folder / "page.h5").write_bytes(ERROR_PAGE)
    assert outcomes() == {"a": "added", "b": "added", "copy": "duplicate", "page": "set aside"}
    save(folder / "a.h5ad", 2)
    save(folder / "page.h5", 3)
    corpus_api.remove_studies("b")
    assert outcomes() == {"a": "replaced", "b": "removed", "copy": "duplicate", "page": "added"}
    (folder / "a.h5ad").write_bytes(b"\x89HDF\r\n\x1a\n and no more")
    assert outcomes(retry=True, accession=["a", "b"]) == {"a": "set aside", "b": "added"}
    assert list(corpus_api.list_studies().index) == ["a", "b", "page"]
    with pytest.raises(InputError, match="neither a folder nor an archive"):
        api.refresh(sources="goe")


def test_two_refreshes_at_once_fetch_each_file_once(archives):
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: api.refresh(sources=["atlas", "hca"], **STORE_ONLY), range(2)))
    assert both[0].snapshot == both[1].snapshot
    assert len(archives.downloads()) == len(set(archives.downloads())) == 3
    assert list(corpus_api.list_studies().index) == ["atlas-E-MTAB-5061", "hca-zilionis"]


def test_a_refresh_embeds_and_labels_before_its_snapshot(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("cellfrac.api.preprocess.preprocess", lambda **_: calls.append("preprocess"))
    correction = pd.DataFrame({"label": "late"}, ["cell0"])
    monkeypatch.setattr(
        "cellfrac.api.curation.transfer_labels", lambda store, **_: Corpus(store).set_labels("a", correction, "curator")
    )
    save(tmp_path / "incoming" / "a.h5ad", 0)
    snapshot = api.refresh(sources=tmp_path / "incoming").snapshot
    assert (calls, Corpus(open_store()).record("a", snapshot=snapshot).labels["late"]) == (["preprocess"], 1)


@pytest.mark.live
@pytest.mark.skipif(os.environ.get("CELLFRAC_LIVE_TESTS") != "1", reason="set CELLFRAC_LIVE_TESTS=1 to use the network")
@pytest.mark.parametrize(
    ("source", "filters"),
    [
        ("cellxgene", {"tissue": "blood", "max_cells": 5000}),
        ("atlas", {"accession": "E-MTAB-5061"}),
        ("ucsc", {"accession": "adultPancreas"}),
        ("hca", {"max_gb": 0.2}),
        ("geo", {"accession": "GSE84133"}),
        ("biostudies", {"max_gb": 0.2}),
        ("tisch", {"accession": "PAAD_GSE154778"}),
    ],
)
def test_the_live_archive_yields_a_study(source, filters, monkeypatch):
    for service in SERVICES:
        monkeypatch.delenv(f"CELLFRAC_{service.upper()}_URL", raising=False)
    done = api.refresh(sources=source, limit=3, **filters, **STORE_ONLY)
    done.raise_for_failures()
    assert "added" in set(done.studies["outcome"]), done.studies.to_string()
