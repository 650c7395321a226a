"""Small made-up studies whose true profiles are known."""

import numpy as np
import pandas as pd
from scipy import sparse

from cellfrac.storage.dataset import Dataset


def profiles(types=4, genes=600, seed=0):
    """Genes by types, each column summing to 1, with a block of marker genes for each type."""
    rng = np.random.default_rng(seed)
    levels = rng.lognormal(0, 1, (genes, 1)) * rng.lognormal(0, 0.2, (genes, types))
    markers = min(40, genes // (2 * types))
    for kind in range(types):
        block = slice(kind * markers, (kind + 1) * markers)
        own = levels[block, kind] * 4
        levels[block] *= 0.1
        levels[block, kind] = own
    names = [f"gene{number}" for number in range(genes)]
    return pd.DataFrame(levels / levels.sum(0), index=names, columns=[f"type{k}" for k in range(types)])


def study(truth, name="study", cells=80, depth=3000, donors=2, platform_sd=0.0, seed=0):
    """`cells` of each type. `depth` is the counts in a cell: one number, or one for each type."""
    rng = np.random.default_rng(seed)
    rates = truth.to_numpy() * rng.lognormal(0, platform_sd, (len(truth), 1))
    rates = (rates / rates.sum(0) * depth).T
    kinds = np.repeat(np.arange(truth.shape[1]), cells)
    counts = rng.poisson(rates[kinds] * rng.lognormal(0, 0.1, (len(kinds), 1))).astype(np.float32)
    obs = pd.DataFrame(
        {"label": truth.columns[kinds], "donor": [f"{name}-d{row % donors}" for row in range(len(kinds))]},
        index=[f"cell{row}" for row in range(len(kinds))],
    )
    return Dataset(name, sparse.csr_matrix(counts), obs, truth.index, "umi", "cells")


def mixtures(truth, samples=12, depth=1e6, platform_sd=0.0, kind="bulk", shares=None, seed=1):
    """A dataset of mixtures and their true shares of RNA."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(truth.shape[1], 2.0), samples) if shares is None else np.asarray(shares)
    rates = shares @ truth.to_numpy().T * rng.lognormal(0, platform_sd, len(truth))
    counts = rng.poisson(rates / rates.sum(1, keepdims=True) * depth).astype(np.float32)
    obs = pd.DataFrame(index=[f"sample{row}" for row in range(len(shares))])
    dataset = Dataset("mixtures", counts, obs, truth.index, "umi", kind)
    return dataset, pd.DataFrame(shares, index=obs.index, columns=truth.columns)
