"""Mixtures made from a reference's profiles, as a new study might measure them. Select learns from these."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.deconv.default.basis import Basis
from cellfrac.deconv.reference import Reference
from cellfrac.storage.units import molecule_factors

DEPTHS = np.geomspace(30, 3e7, 25)
HALF_TRUSTED_DEPTH = 3e4  # molecules at which a state's own profile counts as much as its type's
PSEUDO_LEVEL = 10.0  # per million
MOST_ABSENT = 0.1  # of the types, in one mixture


def random_shares(rng: np.random.Generator, count: int, types: int, kind: str) -> np.ndarray:
    """From mixtures of a few types to even ones, some types being absent. Spots and cells hold fewer than bulk."""
    evenness = np.geomspace(*((0.2, 3) if kind == "bulk" else (0.05, 1)), 100) * min(1, 6 / types)
    shares = rng.gamma(rng.choice(evenness, (count, 1)), size=(count, types))
    shares = shares * (rng.random(shares.shape) > rng.uniform(0, MOST_ABSENT, (count, 1))) + 1e-9
    return shares / shares.sum(1, keepdims=True)


@dataclass(frozen=True)
class Simulator:
    """A state is what one study calls by one label. Tables have a column for each gene, per million molecules."""

    states: np.ndarray
    state_types: np.ndarray
    levels: np.ndarray  # by type
    variance: np.ndarray
    platform_variance: np.ndarray

    @classmethod
    def of(cls, reference: Reference, basis: Basis, genes: np.ndarray) -> Simulator:
        """On the basis's `genes`. States differ from their types in many genes at once, as new donors will."""
        names, levels = basis.genes[genes], basis.levels[genes].T
        columns = reference.genes.get_indexer(names)
        state_of_group = reference.groups.groupby(["study", "label", "type"], sort=False).ngroup().to_numpy()
        first = np.unique(state_of_group, return_index=True)[1]
        studies, types = reference.group_studies[first], reference.group_types[first]
        to_molecules = np.array([molecule_factors(names, reference.species, own) for own in reference.studies["units"]])
        sums = np.eye(len(first))[state_of_group].T @ reference.sums[:, columns] * to_molecules[studies]
        measured, expected = reference.measured[:, columns][studies], levels[types]
        depths = sums.sum(1, keepdims=True)
        states = np.where(measured, sums * (expected * measured).sum(1, keepdims=True) / (depths + 1e-20), expected)
        same_study = studies[:, None] == studies
        states *= (same_study @ expected + PSEUDO_LEVEL) / (same_study @ states + PSEUDO_LEVEL)
        trust = depths / (depths + HALF_TRUSTED_DEPTH)
        states = trust * states + (1 - trust) * expected
        return cls(states, types, levels, basis.variance[genes].T, basis.platform_variance[genes])

    def __call__(self, rng: np.random.Generator, shares: np.ndarray, detected: np.ndarray) -> np.ndarray:
        """Counts of mixtures with these shares of RNA.

        Each is as deep as it must be for its `detected` share of the genes to be seen: totals say nothing in TPM.
        """
        weights = rng.gamma(0.5, size=(len(shares), len(self.states))) + 1e-9
        within_type = weights @ (self.state_types[:, None] == self.state_types)
        means = (shares[:, self.state_types] * weights / within_type @ self.states).astype(np.float32)
        variance = np.log1p(shares**2 @ self.variance / (shares @ self.levels + 1e-3) ** 2, dtype=np.float32)
        variance += self.platform_variance + rng.random((len(shares), 1), np.float32) ** 2
        rates = means * np.exp(np.sqrt(variance) * rng.standard_normal(means.shape, np.float32))
        rates /= np.maximum(rates.sum(1, keepdims=True), 1e-20)
        seen = [-np.expm1(-depth * rates[:50]).mean() for depth in DEPTHS]
        return rng.poisson(rates * np.exp(np.interp(detected, seen, np.log(DEPTHS)))[:, None]).astype(np.float32)
