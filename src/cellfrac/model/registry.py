"""The store's models, by name and version, and the log of which one answers by default."""

from __future__ import annotations

import json
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from cellfrac.errors import InputError, NotFoundError
from cellfrac.model.trained import CARD, Model, read_card, read_model, write_model
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.store import Store, StoreLike, checked_name, open_store

STARTER = "starter"
PACKAGE = Store(str(Path(__file__).parent))
PROMOTIONS = "promotions"
KIND, FORMAT_VERSION = "promotion", 1


def load_model(name: str | Model | None = None, store: StoreLike = None) -> Model:
    """`NAME` (its newest version), `NAME:VERSION`, `starter`, or a model's folder. None is the promoted one."""
    return name if isinstance(name, Model) else read_model(*locate(name, open_store(store)))


def locate(name: str | None, store: Store) -> tuple[Store, str]:
    name = str(name or promoted(store))
    if name in (STARTER, f"{STARTER}:1"):
        return PACKAGE, STARTER
    if "/" in name or name.startswith("."):
        if not open_store(name).exists(CARD):
            raise NotFoundError(f"{name} is not a model's folder: it has no {CARD}.")
        parent, _, folder = open_store(name).root.rpartition("/")
        return Store(parent), folder
    stem, _, version = name.partition(":")
    found = versions(checked_name(stem, "model"), store)
    if not found:
        known = ", ".join([STARTER, *(other for other in store.names("models") if versions(other, store))])
        raise NotFoundError(f"There is no model {stem!r} in {store.root}. Choose from: {known}.")
    if version and version not in map(str, found):
        raise NotFoundError(f"The model {stem} has no version {version!r}; it has {', '.join(map(str, found))}.")
    return store, f"models/{stem}/{version or found[-1]}"


def versions(name: str, store: Store) -> list[int]:
    folders = (folder for folder in store.names(f"models/{name}") if folder.isdecimal())
    return sorted(int(folder) for folder in folders if store.exists(f"models/{name}/{folder}/{CARD}"))


def cards(store: Store) -> list[dict[str, Any]]:
    """Every model's card, the starter's first."""
    folders = [f"models/{name}/{version}" for name in store.names("models") for version in versions(name, store)]
    return [read_card(PACKAGE, STARTER), *(read_card(store, folder) for folder in folders)]


def check_new_name(name: str) -> str:
    if name.casefold() == STARTER:
        raise InputError(f"{STARTER!r} is the name of the bundled model; choose another.")
    return checked_name(name, "model")


def register(model: Model, store: Store) -> Model:
    """Store the model as the next version of its name. Versions never change."""
    name = check_new_name(model.name)
    first = max(versions(name, store), default=0) + 1
    version = next(number for number in count(first) if store.create_bytes(f"models/{name}/{number}/claimed", b""))
    write_model(replace(model, card=model.card | {"version": version}), store, f"models/{name}/{version}")
    return read_model(store, f"models/{name}/{version}")


def promotions(store: Store) -> list[dict[str, Any]]:
    """Every change of the default model, oldest first. `stack` ends with the default, after those before it."""
    entries = [store.read_json(f"{PROMOTIONS}/{file}") for file in store.names(PROMOTIONS)]
    for entry in entries:
        check_stamp(entry, KIND, FORMAT_VERSION, store.url(PROMOTIONS))
    return entries


def default_stack(log: list[dict[str, Any]]) -> list[str]:
    return log[-1]["stack"] if log else [f"{STARTER}:1"]


def promoted(store: Store) -> str:
    return default_stack(promotions(store))[-1]


def log_promotion(store: Store, log: list[dict[str, Any]], stack: list[str], reason: str) -> None:
    """Append to the `log` that the decision rested on; refuse if another writer came first."""
    entry = stamp(KIND, FORMAT_VERSION) | {"stack": stack, "reason": reason}
    if not store.create_bytes(f"{PROMOTIONS}/{len(log) + 1:06d}.json", json.dumps(entry, indent=1).encode()):
        raise InputError("The default model changed meanwhile. Run the command again.")
