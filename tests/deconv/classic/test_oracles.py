"""DWLS, MuSiC and Bisque against the fractions that their authors' code gave on real data."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

from cellfrac.api.deconvolve import deconvolve, pose
from cellfrac.api.reference import load_reference
from cellfrac.deconv import runner
from cellfrac.deconv.methods import dwls


def gaps(shared, case, method, result):
    authors = pd.read_csv(shared / f"benchmark/oracles/{case}.{method}.tsv", sep="\t", index_col=0)
    return (result.fractions[authors.columns] - authors).abs().to_numpy()


@pytest.mark.parametrize("case", ["blood_finotello", "blood_hoek"])
def test_dwls_on_the_authors_signature(shared, case):
    folder = shared / "benchmark"
    result = deconvolve(
        folder / case / "mixtures.tsv.gz", reference=folder / "oracles/dwls_signature.tsv", method="dwls"
    )
    found = gaps(shared, case, "dwls", result)
    assert found.mean() < 0.012
    assert found.max(1).min() < 0.001  # a sample that picks the same damping


@cache
def reference_of(paths):
    return load_reference(list(paths), label_key="broad_type")


@pytest.mark.parametrize("method", ["music", "bisque"])
@pytest.mark.parametrize("case", ["blood_finotello", "blood_hoek", "mix_pbmc3k"])
def test_music_and_bisque(shared, case, method):
    folder = shared / "benchmark" / case
    about = json.loads((folder / "case.json").read_text())
    reference = reference_of(tuple((folder / name).resolve() for name in about["reference"]))
    result = runner.solve(*pose(folder / about["mixtures"], reference=reference, method=method, units=about["units"]))
    assert gaps(shared, case, method, result).max() < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_the_damping_search_equals_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    signature = rng.lognormal(0, 1.5, (60, 1)) * rng.lognormal(0, 1, (60, 3))
    predicted = signature @ rng.dirichlet(np.ones(3))
    sample = predicted * rng.lognormal(0, 0.3, 60) + rng.exponential(0.1, 60)
    weights = (predicted.max() / predicted) ** 2
    subsets = np.array([rng.permutation(60) < 30 for _ in range(20)])

    def spread(cap):
        root = np.sqrt(np.minimum(weights, cap))
        fits = np.array([np.linalg.lstsq((signature * root[:, None])[s], (sample * root)[s])[0] for s in subsets])
        return (fits / fits.sum(1, keepdims=True)).var(0).mean()

    expected = min(2.0 ** np.arange(np.ceil(np.log2(weights.max()))), key=spread)
    assert dwls.steadiest_cap(signature, 1.0 * subsets.T, sample, weights) == expected
