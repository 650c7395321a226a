"""What the corpus holds, kept as a log of numbered changes.

A writer claims the next number by creating its file, which only one can do; the loser reads the winner's change and
tries again. No lock is held, so a killed writer blocks nobody.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from cellfrac.errors import InputError, NotFoundError
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.dataset import Species, Units
from cellfrac.storage.store import Store

KIND, FORMAT_VERSION = "corpus catalog", 1
LOG = "corpus/log"
ENTRIES_BETWEEN_CHECKPOINTS = 64


@dataclass(frozen=True)
class Record:
    """A study's entry. `digest` covers its values, genes and cell table; `fingerprint` only its values."""

    name: str
    folder: str
    digest: str
    fingerprint: str
    checksums: dict[str, str]
    cells: int
    passing: int
    genes: int
    units: Units
    species: Species
    labels: dict[str, int]  # Cells that pass QC, by their label in effect.
    facets: dict[str, list[str]]  # The tissues, diseases and origins among its cells.
    info: dict[str, str]
    qc: dict[str, Any]
    notes: list[str]
    provenance: dict[str, Any]
    status: str = "unreviewed"
    reason: str = ""
    layers: dict[str, dict[str, str]] = field(default_factory=dict)  # "model" or "curator" -> key and checksum

    @property
    def parts(self) -> set[str]:
        """The keys in the store that the study needs."""
        return {self.folder, *(layer["key"] for layer in self.layers.values())}

    @property
    def contents(self) -> list[Any]:
        """Equal for two records exactly when they open the same cells and labels."""
        layers = {source: layer["checksum"] for source, layer in sorted(self.layers.items())}
        return [self.name, self.digest, self.info, self.status, layers]


@dataclass
class State:
    """The catalog after `position` changes. `archive` holds what became of each archive entry."""

    position: int = 0
    studies: dict[str, Record] = field(default_factory=dict)
    snapshots: dict[str, dict[str, Any]] = field(default_factory=dict)
    archive: dict[str, dict[str, Any]] = field(default_factory=dict)

    def after(self, change: Change, position: int) -> State:
        tables = {
            name: {key: value for key, value in (getattr(self, name) | change.get(name, {})).items() if value}
            for name in TABLES
        }
        return State(position, **tables)


TABLES = ("studies", "snapshots", "archive")
Change = dict[str, dict[str, Any]]  # table -> key -> its new value, or None to delete it


def find_record(records: Mapping[str, Record], name: str) -> Record:
    if name not in records:
        raise NotFoundError(f"The corpus has no study {name!r}. `cellfrac corpus list` shows what it has.")
    return records[name]


class Catalog:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._latest = State()

    def latest(self) -> State:
        entries = self.store.names(LOG)
        position = int(entries[-1].removesuffix(".json")) if entries else 0
        self._latest = self._replay(self._latest, position)
        return self._latest

    def at(self, position: int) -> State:
        return self._replay(State(), position)

    def commit(self, decide: Callable[[State], Change | None]) -> State:
        """Enter the change that `decide` wants. It is asked again if another writer came first."""
        while True:
            state = self.latest()
            change = decide(state)
            if not change:
                return state
            following = state.after(change, state.position + 1)
            if following.position % ENTRIES_BETWEEN_CHECKPOINTS == 0:
                change = {name: getattr(following, name) for name in TABLES}
            entry = json.dumps({**stamp(KIND, FORMAT_VERSION), "change": change}, default=asdict)
            if self.store.create_bytes(_key(following.position), entry.encode()):
                self._latest = following
                return following

    def _replay(self, state: State, position: int) -> State:
        checkpoint = position - position % ENTRIES_BETWEEN_CHECKPOINTS
        if not checkpoint <= state.position <= position:
            state = State(max(checkpoint - 1, 0))
        for number in range(state.position + 1, position + 1):
            state = state.after(self._read(number), number)
        return state

    def _read(self, position: int) -> Change:
        location = self.store.url(_key(position))
        try:
            entry = self.store.read_json(_key(position))
        except (FileNotFoundError, ValueError) as error:
            raise InputError(f"The catalog entry {location} is missing or damaged; restore it from a copy.") from error
        check_stamp(entry, KIND, FORMAT_VERSION, location)
        change = entry["change"]
        change["studies"] = {name: facts and Record(**facts) for name, facts in change.get("studies", {}).items()}
        return change


def _key(position: int) -> str:
    return f"{LOG}/{position:010d}.json"
