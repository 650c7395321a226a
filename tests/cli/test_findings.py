import anndata
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import cellfrac
from cellfrac.api.compare import compare
from cellfrac.cli.main import app
from cellfrac.errors import InputError
from cellfrac.storage.tables import read_table
from tests import synthetic


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def tables(tmp_path):
    shares = np.linspace(0.1, 0.8, 8)
    pd.DataFrame({"=HYPERLINK(1)": shares, "B": 1 - shares}, list("abcdefgh")).to_csv(tmp_path / "f.tsv", sep="\t")
    rows = "".join(f"{name};{'@sick' if row > 3 else 'control'};5,{row}\r\n" for row, name in enumerate("abcdefgh"))
    (tmp_path / "p.csv").write_text(f"Our cohort\r\n\r\nSample;Group;HbA1c\r\n{rows}")
    return tmp_path / "f.tsv", tmp_path / "p.csv"


def test_compare_writes_a_table_in_which_formulas_stay_text(tables, tmp_path):
    done = run("compare", *tables, "--by", "group", "-o", tmp_path / "out.tsv")
    assert "0.0286" in done.stdout
    assert "\n'=HYPERLINK(1)\t'@sick vs control\t" in (tmp_path / "out.tsv").read_text()
    assert read_table(tmp_path / "out.tsv").loc["B", "p_value"] == pytest.approx(2 / 70)


def test_reports_are_written_with_a_comparison_or_alone(tables, tmp_path):
    run("compare", *tables, "--by", "hba1c", "--report", tmp_path / "c.html")
    assert "B falls with HbA1c" in (tmp_path / "c.html").read_text()
    run("report", tables[0], "-o", tmp_path / "r.html")
    assert "B (55.0%)" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("name", ["f.tsv", "f.samples.tsv", "p.csv", "out.xlsx"])
def test_compare_keeps_its_inputs(tables, tmp_path, name):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=name):
        run("compare", *tables, "--by", "group", "-o", tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_expression_splits_the_counts_of_a_table(tmp_path):
    truth = synthetic.profiles(3)
    mixtures, shares = synthetic.mixtures(truth, 4)
    pd.DataFrame(mixtures.rows().T, truth.index, shares.index).to_csv(tmp_path / "bulk.csv")
    (1e4 * truth).to_csv(tmp_path / "profiles.csv")
    shares.to_csv(tmp_path / "known.csv")
    options = ["--fractions", tmp_path / "known.csv", "--counts", "--units", "umi", "-o", tmp_path / "e.h5ad"]
    run("expression", tmp_path / "bulk.csv", "-r", tmp_path / "profiles.csv", *options)
    data = anndata.read_h5ad(tmp_path / "e.h5ad")
    np.testing.assert_allclose(data.X.sum(1) / 1e6, shares.T.to_numpy().ravel(), atol=0.005)


def test_beta_cells_fall_with_hba1c(shared):
    cohort, cells = shared / "data/cohorts/fadista2014", shared / "data/cells/pancreas_baron2016.h5ad"
    result = cellfrac.deconvolve(cohort / "expression.tsv.gz", reference=cells, label_key="broad_type")
    beta = compare(result, cohort / "phenotype.tsv", by="hba1c", covariates="age,bmi,gender").table.loc["beta"]
    assert beta["q_value"] < 0.05
    assert beta["upper"] < 0


def test_the_cancer_region_of_a_slide_is_richest_in_cancer_cells(shared):
    slide = shared / "data/spatial/pdac_moncada2020"
    result = cellfrac.deconvolve(slide / "spots.h5ad", reference=slide / "reference.h5ad")
    rows = compare(result, slide / "spots.h5ad", by="region", baseline="cancer").contrasts
    cancer = rows[rows.index.str.startswith("Cancer") & ~rows["contrast"].str.startswith("unannotated")]
    assert len(cancer) == 2 * 3
    assert (cancer["mean"] < cancer["baseline_mean"]).all()
    assert (cancer["q_value"] < 0.05).all()
