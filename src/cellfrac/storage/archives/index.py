"""What the archives offer, set against what the corpus has."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cellfrac.errors import CellfracError, InputError
from cellfrac.progress import track
from cellfrac.storage.archives import atlas, biostudies, cellxgene, geo, hca, local, tisch, ucsc
from cellfrac.storage.archives.entry import Entry, Filters, aliases_in
from cellfrac.storage.archives.http import ArchiveError, Http, RefusedError
from cellfrac.storage.corpus.catalog import State

log = logging.getLogger(__name__)

# Where several hold a study, the first wins: labelled counts, then counts, then normalised values.
CLIENTS: dict[str, Any] = {
    client.__name__.rsplit(".", 1)[1]: client for client in (cellxgene, atlas, ucsc, hca, geo, biostudies, tisch)
}
_UNEXPECTED = (KeyError, TypeError, IndexError, AttributeError, ValueError)
HELD = ("stored", "removed")


@dataclass(frozen=True)
class Job:
    """Entries that may be copies of one study, best first. Different jobs can run at the same time."""

    entries: tuple[Entry, ...]
    filters: Filters
    known: Mapping[str, Any]  # What the catalog said of each entry when it was planned.

    @property
    def name(self) -> str:
        return self.entries[0].name


@dataclass
class Plan:
    """`rows` say of every entry found what is to become of it. `failures` are the sources that did not answer."""

    jobs: list[Job] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class Holdings:
    """The studies and samples that are accounted for, by the ids under which other archives know them."""

    def __init__(self, state: State) -> None:
        self._holders: dict[str, list[tuple[str, str]]] = {}
        for record in state.studies.values():
            if record.provenance.get("archive", "local") == "local":
                self._hold(aliases_in(record.info.get("accession")), "local", record.name)
        for key, facts in state.archive.items():
            if facts["outcome"] in HELD:
                self._hold([*facts["aliases"], *facts["samples"]], key.split(":")[0], facts["study"])

    def add(self, entry: Entry) -> None:
        self._hold(entry.aliases | entry.samples, entry.archive, entry.name)

    def copy_of(self, entry: Entry) -> str | None:
        """One archive lists a paper's several datasets under the same ids, but never one sample twice."""
        for alias in sorted(entry.aliases | entry.samples):
            for archive, study in self._holders.get(alias, []):
                if study != entry.name and (archive != entry.archive or alias in entry.samples):
                    return study
        return None

    def _hold(self, aliases: Iterable[str], archive: str, study: str) -> None:
        for alias in aliases:
            self._holders.setdefault(alias, []).append((archive, study))


def row_for(entry: Entry, outcome: str, reason: str = "") -> dict[str, Any]:
    facts = {"date": entry.date, "cells": entry.cells, "bytes": entry.size, "title": entry.title}
    return {"study": entry.name, "archive": entry.archive, "outcome": outcome, "reason": reason, **facts}


def checked_sources(sources: str | Path | Sequence[str | Path]) -> list[str | Path]:
    """Folders, then archives' names in the order of preference."""
    given = [sources] if isinstance(sources, str | Path) else list(sources)
    if not given:
        raise InputError(f"Name a source with --source: {', '.join(CLIENTS)}, all, or a folder.")
    names: set[str] = set()
    folders: list[str | Path] = []
    for source in given:
        name = source.lower().replace("arrayexpress", "biostudies") if isinstance(source, str) else None
        if name in CLIENTS or name == "all":
            names |= set(CLIENTS) if name == "all" else {name}
        elif Path(source).expanduser().is_dir():
            folders.append(Path(source).expanduser().resolve())
        else:
            raise InputError(f"{str(source)!r} is neither a folder nor an archive ({', '.join(CLIENTS)} or all).")
    return [*dict.fromkeys(folders), *(name for name in CLIENTS if name in names)]


def make_plan(http: Http, sources: list[str | Path], filters: Filters, state: State, *, retry: bool) -> Plan:
    plan, holdings, pending = Plan(), Holdings(state), []
    fetching = 0
    for source in sources:
        for entry in track(_listed(http, source, filters, plan), f"Looking through {source}"):
            known = state.archive.get(entry.key)
            if known and _is_settled(known, entry, filters, retry):
                plan.rows.append(row_for(entry, known["outcome"], known["reason"]))
                continue
            if filters.limit and fetching >= filters.limit:
                continue
            try:
                entry = _completed(http, entry)
            except RefusedError as error:
                plan.rows.append(row_for(entry, "unavailable", str(error)))
                continue
            except ArchiveError as error:
                plan.rows.append(row_for(entry, "failed", str(error)))
                continue
            if filters.admits(entry):
                pending.append(entry)
                plan.rows.append(_forecast(entry, holdings, known))
                if plan.rows[-1]["outcome"] in ("new", "changed"):
                    holdings.add(entry)
                    fetching += 1
    for group in _linked(pending):
        plan.jobs.append(Job(group, filters, {entry.key: state.archive.get(entry.key) for entry in group}))
    return plan


def _listed(http: Http, source: str | Path, filters: Filters, plan: Plan) -> list[Entry]:
    entries: dict[str, Entry] = {}
    try:
        for entry in local.search(source) if isinstance(source, Path) else CLIENTS[source].search(http, filters):
            if filters.admits(entry):
                entries.setdefault(entry.key, entry)
    except (CellfracError, OSError) as error:
        plan.failures.append(f"{source}: {error}")
    except _UNEXPECTED as error:
        plan.failures.append(f"{source}: its listing has a form that cellfrac does not know ({error!r}).")
    # A SuperSeries repeats its members' samples, so it comes after them.
    return sorted(entries.values(), key=lambda entry: (len(entry.samples), entry.key))


def _is_settled(known: Mapping[str, Any], entry: Entry, filters: Filters, retry: bool) -> bool:
    if retry and (known["outcome"] == "set aside" or filters.names(entry)):
        return False
    return known["outcome"] == "removed" or known["version"] == entry.version


def _completed(http: Http, entry: Entry) -> Entry:
    """The entry with its files, for archives that take further requests to list them."""
    complete = getattr(CLIENTS.get(entry.archive), "complete", None)
    try:
        return complete(http, entry) if complete else entry
    except RefusedError:
        raise
    except _UNEXPECTED as error:
        raise ArchiveError(f"Its description has a form that cellfrac does not know ({error!r}).") from error


def reason_to_pass_over(entry: Entry, holdings: Holdings, *, is_stored: bool) -> tuple[str, str] | None:
    """The outcome and its reason, if the entry is not worth fetching."""
    if not is_stored and (original := holdings.copy_of(entry)):
        return "duplicate", f"The same study as {original}."
    if not entry.files:
        return "set aside", "It has no file of counts in a form that cellfrac reads."
    return None


def _forecast(entry: Entry, holdings: Holdings, known: Mapping[str, Any] | None) -> dict[str, Any]:
    is_stored = known is not None and known["outcome"] == "stored"
    passed_over = reason_to_pass_over(entry, holdings, is_stored=is_stored)
    return row_for(entry, *passed_over) if passed_over else row_for(entry, "changed" if is_stored else "new")


def _linked(entries: list[Entry]) -> Iterator[tuple[Entry, ...]]:
    """The entries in groups that share no id or name with one another, each in the given order."""
    from scipy.sparse import dok_array
    from scipy.sparse.csgraph import connected_components

    links = dok_array((len(entries), len(entries)), dtype=bool)
    first_with: dict[str, int] = {}
    for at, entry in enumerate(entries):
        for first in {first_with.setdefault(alias, at) for alias in (entry.name, *entry.aliases, *entry.samples)}:
            links[at, first] = True
    groups: dict[int, list[Entry]] = {}
    for entry, group in zip(entries, connected_components(links, directed=False)[1], strict=True):
        groups.setdefault(group, []).append(entry)
    return map(tuple, groups.values())
