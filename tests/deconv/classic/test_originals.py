"""Our kernels against outputs of the R originals, recorded by scripts/record_originals.R."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cellfrac.compute.least_squares import on_simplex
from cellfrac.compute.normalise import size_factors
from cellfrac.deconv.classic import factorise, regression
from cellfrac.deconv.classic.scaling import NORMALISATIONS, TRANSFORMS
from cellfrac.deconv.methods import cibersort, dcq, timer

RECORDED = json.loads(gzip.decompress(Path(__file__).with_name("originals.json.gz").read_bytes()))
R = {name: np.array(values, dtype=float) for name, values in RECORDED.items() if name != "versions"}


def normalised(name, table):
    return (NORMALISATIONS | TRANSFORMS)[name].learn(table)(table)


@pytest.mark.parametrize("name", ["tmm", "uq", "qn", "scater"])
def test_bulk_normalisations(name):
    assert_allclose(normalised(name, R["bulk"]), R[name], rtol=1e-5)


def test_tmm_of_sparse_cells():
    assert_allclose(normalised("tmm", R["cells"]).sum(1), R["tmm_cell_totals"], rtol=1e-5)


def test_median_ratios():
    assert_allclose(normalised("median-ratios", R["bulk"]), R["bulk"] / R["median_ratio_factors"][:, None], rtol=1e-5)


def test_median_ratios_where_every_gene_has_a_zero():
    factors = R["cells"].sum(1) / normalised("median-ratios", R["cells"]).sum(1)
    assert_allclose(factors / factors.mean(), R["positive_ratio_factors"] / R["positive_ratio_factors"].mean(), 1e-5)


def test_vst_differs_only_by_its_value_at_zero():
    # DESeq2's optimiser stops short of the most likely dispersion for a few weak genes, which moves its trend.
    assert_allclose(normalised("vst", R["bulk"]), R["vst"] - R["vst"][R["bulk"] == 0][0], rtol=0.02)


def test_scran():
    assert_allclose(size_factors.pooled_factors(R["cells"]), R["scran_factors"], rtol=1e-5)


def test_sctransform():
    gaps = np.abs(normalised("sctransform", R["cells"]) - R["sctransform"])
    assert gaps.max() <= 1  # corrected counts are rounded
    assert (gaps > 0).mean() < 0.003
    assert (R["cells"] != R["sctransform"]).mean() > 0.05


def test_combat():
    batches = [R["mixtures"], R["signature"].T]
    corrected = [batch * slope + offset for batch, (slope, offset) in zip(batches, timer.combat(batches), strict=True)]
    assert_allclose(np.vstack(corrected), R["combat"], atol=0.01)


@pytest.mark.parametrize(
    ("name", "fit", "tolerance"),
    [
        ("nnls", factorise.least_squares_amounts, 1e-6),
        ("simplex", on_simplex, 1e-6),
        ("ols", regression.ordinary, 1e-6),
        ("admixture", regression.ordinary, 1e-6),
        ("rlm", lambda signature, samples: regression.huber(signature, samples, 100), 1e-6),
        ("dcq", dcq.fit, 1e-6),
        ("nu_svr", cibersort.fit, 1e-3),
    ],
)
def test_regressions(name, fit, tolerance):
    assert_allclose(fit(R["signature"], R["mixtures"]), R[name], atol=tolerance)


@pytest.mark.parametrize(("name", "alpha"), [("ridge", 0.0), ("elasticnet", 0.2), ("lasso", 1.0)])
def test_cross_validated_glmnet(name, alpha):
    ours = regression.cross_validated(R["signature"], R["mixtures"], alpha, R["folds"].astype(int))
    assert np.count_nonzero(R[name]) > 3
    assert_allclose(ours, R[name], atol=1e-5)
