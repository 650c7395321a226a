from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellfrac.api import explain as module
from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.explain import explain
from cellfrac.errors import InputError, LimitError
from tests import synthetic
from tests.starter_cells import BLOOD, starter_profiles

PROFILES = starter_profiles(BLOOD)
CELLS = synthetic.study(PROFILES, cells=10)


def test_attributions_add_up_to_the_share_that_deconvolve_reports():
    mixtures, _ = synthetic.mixtures(PROFILES, samples=3)
    found = explain(mixtures, types="B,monocyte")
    shares = deconvolve(mixtures, types="B,monocyte").rna_fractions
    expected = [shares.loc[pair] for pair in found.attributions.index]
    assert len(expected) == 6
    assert (found.attributions.sum(axis=1) + found.outputs["baseline"]).to_numpy() == pytest.approx(expected, abs=1e-3)


def test_each_group_gets_its_own_type_and_only_expressed_genes_count():
    found = explain(CELLS, groupby="Label", per_group=4)
    assert set(found.means.index) >= {(name, name) for name in BLOOD}
    assert (found.outputs.groupby(["group", "cell_type"]).size() == 4).all()
    counts = pd.DataFrame(CELLS.rows().toarray(), CELLS.obs.index, CELLS.genes)
    silent = counts.loc[found.attributions.index.get_level_values("sample"), found.attributions.columns] == 0
    assert not found.attributions.to_numpy()[silent].any()


def test_groups_may_be_paired_with_types_and_an_empty_row_is_left_out():
    values = CELLS.rows().toarray()
    values[0] = 0
    found = explain(replace(CELLS, source=values), groupby=CELLS.obs["label"][::-1], types="B=lymphocyte, NK=B")
    assert found.outputs.groupby(["group", "cell_type"]).size().to_dict() == {("B", "lymphocyte"): 9, ("NK", "B"): 10}
    assert any("cell0" in note and "failed" in note for note in found.notes)


def test_mistakes_and_too_much_are_refused(monkeypatch):
    for options, message in [
        ({"groupby": "leiden"}, "label, donor"),
        ({"types": "hepatocyte"}, "No type falls under"),
        ({"groupby": "label", "types": {"T": "B"}}, "no group 'T'"),
    ]:
        with pytest.raises(InputError, match=message):
            explain(CELLS, **options)
    monkeypatch.setattr(module, "MAX_ATTRIBUTIONS", 10_000)
    with pytest.raises(LimitError, match="--groupby"):
        explain(CELLS)


def test_every_attribution_goes_to_an_h5ad(tmp_path):
    import anndata

    found = explain(CELLS, types="B")
    found.write(tmp_path / "all.h5ad")
    stored = anndata.read_h5ad(tmp_path / "all.h5ad")
    assert np.array_equal(stored.X, found.attributions)
    assert list(stored.obs["sample"]) == list(CELLS.obs.index)


@pytest.mark.parametrize("dropout", [False, True])
def test_beta_cells_are_told_by_their_known_markers(shared, dropout):
    found = explain(
        shared / "data/cells/pancreas_baron2016.h5ad", groupby="cell_type", types="beta=beta cell", dropout=dropout
    )
    assert len({"INS", "IAPP", "HADH", "ADCYAP1", "MAFA", "SLC30A8"} & set(found.top_genes(15)["gene"])) >= 3


def test_the_command_finds_the_markers_of_b_cells_and_monocytes(shared, command, tmp_path):
    words = ["--groupby", "broad_type", "--types", "B=B,Monocyte=monocyte", "--top", 20]
    done = command("explain", shared / "data/cells/pbmc_10x3k2016.h5ad", *words, "-o", tmp_path / "genes.csv")
    genes = pd.read_csv(tmp_path / "genes.csv").groupby("group")["gene"].agg(set)
    assert {"CD79A", "MS4A1"} <= genes["B"]
    assert len({"FCN1", "S100A8", "S100A9", "LYZ", "CD14", "LST1"} & genes["Monocyte"]) >= 2
    assert "CD79A" in done.stdout
