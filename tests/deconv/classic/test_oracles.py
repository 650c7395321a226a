"""DWLS, MuSiC and Bisque against the fractions that their authors' code gave on real data."""

import json
from functools import cache

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata.io import read_elem

from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.reference import load_reference
from cellfrac.deconv.methods import dwls
from cellfrac.storage.read import read_dataset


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
    """The reference, and the gene names that all its files spell alike."""
    spellings = []
    for path in paths:
        with h5py.File(path) as file:
            spellings.append(set(read_elem(file["var"]).index))
    return load_reference(list(paths), label_key="broad_type"), set.intersection(*spellings)


@pytest.mark.parametrize("case", ["blood_finotello", "blood_hoek", "mix_pbmc3k"])
def test_music_and_bisque(shared, case):
    folder = shared / "benchmark" / case
    about = json.loads((folder / "case.json").read_text())
    reference, spelled_alike = reference_of(tuple((folder / name).resolve() for name in about["reference"]))
    table = pd.read_csv(folder / about["mixtures"], sep="\t", index_col=0)
    # The authors' code matched names letter for letter; cellfrac also matches a gene's former symbols.
    ours, theirs = (
        read_dataset(each, units=about["units"]) for each in (table, table[table.index.isin(spelled_alike)])
    )
    for method in ("music", "bisque"):
        assert gaps(shared, case, method, deconvolve(theirs, reference=reference, method=method)).max() < 0.01
        assert gaps(shared, case, method, deconvolve(ours, reference=reference, method=method)).mean() < 0.02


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
