"""However a table is saved, `deconvolve` gives the same answer."""

import json

import numpy as np
import pandas as pd
import pytest

from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.reference import load_reference
from cellfrac.storage import gene_table
from cellfrac.storage.read import read_dataset

TYPES = ["B", "CD4 T", "CD8 T", "NK", "Monocyte", "DC"]


@pytest.fixture(scope="module")
def case(shared):
    return shared / "benchmark/blood_finotello"


@pytest.fixture(scope="module")
def studies(case):
    return [case / path for path in json.loads((case / "case.json").read_text())["reference"]]


@pytest.fixture(scope="module")
def reference(studies):
    return load_reference(studies, label_key="broad_type")


@pytest.fixture(scope="module")
def table(case):
    return pd.read_csv(case / "mixtures.tsv.gz", sep="\t", index_col=0)


@pytest.fixture(scope="module")
def expected(case, reference):
    return deconvolve(case / "mixtures.tsv.gz", reference=reference).fractions


def with_ensembl_ids(table):
    ids = {
        symbol: f"ENSG{numbers[0]:011}.5"
        for symbol, numbers in zip(
            *(gene_table.column("human", name).to_pylist() for name in ("symbol", "ensembl")), strict=True
        )
        if numbers
    }
    current = pd.DataFrame(read_dataset(table).rows().T, read_dataset(table).genes, table.columns)
    return current[current.index.isin(ids)].rename(ids)


SAVES = {
    "transposed": lambda table, path: table.T.to_csv(path),
    "shuffled": lambda table, path: table.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(path),
    "logged": lambda table, path: np.log2(table + 1).round(4).to_csv(path),
    "lower-cased": lambda table, path: table.rename(str.lower).to_csv(path),
    "ensembl": lambda table, path: with_ensembl_ids(table).to_csv(path),
    "table.xlsx": lambda table, path: table.to_excel(path),
    "decimal commas": lambda table, path: table.to_csv(path, sep=";", decimal=","),
    "title": lambda table, path: path.write_text("Table S2. PBMC, in TPM\n" + table.to_csv()),
}


@pytest.mark.parametrize("form", SAVES)
def test_the_form_of_a_table_does_not_change_its_fractions(tmp_path, table, reference, expected, form):
    SAVES[form](table, tmp_path / form)
    found = deconvolve(tmp_path / form, reference=reference).fractions
    difference = (found.loc[expected.index] - expected).abs().to_numpy().max()
    assert difference < 0.005


def rmse(one, other):
    one, other = (table[other.columns].div(table[other.columns].sum(axis=1), axis=0) for table in (one, other))
    return np.sqrt(((one - other) ** 2).to_numpy().mean())


def test_counts_give_the_fractions_of_tpm(shared, reference, expected):
    found = deconvolve(shared / "data/cohorts/finotello2019/counts.tsv.gz", reference=reference).fractions
    assert rmse(found, expected[TYPES]) < 0.03


def test_the_blood_studies_join_on_their_own_labels(case, studies, expected):
    truth = pd.read_csv(case / "truth.tsv", sep="\t", index_col=0)
    own = deconvolve(case / "mixtures.tsv.gz", reference=studies, label_key="cell_type", types=TYPES).fractions
    assert rmse(own, truth) < rmse(expected, truth) + 0.015


def test_bad_samples_keep_their_rows_and_the_rest_are_solved(table, reference, expected):
    table = table.copy()
    table.iloc[:, 0], table.loc["ACTB", table.columns[1]], table.loc["LYZ", table.columns[2]] = 0, np.inf, -1
    result = deconvolve(table, reference=reference)
    assert list(result.samples["status"] == "failed") == [True] * 3 + [False] * 6
    assert "ACTB" in result.samples["reason"].iloc[1]
    assert np.abs(result.fractions - expected).to_numpy()[3:].max() < 0.02


def test_absent_genes_are_not_taken_for_zeros(table, reference, expected):
    found = deconvolve(table.sample(frac=0.95, random_state=0), reference=reference).fractions
    assert rmse(found, expected[TYPES]) < 0.02
