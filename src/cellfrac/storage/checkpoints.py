"""Finished pieces of a long job, kept beside its output until the job ends."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from cellfrac.errors import InputError
from cellfrac.storage.arrays import read_arrays, write_arrays
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.store import open_store

KIND = "folder of checkpoints"
FORMAT_VERSION = 1
_STAMP = "checkpoints.json"


class Checkpoints:
    """A piece's name holds a digest of all that it depends on, so a stale piece is never found."""

    def __init__(self, output: str | Path) -> None:
        self._store = store = open_store(f"{str(output).rstrip('/')}.work")
        self._names = set(store.names(""))
        if self._names:
            check_stamp(store.read_json(_STAMP) if _STAMP in self._names else {}, KIND, FORMAT_VERSION, store.root)

    def __contains__(self, name: str) -> bool:
        return f"{name}.npz" in self._names

    def write(self, name: str, arrays: Mapping[str, np.ndarray], facts: Any = None) -> None:
        if not self._names:
            self._store.write_json(_STAMP, stamp(KIND, FORMAT_VERSION))
        encoded = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        write_arrays(self._store, f"{name}.npz", {"facts": encoded, **arrays})
        self._names.add(f"{name}.npz")

    def read(self, name: str) -> tuple[dict[str, np.ndarray], Any]:
        arrays = read_arrays(self._store, f"{name}.npz")
        return arrays, json.loads(arrays.pop("facts").tobytes())

    def discard(self) -> None:
        if self._names:
            self._store.remove("")


def file_version(place: str) -> list[tuple[str, Any, Any]]:
    """What changes when a file, or any file in a folder, changes. Empty if nothing is there."""
    if "://" in place and not place.startswith("s3://"):
        raise InputError(f"Cannot read {place}: give a local path or an s3:// URL.")
    is_remote = place.startswith("s3://")
    fs = fsspec.filesystem("s3" if is_remote else "file", use_listings_cache=False)
    found = fs.find(place if is_remote else str(Path(place).expanduser().resolve()), detail=True)
    return [(name, facts["size"], facts.get("ETag") or facts.get("mtime")) for name, facts in sorted(found.items())]
