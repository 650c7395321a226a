import json

import numpy as np
import pandas as pd
import pytest

from cellfrac.errors import InputError
from cellfrac.storage import genes
from cellfrac.storage.read import read_dataset
from cellfrac.storage.units import molecule_factors
from tests.storage import cohort


def made(name):
    reads, umis = cohort.reads(), cohort.sequenced(cohort.molecules(), 4e6)
    return {
        "counts": reads,
        "umi": umis,
        "tpm": cohort.tpm(),
        "rpkm": (reads / reads.sum() * 1e9).div(genes.lengths(reads.index, "human"), axis=0),
        "cpm": reads / reads.sum() * 1e6,
        "3' cpm": umis / umis.sum() * 1e6,
        "array": cohort.tpm() + np.random.default_rng(0).normal(80, 8, reads.shape),
    }[name]


UNITS = {"counts": "counts", "umi": "umi", "tpm": "tpm", "rpkm": "tpm", "cpm": "cpm", "3' cpm": "tpm", "array": "array"}


@pytest.mark.parametrize("samples", [1, 6])
@pytest.mark.parametrize("name", UNITS)
def test_linear_units_are_found_and_values_kept(name, samples):
    table = made(name).iloc[:, :samples]
    dataset = read_dataset(table)
    assert dataset.units == UNITS[name]
    assert len(dataset.notes) == 1
    cohort.assert_holds(dataset, table)


@pytest.mark.parametrize("samples", [1, 6])
@pytest.mark.parametrize(
    ("name", "log"),
    [
        *((name, lambda x: np.log2(x + 1)) for name in ("counts", "umi", "tpm", "rpkm", "cpm")),
        *((name, np.log1p) for name in ("counts", "tpm", "cpm")),
        ("tpm", lambda x: np.log10(x + 1)),
        ("tpm", lambda x: np.log2(x + 0.001)),
        ("array", np.log2),
    ],
)
def test_logs_are_undone(name, log, samples):
    table = made(name).iloc[:, :samples]
    dataset = read_dataset(log(table))
    assert dataset.units == UNITS[name]
    assert "undid" in dataset.notes[0]
    cohort.assert_holds(dataset, table, rtol=1e-4)


@pytest.mark.parametrize("name", ["counts", "cpm", "tpm"])
@pytest.mark.parametrize("decimals", [2, 4])
def test_rounding_does_not_hide_the_units(name, decimals):
    assert read_dataset(made(name).round(decimals)).units == name
    assert read_dataset(np.log2(made(name) + 1).round(decimals)).units == name


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("units", [None, "tpm"])
def test_z_scores_are_refused_by_name(axis, units):
    logged = np.log2(cohort.tpm() + 1)
    scores = logged.sub(logged.mean(axis=axis), axis=1 - axis).div(logged.std(axis=axis), axis=1 - axis)
    for table in (scores, scores.iloc[:, :1]):
        with pytest.raises(InputError, match="z-scores"):
            read_dataset(table, units=units)


@pytest.mark.parametrize("log", [lambda x: x, lambda x: np.log2(x + 1)])
def test_bad_samples_stay_and_do_not_sway_the_rest(log):
    table = log(cohort.tpm())
    table.iloc[:, 0], table.iloc[5, 1], table.iloc[7, 2] = 0, np.nan, -3
    values = cohort.as_table(read_dataset(table))
    assert not values.iloc[:, 0].any()
    assert np.isnan(values.iloc[5, 1])
    assert values.iloc[7, 2] < 0
    np.testing.assert_allclose(values.iloc[:, 3:], cohort.tpm().iloc[:, 3:], rtol=1e-4, atol=1e-4)


def test_voom_values_without_weak_genes_are_cpm():
    counts = cohort.reads().loc[lambda table: table.mean(axis=1) > 30]
    assert read_dataset(np.log2((counts + 0.5) / counts.sum() * 1e6)).units == "cpm"


@pytest.mark.parametrize("log", [np.log1p, lambda x: np.log2(x + 1)])
def test_rounding_of_logs_is_not_taken_for_counts(shared, log):
    for case in ("blood_finotello", "blood_newman2019"):
        table = pd.read_csv(shared / "benchmark" / case / "mixtures.tsv.gz", sep="\t", index_col=0).iloc[:, :2]
        dataset = read_dataset(log(table).round(3))
        assert dataset.units == "tpm"
        np.testing.assert_allclose(dataset.rows().sum(1), table.sum(), rtol=0.01)


def test_a_table_half_logged_is_refused():
    table = cohort.tpm()
    table.iloc[:, :3] = np.log2(table.iloc[:, :3] + 1)
    with pytest.raises(InputError, match="logged and others not"):
        read_dataset(table)


@pytest.mark.parametrize(("stated", "units"), [("FPKM", "tpm"), ("rpkm", "tpm"), ("umi", "umi"), ("auto", "counts")])
def test_stated_units_win(stated, units):
    assert read_dataset(cohort.reads(), units=stated).units == units


@pytest.mark.parametrize("stated", ["log2", "log2-tpm", "log2(TPM+1)"])
def test_a_stated_log_is_undone_in_a_table_too_small_to_show_it(stated):
    table = pd.DataFrame({"a": [0, 3.2, 250.5], "b": [9.5, 0, 7.7]}, ["ACTB", "LYZ", "CD3E"])
    cohort.assert_holds(read_dataset(np.log2(table + 1), units=stated), table)


@pytest.mark.parametrize(("stated", "cause"), [("furlongs", "Unknown units"), ("log2", "values up to")])
def test_impossible_units_are_refused(stated, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(cohort.reads(), units=stated)


def test_a_small_signature_is_taken_as_it_is():
    table = pd.DataFrame(np.arange(18).reshape(6, 3) / 2 + 0.1, [f"g{at}" for at in range(6)], ["B", "T", "NK"])
    dataset = read_dataset(table)
    assert dataset.kind == "bulk"
    cohort.assert_holds(dataset, table)


def test_only_read_counts_are_divided_by_length():
    names = cohort.tpm().index
    for units in ("umi", "tpm", "array"):
        assert (molecule_factors(names, "human", units) == 1).all()
    molecules = cohort.reads().mul(molecule_factors(names, "human", "counts"), axis=0)
    long_enough = genes.lengths(names, "human") > 300
    np.testing.assert_allclose((molecules / molecules.sum() * 1e6)[long_enough], cohort.tpm()[long_enough], rtol=0.02)


def test_units_of_every_benchmark_case(shared):
    for case in sorted(shared.glob("benchmark/*/case.json")):
        facts = json.loads(case.read_text())
        assert read_dataset(case.parent / facts["mixtures"]).units == facts["units"], case.parent.name


def test_units_of_every_cohort(shared):
    paths = sorted(shared.glob("data/cohorts/*/*.tsv.gz"))
    assert [read_dataset(path).units for path in paths] == ["counts"] * 5


def test_units_and_species_of_every_study(shared):
    for study in pd.read_csv(shared / "data/cells/SOURCES.tsv", sep="\t").itertuples():
        dataset = read_dataset(shared / "data/cells" / study.file)
        full_length = "smart" in study.platform.lower()
        expected = "tpm" if study.values != "counts" else "counts" if full_length else "umi"
        assert (dataset.units, dataset.species, dataset.kind) == (expected, study.species, "cells"), study.file
        assert dataset.info["normalised"] == (study.values != "counts")
        assert dataset.info["platform"] == study.platform
