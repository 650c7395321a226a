"""Small tables with made-up names, whose right answer is known."""

import anndata
import numpy as np
import pandas as pd
import pytest

import cellfrac
from cellfrac.api.deconvolve import read_rna_per_cell
from cellfrac.deconv.rna_content import chosen_sizes
from cellfrac.deconv.runner import grouping
from cellfrac.errors import InputError
from cellfrac.storage.genes import lengths, protein_coding
from cellfrac.storage.read import read_dataset

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BETA, ALPHA, DELTA = "CL:0000169", "CL:0000171", "CL:0000173"


def profiles(shape, genes, types, seed=0):
    rng = np.random.default_rng(seed)
    levels = {
        "gamma": lambda: rng.gamma(1, 1, (genes, types)),
        "lognormal": lambda: rng.lognormal(0, 1.5, (genes, types)),
        "blocks": lambda: np.where(np.arange(genes)[:, None] % types == np.arange(types), 2, 0.02),
        "shared": lambda: (
            rng.lognormal(0, 1, (genes, 1)) * np.where(np.arange(genes)[:, None] % 20 == np.arange(types), 20, 1)
        ),
    }[shape]()
    return pd.DataFrame(levels / levels.mean(axis=0), [f"G{row}" for row in range(genes)]).add_prefix("t")


def mixed(reference, samples=8):
    shares = np.random.default_rng(1).dirichlet(np.ones(reference.shape[1]), samples)
    shares = pd.DataFrame(shares, [f"s{row}" for row in range(samples)], reference.columns)
    return reference @ shares.T, shares


def assert_finds(shares, mixtures, reference, **options):
    result = cellfrac.deconvolve(mixtures, reference=reference, **options)
    assert list(result.fractions.index) == list(shares.index)
    np.testing.assert_allclose(result.fractions[shares.columns], shares, atol=0.02)
    assert (result.samples["status"] == "ok").all()


@pytest.mark.parametrize("level", [0.02, 2, 25])
@pytest.mark.parametrize("genes", [52, 600, 3000])
@pytest.mark.parametrize("shape", ["gamma", "lognormal", "blocks"])
def test_exact_sums_are_solved_at_any_level(shape, genes, level):
    reference = profiles(shape, genes, 4) * level
    mixtures, shares = mixed(reference)
    assert_finds(shares, mixtures, reference)


@pytest.mark.parametrize("logarithm", [np.log2, np.log, np.log10])
@pytest.mark.parametrize("genes", [20, 200])
def test_a_small_logged_table_is_undone_with_its_own_base(genes, logarithm):
    reference = profiles("lognormal", genes, 3) * 500
    mixtures, shares = mixed(reference)
    assert_finds(shares, logarithm(mixtures + 1), reference)
    assert_finds(shares, mixtures, logarithm(reference + 1))


def test_stated_scales_are_kept():
    reference = profiles("gamma", 200, 3) * 2
    notes = cellfrac.deconvolve(mixed(reference)[0], reference=reference, units="ln", reference_units="log10").notes
    assert "undid ln" in notes[0]
    assert "undid log10" in notes[1]


def test_the_reference_shows_which_side_holds_the_genes():
    reference = profiles("gamma", 20, 3) * 100
    mixtures, shares = mixed(reference, samples=200)
    for table in (mixtures, mixtures.T, anndata.AnnData(mixtures), anndata.AnnData(mixtures.T)):
        assert_finds(shares, table, reference)


def test_a_gene_with_no_value_at_all_is_unmeasured():
    reference = profiles("gamma", 100, 3) * 100
    mixtures, shares = mixed(reference)
    mixtures.loc["G3"] = reference.loc["G7"] = np.nan
    assert_finds(shares, mixtures, reference)


def test_a_column_set_aside_for_its_name_is_named(tmp_path):
    table = mixed(profiles("gamma", 100, 3) * 100)[0].rename(columns={"s1": "Patient", "s2": "Length"})
    table.index.name = "gene"
    table.to_csv(tmp_path / "table.csv")
    for source in (table, tmp_path / "table.csv"):
        (note,) = read_dataset(source).notes
        assert "left out the column 'Patient'" in note
        assert "Length" not in note


@pytest.mark.parametrize("shape", ["gamma", "lognormal", "blocks", "shared"])
def test_random_platform_factors_are_not_taken_for_missing_cells(shape):
    reference = profiles(shape, 3000, 5) * 100
    factors = np.random.default_rng(2).lognormal(0, 1, (3000, 20))
    mixtures = pd.DataFrame(factors, reference.index).mul(reference @ [0.05, 0.2, 0.3, 0.25, 0.2], axis=0)
    result = cellfrac.deconvolve(mixtures, reference=reference)
    assert result.fractions["unknown"].mean() < 0.1
    assert ((result.lower["t0"] < 0.05) & (result.upper["t0"] > 0.05)).mean() >= 0.8


@pytest.mark.parametrize(("shape", "genes"), [("gamma", 3000), ("lognormal", 3000), ("shared", 60)])
def test_a_missing_type_shows_without_housekeeping_genes(shape, genes):
    full = profiles(shape, genes, 5) * 100
    known = full.drop(columns="t4")
    mixtures = pd.DataFrame(
        {f"s{share}": (1 - share) * known.mean(axis=1) + share * full["t4"] for share in (0, 0.5, 0.9)}
    )
    result = cellfrac.deconvolve(mixtures, reference=known)
    none, half, most = result.fractions["unknown"]
    assert none < 0.02
    assert 0.2 < half < most
    assert result.samples["status"].iloc[-1] == "poor_fit"


def test_evaluate_pairs_data_frames_by_name():
    shares = mixed(profiles("gamma", 10, 3))[1]
    numbered = pd.DataFrame(shares.to_numpy())
    for estimate, truth in [
        (shares.reset_index(), shares[::-1].reset_index()),
        (shares, shares.reset_index()),
        (numbered.rename(index=str, columns=str), numbered),
    ]:
        assert cellfrac.evaluate(estimate, truth).loc["estimate", "rmse"] == pytest.approx(0)


def test_short_names_are_read_beside_the_long_ones():
    terms = {"pancreatic beta cell": BETA, "pancreatic alpha cell": ALPHA, "pancreatic delta cell": DELTA}
    short = ["beta", "alpha", "delta"]
    shares = mixed(profiles("gamma", 10, 3))[1]
    scores = cellfrac.evaluate(shares.set_axis(list(terms), axis=1), shares.set_axis(short, axis=1))
    assert scores.loc["estimate", "rmse"] == pytest.approx(0)
    assert list(chosen_sizes(terms, np.ones(3), read_rna_per_cell({"alpha": 2, "beta": 1, "delta": 3}))) == [1, 2, 3]
    assert grouping(terms, ["beta"])[0] == {"beta": BETA, "other": None}


def counted_cells(per_type):
    reference = profiles("gamma", 100, 3) * 20
    counts = np.random.default_rng(0).poisson(reference.T.to_numpy().repeat(per_type, axis=0))
    cells = pd.DataFrame(counts, [f"c{row}" for row in range(len(counts))], reference.index, dtype="float32")
    return mixed(reference * 100)[0], cells, np.arange(3).repeat(per_type)


def test_numbered_clusters_in_a_table_are_labels(tmp_path):
    mixtures, cells, clusters = counted_cells(20)
    table = cells.assign(leiden=clusters)
    table.to_csv(tmp_path / "cells.csv")
    for source in (table, tmp_path / "cells.csv"):
        assert cellfrac.deconvolve(mixtures, reference=source, label_key="leiden").types == ["0", "1", "2"]


def test_cells_are_not_taken_for_as_many_types():
    mixtures, cells, clusters = counted_cells(20)
    with pytest.raises(InputError, match=r"--label-key.*leiden \(3 values\)"):
        cellfrac.deconvolve(mixtures, reference=anndata.AnnData(cells, pd.DataFrame({"leiden": clusters}, cells.index)))
    with pytest.raises(InputError, match="--metadata"):
        cellfrac.deconvolve(mixtures, reference=cells.set_axis([f"cell_{row}" for row in range(60)]))


def test_one_labelled_row_a_type_keeps_its_label():
    mixtures, cells, _ = counted_cells(1)
    reference = anndata.AnnData(cells, pd.DataFrame({"cell_type": ["x", "y", "z"]}, cells.index))
    assert cellfrac.deconvolve(mixtures, reference=reference).types == ["x", "y", "z"]


@pytest.mark.parametrize("depth", [10, 1000])
def test_a_narrow_panel_is_read_as_reads_or_molecules_by_its_fit(depth):
    names = protein_coding("human")[::600][:30]
    reference = profiles("lognormal", 30, 3).set_axis(names) * 100
    molecules, shares = mixed(reference)
    reads = molecules.mul(lengths(names, "human") / 2000, axis=0)
    for counts in (molecules, reads):
        assert_finds(shares, (counts * depth).round(), reference)


def test_compound_names_match_by_ids_that_the_gene_table_lacks():
    ids = [f"ENSMUSG{90_000_000 + row:011}" for row in range(30)]
    reference = profiles("gamma", 30, 3) * 100
    mixtures, shares = mixed(reference.set_axis(ids))
    assert_finds(shares, mixtures, reference.set_axis([f"Novel{row}_{name}.1" for row, name in enumerate(ids)]))
