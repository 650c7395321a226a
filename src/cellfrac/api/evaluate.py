"""Estimates against known fractions."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.compute import metrics
from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.deconv.result_files import numeric_columns, read_result
from cellfrac.errors import InputError
from cellfrac.storage import labels, ontology
from cellfrac.storage.tables import read_table

log = logging.getLogger(__name__)


def evaluate(estimate: Any, truth: Any, *, by_type: bool = False) -> pd.DataFrame:
    """Score a result, or any table of fractions, against `truth`, beside two constant guesses.

    Both are rescaled to sum to 1 over the types that were measured, so `truth` may be in percent. A measured type
    stands for all estimated types below it. A sample with no estimate counts as an even split. `by_type` gives a
    row for each type instead.
    """
    result = read_result(estimate)
    known, guess, covered = align_with_truth(result, truth)
    true, guessed = known.to_numpy(), guess.to_numpy()
    if by_type:
        columns = {
            "true_mean": true.mean(0),
            "estimated_mean": guessed.mean(0),
            "rmse": np.sqrt(((true - guessed) ** 2).mean(0)),
            "constant_rmse": true.std(0),
            "r": metrics.pearson_by_type(true, guessed),
            "ccc": metrics.ccc_by_type(true, guessed),
            "coverage": covered.mean().to_numpy(),
        }
        return pd.DataFrame(columns, index=known.columns.rename("cell_type"))
    rows = {
        "estimate": metrics.scores(true, guessed) | {"coverage": covered.mean().mean()},
        "constant: true mean": metrics.scores(true, np.broadcast_to(true.mean(0), true.shape)),
        "constant: even split": metrics.scores(true, np.full_like(true, 1 / true.shape[1])),
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def score_fractions(estimate: Any, truth: Any) -> dict[str, float]:
    """The estimate's row of `evaluate`."""
    return evaluate(estimate, truth).loc["estimate"].to_dict()


def align_with_truth(result: Result, truth: Any) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """True and estimated shares over the measured types, and where the interval covers (NaN if there is none)."""
    known = _shared_samples(result, read_table(truth).rename(columns=str))
    parts = _parts_of_measured(result, [column for column in known if column != UNKNOWN])
    known = known[list(parts)]
    known = known[known.notna().all(axis=1) & (known.sum(axis=1) > 0)]
    if known.empty:
        raise InputError("No sample of the truth has a value for every measured type.")
    known = known.div(known.sum(axis=1), axis=0)
    fractions = result.fractions.loc[known.index]
    guess = pd.DataFrame({name: fractions[types].sum(axis=1) for name, types in parts.items()})
    total = guess.sum(axis=1)
    covered = pd.DataFrame(np.nan, known.index, known.columns)
    for name, types in parts.items():
        if len(types) == 1:
            lower, upper = (bound.loc[known.index, types[0]] for bound in (result.lower, result.upper))
            covered[name] = (known[name] * total).between(lower, upper).astype(float).where(lower.notna())
    return known, guess.div(total, axis=0).fillna(1 / len(parts)), covered


def _shared_samples(result: Result, truth: pd.DataFrame) -> pd.DataFrame:
    samples = result.fractions.index
    if not samples.is_unique or not truth.index.is_unique:
        raise InputError("Sample names repeat, so estimates cannot be paired with the truth.")
    if not truth.index.isin(samples).any() and truth.columns.isin(samples).any():
        truth = truth.T
    shared = truth[truth.index.isin(samples)]
    if not len(shared):
        raise InputError(
            f"No sample is in both tables. The estimate has {list(samples[:3])}; the truth has {list(truth.index[:3])}."
        )
    if len(shared) < len(truth):
        log.info(f"{len(truth) - len(shared):,} samples of the truth have no estimate and are left out.")
    if ((shared := numeric_columns(shared, "the truth")) < 0).any(axis=None):
        raise InputError("The truth holds a negative share.")
    return shared


def _parts_of_measured(result: Result, measured: list[str]) -> dict[str, list[str]]:
    """For each measured type, the estimated types that it stands for: by name, else the nearest above them."""
    by_name = {str(name).casefold(): name for name in measured}
    # The two tables' names are read together, since either may show that "beta" is of the pancreas.
    terms = labels.terms_of([*measured, *result.types])
    by_term = {term: name for name in measured if (term := terms[name])}
    parts: dict[str, list[str]] = {name: [] for name in measured}
    for name in result.types:
        term = result.provenance.get("terms", {}).get(name) or terms[name]
        above = [known for known in by_term if term and labels.covers(known, term)]
        nearest = max(above, key=lambda known: len(ontology.ancestors(known)), default="")
        if home := by_name.get(name.casefold()) or by_term.get(nearest):
            parts[home].append(name)
    if sum(map(bool, parts.values())) < 2:
        raise InputError(
            f"Fewer than two types are in both tables. The estimate has {result.types}; the truth has {measured}."
        )
    if missing := [str(name) for name, types in parts.items() if not types]:
        log.info(f"Measured but not estimated, so counted as an estimate of zero: {', '.join(missing)}.")
    return parts
