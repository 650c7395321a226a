from dataclasses import replace

import numpy as np
import pytest

from cellfrac.api import corpus as api
from cellfrac.errors import InputError, NotFoundError
from cellfrac.storage.corpus import Corpus, Query
from cellfrac.storage.corpus.query import origin_of
from cellfrac.storage.store import open_store
from tests import synthetic


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    store = open_store(tmp_path_factory.mktemp("store"))
    truth = synthetic.profiles().set_axis(["CD4 T cell", "CD8+ T cells", "B", "monocyte"], axis=1)
    blood, lung, mouse = (
        synthetic.study(truth, name, 10, seed=seed) for seed, name in enumerate(["blood", "lung", "m"])
    )
    lung.obs["tissue"] = np.resize(["lung", "lymph node"], 40)
    lung.obs["disease"] = np.resize(["lung adenocarcinoma", "normal"], 40)
    api.add_studies(blood, tissue="PBMC", disease="Healthy", store=store)
    api.add_studies([lung, replace(mouse, species="mouse")], store=store)
    api.approve_studies("lung", store=store)
    return Corpus(store)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (Query(tissue="Blood"), {"blood": 40}),
        (Query(tissue=["lymph node", "pbmc"]), {"blood": 40, "lung": 20}),
        (Query(type="T cell", species="Homo sapiens"), {"blood": 20, "lung": 20}),
        (Query(type="CL:0000236", study="M"), {"m": 10}),
        (Query(origin="cancer"), {"lung": 20}),
        (Query(disease="normal", type="monocytes"), {"blood": 10, "lung": 5}),
        (Query(tissue="lung", disease="normal"), {}),
        (Query(approved=True), {"lung": 40}),
    ],
)
def test_queries_choose_cells(corpus, query, expected):
    assert {study.name: len(study) for study in corpus.select(query)} == expected


def test_a_value_that_no_study_has_is_refused(corpus):
    with pytest.raises(NotFoundError, match=r"no tissue 'lng'\. It has: PBMC; lung; lymph node"):
        corpus.select(Query(tissue=["lung", "lng"]))
    with pytest.raises(InputError, match="primary, cancer, cell line"):
        Query(origin="organoid")


def test_selected_cells_cost_a_few_bytes_each(corpus):
    study = corpus.select()[0]
    arrays = [study.source.rows, study.obs.index, *(column.cat.codes.to_numpy() for _, column in study.obs.items())]
    assert sum(array.nbytes for array in arrays) <= 12 * len(study)


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("breast tumor (TNBC)", "cancer"),
        ("oligodendroglioma", "cancer"),
        ("5 lung adenocarcinoma cell lines", "cell line"),
        ("corneal stroma, glaucoma", "primary"),
        ("non-malignant liver, primary cell culture", "primary"),
    ],
)
def test_origin_follows_from_tissue_and_disease(text, origin):
    assert origin_of(text) == origin
