"""Named arrays in a Zarr group, with a kind, a format version and provenance."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import cellfrac
from cellfrac.errors import InputError
from cellfrac.storage.atomic import atomic_path

if TYPE_CHECKING:
    import zarr


def stamp(kind: str, version: int) -> dict[str, Any]:
    """What every stored thing says of itself."""
    return {
        "kind": kind,
        "format_version": version,
        "cellfrac_version": cellfrac.__version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def check_stamp(found: Mapping[str, Any], kind: str, version: int, location: str | Path) -> None:
    if found.get("kind") != kind:
        raise InputError(f"{location} is not a cellfrac {kind}.")
    if found["format_version"] > version:
        raise InputError(
            f"{location} was written by cellfrac {found['cellfrac_version']} in a newer format. "
            "Upgrade cellfrac to open it."
        )


def artefact_kind(location: str | Path) -> str | None:
    """The kind of artefact at a path or URL, or None if something else is there."""
    import fsspec

    try:
        with fsspec.open(f"{location}/zarr.json") as file:
            return json.load(file)["attributes"]["cellfrac"]["kind"]
    except (FileNotFoundError, NotADirectoryError, KeyError, ValueError):
        return None


def check_replaceable(location: str | Path, kind: str) -> None:
    """Refuse to write over anything but an artefact of the same kind."""
    import fsspec

    fs, path = fsspec.url_to_fs(str(location))
    if fs.exists(path) and artefact_kind(location) != kind:
        raise InputError(f"{location} exists and is not a cellfrac {kind}; choose another name.")


def _chunks(array: np.ndarray) -> tuple[int, ...]:
    """Whole rows, about two million values a chunk: few files, since each costs a round trip."""
    row = [max(1, size) for size in array.shape[1:]]
    return (max(1, min(len(array), 2_000_000 // int(np.prod(row)))), *row)


def write_artefact(
    location: str | Path, kind: str, version: int, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]
) -> None:
    """Write `arrays` of numbers or text, and JSON `facts`, to a path or an s3:// URL."""
    import zarr

    def fill(place: str | Path) -> None:
        group = zarr.open_group(place, mode="w")
        for name, array in arrays.items():
            values = array.astype(np.dtypes.StringDType()) if array.dtype == object else array
            group.create_array(name, data=values, chunks=_chunks(values))
        # Last, since S3 has no rename: without its stamp, a half-written group does not open.
        group.attrs.update({**facts, "cellfrac": stamp(kind, version)})

    check_replaceable(location, kind)
    if "://" in str(location):
        fill(str(location))
    else:
        with atomic_path(location) as draft:
            fill(draft)


def open_artefact(location: str | Path, kind: str, version: int) -> zarr.Group:
    import zarr

    if artefact_kind(location) != kind:
        raise InputError(f"{location} is not a cellfrac {kind}.")
    group = zarr.open_group(str(location), mode="r")
    check_stamp(group.attrs["cellfrac"], kind, version, location)
    return group
