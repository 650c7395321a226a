"""Choosing cells by what they are and where they come from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from cellfrac.errors import InputError, NotFoundError
from cellfrac.storage.corpus.catalog import Record
from cellfrac.storage.corpus.tables import FACETS

ORIGINS = ("primary", "cancer", "cell line")
_SAME_WORDS = {
    "homo sapiens": "human",
    "mus musculus": "mouse",
    "pbmcs": "blood pbmc",
    "pbmc": "blood pbmc",
    "tumor": "tumour",
    "healthy": "normal",
    "cell-line": "cell line",
}
_SAME_WORD = re.compile(rf"\b({'|'.join(_SAME_WORDS)})\b")
_CELL_LINE = re.compile(r"\bcell (lines?|culture)\b")
_CANCER = re.compile(r"tumour|cancer|malignan|neoplas|leuka?emia|\b(?!stroma|soma|glaucoma|granuloma|coma)\w+omas?\b")


def words(text: str) -> str:
    """Text in a form that compares regardless of case, punctuation and a few spellings."""
    plain = " ".join(re.findall(r"[^\W_](?:[^\W_]|[+-])*", text.casefold()))
    return _SAME_WORD.sub(lambda match: _SAME_WORDS[match[0]], plain)


def mentions(text: str, wanted: Iterable[str]) -> bool:
    """Whether `text` holds any of the wanted phrases as whole words."""
    return any(f" {words(phrase)} " in f" {words(text)} " for phrase in wanted)


def origin_of(description: str) -> str:
    """The origin that a description of tissue and disease implies."""
    text = words(description)
    if _CELL_LINE.search(text.replace("primary cell culture", "")):
        return "cell line"
    return "cancer" if _CANCER.search(text) else "primary"


def checked_origin(origin: str) -> str:
    if words(origin) not in ORIGINS:
        raise InputError(f"{origin!r} is not an origin; choose from {', '.join(ORIGINS)}.")
    return words(origin)


@dataclass(frozen=True)
class Query:
    """A cell must match every field that is given, and any one value within a field.

    `type` takes in all types below it in the Cell Ontology. `approved` keeps only studies that a curator approved.
    """

    tissue: tuple[str, ...] = ()
    type: tuple[str, ...] = ()
    species: tuple[str, ...] = ()
    origin: tuple[str, ...] = ()
    disease: tuple[str, ...] = ()
    study: tuple[str, ...] = ()
    approved: bool = False

    def __post_init__(self) -> None:
        for name in self._text_fields():
            values: Any = getattr(self, name) or ()
            object.__setattr__(self, name, (values,) if isinstance(values, str) else tuple(values))
        for origin in self.origin:
            checked_origin(origin)

    @classmethod
    def of(cls, *values: Any, **named: Any) -> Query:
        """A query from options, each of which may be None, one value or a list."""
        return cls(*values, **named)

    def __str__(self) -> str:
        given = [f"{name} {' or '.join(getattr(self, name))}" for name in self._text_fields() if getattr(self, name)]
        return ", ".join(given + ["approved studies"] * self.approved) or "all cells"

    def matching(self, field: str, values: Iterable[str]) -> list[str]:
        """Those of a field's values that the query asks for."""
        wanted = getattr(self, field)
        return [value for value in values if not wanted or any(_matches(field, value, one) for one in wanted)]

    def admits(self, record: Record) -> bool:
        """Whether the study may hold matching cells."""
        if record.status == "excluded" or (self.approved and record.status != "approved"):
            return False
        return all(self.matching(name, _values(record, name)) for name in self._text_fields() if getattr(self, name))

    def check_against(self, records: Iterable[Record]) -> None:
        """Refuse a value that no study has, since a slip in typing would silently leave cells out."""
        records = list(records)
        for name in self._text_fields():
            present = sorted({value for record in records for value in _values(record, name)})
            for wanted in getattr(self, name):
                if not any(_matches(name, value, wanted) for value in present):
                    known = "; ".join(present[:20]) + ("; ..." if len(present) > 20 else "")
                    raise NotFoundError(f"The corpus has no {name} {wanted!r}. It has: {known or 'none'}.")

    @classmethod
    def _text_fields(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "approved"]


def _values(record: Record, field: str) -> list[str]:
    if field in FACETS:
        return record.facets[field]
    return {"type": list(record.labels), "species": [record.species], "study": [record.name]}[field]


def _matches(field: str, value: str, wanted: str) -> bool:
    if field in ("tissue", "disease"):
        return mentions(value, [wanted])
    if field == "study":
        return value.casefold() == wanted.casefold()
    return words(value) == words(wanted) or (field == "type" and _is_a(value, wanted))


def _is_a(label: str, wanted: str) -> bool:
    from cellfrac.storage import labels, ontology

    term, above = labels.term_of(label), labels.term_of(wanted)
    return term is not None and above is not None and (term == above or above in ontology.ancestors(term))
