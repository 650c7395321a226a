"""UniCell's Base: a trained network answers, with no reference."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cellfrac.compute.mixing import hierarchy
from cellfrac.deconv import rna_content
from cellfrac.deconv.contract import Estimate, Method, Problem, Solver
from cellfrac.errors import InputError
from cellfrac.model.familiarity import Familiarity, familiarity
from cellfrac.model.registry import load_model
from cellfrac.model.trained import Model
from cellfrac.storage.dataset import Matrix

MOST_UNEXPLAINED = 0.2


@dataclass(frozen=True)
class _Base:
    model: Model
    columns: np.ndarray
    factors: np.ndarray
    familiarity: Familiarity
    sizes: np.ndarray
    reported: np.ndarray  # the model's types by the reported ones
    tissues: dict[str, np.ndarray]  # each trusted tissue's types

    def __call__(self, block: Matrix) -> Estimate:
        rna = self.model.predict(self.model.inputs(block, self.columns, self.factors))
        cells = rna / self.sizes
        cells /= cells.sum(1, keepdims=True)
        unexplained = self.familiarity.unexplained(block, rna)
        foreign = np.maximum(1 - (rna @ np.array(list(self.tissues.values())).T).max(1), 0)
        strange = unexplained + (1 - unexplained) * foreign
        reasons = np.full(len(rna), "", dtype=object)
        for row in np.flatnonzero(strange > MOST_UNEXPLAINED):
            reasons[row] = (
                f"{strange[row]:.0%} of the RNA fits no tissue that the model knows ({', '.join(self.tissues)})"
            )
        figures = {"unexplained": unexplained, "outside_known_tissue": foreign}
        origins = np.array([facts["origin"] for facts in self.model.card["types"].values()])
        if len(set(origins)) > 1:
            figures |= {origin.replace(" ", "_"): cells @ (origins == origin) for origin in sorted(set(origins))}
        return Estimate(cells @ self.reported, rna_fractions=rna @ self.reported, reasons=reasons, figures=figures)


def _without_overlap(terms: dict[str, str | None]) -> tuple[dict[str, str | None], np.ndarray]:
    """A type below another is counted in it."""
    below = hierarchy.lies_below(terms, terms)
    tops = np.flatnonzero(~below.any(0))
    owner = (below | np.eye(len(terms), dtype=bool))[tops].argmax(0)
    return dict(list(terms.items())[top] for top in tops), np.eye(len(tops))[owner]


def _prepare(problem: Problem) -> Solver:
    if problem.reference is not None:
        raise InputError("The method base uses no reference. Leave out -r, or use --method select.")
    model, mixtures = load_model(problem.model, problem.store), problem.mixtures
    columns, factors = model.align(mixtures)
    choice = rna_content.default_choice(problem.rna_per_cell, mixtures.kind)
    terms, reported = (model.terms, np.eye(len(model.terms))) if problem.types else _without_overlap(model.terms)
    tissues = model.card["tissues"]
    known = [name for name, facts in tissues.items() if facts["known"]]
    notes = [f"Model {model.id}: {(columns >= 0).sum():,} of its {len(columns):,} genes were measured."]
    notes.append(
        f"It knows: {', '.join(known)}." if known else "None of its tissues has passed a test on another study."
    )
    solve = _Base(
        model,
        columns,
        factors,
        familiarity(model, mixtures),
        rna_content.chosen_sizes(model.terms, model.totals, choice),
        reported,
        {name: np.isin(list(model.terms), tissues[name]["types"]) for name in known or tissues},
    )
    provenance = {
        "model": model.id,
        "model_created": model.card["created"],
        "model_studies": list(model.card["studies"]),
    }
    provenance["rna_per_cell"] = choice if isinstance(choice, str) else "table"
    return Solver(terms, solve, tuple(notes), provenance)


METHOD = Method(
    name="base",
    summary="A trained network; needs no reference",
    citation="Charytonowicz, Brody and Sebra 2023, Nat Commun 14:1350",
    needs=frozenset({"model"}),
    prepare=_prepare,
    options=frozenset({"rna_per_cell"}),
)
