"""NCBI GEO: series found through E-utilities, and their supplementary files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote
from xml.etree import ElementTree

import httpx

from cellfrac.storage.archives.entry import ORGANISMS, Entry, Filters, RemoteFile, aliases_in, distinct
from cellfrac.storage.archives.http import ArchiveError, Http, RefusedError, base_url
from cellfrac.storage.archives.pairing import needed_files
from cellfrac.storage.corpus.tables import digest_of

KEYWORDS = '("scRNA-seq" OR "single cell" OR "single-cell sequencing" OR scRNA OR "snRNA-seq" OR "single nucleus")'
SEQUENCING = "Expression profiling by high throughput sequencing"
SEARCH_PAGE, SUMMARY_PAGE = 5000, 200
MOST_SINGLE_FILES = 300
_LINK = re.compile(r'<a href="([^"/?#:]+)">.*?</a>[ \t]*(?:[\d-]+ +[\d:]+ +([\d.]+)([KMGT]?))?', re.IGNORECASE)


def search(http: Http, filters: Filters) -> Iterator[Entry]:
    ids = _search_ids(http, filters)
    for start in range(0, len(ids), SUMMARY_PAGE):
        for summary in _summaries(http, ids[start : start + SUMMARY_PAGE]):
            if summary.get("entrytype") != "GSE" or SEQUENCING not in summary.get("gdstype", ""):
                continue
            accession = f"GSE{int(summary['uid']) - 200_000_000}"
            samples = frozenset(sample["accession"] for sample in summary.get("samples") or [])
            yield Entry(
                "geo",
                accession,
                digest_of([summary.get(field) for field in ("pdat", "suppfile", "n_samples")])[:12],
                title=summary.get("title", ""),
                summary=summary.get("summary", ""),
                organisms=distinct(name.strip() for name in summary.get("taxon", "").split(";")),
                date=summary.get("pdat", "").replace("/", "-"),
                aliases=aliases_in(accession),
                samples=samples,
            )


def complete(http: Http, entry: Entry) -> Entry:
    folder = _folder("series", entry.accession)
    files = _listing(http, f"{folder}/suppl")
    if "filelist.txt" in files:
        _open_up_bundle(http, files)
    needed = needed_files(files.values())
    sample_facts = [file for name, file in _listing(http, f"{folder}/matrix").items() if "series_matrix" in name]
    return replace(entry, files=(*needed, *sample_facts) if needed else ())


def _open_up_bundle(http: Http, files: dict[str, RemoteFile]) -> None:
    """Put the members of the series' tar in its place, so that reads and other assays need not be fetched."""

    def parse(reply: httpx.Response) -> list[tuple[str, str, int]]:
        header, *rows = (line.split("\t") for line in reply.text.strip().splitlines())
        return [(row[0], row[1], int(row[header.index("Size")])) for row in rows if len(row) == len(header)]

    rows = http.get(files["filelist.txt"].url, parse)
    members = [
        RemoteFile(name, f"{_folder('samples', sample[0])}/suppl/{quote(name)}", size)
        for kind, name, size in rows
        if kind == "File" and (sample := re.match(r"GSM\d+", name))
    ]
    one_by_one = bool(members) and len(needed_files(members)) <= MOST_SINGLE_FILES
    for kind, name, size in rows:
        if kind == "Archive" and name in files:
            files[name] = replace(files[name], size=size)
            if one_by_one:
                del files[name]
    files.update({member.name: member for member in members if one_by_one})


def _folder(kind: str, accession: str) -> str:
    return f"{base_url('geo')}/{kind}/{re.sub(r'[0-9]{1,3}$', 'nnn', accession)}/{accession}"


def _listing(http: Http, folder: str) -> dict[str, RemoteFile]:
    def parse(reply: httpx.Response) -> list[tuple[str, str, str]]:
        if "Index of" not in reply.text:
            raise ValueError("not a listing")
        return _LINK.findall(reply.text)

    try:
        links = http.get(f"{folder}/", parse)
    except RefusedError:
        return {}
    return {
        unquote(link): RemoteFile(
            unquote(link), f"{folder}/{link}", about=int(float(size or 0) * 1024 ** " KMGT".index(unit or " "))
        )
        for link, size, unit in links
    }


def _search_ids(http: Http, filters: Filters) -> list[str]:
    parts = ["gse[ETYP]", _any_of(f'"{ORGANISMS[name]}"[ORGN]' for name in filters.organism)]
    if filters.accession:
        if not (series := sorted(name for name in aliases_in(*map(str.upper, filters.accession)) if "GSE" in name)):
            return []
        parts.append(_any_of(f"{name}[ACCN]" for name in series))
    else:
        parts += [KEYWORDS, f'"{SEQUENCING}"[GTYP]']
    if filters.tissue:
        parts.append(_any_of('"{}"'.format(tissue.replace('"', " ")) for tissue in filters.tissue))
    if filters.since or filters.until:
        parts.append(f"{filters.since or '2000-01-01'}:{filters.until or '3000-01-01'}[PDAT]".replace("-", "/"))
    ids: dict[str, None] = {}
    while True:
        count, page = _ask(
            http, "esearch", _parse_search, term=" AND ".join(parts), retstart=len(ids), retmax=SEARCH_PAGE
        )
        if len(ids) < count and ids.keys() >= set(page):
            raise ArchiveError(f"GEO lists only {len(ids):,} of {count:,} series; narrow the search with --since.")
        ids |= dict.fromkeys(page)
        if len(ids) >= count:
            return list(ids)


def _summaries(http: Http, ids: list[str]) -> list[dict[str, Any]]:
    try:
        return _ask(http, "esummary", _parse_summaries, id=",".join(ids))
    except _TooLargeError:
        if len(ids) == 1:
            return []
        return _summaries(http, ids[: len(ids) // 2]) + _summaries(http, ids[len(ids) // 2 :])


class _TooLargeError(Exception):
    """E-utilities will not send so much at once."""


def _ask(http: Http, tool: str, parse: Any, **form: Any) -> Any:
    # In a POST, so that the key is in no address, and so in no log.
    caller = {"email": os.environ.get("NCBI_EMAIL"), "api_key": os.environ.get("NCBI_API_KEY")}
    form |= {"db": "gds", "retmode": "json", "tool": "cellfrac"} | {name: text for name, text in caller.items() if text}
    return http.get(f"{base_url('eutils')}/{tool}.fcgi", parse, form=form)


def _parse_search(reply: httpx.Response) -> tuple[int, list[str]]:
    if reply.text.lstrip().startswith("<"):
        root = ElementTree.fromstring(reply.content)
        count, start = (int(root.findtext(name, "")) for name in ("Count", "RetStart"))
        page = [str(element.text) for element in root.iterfind("IdList/Id")]
    else:
        found = reply.json()["esearchresult"]
        count, start, page = int(found["count"]), int(found["retstart"]), found["idlist"]
    if start < count and not page:
        raise ValueError("an empty page")
    return count, page


def _parse_summaries(reply: httpx.Response) -> list[dict[str, Any]]:
    if re.search(r"max size is 10 ?MB|Too many UIDs", reply.text[:1000], re.IGNORECASE):
        raise _TooLargeError
    if not reply.text.lstrip().startswith("<"):
        found = reply.json()["result"]
        return [found[uid] for uid in found["uids"] if "error" not in found[uid]]
    documents = ElementTree.fromstring(reply.content).findall("DocSum")
    if not documents:
        raise ValueError("no summaries")
    return [{"uid": document.findtext("Id"), **_fields(document)} for document in documents]


def _fields(element: ElementTree.Element) -> dict[str, Any]:
    """An XML summary in the form of a JSON one."""
    return {
        item.attrib["Name"].lower(): [_fields(member) for member in item]
        if item.get("Type") == "List"
        else " ".join((item.text or "").split())
        for item in element.iterfind("Item")
    }


def _any_of(terms: Any) -> str:
    return f"({' OR '.join(terms)})"
