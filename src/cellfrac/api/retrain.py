"""Retraining, in steps that a flow can run, retry and show one by one. Each can be repeated safely."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from cellfrac.api.mix import mix
from cellfrac.api.models import compare_models, promote_if_better
from cellfrac.api.train import own_mixtures_key, preset_for, train
from cellfrac.compute.mixing.catalogue import list_cells
from cellfrac.compute.mixing.plan import spare_studies
from cellfrac.errors import InputError
from cellfrac.model import promotion, registry
from cellfrac.model.presets import Preset
from cellfrac.model.promotion import Comparison
from cellfrac.model.trained import read_card
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.store import Store, StoreLike, open_store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Retraining:
    name: str
    store: Store
    snapshot: str
    preset: Preset
    count: int
    epochs: int | None
    seed: int

    @property
    def mixtures_key(self) -> str:
        return own_mixtures_key(self.name)


def pin_corpus(
    *,
    name: str,
    preset: str = "auto",
    count: int | None = None,
    epochs: int | None = None,
    store: StoreLike = None,
    seed: int = 0,
) -> Retraining:
    """Step 1: fix the corpus as it is now, and freeze a test set if the store has none and a study can be spared."""
    store, name = open_store(store), registry.check_new_name(name)
    corpus = Corpus(store)
    if not corpus.records():
        raise InputError("The corpus is empty. Add labelled studies with `cellfrac corpus add`.")
    snapshot = corpus.snapshot()
    chosen = preset_for(preset, store, snapshot)
    if promotion.frozen_set(store) is None:
        _freeze_spare_studies(corpus, snapshot)
    return Retraining(name, store, snapshot, chosen, chosen.mixtures if count is None else count, epochs, seed)


def _freeze_spare_studies(corpus: Corpus, snapshot: str) -> None:
    current, records = read_card(*registry.locate(None, corpus.store)), corpus.records(snapshot=snapshot)
    studies = [promotion.author_labelled(study) for study in corpus.select(snapshot=snapshot)]
    studies = [study for study in studies if study.obs["label"].notna().any()]
    seen = [
        study.name
        for study in studies
        if promotion.has_trained_on(current, study.name, records[study.name].fingerprint)
    ]
    if studies and (spare := spare_studies(list_cells(studies), keep=seen)):
        promotion.freeze(corpus.store, spare)
        log.info(f"Froze a test set for promotions: {', '.join(spare)}.")


def mix_pinned(run: Retraining, *, scheduler: str | None = None) -> str:
    """Step 2: mix from the pinned corpus, and return the folder."""
    output = run.store.url(run.mixtures_key)
    mix(
        run.count,
        output=output,
        recipe=run.preset.recipe,
        snapshot=run.snapshot,
        overwrite=True,
        store=run.store,
        scheduler=scheduler,
        seed=run.seed,
    )
    return output


def train_candidate(run: Retraining, *, device: str = "auto") -> str:
    """Step 3: train on those mixtures, delete them, and return the new model's NAME:VERSION."""
    mixtures = run.store.url(run.mixtures_key)
    model = train(
        name=run.name,
        mixtures=mixtures,
        preset=run.preset,
        epochs=run.epochs,
        device=device,
        store=run.store,
        seed=run.seed,
    )
    run.store.remove(run.mixtures_key)
    return model.id


def retrain(
    *,
    name: str,
    preset: str = "auto",
    count: int | None = None,
    epochs: int | None = None,
    device: str = "auto",
    store: StoreLike = None,
    scheduler: str | None = None,
    seed: int = 0,
) -> Comparison:
    """Pin the corpus, mix, train, and promote the new model only if it beats the default on the frozen test set."""
    run = pin_corpus(name=name, preset=preset, count=count, epochs=epochs, store=store, seed=seed)
    mix_pinned(run, scheduler=scheduler)
    comparison = compare_models(train_candidate(run, device=device), store=run.store)
    return promote_if_better(comparison, store=run.store)
