"""What the bulk fit and the spot fit share: the pooled reference on the mixtures' genes, and the answer's form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.deconv.contract import Problem
from cellfrac.deconv.default.gene_choice import comparable_genes
from cellfrac.deconv.default.pooling import pool
from cellfrac.deconv.rna_content import chosen_sizes, default_choice
from cellfrac.deconv.runner import grouping
from cellfrac.errors import InputError
from cellfrac.storage.genes import match_genes
from cellfrac.storage.units import molecule_factors

FEWEST_GENES = 20
MOST_SIZE_DOUBT = 0.2  # the variance of a type's log total from one study to another
MOST_SIZE_SHIFT = 0.3


@dataclass(frozen=True)
class Basis:
    """Tables are genes by types, over the genes that both sides measure comparably."""

    genes: pd.Index
    columns: np.ndarray  # each gene's column in the mixtures
    to_molecules: np.ndarray  # by gene: what the mixtures' values are multiplied by
    levels: np.ndarray
    variance: np.ndarray
    platform_variance: np.ndarray
    sizes: np.ndarray
    size_variance: np.ndarray
    sized_by_totals: np.ndarray  # by type: whether its size is the reference's total, not a measurement
    terms: dict[str, str | None]  # the reported types
    membership: np.ndarray  # the reference's types by the reported ones
    species_hint: str  # to end a reason with, where the two sides are of different species
    provenance: dict[str, Any]

    def sizes_for(self, scatter: np.ndarray) -> np.ndarray:
        """Samples by types. The less a sample is like the reference, the less the reference's totals carry over.

        They are then drawn towards their mean (James-Stein), by a limited step so that large differences stay.
        """
        logs = np.log(self.sizes)
        doubt = np.minimum(scatter + np.median(self.platform_variance), MOST_SIZE_DOUBT)[:, None]
        shift = (logs.mean() - logs) * doubt / (doubt + logs.var(ddof=1))
        return self.sizes * np.exp(np.clip(shift, -MOST_SIZE_SHIFT, MOST_SIZE_SHIFT) * self.sized_by_totals)


def basis_of(problem: Problem) -> Basis:
    reference, mixtures = problem.reference, problem.mixtures
    assert reference is not None
    types = len(reference.terms)
    # Half of a small signature, or a fair part of a narrow panel: a handful of chance matches is no overlap.
    smaller = min(len(reference.genes), len(mixtures.genes))
    minimum = min(smaller, max(types, min(smaller // 2, max(FEWEST_GENES, smaller // 20))))
    columns = match_genes(reference.genes, reference.species, mixtures, minimum=minimum)
    pooled = pool(reference)
    shared = np.flatnonzero((columns >= 0) & (pooled.levels.max(axis=1) > 0))
    if len(shared) < types:
        raise InputError(f"{len(shared)} shared, expressed genes cannot tell {types} cell types apart.")
    shared = shared[comparable_genes(reference.genes[shared], reference.species, pooled.levels[shared])]
    # In an order that follows from their names alone: the first so many are a random draw, and one that stays the
    # same when a file is sorted otherwise or loses a few genes.
    shared = shared[pd.util.hash_array(reference.genes[shared].to_numpy(object), categorize=False).argsort()]
    genes = reference.genes[shared]
    choice = default_choice(problem.rna_per_cell, mixtures.kind)
    sizes = chosen_sizes(reference.terms, pooled.sizes, choice)
    terms, membership = grouping(reference.terms, problem.types) if problem.types else (reference.terms, np.eye(types))
    origin = reference.provenance.get("translated_from")
    return Basis(
        genes=genes,
        columns=columns[shared],
        to_molecules=np.asarray(molecule_factors(genes, reference.species, mixtures.units), np.float32),
        levels=pooled.levels[shared],
        variance=pooled.variance[shared],
        platform_variance=pooled.platform_variance[shared],
        sizes=sizes,
        size_variance=pooled.size_variance,
        sized_by_totals=sizes == pooled.sizes,
        terms=terms,
        membership=membership,
        species_hint=f" (the reference is {origin}, and the sample {reference.species})" if origin else "",
        provenance={
            "rna_per_cell": choice if isinstance(choice, str) else "table",
            "cell_sizes": dict(zip(reference.terms, (sizes / np.median(sizes)).round(3).tolist(), strict=True)),
            "shared_genes": int((columns >= 0).sum()),
        },
    )
