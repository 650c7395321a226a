"""The Human Cell Atlas Data Portal, through its Azul service."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from cellfrac.storage.archives.entry import ORGANISMS, Entry, Filters, RemoteFile, aliases_in, distinct, objects_in
from cellfrac.storage.archives.http import ArchiveError, Http, base_url
from cellfrac.storage.archives.pairing import needed_files
from cellfrac.storage.corpus.tables import digest_of

PAGE = 50


def search(http: Http, filters: Filters) -> Iterator[Entry]:
    catalog = http.json(f"{base_url('hca')}/index/catalogs", "default_catalog")["default_catalog"]
    species = json.dumps({"genusSpecies": {"is": [ORGANISMS[name] for name in filters.organism]}})
    page = http.json(f"{base_url('hca')}/index/projects", "hits", catalog=catalog, size=PAGE, filters=species)
    asked = set()
    while True:
        yield from (_entry(hit, catalog) for hit in page["hits"] if hit["projects"][0].get("accessible", True))
        if not (following := page["pagination"].get("next")):
            return
        if following in asked:
            raise ArchiveError("The pages of HCA's listing go round in a circle.")
        asked.add(following)
        page = http.json(following, "hits")


def _entry(hit: dict[str, Any], catalog: str) -> Entry:
    project = hit["projects"][0]
    # The two trees hold the same cells, and only the contributors' own files may have labels.
    files = _files(project.get("contributedAnalyses")) or _files(project.get("matrices"))
    return Entry(
        "hca",
        project["projectId"],
        digest_of([(file.name, file.size, file.sha256) for file in files])[:12],
        title=project.get("projectTitle") or "",
        organisms=_values(hit, "donorOrganisms", "genusSpecies"),
        tissues=_values(hit, "samples", "effectiveOrgan"),
        diseases=_values(hit, "samples", "disease"),
        date=min(_values(hit, "dates", "submissionDate"), default="")[:10],
        cells=project.get("estimatedCellCount"),
        aliases=aliases_in(*_values(project, "accessions", "accession"), *_values(project, "publications", "doi")),
        files=files,
        info={"platform": ", ".join(_values(hit, "protocols", "libraryConstructionApproach")), "catalog": catalog},
    )


def _files(tree: Any) -> tuple[RemoteFile, ...]:
    files = {
        item["name"]: RemoteFile(item["name"], url, item.get("size"), sha256=item.get("sha256"))
        for item in objects_in(tree)
        if "uuid" in item and (url := item.get("azul_url") or item.get("url"))
    }
    return needed_files(files.values())


def _values(parent: dict[str, Any], group: str, field: str) -> tuple[str, ...]:
    found = (item.get(field) for item in parent.get(group) or [])
    return distinct(value for some in found for value in (some if isinstance(some, list) else [some]))
