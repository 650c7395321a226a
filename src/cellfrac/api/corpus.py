"""Keeping the corpus: the functions behind `cellfrac corpus`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cellfrac.api.ingest import ingest
from cellfrac.compute.qc import check_preset
from cellfrac.errors import InputError, NotFoundError
from cellfrac.phrases import as_list
from cellfrac.storage.corpus import Corpus, Query, Record
from cellfrac.storage.corpus.draft import study_name
from cellfrac.storage.corpus.export import write_h5ad
from cellfrac.storage.corpus.query import checked_origin
from cellfrac.storage.corpus.verify import find_problems
from cellfrac.storage.outputs import check_output_file
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import StoreLike, checked_name, open_store

log = logging.getLogger(__name__)


def add_studies(
    files: Any,
    *,
    label_key: str | None = None,
    donor_key: str | None = None,
    metadata: Any = None,
    layer: str | None = None,
    units: str | None = None,
    species: str | None = None,
    name: str | None = None,
    tissue: str | None = None,
    disease: str | None = None,
    origin: str | None = None,
    platform: str | None = None,
    licence: str | None = None,
    qc: str = "adaptive",
    replace_existing: bool = False,
    store: StoreLike = None,
) -> pd.DataFrame:
    """Add single-cell studies to the corpus: one for each path, AnnData or Dataset in `files`.

    QC marks cells and deletes none. A study appears whole or not at all, and adding it again changes nothing. If some
    files cannot be read, the others are added before the error is raised. Returns a row for each study, with its
    `outcome`: added, replaced, unchanged or duplicate.
    """
    sources = as_list(files)
    if not sources:
        raise InputError("Name at least one file to add.")
    if name is not None and len(sources) > 1:
        raise InputError("--name names one study; add the files one at a time.")
    check_preset(qc)
    stated = {"tissue": tissue, "disease": disease, "platform": platform, "licence": licence}
    stated["origin"] = origin and checked_origin(origin)
    name = name and checked_name(name, "study")
    corpus = Corpus(open_store(store))
    outcomes, errors = [], []
    for source in sources:
        try:
            dataset = read_dataset(
                source,
                kind="cells",
                label_key=label_key,
                donor_key=donor_key,
                metadata=metadata,
                layer=layer,
                units=units,
                species=species,
            )
            dataset = replace(dataset, name=name or study_name(dataset.name))
            outcome, held_as = ingest(
                corpus,
                dataset,
                preset=qc,
                stated={fact: value for fact, value in stated.items() if value},
                source={"file": Path(source).name} if isinstance(source, str | Path) else {},
                replacing=replace_existing,
            )
        except InputError as error:
            errors.append(error)
            continue
        _report(dataset.name, outcome, corpus.record(held_as))
        outcomes.append({"outcome": outcome, **_summary(corpus.record(held_as))})
    if len(errors) == len(sources) == 1:
        raise errors[0]
    if errors:
        raise InputError("\n".join([f"{len(errors)} of {len(sources)} files were not added:", *map(str, errors)]))
    return pd.DataFrame(outcomes).set_index("study")


def list_studies(query: Query | None = None, *, snapshot: str | None = None, store: StoreLike = None) -> pd.DataFrame:
    """A row for each study. With a query, only the studies in which it finds cells, and how many (`matching`)."""
    corpus = Corpus(open_store(store))
    records = corpus.records(snapshot=snapshot)
    if query is None or query == Query():
        rows = [_summary(record) for record in records.values()]
    else:
        found = corpus.select(query, snapshot=snapshot)
        rows = [{**_summary(records[dataset.name]), "matching": len(dataset)} for dataset in found]
    return pd.DataFrame(rows).set_index("study") if rows else pd.DataFrame(index=pd.Index([], name="study"))


def show_study(name: str, *, snapshot: str | None = None, store: StoreLike = None) -> dict[str, Any]:
    """A study's facts, QC limits and provenance, and under `types` a table of its labels."""
    corpus = Corpus(open_store(store))
    record = corpus.record(name, snapshot=snapshot)
    obs = corpus.open(record).obs
    keys = [obs["label"].astype(object).fillna("(none)"), obs["label_source"].astype(object).fillna("")]
    types = obs.groupby(keys).agg(
        cells=("passes_qc", "size"),
        passing=("passes_qc", "sum"),
        donors=("donor", "nunique"),
        median_counts=("total_counts", "median"),
        median_genes=("detected_genes", "median"),
    )
    return {
        **_summary(record),
        "reason": record.reason,
        "donors": obs["donor"].nunique(),
        **record.info,
        "qc": record.qc,
        "notes": record.notes,
        "provenance": record.provenance,
        "types": types.round().astype(int).reset_index("label_source"),
    }


def export_cells(
    output: str | Path,
    query: Query | None = None,
    *,
    genes: str = "shared",
    snapshot: str | None = None,
    store: StoreLike = None,
) -> Path:
    """Write the matching cells that pass QC as one h5ad file, of any size.

    It has the genes that every study measured. With `genes="all"` it has those that any did, and `varm["measured"]`
    tells the zeros that mean unmeasured from the others.
    """
    output, query = Path(output), query or Query()
    check_output_file(output, [".h5ad"])
    if genes not in ("shared", "all"):
        raise InputError(f"--genes is shared or all, not {genes!r}.")
    studies = Corpus(open_store(store)).select(query, snapshot=snapshot, full=True)
    if not studies:
        raise InputError(f"The corpus has no cells to export ({query}).")
    shape = write_h5ad(studies, output, genes=genes, facts={"query": str(query), "snapshot": snapshot or ""})
    log.info("Wrote %s: %s cells by %s genes.", output, *(f"{size:,}" for size in shape))
    return output


def verify_corpus(*, quick: bool = False, store: StoreLike = None) -> list[str]:
    """Read every study of the corpus and its snapshots against its checksums. Returns the problems found."""
    corpus = Corpus(open_store(store))
    if not corpus.store.exists("corpus"):
        raise NotFoundError(f"There is no corpus in {corpus.store.root}.")
    problems = find_problems(corpus, quick=quick)
    if not problems and (leftovers := corpus.history.leftovers()):
        log.info("%d unfinished writes do no harm; a refresh deletes them once they are a day old.", len(leftovers))
    return problems


def approve_studies(names: str | Sequence[str], *, store: StoreLike = None) -> None:
    """Mark studies as checked by a curator. This also lets an excluded study back in."""
    _set_status(names, "approved", "", store)


def exclude_studies(names: str | Sequence[str], *, reason: str = "", store: StoreLike = None) -> None:
    """Keep studies out of every query, and so out of references and training. Their cells stay in the store."""
    _set_status(names, "excluded", reason, store)


def remove_studies(
    names: str | Sequence[str], *, purge: bool = False, force: bool = False, store: StoreLike = None
) -> list[str]:
    """Take studies out of the corpus; a refresh will not bring them back. Returns the snapshots that held them.

    Those snapshots keep their copy. `purge` drops them and deletes the cells for good, but refuses if one of them is
    pinned, unless `force` is given.
    """
    return Corpus(open_store(store)).history.remove(_listed(names), purge=purge, force=force)


def take_snapshot(*, pin: str | None = None, store: StoreLike = None) -> str:
    """Name the corpus as it is now, so that it can be opened the same after later changes."""
    return Corpus(open_store(store)).snapshot(pin=pin)


def list_snapshots(*, store: StoreLike = None) -> pd.DataFrame:
    """A row for each snapshot, oldest first."""
    corpus = Corpus(open_store(store))
    state = corpus.catalog.latest()
    rows = []
    for name, held in sorted(corpus.history.states(state).items(), key=lambda item: item[1].position):
        facts, cells = state.snapshots[name], sum(record.cells for record in held.studies.values())
        rows.append((name, facts["created"], len(held.studies), cells, ", ".join(facts["pins"])))
    return pd.DataFrame(rows, columns=["snapshot", "created", "studies", "cells", "pinned_by"]).set_index("snapshot")


def drop_snapshots(names: str | Sequence[str], *, force: bool = False, store: StoreLike = None) -> None:
    """Forget snapshots and free the files that only they needed. A pinned one needs `force`."""
    Corpus(open_store(store)).history.drop(_listed(names), force=force)


def _set_status(names: str | Sequence[str], status: str, reason: str, store: StoreLike) -> None:
    corpus = Corpus(open_store(store))
    for record in [corpus.record(name) for name in _listed(names)]:
        corpus.set_status(record.name, status, reason)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _summary(record: Record) -> dict[str, Any]:
    return {
        "study": record.name,
        "cells": record.cells,
        "passing": record.passing,
        "labelled": sum(record.labels.values()),
        "labels": len(record.labels),
        "genes": record.genes,
        "units": record.units,
        "species": record.species,
        **{facet: ", ".join(values) for facet, values in record.facets.items()},
        "status": record.status,
    }


def _report(name: str, outcome: str, record: Record) -> None:
    if outcome == "unchanged":
        log.info("%s is in the corpus already; nothing changed.", name)
    elif outcome == "duplicate":
        log.info("%s holds the same cells as %s, which is in the corpus; nothing changed.", name, record.name)
    else:
        for note in record.notes:
            log.info("%s", note)
        counts = f"{record.cells:,} cells, of which {record.passing:,} pass QC; {len(record.labels)} labels"
        log.info("%s %s: %s.", outcome.capitalize(), name, counts)
