"""BioStudies, which holds ArrayExpress: single-cell studies and their processed files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any
from urllib.parse import quote

from cellfrac.storage.archives.entry import ORGANISMS, Entry, Filters, RemoteFile, aliases_in, distinct, objects_in
from cellfrac.storage.archives.http import Http, RefusedError, base_url
from cellfrac.storage.archives.pairing import needed_files

STUDY_TYPE = "rna-seq of coding rna from single cells"
PAGE = 100
COLUMNS = {
    "label": ("Characteristics[inferred cell type]", "Factor Value[inferred cell type]"),
    "donor": ("Characteristics[individual]",),
    "tissue": ("Characteristics[organism part]",),
    "disease": ("Characteristics[disease]",),
}


def search(http: Http, filters: Filters) -> Iterator[Entry]:
    phrases = [filters.accession, filters.tissue]
    terms = [
        "({})".format(" OR ".join('"{}"'.format(one.replace('"', " ")) for one in some)) for some in phrases if some
    ]
    if filters.since or filters.until:
        terms.append(f"release_date:[{filters.since or '1990-01-01'} TO {filters.until or '3000-01-01'}]")
    seen: set[str] = set()
    for organism in filters.organism:
        query = {"facet.study_type": STUDY_TYPE, "facet.organism": ORGANISMS[organism].lower(), "pageSize": PAGE}
        query |= {"query": " AND ".join(terms)} if terms else {}
        for hit in _hits(http, query):
            if hit["accession"] not in seen:
                seen.add(hit["accession"])
                yield Entry(
                    "biostudies",
                    hit["accession"],
                    f"{hit.get('release_date')}/{hit.get('files')}",
                    title=hit.get("title") or "",
                    summary=hit.get("content") or "",
                    date=hit.get("release_date") or "",
                    aliases=aliases_in(hit["accession"]),
                    columns=COLUMNS,
                )


def complete(http: Http, entry: Entry) -> Entry:
    address = f"{base_url('biostudies')}/studies/{quote(entry.accession)}"
    study = http.json(address, "accno")
    folder = http.json(f"{address}/info").get("httpLink")
    if not folder:
        raise RefusedError(f"BioStudies does not say where the files of {entry.accession} are.")
    lists = [http.json(f"{folder}/Files/{quote(name)}", list) for name in _attribute(study, "file list")]
    files = {
        item["path"]: RemoteFile(item["path"], f"{folder}/Files/{quote(item['path'])}", item.get("size") or None)
        for item in objects_in([study, lists])
        if "path" in item and item.get("type") != "directory"
    }
    return replace(
        entry,
        files=needed_files(files.values()),
        organisms=_attribute(study, "organism"),
        tissues=_attribute(study, "organism part"),
        diseases=_attribute(study, "disease"),
        aliases=entry.aliases | aliases_in(*_attribute(study, "doi")),
    )


def _hits(http: Http, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The stated total is often an estimate, so only an empty page, or one that repeats, ends the list."""
    previous = None
    for page in count(1):
        hits = http.json(f"{base_url('biostudies')}/arrayexpress/search", "hits", page=page, **query)["hits"]
        if not hits or hits == previous:
            return
        yield from hits
        previous = hits


def _attribute(study: dict[str, Any], name: str) -> tuple[str, ...]:
    return distinct(item.get("value") for item in objects_in(study) if str(item.get("name")).lower() == name)
