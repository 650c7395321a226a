"""Snapshots, and the removal of what no snapshot needs."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from cellfrac.errors import InputError, NotFoundError
from cellfrac.storage.corpus.catalog import Catalog, Change, State, find_record
from cellfrac.storage.corpus.draft import STUDIES
from cellfrac.storage.corpus.tables import digest_of

DERIVED = "corpus/derived"  # Embeddings and pages, in a folder for each study.
# Files that the catalog does not name may belong to a writer still at work.
SECONDS_UNTIL_ABANDONED = 24 * 3600


class History:
    """A snapshot is a position in the catalog's log, and keeps every file that was in use there."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.store = catalog, catalog.store
        self._states: dict[int, State] = {}

    def take(self, pin: str | None = None) -> str:
        def decide(state: State) -> Change | None:
            name = _snapshot_name(state)
            created = datetime.now(UTC).isoformat(timespec="seconds")
            facts = state.snapshots.get(name) or {"position": state.position, "created": created, "pins": []}
            facts = _pinned(facts, pin)
            return None if facts == state.snapshots.get(name) else {"snapshots": {name: facts}}

        return _snapshot_name(self.catalog.commit(decide))

    def pin(self, snapshot: str, by: str) -> None:
        """Record that `by`, such as a model, depends on a snapshot."""

        def decide(state: State) -> Change | None:
            facts = _facts(state, snapshot)
            return None if by in facts["pins"] else {"snapshots": {snapshot: _pinned(facts, by)}}

        self.catalog.commit(decide)

    def state_of(self, snapshot: str) -> State:
        return self._state(_facts(self.catalog.latest(), snapshot))

    def states(self, state: State) -> dict[str, State]:
        """What each of a state's snapshots holds."""
        return {name: self._state(facts) for name, facts in state.snapshots.items()}

    def drop(self, snapshots: Sequence[str], *, force: bool = False) -> None:
        """Forget snapshots, and delete the files that only they needed."""
        held = [self.state_of(snapshot) for snapshot in snapshots]
        self.catalog.commit(lambda state: {"snapshots": _dropping(state, snapshots, force)})
        self._release(held, {name for state in held for name in state.studies})

    def remove(self, names: Sequence[str], *, purge: bool = False, force: bool = False) -> list[str]:
        """Take studies out of the corpus. Returns the snapshots that hold them, which only `purge` drops."""
        holding: list[str] = []
        held: list[State] = []

        def decide(state: State) -> Change:
            nonlocal holding, held
            past = self.states(state)
            holding = [snapshot for snapshot, old in past.items() if old.studies.keys() & names]
            held = [state, *(past[snapshot] for snapshot in holding if purge)]
            for name in names:
                find_record(ChainMap(*(old.studies for old in held)), name)
            # So that the next refresh does not bring them back.
            entries = {key: facts for key, facts in state.archive.items() if facts.get("study") in names}
            return {
                "studies": dict.fromkeys(names),
                "snapshots": _dropping(state, holding, force) if purge else {},
                "archive": {key: {**facts, "outcome": "removed"} for key, facts in entries.items()},
            }

        self.catalog.commit(decide)
        self._release(held, {name for state in held[1:] for name in state.studies} | set(names))
        for name in names:
            self.store.remove(f"{DERIVED}/{name}")
        return holding

    def delete_unless_needed(self, study: str, keys: Iterable[str]) -> None:
        for key in set(keys) - self._needed(study):
            self.store.remove(key)

    def leftovers(self) -> list[str]:
        """Files of studies that neither the corpus nor a snapshot names, such as those of a killed writer."""
        found = {
            name: {f"{STUDIES}/{name}/{part}" for part in self.store.names(f"{STUDIES}/{name}")}
            for name in self.store.names(STUDIES)
        }
        state = self.catalog.latest()
        return sorted(key for name, keys in found.items() for key in keys - self._needed(name, state))

    def sweep(self) -> list[str]:
        """Delete the leftovers that have lain untouched for a day."""
        abandoned = [key for key in self.leftovers() if self._age(key) > SECONDS_UNTIL_ABANDONED]
        for key in abandoned:
            self.store.remove(key)
        return abandoned

    def _age(self, key: str) -> float:
        fs = self.store.fs
        try:
            changed = [fs.modified(path).timestamp() for path in fs.find(self.store.url(key))]
        except FileNotFoundError:
            return 0
        return time.time() - max(changed, default=time.time())

    def _release(self, states: list[State], names: set[str]) -> None:
        for name in names:
            self.delete_unless_needed(name, _parts(states, name))

    def _needed(self, study: str, state: State | None = None) -> set[str]:
        state = state or self.catalog.latest()
        return _parts([state, *self.states(state).values()], study)

    def _state(self, facts: dict[str, Any]) -> State:
        position = facts["position"]
        if position not in self._states:
            self._states[position] = self.catalog.at(position)
        return self._states[position]


def _parts(states: Iterable[State], study: str) -> set[str]:
    return {part for state in states if study in state.studies for part in state.studies[study].parts}


def _snapshot_name(state: State) -> str:
    return digest_of([record.contents for _, record in sorted(state.studies.items())])[:12]


def _facts(state: State, snapshot: str) -> dict[str, Any]:
    if snapshot not in state.snapshots:
        raise NotFoundError(f"The corpus has no snapshot {snapshot!r}. `cellfrac corpus snapshots` lists them.")
    return state.snapshots[snapshot]


def _pinned(facts: dict[str, Any], by: str | None) -> dict[str, Any]:
    return facts if by is None else {**facts, "pins": sorted({*facts["pins"], by})}


def _dropping(state: State, snapshots: Sequence[str], force: bool) -> dict[str, None]:
    for snapshot in snapshots:
        if (pins := _facts(state, snapshot)["pins"]) and not force:
            raise InputError(
                f"Snapshot {snapshot} is pinned by {', '.join(pins)}, which could not be made again without it. "
                "Nothing was changed; use --force to drop it all the same."
            )
    return dict.fromkeys(snapshots)
