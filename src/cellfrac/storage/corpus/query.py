"""Choosing cells by what they are and where they come from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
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
    return (
        "cancer" if _CANCER.search(re.sub(r"\bnon-?(tumour|cancer|malignan|neoplas)|\w+-free", "", text)) else "primary"
    )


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

    def matching(self, field: str, record: Record) -> list[str]:
        """Those of a study's values for a field that the query asks for."""
        return sorted({value for wanted in getattr(self, field) for value in _matches(record, field, wanted)})

    def admits(self, record: Record) -> bool:
        """Whether the study may hold matching cells."""
        if record.status == "excluded" or (self.approved and record.status != "approved"):
            return False
        return all(self.matching(name, record) for name in self._text_fields() if getattr(self, name))

    def check_against(self, records: Iterable[Record]) -> None:
        """Refuse a value that no study has, since a slip in typing would silently leave cells out."""
        records = list(records)
        for name in self._text_fields():
            for wanted in getattr(self, name):
                if not any(_matches(record, name, wanted) for record in records):
                    present = sorted({value for record in records for value in _values(record, name)})
                    known = "; ".join(present[:20]) + ("; ..." if len(present) > 20 else "")
                    raise NotFoundError(f"The corpus has no {name} {wanted!r}. It has: {known or 'none'}.")

    @classmethod
    def _text_fields(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "approved"]


def _values(record: Record, field: str) -> list[str]:
    if field in FACETS:
        return record.facets[field]
    return list(record.labels) if field == "type" else [record.name if field == "study" else record.species]


def _matches(record: Record, field: str, wanted: str) -> list[str]:
    values = _values(record, field)
    if field in ("tissue", "disease"):
        return [value for value in values if mentions(value, [wanted])]
    if field == "study":
        return [value for value in values if value.casefold() == wanted.casefold()]
    below = _types_below(tuple(values), ", ".join(record.facets["tissue"]), wanted) if field == "type" else set()
    return [value for value in values if words(value) == words(wanted) or value in below]


@lru_cache(maxsize=4096)
def _types_below(names: tuple[str, ...], tissue: str, wanted: str) -> set[str]:
    from cellfrac.storage import labels

    # Together, since a study's other labels say what "beta" or "B" means.
    terms = labels.terms_of([*names, wanted], tissue=tissue or None)
    above = labels.term_of(wanted) or terms[wanted]
    return {name for name in names if above and (term := terms[name]) and labels.covers(above, term)}
