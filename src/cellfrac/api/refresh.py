"""Filling the corpus from archives and folders: `find_new`, then `take_in` for each job, then `finish`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cellfrac.api.ingest import ingest
from cellfrac.compute.backend import uses_gpu
from cellfrac.compute.qc import check_preset
from cellfrac.errors import CellfracError, InputError, LimitError
from cellfrac.storage.archives.downloads import Downloads
from cellfrac.storage.archives.entry import Entry, Filters
from cellfrac.storage.archives.extract import extract
from cellfrac.storage.archives.http import Http
from cellfrac.storage.archives.index import (
    Holdings,
    Job,
    Plan,
    checked_sources,
    make_plan,
    reason_to_pass_over,
    row_for,
)
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.corpus.catalog import Change
from cellfrac.storage.store import StoreLike, open_store

log = logging.getLogger(__name__)

Sources = str | Path | Sequence[str | Path]
Row = dict[str, Any]
COLUMNS = ["study", "archive", "outcome", "reason", "date", "cells", "bytes", "title"]


@dataclass(frozen=True)
class Refreshed:
    """`studies` has a row for each study found. `failures` say what could not be reached and will be tried again."""

    studies: pd.DataFrame
    snapshot: str | None
    failures: tuple[str, ...]

    def raise_for_failures(self) -> None:
        if self.failures:
            raise CellfracError("\n".join(["Not everything could be reached; the rest is done.", *self.failures]))


def index_archives(*, sources: Sources, retry: bool = False, store: StoreLike = None, **filters: Any) -> Refreshed:
    """List what the sources offer, and what a refresh would do with each study. Fetches none and changes nothing.

    Takes the filters of `refresh`. An `outcome` of new or changed marks the studies that it would fetch.
    """
    plan = find_new(sources, Filters.of(**filters), retry=retry, store=store)
    return _result(plan, [], None)


def refresh(
    *,
    sources: Sources,
    label_key: str | None = None,
    qc: str = "adaptive",
    retry: bool = False,
    preprocess: bool = True,
    transfer: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
    store: StoreLike = None,
    **filters: Any,
) -> Refreshed:
    """Store the studies that are new or changed, embed them, label their unlabelled cells and take a snapshot.

    `sources` are archives (cellxgene, atlas, ucsc, hca, geo, biostudies, tisch, or all) and folders. The filters are
    `organism`, `tissue`, `accession`, `since`, `until`, `min_cells`, `max_cells`, `max_gb` (for one study) and `limit`
    (studies in this run). A study that cannot be read is set aside until it changes or `retry` is given.
    """
    check_preset(qc)
    uses_gpu("auto" if scheduler else device)
    plan = find_new(sources, Filters.of(**filters), retry=retry, store=store)
    corpus = Corpus(open_store(store))
    with closing(Http()) as http:
        done = [_take_in(corpus, http, job, label_key, qc) for job in plan.jobs]
    return finish(plan, done, preprocess=preprocess, transfer=transfer, device=device, scheduler=scheduler, store=store)


def find_new(sources: Sources, filters: Filters | None = None, *, retry: bool = False, store: StoreLike = None) -> Plan:
    """Search the sources. The plan's jobs are picklable and can run in any order or side by side."""
    checked = checked_sources(sources)
    state = Corpus(open_store(store)).catalog.latest()
    with closing(Http()) as http:
        return make_plan(http, checked, filters or Filters(), state, retry=retry)


def take_in(job: Job, *, label_key: str | None = None, qc: str = "adaptive", store: StoreLike = None) -> list[Row]:
    """Fetch, read, check and store one study, from the best of its copies that can be read."""
    check_preset(qc)
    with closing(Http()) as http:
        return _take_in(Corpus(open_store(store)), http, job, label_key, qc)


def finish(
    plan: Plan,
    done: Iterable[list[Row]],
    *,
    preprocess: bool = True,
    transfer: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
    store: StoreLike = None,
) -> Refreshed:
    """Embed and label what is new in the corpus, clear away what killed runs left, and take a snapshot."""
    corpus = Corpus(open_store(store))
    if not corpus.records():
        return _result(plan, done, None)
    if preprocess:
        from cellfrac.api.preprocess import preprocess as preprocess_studies

        preprocess_studies(store=corpus.store, device=device, scheduler=scheduler)
    if transfer:
        from cellfrac.api.curation import transfer_labels

        transfer_labels(store=corpus.store, device="auto" if scheduler else device)
    Downloads.of(corpus.store).tidy(corpus.catalog.latest())
    corpus.history.sweep()
    return _result(plan, done, corpus.snapshot())


def _take_in(corpus: Corpus, http: Http, job: Job, label_key: str | None, qc: str) -> list[Row]:
    downloads, rows = Downloads.of(corpus.store), []
    unreached: set[str] = set()
    for entry in job.entries:
        with downloads.claim(entry) as scratch:
            if unreached & (entry.aliases | entry.samples):
                outcome, reason = "deferred", "A better copy could not be reached."
            else:
                outcome, reason = _settle(corpus, http, entry, job, scratch, label_key, qc)
            if outcome == "failed":
                unreached |= entry.aliases | entry.samples
            else:
                downloads.discard(entry.name)
        log.info("%s", f"{entry.name}: {outcome}. {reason}".strip())
        rows.append(row_for(entry, outcome, reason))
    return rows


def _settle(
    corpus: Corpus, http: Http, entry: Entry, job: Job, scratch: Path, label_key: str | None, qc: str
) -> tuple[str, str]:
    state = corpus.catalog.latest()
    known = state.archive.get(entry.key)
    if known and known != job.known[entry.key]:
        return known["outcome"], known["reason"] or "Another refresh dealt with it."
    held = state.studies.get(entry.name)
    is_ours = held is not None and held.provenance.get("entry") == entry.key

    def noted(outcome: str, reason: str) -> tuple[str, str]:
        # An earlier version that is in the corpus stays there.
        change = _note(entry, "stored" if is_ours else outcome, reason)
        corpus.catalog.commit(lambda _: change)
        return outcome, reason

    if passed_over := reason_to_pass_over(entry, Holdings(state), is_stored=is_ours):
        return noted(*passed_over)
    try:
        files = Downloads.of(corpus.store).fetch(http, entry, job.filters.max_bytes)
    except LimitError as error:
        return "too large", str(error)
    except InputError as error:
        return noted("set aside", str(error))
    except (CellfracError, OSError) as error:
        return "failed", str(error)
    try:
        outcome, held_as = ingest(
            corpus,
            extract(entry, files, scratch, label_key=label_key, organisms=job.filters.organism),
            preset=qc,
            source={"archive": entry.archive, "entry": entry.key, "version": entry.version, **_release(entry)},
            primary_only=True,
            replacing=is_ours,
            alongside=_note(entry, "stored", ""),
        )
    except (OSError, MemoryError) as error:
        return "failed", str(error) or "It does not fit in memory."
    except Exception as error:  # noqa: BLE001 - whatever one deposit does to a reader, the others go on
        return noted("set aside", str(error) if isinstance(error, CellfracError) else f"It cannot be read: {error!r}")
    if outcome == "duplicate":
        return noted(outcome, f"The same cells as {held_as}.")
    if outcome == "unchanged":
        corpus.catalog.commit(lambda _: _note(entry, "stored", ""))
    return outcome, ""


def _release(entry: Entry) -> dict[str, str]:
    return {"catalog": entry.info["catalog"]} if "catalog" in entry.info else {}


def _note(entry: Entry, outcome: str, reason: str) -> Change:
    facts = {"study": entry.name, "version": entry.version, "outcome": outcome, "reason": reason}
    return {"archive": {entry.key: facts | {"aliases": sorted(entry.aliases), "samples": sorted(entry.samples)}}}


def _result(plan: Plan, done: Iterable[list[Row]], snapshot: str | None) -> Refreshed:
    rows = {(row["archive"], row["study"]): row for some in (plan.rows, *done) for row in some}
    studies = pd.DataFrame(rows.values(), columns=COLUMNS).astype({"cells": "Int64", "bytes": "Int64"})
    failed = [f"{row['study']}: {row['reason']}" for row in rows.values() if row["outcome"] == "failed"]
    return Refreshed(studies.set_index("study"), snapshot, (*plan.failures, *failed))
