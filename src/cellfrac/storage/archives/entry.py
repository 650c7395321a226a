"""A study as an archive lists it, and the filters that choose among studies."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from cellfrac.errors import InputError
from cellfrac.storage.corpus.draft import study_name
from cellfrac.storage.corpus.query import mentions, words

ORGANISMS = {"human": "Homo sapiens", "mouse": "Mus musculus"}


@dataclass(frozen=True)
class RemoteFile:
    """`size` is exact, and checked. `about` is a size that a listing rounded."""

    name: str
    url: str
    size: int | None = None
    about: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Entry:
    """`version` changes when the study does. `aliases` are the ids by which other archives know it.

    `columns` lists, for label, donor, tissue and disease, the archive's own names for that column, best first.
    """

    archive: str
    accession: str
    version: str
    title: str = ""
    summary: str = ""
    organisms: tuple[str, ...] = ()
    tissues: tuple[str, ...] = ()
    diseases: tuple[str, ...] = ()
    date: str = ""
    cells: int | None = None
    aliases: frozenset[str] = frozenset()
    samples: frozenset[str] = frozenset()
    files: tuple[RemoteFile, ...] = ()
    info: Mapping[str, str] = field(default_factory=dict)
    units: str | None = None
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    long_labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return f"{self.archive}:{self.accession}"

    @property
    def name(self) -> str:
        """Its name in the corpus."""
        return study_name(self.title if self.archive == "local" else f"{self.archive}-{self.accession}")

    @property
    def size(self) -> int | None:
        sizes = [size for file in self.files if (size := file.size or file.about)]
        return sum(sizes) if sizes else None


@dataclass(frozen=True)
class Filters:
    """A study passes a filter for which its archive states nothing, except the tissue's."""

    organism: tuple[str, ...] = tuple(ORGANISMS)
    tissue: tuple[str, ...] = ()
    accession: tuple[str, ...] = ()
    since: str = ""
    until: str = ""
    min_cells: int | None = None
    max_cells: int | None = None
    max_gb: float | None = None
    limit: int | None = None

    @classmethod
    def of(
        cls,
        *,
        organism: Any = None,
        tissue: Any = None,
        accession: Any = None,
        since: Any = None,
        until: Any = None,
        **sizes: Any,
    ) -> Filters:
        """Filters from options as users give them: None, one value or a list."""
        organisms = tuple(words(one) for one in _several(organism)) or tuple(ORGANISMS)
        if unknown := set(organisms) - set(ORGANISMS):
            raise InputError(f"The corpus holds human and mouse cells, not {unknown.pop()!r}.")
        first, last = _day(since, "-01-01"), _day(until, "-12-31")
        if first and last and first > last:
            raise InputError(f"No date lies between {first} and {last}.")
        for name, size in sizes.items():
            if size is not None and not 0 < size < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be a number above zero.")
        return cls(organisms, _several(tissue), _several(accession), first, last, **sizes)

    @property
    def max_bytes(self) -> int | None:
        return None if self.max_gb is None else int(self.max_gb * 1e9)

    def names(self, entry: Entry) -> bool:
        known = {name.casefold() for name in (entry.accession, entry.name, *entry.aliases)}
        return any(wanted.casefold() in known for wanted in self.accession)

    def admits(self, entry: Entry) -> bool:
        described = entry.tissues or (entry.title, entry.summary)
        return all(
            (
                not self.accession or self.names(entry),
                not entry.organisms or any(mentions(organism, self.organism) for organism in entry.organisms),
                not self.tissue or any(mentions(text, self.tissue) for text in described),
                not entry.date or self.since <= entry.date <= (self.until or "9999"),
                entry.cells is None or (self.min_cells or 0) <= entry.cells <= (self.max_cells or entry.cells),
                self.max_bytes is None or (entry.size or 0) <= self.max_bytes,
            )
        )


def aliases_in(*texts: Any) -> frozenset[str]:
    """The accessions of GEO series and ArrayExpress studies, and the DOIs, that some text mentions."""
    text = re.sub(r"E-GEOD-", "GSE", " ".join(str(one) for one in texts if one))
    dois = (doi.lower().rstrip(".") for doi in re.findall(r"\b10\.\d{4,9}/[^\s\"'<>,;\]]+", text))
    return frozenset([*re.findall(r"GSE\d+|E-[A-Z]{4}-\d+", text), *dois])


def objects_in(tree: Any) -> Iterator[dict[str, Any]]:
    """Every object of a JSON tree, at any depth."""
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from objects_in(branch)


def distinct(values: Iterable[Any]) -> tuple[str, ...]:
    return tuple(sorted({str(value) for value in values if value}))


def _several(values: Any) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values or ())


def _day(value: Any, rest_of_year: str) -> str:
    if not value:
        return ""
    text = str(value).strip()
    parts = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text + rest_of_year * (len(text) == 4))
    try:
        return date(*map(int, parts.groups() if parts else (0, 0, 0))).isoformat()
    except ValueError:
        raise InputError(f"{text!r} is not a date; write it year first, as 2024-03-01, or give a year.") from None
