"""UniCell's Select: a trained network's features, turned to the types of the user's reference."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cellfrac.compute import transfer
from cellfrac.compute.groups import spaced_rows
from cellfrac.deconv.contract import Estimate, Method, Problem, Solver
from cellfrac.deconv.default.basis import Basis, basis_of
from cellfrac.deconv.default.gene_choice import MARKER_PSEUDO_LEVEL, MARKERS_PER_TYPE, marker_genes
from cellfrac.deconv.pseudo_mixtures import Simulator, random_shares
from cellfrac.deconv.screening import faults
from cellfrac.errors import InputError, LimitError
from cellfrac.model.familiarity import Familiarity
from cellfrac.model.registry import load_model
from cellfrac.model.trained import FEWEST_GENES, Model
from cellfrac.progress import track
from cellfrac.storage.dataset import Dataset, Matrix, dense
from cellfrac.storage.genes import translate
from cellfrac.storage.units import molecule_factors

MODES = ("both", "embeddings", "features")
BAGS = 48
MAX_TYPES = 200
COHORT_SAMPLES = 500
FEWEST_FOR_COMBAT = 5
MOST_UNEXPLAINED = 0.2


@dataclass(frozen=True)
class Features:
    """From the values of some of the basis's `genes` to blocks of features that are not negative."""

    genes: np.ndarray
    markers: np.ndarray | None  # among `genes`
    marker_levels: np.ndarray
    model: Model | None
    model_columns: np.ndarray  # among `genes`, or -1

    def __call__(self, values: np.ndarray) -> list[np.ndarray]:
        blocks = []
        if self.model is not None:
            hidden = self.model.hidden(self.model.inputs(values, self.model_columns, np.ones(len(self.genes))))
            first = max(0, len(hidden) // 2 - 1)
            blocks += [layer + 1 for layer in hidden[first : first + 2]]  # an ELU is above -1
        if self.markers is not None:
            relative = values[:, self.markers] / self.marker_levels
            blocks.append(np.log1p(3 * relative / (np.sqrt(relative).mean(1, keepdims=True) ** 2 + 1e-20)))
        return blocks


@dataclass(frozen=True)
class Select:
    basis: Basis
    features: Features
    parts: list[np.ndarray]
    weights: np.ndarray
    intercepts: np.ndarray
    familiarity: Familiarity

    def rna_shares(self, components: np.ndarray) -> np.ndarray:
        squares = np.maximum(components @ self.weights + self.intercepts, 1e-6) ** 2
        return squares / squares.sum(1, keepdims=True)

    def __call__(self, block: Matrix) -> Estimate:
        values = read(block, self.basis, self.features.genes)
        rna = self.rna_shares(components_of(self.features(values), self.parts))
        unexplained = self.familiarity.unexplained(block, rna)
        reasons = np.full(len(rna), "", dtype=object)
        for row in np.flatnonzero(unexplained > MOST_UNEXPLAINED):
            reasons[row] = f"{unexplained[row]:.0%} of the RNA fits none of the reference's types"
        silent = ~values.any(1)
        rna[silent], reasons[silent] = np.nan, "no signal in the method's genes"
        cells = rna / self.basis.sizes
        fractions = cells / cells.sum(1, keepdims=True) @ self.basis.membership
        return Estimate(fractions, rna @ self.basis.membership, reasons=reasons, figures={"unexplained": unexplained})


def read(block: Matrix, basis: Basis, genes: np.ndarray) -> np.ndarray:
    return dense(block[:, basis.columns[genes]]) * basis.to_molecules[genes]


def components_of(blocks: list[np.ndarray], parts: list[np.ndarray]) -> np.ndarray:
    return np.hstack([transfer.loadings(block, own) for block, own in zip(blocks, parts, strict=True)])


def choose_features(problem: Problem, basis: Basis) -> tuple[Features, tuple[str, ...]]:
    mode = (problem.features or MODES[0]).strip().lower()
    if mode not in MODES:
        raise InputError(f"--features is one of {', '.join(MODES)}, not {problem.features!r}.")
    model, columns, notes = None, np.zeros(0, int), []
    if mode != "features":
        model = load_model(problem.model, problem.store)
        columns = translate(basis.genes, problem.mixtures.species, model.species).get_indexer(model.genes)
        if (shared := (columns >= 0).sum()) < min(FEWEST_GENES, len(columns) // 4):
            lack = f"Only {shared} of the genes of the model {model.id} are in both the mixtures and the reference"
            if mode == "embeddings":
                raise InputError(f"{lack}. Use --features features.")
            model, columns, notes = None, np.zeros(0, int), [f"{lack}, so its embeddings were left out."]
    markers = marker_genes(basis.levels, basis.variance, MARKERS_PER_TYPE)
    genes = np.union1d(markers, columns[columns >= 0])
    features = Features(
        genes,
        None if mode == "embeddings" else np.searchsorted(genes, markers),
        basis.levels[markers].max(1) + MARKER_PSEUDO_LEVEL,
        model,
        np.where(columns >= 0, np.searchsorted(genes, columns), -1),
    )
    return features, tuple(notes)


def cohort_of(mixtures: Dataset, basis: Basis, genes: np.ndarray) -> np.ndarray:
    """The sound mixtures, or an evenly spaced sample of them, in an order that does not depend on the file's."""
    block = mixtures.take(spaced_rows(len(mixtures), COHORT_SAMPLES)).rows()
    values = read(block[np.flatnonzero(faults(block, mixtures.genes) == "")], basis, genes)
    values = values[values.any(1)]
    return values[np.argsort(np.sqrt(values / values.sum(1, keepdims=True)).sum(1))]


def prepare(problem: Problem) -> Solver:
    """The regressors learn the roots of the shares, which logs of expression follow nearly in a line."""
    assert problem.reference is not None
    mixtures, types, rng = problem.mixtures, len(problem.reference.terms), np.random.default_rng(problem.seed)
    if types > MAX_TYPES:
        raise LimitError(
            f"Select takes up to {MAX_TYPES} types, and the reference has {types}. Use the default method."
        )
    basis = basis_of(problem)
    features, notes = choose_features(problem, basis)
    cohort = cohort_of(mixtures, basis, features.genes)
    detected = (cohort > 0).mean(1) if len(cohort) else np.ones(1)

    simulate = Simulator.of(problem.reference, basis, features.genes)
    shares = random_shares(rng, max(1500, 40 * types), types, mixtures.kind)
    examples = features(simulate(rng, shares, rng.choice(detected, len(shares))))
    parts = [
        transfer.fit_parts(block[: len(shares) // 3], min(2 * types, types + 16), problem.seed) for block in examples
    ]
    bags = rng.integers(len(shares), size=(BAGS, max(200, 4 * types)))
    fitted = transfer.bagged_svr(components_of(examples, parts), np.sqrt(shares), track(bags, "Fitting regressors"))
    factors = molecule_factors(mixtures.genes, mixtures.species, mixtures.units)
    familiarity = Familiarity(basis.columns, factors, basis.levels.T, mixtures.units == "array")
    select = Select(basis, features, parts, *fitted, familiarity)

    if len(cohort) >= FEWEST_FOR_COMBAT:
        # Onto mixtures of the cohort's own make-up: onto the pure profiles, ComBat would pull it to an even split.
        found = components_of(features(cohort), parts)
        twins = np.resize(np.arange(len(cohort)), len(cohort) * (COHORT_SAMPLES // len(cohort)))
        made = simulate(rng, select.rna_shares(found)[twins], np.resize(detected, len(twins)))
        shift = transfer.combat_shift(found, components_of(features(made), parts))
        select = replace(select, intercepts=select.intercepts - shift @ select.weights)
        notes += ("ComBat aligned the mixtures as one batch, so each answer depends a little on the others.",)
    provenance = basis.provenance | ({"model": features.model.id} if features.model else {})
    return Solver(basis.terms, select, notes, provenance)


METHOD = Method(
    name="select",
    summary="A trained network's middle layers and marker genes, through NMF, ComBat and 48 bagged nu-SVRs",
    citation="Charytonowicz, Brody and Sebra 2023, Nat Commun 14:1350",
    needs=frozenset({"reference", "model", "cohort"}),
    prepare=prepare,
    options=frozenset({"features", "rna_per_cell"}),
)
