"""The registry of models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.model import registry
from cellfrac.model.registry import load_model
from cellfrac.model.trained import read_card
from cellfrac.storage.store import StoreLike, open_store

if TYPE_CHECKING:
    from cellfrac.deconv.result import Result
    from cellfrac.model.promotion import Comparison, FrozenSet


def list_models(*, store: StoreLike = None) -> pd.DataFrame:
    """One row for each version of each model. `default` marks the one that answers when none is named."""
    store = open_store(store)
    default = registry.promoted(store)
    rows = {}
    for card in registry.cards(store):
        name, held_out = f"{card['name']}:{card['version']}", [s["type_ccc"] for s in card["scores"] if s["held_out"]]
        rows[name] = {
            "default": name == default,
            "created": card["created"][:10],
            "preset": card["preset"]["name"],
            "studies": len(card["studies"]),
            "types": len(card["types"]),
            "genes": card["genes"],
            "held_out_ccc": np.mean(held_out) if held_out else np.nan,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")


def show_model(name: str | None = None, *, store: StoreLike = None) -> dict[str, Any]:
    """A model's card: its studies, types, tissues, scores and training. With no name, the default model's."""
    return read_card(*registry.locate(name, open_store(store)))


def freeze_test_set(studies: Sequence[str], *, store: StoreLike = None) -> FrozenSet:
    """Set these author-labelled studies aside, as they are now, to judge promotions. `mix` then leaves them out."""
    from cellfrac.model import promotion

    return promotion.freeze(open_store(store), [studies] if isinstance(studies, str) else studies)


def compare_models(name: str, *, against: str | None = None, store: StoreLike = None) -> Comparison:
    """Score a model and the default one (or `against`) on the frozen studies that neither trained on."""
    from cellfrac.model import promotion

    store = open_store(store)
    return promotion.compare(load_model(name, store), load_model(against, store), store)


def promote_model(name: str, *, force: bool = False, store: StoreLike = None) -> Comparison:
    """Make a model the default. If the store has a frozen test set, it must beat the current one there, or `force`."""
    from cellfrac.model import promotion

    store = open_store(store)
    candidate, current = load_model(promotion.registered(name, store), store), registry.promoted(store)
    if candidate.id == current:
        return promotion.Comparison(current, current, False, "it is the default already", promoted=True)
    if force or promotion.frozen_set(store) is None:
        why = "forced" if force else "untested, as the store has no frozen test set"
        return promotion.promote(promotion.Comparison(candidate.id, current, False, why), store)
    return promote_if_better(promotion.compare(candidate, load_model(current, store), store), store=store)


def promote_if_better(comparison: Comparison, *, store: StoreLike = None) -> Comparison:
    """Promote the candidate of `compare_models` if it won; `promoted` says whether it did."""
    from cellfrac.model import promotion

    return promotion.promote(comparison, open_store(store)) if comparison.better else comparison


def undo_promotion(*, store: StoreLike = None) -> str:
    """Go back to the model that was the default before the last promotion, and return its name."""
    from cellfrac.model import promotion

    return promotion.undo(open_store(store))


def sum_up_ontology(result: Result) -> pd.DataFrame:
    """Fractions at every level: a column for each Cell Ontology term at or above the result's types, broadest first."""
    from cellfrac.storage import labels, ontology

    terms = {name: term for name in result.types if (term := result.provenance["terms"].get(name))}
    above = {
        level for term in terms.values() for level in (term, *ontology.ancestors(term)) if labels.covers(level, term)
    }
    levels = sorted(above, key=lambda level: (len(ontology.ancestors(level)), level))
    membership = np.array([[labels.covers(level, term) for level in levels] for term in terms.values()], dtype=float)
    sums = result.fractions[list(terms)].to_numpy() @ membership.reshape(len(terms), len(levels))
    return pd.DataFrame(sums, index=result.fractions.index, columns=[ontology.name_of(level) for level in levels])
