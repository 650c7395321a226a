"""Counts and lists, in messages and in options."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Such as "a, b and c", or "a, b and 5 more"."""
    words = [str(name) for name in names]
    if len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def as_list(given: Any) -> list[Any]:
    """An option that takes nothing, one thing or several."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def split_names(names: str | Iterable[object] | None) -> list[str]:
    """The distinct names of a list, or of text such as "a, b"."""
    parts = names.split(",") if isinstance(names, str) else () if names is None else names
    return list(dict.fromkeys(filter(None, (str(part).strip() for part in parts))))
