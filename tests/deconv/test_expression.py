from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest

from cellfrac.api.expression import expression
from cellfrac.deconv import expression as module
from cellfrac.errors import InputError, LimitError
from cellfrac.storage.tables import read_table
from tests import synthetic

TRUTH = synthetic.profiles(types=4, genes=400)
STUDY = synthetic.study(TRUTH, depth=20_000)
RAISED = np.arange(200, 240)  # no markers: every type has these genes


def raised_cohort(cases, samples=60):
    """In the cases, gene 200 is four times higher in type 0, gene 201 in type 1, and so on."""
    rng = np.random.default_rng(2)
    levels = TRUTH.to_numpy().T[:, None, :] * rng.lognormal(0, 0.15, (4, samples, 400))
    for gene in RAISED:
        levels[gene % 4, :cases, gene] *= 4
    mixtures, shares = synthetic.mixtures(TRUTH, samples)
    rates = np.einsum("sk,ksg->sg", shares, levels) * rng.lognormal(0, 0.3, 400)
    return replace(mixtures, source=rng.poisson(rates * 2e6).astype(np.float32)), shares


def test_a_gene_raised_in_one_type_of_the_cases_is_attributed_to_it():
    mixtures, shares = raised_cohort(30)
    values = expression(mixtures, reference=STUDY, fractions=shares).values[:, :, RAISED]
    changes = np.log2(values[:, :30].mean(1) / values[:, 30:].mean(1))
    own = np.arange(4)[:, None] == RAISED % 4
    assert (changes.argmax(0) == RAISED % 4).all()
    assert changes[own].mean() > 1.2
    assert abs(changes[~own].mean()) < 0.3


def test_a_gene_raised_in_one_type_of_every_sample_is_attributed_to_it():
    mixtures, shares = raised_cohort(60)
    values = expression(mixtures, reference=STUDY, fractions=shares).values[:, :, RAISED]
    assert ((values.mean(1) / TRUTH.to_numpy()[RAISED].T).argmax(0) == RAISED % 4).all()


@pytest.mark.parametrize("samples", [1, 12])
def test_unchanged_types_get_their_profiles_back_and_counts_add_up(samples):
    mixtures, shares = synthetic.mixtures(TRUTH, samples, depth=1e7)
    answer = expression(mixtures, reference=STUDY, fractions=shares)
    assert np.median(np.abs(np.log(answer["Type1"] / (1e6 * TRUTH["type1"]))).to_numpy()) < 0.06
    counts = expression(mixtures, reference=STUDY, fractions=shares, counts=True)
    np.testing.assert_allclose(counts.values.sum(0), mixtures.rows(), rtol=1e-4)


def test_shares_of_cells_become_shares_of_rna():
    truth = TRUTH[["type0", "type1"]]
    mixtures, _ = synthetic.mixtures(truth, shares=[[0.2, 0.8]])
    cells = pd.DataFrame([[0.5, 0.5]], mixtures.obs.index, truth.columns)
    answer = expression(mixtures, reference=synthetic.study(truth, depth=[2000, 8000]), fractions=cells, counts=True)
    np.testing.assert_allclose(answer.rna_fractions, [[0.2, 0.8]], atol=0.01)
    np.testing.assert_allclose(answer.values.sum((1, 2)) / 1e6, [0.2, 0.8], atol=0.01)


def test_the_marker_of_a_type_that_the_reference_lacks_goes_to_unknown():
    mixtures, shares = synthetic.mixtures(TRUTH, 40)
    known = synthetic.study(TRUTH.drop(columns="type3"))
    answer = expression(mixtures, reference=known, fractions=shares.rename(columns={"type3": "unknown"}), counts=True)
    markers = answer.values[:, :, 120:160].sum((1, 2))
    assert markers[-1] / markers.sum() > 0.85


def test_absent_types_and_failed_samples_are_empty_and_the_rest_are_not():
    mixtures, shares = synthetic.mixtures(TRUTH, shares=[[0, 0.2, 0.3, 0.5], *[[0.25] * 4] * 4])
    shares.iloc[1] = np.nan
    mixtures.source[2] = 0
    mixtures.source[:, 7] = 0
    empty = np.isnan(expression(mixtures, reference=STUDY, fractions=shares).values)
    expected = np.zeros((4, 5), bool)
    expected[0, 0] = expected[:, 1:3] = True
    assert (empty == expected[:, :, None]).all()


def test_choice_order_and_blocks_change_no_value(monkeypatch):
    mixtures, shares = synthetic.mixtures(TRUTH)
    whole = expression(mixtures, reference=STUDY, fractions=shares)
    monkeypatch.setattr(module, "BLOCK_VALUES", 40)
    part = expression(
        mixtures, reference=STUDY, fractions=100 * shares.iloc[::-1, ::-1].T, types="type2", genes="GENE9,gene3"
    )
    pd.testing.assert_frame_equal(part["type2"], whole["type2"][["gene9", "gene3"]], rtol=1e-4)


def test_fractions_are_estimated_when_none_are_given():
    mixtures, shares = synthetic.mixtures(TRUTH)
    answer = expression(mixtures, reference=STUDY)
    np.testing.assert_allclose(answer.rna_fractions[shares.columns], shares, atol=0.05)


def test_every_format_holds_the_values(tmp_path):
    mixtures, shares = synthetic.mixtures(TRUTH, 3)
    answer = expression(mixtures, reference=STUDY, fractions=shares, genes=["gene1", "gene2"])
    value = pytest.approx(answer.gene("gene2").loc["sample1", "type3"])
    data = anndata.read_h5ad(answer.write(tmp_path / "e.h5ad"))
    assert data[(data.obs["sample"] == "sample1") & (data.obs["cell_type"] == "type3"), "gene2"].X.item() == value
    assert pd.read_parquet(answer.write(tmp_path / "e.parquet")).loc[("type3", "gene2"), "sample1"] == value
    table = read_table(answer.write(tmp_path / "e.tsv")).set_index("gene", append=True)
    assert table.loc[("type3", "gene2"), "sample1"] == value


def test_refusals_name_their_cause(monkeypatch):
    mixtures, shares = synthetic.mixtures(TRUTH)
    for options, message in (
        ({"fractions": shares.drop("sample3")}, "no row for sample3"),
        ({"fractions": shares.rename(columns={"type0": "stem"})}, "no type in the reference named 'stem'"),
        ({"genes": "gene1,INS"}, "share: INS"),
        ({"types": "beta"}, "no type 'beta'"),
        ({"reference": None}, "needs a reference"),
    ):
        with pytest.raises(InputError, match=message):
            expression(mixtures, **{"reference": STUDY, "fractions": shares, **options})
    monkeypatch.setattr(module, "MOST_VALUES", 1000)
    with pytest.raises(LimitError, match="--genes"):
        expression(mixtures, reference=STUDY, fractions=shares)
