"""Retraining."""

from __future__ import annotations

from cellfrac.api.models import compare_models, promote_if_better
from cellfrac.api.retrain import mix_pinned, pin_corpus, train_candidate
from cellfrac.flows.steps import job_flow, step
from cellfrac.model.promotion import Comparison


@job_flow("retrain")
def retrain_flow(
    name: str,
    preset: str = "auto",
    count: int | None = None,
    epochs: int | None = None,
    device: str = "auto",
    store: str | None = None,
    scheduler: str | None = None,
    seed: int = 0,
) -> Comparison:
    """Pin the corpus, mix and train; promote the model if it beats the default one on the frozen test set."""
    run = step(pin_corpus)(name=name, preset=preset, count=count, epochs=epochs, store=store, seed=seed)
    step(mix_pinned)(run, scheduler=scheduler)
    candidate = step(train_candidate)(run, device=device)
    comparison = step(compare_models)(candidate, store=run.store)
    return step(promote_if_better)(comparison, store=run.store)
