"""Training a model."""

from __future__ import annotations

import logging
import os
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cellfrac.compute.backend import check_device
from cellfrac.compute.mixing.folder import Mixtures, open_mixtures
from cellfrac.errors import InputError, NotFoundError
from cellfrac.model import registry
from cellfrac.model.evaluation import judge_tissues, score_mixtures
from cellfrac.model.presets import Preset, get_preset
from cellfrac.model.scaling import Scaling, fit_scaling
from cellfrac.model.trained import Layers, Model
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.store import Store, StoreLike, open_store

log = logging.getLogger(__name__)

SCALING_SAMPLE = 2000


def train(
    *,
    name: str,
    mixtures: str | Path | Mixtures | None = None,
    preset: str | Preset = "auto",
    epochs: int | None = None,
    count: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    checkpoint_seconds: float = 60,
    store: StoreLike = None,
    scheduler: str | None = None,
    seed: int = 0,
) -> Model:
    """Train a network on a folder of mixtures, and store it as the next version of the model `name`.

    With no `mixtures`, `count` of them are made from the corpus first. The same call resumes an interrupted run.
    Training uses all of the machine's GPUs, or all the machines that TF_CONFIG lists; each of those makes this call.
    """
    store, name = open_store(store), registry.check_new_name(name)
    get_preset(preset, 0)
    check_device(device)
    if epochs is not None and epochs < 1:
        raise InputError(f"Training needs at least one epoch, not {epochs}.")
    if mixtures is None:
        folder = _mix_for(name, preset, count, store, scheduler, seed)
    elif count is not None:
        raise InputError("The folder of mixtures settles their number; leave out either it or the count.")
    else:
        folder = open_mixtures(mixtures)
    chosen = get_preset(preset, sum(study["cells"] for study in folder.manifest["studies"].values()))
    chosen = replace(chosen, epochs=epochs or _epochs_for(chosen, folder.manifest["count"]))
    with folder.on_disk() as local:
        model = _fit(local, chosen, name, store, device, precision, checkpoint_seconds, seed)
    if mixtures is None:
        store.remove(own_mixtures_key(name))
    return model


def own_mixtures_key(name: str) -> str:
    """Where the store keeps mixtures that are made for one training, until it ends."""
    return f"training/{name}/mixtures"


def preset_for(preset: str | Preset, store: Store, snapshot: str | None = None) -> Preset:
    records = Corpus(store).records(snapshot=snapshot).values()
    return get_preset(preset, sum(sum(record.labels.values()) for record in records if record.status != "excluded"))


def _epochs_for(preset: Preset, count: int) -> int:
    """Fewer mixtures than the preset expects are gone through more often, up to four times as often."""
    return (
        preset.epochs
        if preset.schedule == "plateau"
        else round(preset.epochs * min(4, max(1, preset.mixtures / count)))
    )


def _mix_for(
    name: str, preset: str | Preset, count: int | None, store: Store, scheduler: str | None, seed: int
) -> Mixtures:
    from cellfrac.api.mix import mix

    if os.environ.get("TF_CONFIG"):
        raise InputError("Training on several machines needs --mixtures: run `cellfrac mix` once first.")
    chosen = preset_for(preset, store)
    return mix(
        chosen.mixtures if count is None else count,
        output=store.url(own_mixtures_key(name)),
        recipe=chosen.recipe,
        overwrite=True,
        store=store,
        scheduler=scheduler,
        seed=seed,
    )


def _fit(
    mixtures: Mixtures, preset: Preset, name: str, store: Store, device: str, precision: str, seconds: float, seed: int
) -> Model:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from cellfrac.model import devices
    from cellfrac.model.feed import Feed
    from cellfrac.model.training import Trainer

    strategy, manifest = devices.choose_strategy(device), mixtures.manifest
    precision, replicas = devices.choose_precision(precision, strategy), strategy.num_replicas_in_sync
    batch = min(preset.batch, manifest["count"]) // replicas * replicas
    if not batch:
        raise InputError(f"{replicas} devices need at least as many mixtures in a batch.")
    sample, _ = mixtures.read(next(iter(manifest["shards"])), SCALING_SAMPLE)
    scaling = fit_scaling(preset.scaling, mixtures.arrays()["levels"], sample)
    trainer = Trainer(Feed(mixtures, preset, scaling, batch, seed % 2**30), strategy, precision, store, name)
    log.info(
        f"Training the {preset.name} network, {trainer.network.count_params():,} parameters, on {replicas} device(s)."
    )
    with ExitStack() as stack:
        kept = store.url(f"{trainer.run}/logs")
        logs = kept if store.is_local else stack.enter_context(tempfile.TemporaryDirectory())
        if not store.is_local:
            stack.callback(store.fs.put, f"{logs}/", kept, recursive=True)
        layers = trainer.fit(Path(logs), seconds)
    training = {"seed": seed, "devices": replicas, "precision": precision, "steps": trainer.progress.step}
    facts = {
        "name": name,
        "version": 0,
        "preset": asdict(preset),
        "training": training,
        "history": trainer.progress.history,
    }
    model = _assemble(mixtures, layers, scaling, facts)
    if not devices.is_chief(strategy):
        return model
    model = registry.register(model, store)
    store.remove(trainer.checkpoint)
    with suppress(NotFoundError):  # the mixtures may come from another store's corpus
        Corpus(store).history.pin(manifest["snapshot"], f"model {model.id}")
    return model


def _assemble(mixtures: Mixtures, layers: Layers, scaling: Scaling, facts: dict[str, Any]) -> Model:
    manifest, arrays = mixtures.manifest, mixtures.arrays()
    card = facts | {key: manifest[key] for key in ("species", "types", "studies", "snapshot")}
    card["mixtures"] = {key: manifest[key] for key in ("count", "recipe", "seed", "digest")}
    card |= {"genes": len(manifest["genes"]), "parameters": sum(kernel.size + bias.size for kernel, bias in layers)}
    model = Model(
        card,
        pd.Index(manifest["genes"]),
        layers,
        scaling,
        arrays["totals"],
        pd.Index(arrays["profile_genes"]),
        arrays["profiles"],
    )
    scores = [
        {key: test[key] for key in ("study", "tissue", "held_out", "cells")}
        | score_mixtures(model, *mixtures.read(test["file"]), manifest["labels"])
        for test in manifest["tests"]
    ]
    return replace(model, card=card | {"scores": scores, "tissues": judge_tissues(manifest["tissues"], scores)})
