"""The UCSC Cell Browser: a tree of static files."""

from __future__ import annotations

import html
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from cellfrac.storage.archives.entry import Entry, Filters, RemoteFile, aliases_in, distinct
from cellfrac.storage.archives.http import Http, RefusedError, base_url
from cellfrac.storage.corpus.query import mentions

log = logging.getLogger(__name__)


def search(http: Http, filters: Filters) -> Iterator[Entry]:
    yield from _below(http, http.json(f"{base_url('ucsc')}/dataset.json", "datasets"), {}, filters, set())


def complete(http: Http, entry: Entry) -> Entry:
    folder = f"{base_url('ucsc')}/{quote(entry.accession)}"
    dataset = http.json(f"{folder}/dataset.json", "fileVersions")
    description = _description(http, entry.accession)
    if description.get("hideDownload"):
        raise RefusedError("Its authors do not offer it for download.")
    stated = {
        PurePosixPath(file["fname"]).name: file.get("size")
        for file in (dataset["fileVersions"][part] for part in ("outMatrix", "outMeta"))
    }
    if "matrix.mtx.gz" in stated:
        stated |= {"features.tsv.gz": None, "barcodes.tsv.gz": None}
    # A field's `name` has lost its punctuation; `label` is the column's name in the table.
    chosen = dataset.get("labelField") or dataset.get("clusterField")
    fields = (one for one in dataset.get("metaFields", []) if chosen in (one["name"], one["label"]))
    field: dict[str, Any] = next(fields, {})
    short = [value for value, _ in field.get("valCounts", [])]
    return replace(
        entry,
        files=tuple(RemoteFile(name, f"{folder}/{quote(name)}", size) for name, size in stated.items()),
        date=(dataset.get("firstBuildTime") or "")[:10],
        aliases=aliases_in(*(description.get(name) for name in ("geo_series", "arrayexpress", "doi"))),
        columns={"label": (field["label"],)} if field else {},
        long_labels=dict(zip(short, field.get("longLabels", []), strict=False)),
    )


def _below(
    http: Http, collection: dict[str, Any], inherited: dict[str, Any], filters: Filters, seen: set[str]
) -> Iterator[Entry]:
    for child in collection["datasets"]:
        if child["name"] in seen:
            continue
        seen.add(child["name"])
        stated = (child.get("facets") or {}) | child
        facts = {
            name: stated.get(name) or inherited.get(name) or [] for name in ("organisms", "body_parts", "diseases")
        }
        if facts["organisms"] and not any(mentions(name, filters.organism) for name in facts["organisms"]):
            continue
        if not child.get("isCollection"):
            yield Entry(
                "ucsc",
                child["name"],
                child.get("md5", ""),
                title=html.unescape(re.sub(r"<[^>]*>", "", child.get("shortLabel", ""))),
                organisms=distinct(facts["organisms"]),
                tissues=distinct(facts["body_parts"]),
                diseases=distinct(facts["diseases"]),
                cells=child.get("sampleCount"),
            )
            continue
        try:
            inner = http.json(f"{base_url('ucsc')}/{quote(child['name'])}/dataset.json", "datasets")
        except RefusedError as error:
            log.info("Passed over a collection: %s", error)
            continue
        yield from _below(http, inner, facts, filters, seen)


def _description(http: Http, name: str) -> dict[str, Any]:
    """A dataset's description, filled in from those of the collections that hold it."""
    description: dict[str, Any] = {}
    for path in (PurePosixPath(name), *PurePosixPath(name).parents[:-1]):
        try:
            description = http.json(f"{base_url('ucsc')}/{quote(str(path))}/desc.json") | description
        except RefusedError:
            continue
    return description
