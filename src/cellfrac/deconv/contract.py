"""What a method is given and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cellfrac.storage.dataset import Dataset, Matrix

if TYPE_CHECKING:
    import pandas as pd

    from cellfrac.deconv.reference import Reference
    from cellfrac.storage.store import StoreLike

Need = Literal["reference", "cells", "donors", "model", "cohort"]
OPTIONS = ("rna_per_cell", "transform", "normalise", "features", "neighbours")


@dataclass(frozen=True)
class Problem:
    """Mixtures and all that the user chose. The reference's genes are already of the mixtures' species."""

    mixtures: Dataset
    reference: Reference | None = None
    model: str | None = None
    store: StoreLike = None
    rna_per_cell: Literal["measured", "reference"] | pd.Series | None = None
    types: tuple[str, ...] | None = None
    transform: str | None = None
    normalise: str | None = None
    features: str | None = None
    neighbours: bool = False
    device: str = "auto"
    seed: int = 0


@dataclass(frozen=True)
class Estimate:
    """The answer for a block of samples. Tables are samples by types; shares sum to 1 over the types.

    A row of NaN in `fractions` is a failed sample. `reasons` holds "" for a sound sample, and otherwise why
    it failed or fits poorly.
    """

    fractions: np.ndarray
    rna_fractions: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    unknown: np.ndarray | None = None
    reasons: np.ndarray | None = None
    figures: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Solver:
    """A method made ready for one problem. It pickles, so that chunks can go to Dask workers.

    `solve` takes rows of the mixtures over all their genes: finite, not negative, not all zero. A row's answer
    does not depend on the block that it came in: whatever a method learns from the cohort, it learns before.
    """

    terms: dict[str, str | None]  # type -> Cell Ontology id, in the order of the estimate's columns
    solve: Callable[[Matrix], Estimate]
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)
    refine: Callable[[Estimate], Estimate] | None = None  # a last step over all rows at once


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    citation: str
    needs: frozenset[Need]  # `cohort`: a sample's answer depends on the others in its file
    prepare: Callable[[Problem], Solver]
    options: frozenset[str] = frozenset({"transform", "normalise", "rna_per_cell"})  # of OPTIONS, those it honours

    @property
    def uses_reference(self) -> bool:
        return bool(self.needs & {"reference", "cells", "donors"})
