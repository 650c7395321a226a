"""A made-up cohort on real genes, for tests of reading."""

from functools import cache

import numpy as np
import pandas as pd

from cellfrac.storage import genes
from cellfrac.storage.dataset import dense


@cache
def molecules(size=6000, samples=6, species="human"):
    """Genes by samples, each summing to 1. As in real cells, long genes have fewer molecules and some have none."""
    rng = np.random.default_rng(0)
    names = genes.protein_coding(species)
    names = names[np.isfinite(genes.lengths(names, species))]
    names = names[np.sort(rng.choice(len(names), size, replace=False))]
    levels = rng.lognormal(0, 1.8, size) * genes.lengths(names, species) ** -0.6 * (rng.random(size) > 0.1)
    table = pd.DataFrame(levels[:, None] * rng.lognormal(0, 0.3, (size, samples)), index=names.rename("gene"))
    table.columns = [f"sample_{letter}" for letter in "abcdefghijklmnop"[:samples]]
    return table / table.sum()


def sequenced(rates, depth):
    counts = np.random.default_rng(1).poisson(rates / rates.sum() * depth * np.linspace(0.7, 1.3, rates.shape[1]))
    return pd.DataFrame(counts, rates.index, rates.columns)


def reads(size=6000, samples=6, depth=4e6):
    table = molecules(size, samples)
    return sequenced(table.mul(genes.lengths(table.index, "human"), axis=0), depth)


def tpm(size=6000, samples=6):
    counts = reads(size, samples)
    rates = counts.div(genes.lengths(counts.index, "human"), axis=0)
    return rates / rates.sum() * 1e6


def as_table(dataset):
    return pd.DataFrame(dense(dataset.rows()).T, dataset.genes, dataset.obs.index)


def assert_holds(dataset, table, rtol=1e-5):
    assert list(dataset.obs.index) == list(table.columns)
    assert list(dataset.genes) == list(table.index)
    assert dataset.rows().dtype == np.float32
    np.testing.assert_allclose(as_table(dataset), table, rtol=rtol, atol=1e-4)
