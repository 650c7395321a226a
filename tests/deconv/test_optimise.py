import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.reference import load_reference
from cellfrac.compute.metrics import scores
from cellfrac.compute.self_projection import most_confident, reconcile
from cellfrac.deconv.optimise import optimise, optimised_reference
from cellfrac.deconv.reference_build import build_reference
from cellfrac.deconv.reference_files import read_reference, write_reference
from cellfrac.errors import InputError
from tests import synthetic

TRUTH = synthetic.profiles()


def studies(cells=100):
    return [synthetic.study(TRUTH, f"s{seed}", cells=cells, platform_sd=0.2, seed=seed) for seed in range(3)]


def true_types(reference):
    """The type whose markers each of the reference's cells has."""
    markers = reference.cells[:, :160].toarray().reshape(-1, 4, 40).sum(2)
    return TRUTH.columns[markers.argmax(1)]


def kept_types(reference):
    return reference.groups["type"].to_numpy()[reference.cell_groups]


@pytest.fixture(scope="module")
def optimised():
    """Type 3 is rare. One study has 20 mislabelled cells, 12 doublets and 5 empty droplets."""
    first, *others = studies()
    others = [study.take(np.arange(300)) for study in others]
    counts = first.rows(0, 312)
    extra = [counts[:12] + counts[200:212], sparse.csr_matrix(np.eye(5, 600, dtype=np.float32))]
    labels = [*["type1"] * 20, *first.obs["label"][20:312], *["type2"] * 17]
    obs = pd.DataFrame({"label": labels, "donor": "d"}, index=[f"cell{row}" for row in range(len(labels))])
    return optimised_reference([replace(first, source=sparse.vstack([counts, *extra], "csr"), obs=obs), *others])


def test_each_type_keeps_its_own_cells_and_a_rare_one_is_not_filled(optimised):
    assert (true_types(optimised) == kept_types(optimised)).all()
    kept = optimised.groups.groupby("type")["cells"].sum()
    assert kept[["type0", "type1", "type2"]].tolist() == [100] * 3
    assert 10 <= kept["type3"] <= 12
    np.testing.assert_allclose(optimised.sums.sum(0), np.asarray(optimised.cells.sum(0)).ravel())


def test_it_says_what_was_relabelled_and_dropped(optimised, tmp_path):
    account = optimised.provenance["optimised"]
    assert account["relabelled"][0] == {
        "study": "s0",
        "label": "type1",
        "type": "type0",
        "cells": pytest.approx(20, abs=2),
    }
    fates = pd.DataFrame(account["cells"]).set_index(["study", "type"])
    assert fates.loc[("s0", "type2"), "low_quality"] == 5
    assert fates.loc[("s0", "type2"), "doublet"] >= 8
    assert fates.to_numpy().sum() == 929
    assert " type1 of s0 to type0" in " ".join(optimised.notes)
    write_reference(optimised, tmp_path / "r.zarr")
    assert read_reference(tmp_path / "r.zarr").provenance["optimised"] == json.loads(json.dumps(account))


def test_a_type_that_nothing_recognises_is_kept_and_named():
    study = synthetic.study(TRUTH, cells=5)
    study.obs.loc["cell0", "label"] = "lone"
    reference = optimised_reference([study])
    assert reference.groups.groupby("type")["cells"].sum()["lone"] == 1
    assert reference.provenance["optimised"]["unrecognised"] == ["lone"]


def test_reconciling_needs_two_studies_and_spares_types_that_lead_no_cluster():
    # Clusters 0 and 1 are types 0 and 1. Type 2 is a large minority of cluster 0; a few of type 1 stray there.
    types = np.tile(np.repeat([0, 2, 1, 1], [600, 110, 10, 300]), 2)
    clusters = np.tile(np.repeat([0, 1], [720, 300]), 2)
    expected = np.where((types == 1) & (clusters == 0), 0, types)
    np.testing.assert_array_equal(reconcile(types, clusters, np.repeat([0, 1], 1020)), expected)
    np.testing.assert_array_equal(reconcile(types, clusters, np.zeros(2040, int)), types)


def test_places_are_shared_by_studies_and_go_to_their_most_confident_cells():
    zeros, origins = np.zeros(400, int), np.repeat([0, 1], 200)
    chosen = most_confident(zeros, origins, zeros, np.arange(400) != 399, np.arange(400.0))
    assert np.flatnonzero(chosen).tolist() == [*range(150, 200), *range(349, 399)]


def test_what_cannot_be_optimised_is_refused():
    first, second, _ = studies(cells=10)
    with pytest.raises(InputError, match="share 0 genes"):
        optimised_reference([first, replace(second, genes="other" + second.genes)])
    with pytest.raises(InputError, match="mean profiles"):
        optimise(replace(build_reference([first]), cells=None))


def test_sccaf_d_optimises_a_built_reference_and_recovers_fractions():
    mixtures, shares = synthetic.mixtures(TRUTH)
    result = deconvolve(mixtures, reference=build_reference(studies(cells=60)), method="sccaf-d")
    assert np.abs(result.fractions[shares.columns] - shares).to_numpy().max() < 0.05
    assert sum(note.startswith("Optimised from 720 cells") for note in result.notes) == 1


def test_sccaf_d_on_real_blood_meets_the_papers_claim(shared):
    folder = shared / "benchmark"
    cases = ["blood_finotello", "blood_hoek", "blood_newman2019"]
    paths = [
        folder / cases[0] / path for path in json.loads((folder / cases[0] / "case.json").read_text())["reference"]
    ]
    reference = load_reference(paths, label_key="broad_type", optimise=True)
    found = []
    for case in cases:
        truth = pd.read_csv(folder / case / "truth.tsv", sep="\t", index_col=0)
        result = deconvolve(folder / case / "mixtures.tsv.gz", reference=reference, method="sccaf-d", units="tpm")
        fractions = result.fractions.assign(T=result.fractions["CD4 T"] + result.fractions["CD8 T"])
        fractions = fractions.loc[truth.index, truth.columns]
        found.append(scores(truth.to_numpy(), fractions.div(fractions.sum(axis=1), axis=0).to_numpy()))
    authors = pd.read_csv(folder / "peers.tsv", sep="\t").query("method == 'sccafd' and case in @cases")
    assert min(figures["pooled_r"] for figures in found) >= 0.75
    assert np.mean([figures["rmse"] for figures in found]) <= authors["rmse"].mean()
