"""The gate that a model passes to become the default: a frozen set of studies that no model trains on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.model import registry
from cellfrac.model.evaluation import score_study
from cellfrac.model.trained import Model
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.corpus import Corpus, Query
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.store import Store

KIND, FORMAT_VERSION = "frozen test set", 1
FROZEN = "frozen-test-set.json"


@dataclass(frozen=True)
class FrozenSet:
    snapshot: str
    studies: dict[str, str]  # name -> the fingerprint of its values


@dataclass(frozen=True)
class Comparison:
    """A candidate against the default model. `scores` has a row for each study and model."""

    candidate: str
    current: str
    better: bool
    reason: str
    scores: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    promoted: bool = False


def frozen_set(store: Store) -> FrozenSet | None:
    if not store.exists(FROZEN):
        return None
    facts = store.read_json(FROZEN)
    check_stamp(facts, KIND, FORMAT_VERSION, store.url(FROZEN))
    return FrozenSet(facts["snapshot"], facts["studies"])


def author_labelled(study: Dataset) -> Dataset:
    """The study with no other labels than its authors'."""
    return replace(study, obs=study.obs.assign(label=study.obs["label"].where(study.obs["label_source"] == "author")))


def freeze(store: Store, names: Sequence[str]) -> FrozenSet:
    corpus = Corpus(store)
    studies = corpus.select(Query(study=tuple(names))) if names else []
    usable = [study.name for study in studies if author_labelled(study).obs["label"].nunique() >= 2]
    if not names or len(usable) < len({name.casefold() for name in names}):
        raise InputError(
            "Each study of a test set needs two or more types labelled by its authors, and must not be excluded."
        )
    snapshot = corpus.snapshot(pin=KIND)
    frozen = FrozenSet(snapshot, {name: corpus.record(name, snapshot=snapshot).fingerprint for name in usable})
    store.write_json(FROZEN, stamp(KIND, FORMAT_VERSION) | {"snapshot": snapshot, "studies": frozen.studies})
    return frozen


def has_trained_on(card: dict[str, Any], name: str, fingerprint: str) -> bool:
    return any(name == own or fingerprint == facts.get("fingerprint") for own, facts in card["studies"].items())


def compare(candidate: Model, current: Model, store: Store) -> Comparison:
    """Better means a lower mean RMSE over the frozen studies that neither model trained on."""
    frozen = frozen_set(store)
    if frozen is None:
        return Comparison(
            candidate.id, current.id, False, "the store has no frozen test set (see `cellfrac models freeze`)"
        )
    models = {"candidate": candidate, "current": current}
    fair = [
        name
        for name, fingerprint in frozen.studies.items()
        if not any(has_trained_on(model.card, name, fingerprint) for model in models.values())
    ]
    if not fair:
        return Comparison(candidate.id, current.id, False, "one of the two models trained on each frozen study")
    studies = map(author_labelled, Corpus(store).select(Query(study=tuple(fair)), snapshot=frozen.snapshot))
    rows = [
        {"study": s.name, "role": role, "model": m.id} | score_study(m, s)
        for s in studies
        for role, m in models.items()
    ]
    scores = pd.DataFrame(rows)
    new, old = (float(np.mean(scores["rmse"][scores["role"] == role])) for role in models)
    reason = f"its RMSE on {', '.join(fair)} is {new:.4f}, and that of {current.id} is {old:.4f}"
    return Comparison(candidate.id, current.id, new < old, reason, scores)


def promote(comparison: Comparison, store: Store) -> Comparison:
    log = registry.promotions(store)
    stack = registry.default_stack(log)
    if stack[-1] != comparison.candidate:
        if stack[-1] != comparison.current:
            raise InputError(f"The default model became {stack[-1]} meanwhile. Run the command again.")
        registry.log_promotion(store, log, [*stack, comparison.candidate], comparison.reason)
    return replace(comparison, promoted=True)


def undo(store: Store) -> str:
    """Go back to the default before the last promotion that still stands, and return it."""
    log = registry.promotions(store)
    *earlier, last = registry.default_stack(log)
    if not earlier:
        raise InputError("There is no promotion to undo.")
    registry.log_promotion(store, log, earlier, f"undid the promotion of {last}")
    return earlier[-1]


def registered(name: str, store: Store) -> str:
    if registry.locate(name, store)[0] not in (store, registry.PACKAGE):
        raise InputError("Only a model of the store can be promoted, by its name; `cellfrac models list` shows them.")
    return name
