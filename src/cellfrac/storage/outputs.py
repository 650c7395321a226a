"""Refusing, before any work is done, a place that an answer cannot be written to."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from cellfrac.errors import InputError

TABLE_SUFFIXES = (".tsv", ".csv")


def check_output_file(path: str | Path | None, suffixes: Sequence[str]) -> None:
    """`path`, if there is one, must be a local file with one of these endings."""
    if path is not None and (Path(path).suffix.lower() not in suffixes or Path(path).is_dir() or _is_url(Path(path))):
        endings = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        raise InputError(f"Cannot write {path}: name a local file that ends in {endings}.")


def _is_url(path: Path) -> bool:
    # Not by "://": a URL that has been through Path has lost one of its two slashes.
    return len(path.parts) > 1 and path.parts[0].endswith(":")
