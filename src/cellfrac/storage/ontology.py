"""The Cell Ontology: names of terms, and which lie above which."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

TABLE = Path(__file__).with_name("data") / "cell_ontology.json.gz"


@cache
def _table() -> dict[str, Any]:
    return json.loads(gzip.decompress(TABLE.read_bytes()))


def release() -> str:
    return _table()["release"]


def current(term: str) -> str | None:
    """The term, its replacement if it is obsolete, or None if the ontology lacks it."""
    return term if term in _table()["names"] else _table()["replaced"].get(term)


def name_of(term: str) -> str:
    """The term's name, or the id itself if the ontology lacks it."""
    return _table()["names"].get(term, term)


@cache
def _by_name() -> dict[str, str]:
    return {name.lower(): term for term, name in _table()["names"].items()}


def term_named(name: str) -> str | None:
    """The term with exactly this name, letter case aside."""
    return _by_name().get(name.lower())


def term_phrased(phrase: str) -> str | None:
    """The one term whose name or synonym reduces to this `label_words.phrase_of`."""
    return _table()["phrases"].get(phrase)


@cache
def ancestors(term: str) -> frozenset[str]:
    """All terms above `term`, not including it."""
    parents = _table()["parents"].get(term, [])
    return frozenset(parents).union(*map(ancestors, parents))


def falls_under(term: str, other: str) -> bool:
    return term == other or other in ancestors(term)


def common_ancestor(terms: Iterable[str]) -> str:
    """The narrowest term that all of `terms` fall under."""
    shared = frozenset.intersection(*(ancestors(term) | {term} for term in terms))
    return max(sorted(shared), key=lambda term: len(ancestors(term)), default="CL:0000000")
