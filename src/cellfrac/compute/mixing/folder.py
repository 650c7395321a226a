"""A folder of mixtures: shards, what they were made from, and a manifest that is written last."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cellfrac.compute import cluster
from cellfrac.compute.mixing import records
from cellfrac.compute.tasks import as_finished, share
from cellfrac.errors import CellfracError, InputError, LimitError
from cellfrac.progress import track
from cellfrac.storage.arrays import read_arrays, write_arrays
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.store import Store, open_store

if TYPE_CHECKING:
    from cellfrac.compute.mixing.mixer import Mixer
    from cellfrac.compute.mixing.plan import Plan, Shard

log = logging.getLogger(__name__)

KIND, FORMAT_VERSION = "folder of mixtures", 1
MANIFEST, STARTED, TYPES = "manifest.json", "started.json", "types.npz"


@dataclass(frozen=True)
class Mixtures:
    """A finished folder."""

    place: Store
    manifest: dict[str, Any]

    def __repr__(self) -> str:
        facts = self.manifest
        return (
            f"{facts['count']:,} mixtures of {len(facts['types'])} types over {len(facts['genes']):,} genes, "
            f"from {len(facts['studies'])} studies, in {self.place.root}"
        )

    def __fspath__(self) -> str:
        return self.place.root

    @property
    def shape(self) -> tuple[int, int]:
        """The genes and the labels of a record."""
        return len(self.manifest["genes"]), len(self.manifest["labels"])

    @property
    def terms(self) -> dict[str, str | None]:
        return {name: facts["term"] for name, facts in self.manifest["types"].items()}

    def arrays(self) -> dict[str, np.ndarray]:
        return read_arrays(self.place, TYPES)

    def read(self, file: str, count: int = -1) -> tuple[np.ndarray, np.ndarray]:
        """A shard's expression (NaN where unmeasured) and shares of RNA by label."""
        with self.place.fs.open(self.place.url(file)) as opened:
            return records.read_records(opened, *self.shape, count)

    @contextmanager
    def on_disk(self) -> Iterator[Mixtures]:
        """TensorFlow reads no S3, so a folder there is copied first."""
        if self.place.is_local:
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="cellfrac-mixtures-") as scratch:
            for file in track(self.place.names(""), "Fetching mixtures"):
                self.place.fs.get_file(self.place.url(file), f"{scratch}/{file}")
            yield Mixtures(Store(scratch), self.manifest)


def _place(location: str | Path | Mixtures) -> Store:
    if isinstance(location, Mixtures):
        return location.place
    if not str(location) or Path(location).is_file():
        raise InputError(f"Mixtures lie in a folder, and {str(location)!r} is none.")
    return open_store(location)


def _files(facts: dict[str, Any]) -> dict[str, int]:
    """Each shard's size in bytes."""
    size = records.record_size(len(facts["genes"]), len(facts["labels"]))
    counts = facts["shards"] | {test["file"]: test["count"] for test in facts["tests"]}
    return {file: count * size for file, count in counts.items()}


def _lacking(place: Store, facts: dict[str, Any]) -> list[str]:
    found = {Path(entry["name"]).name: entry["size"] for entry in place.fs.ls(place.root, detail=True)}
    return [file for file, size in _files(facts).items() if found.get(file) != size]


def open_mixtures(location: str | Path | Mixtures) -> Mixtures:
    place = _place(location)
    if not place.exists(MANIFEST):
        if place.exists(STARTED):
            raise InputError(f"The mixing into {place.root} did not finish. Run the same `cellfrac mix` to resume it.")
        raise InputError(f"{place.root} holds no mixtures. Make them with `cellfrac mix`.")
    manifest = place.read_json(MANIFEST)
    check_stamp(manifest, KIND, FORMAT_VERSION, place.root)
    if lacking := _lacking(place, manifest):
        raise InputError(f"{place.url(lacking[0])} is missing or cut short. Run the same `cellfrac mix` to mend it.")
    return Mixtures(place, manifest)


def check_output(location: str | Path) -> Store:
    place = _place(location)
    if place.names("") and not place.exists(STARTED):
        raise InputError(f"{place.root} holds other files; choose an empty or new folder for the mixtures.")
    return place


def write_mixtures(
    plan: Plan, place: Store, *, scheduler: str | None, workers: int | None, overwrite: bool
) -> Mixtures:
    """Make the shards that the folder lacks."""
    digest = hashlib.sha256(json.dumps(plan.facts).encode() + plan.arrays["profiles"].tobytes()).hexdigest()
    _start(place, digest, overwrite)
    lacking = _lacking(place, plan.facts)
    if done := len(plan.shards) - len(lacking):
        log.info(f"Resuming: {done} of {len(plan.shards)} shards are there already.")
    sizes = _files(plan.facts)
    if place.is_local and (needed := sum(sizes[file] for file in lacking)) > shutil.disk_usage(place.root).free:
        raise LimitError(f"These mixtures need {needed / 1e9:,.1f} GB, more than is free at {place.root}.")
    if lacking:
        _run([shard for shard in plan.shards if shard.file in lacking], place, scheduler, workers)
    if _lacking(place, plan.facts):
        raise CellfracError(f"The workers wrote to another {place.root} than ours. Use a shared folder or s3://.")
    write_arrays(place, TYPES, plan.arrays)
    place.write_json(MANIFEST, stamp(KIND, FORMAT_VERSION) | {"digest": digest} | plan.facts)
    return open_mixtures(place.root)


def _start(place: Store, digest: str, overwrite: bool) -> None:
    if place.exists(STARTED) and place.read_json(STARTED)["digest"] != digest:
        shards = [file for file in place.names("") if file.endswith(".tfrecord")]
        if shards and not overwrite:
            raise InputError(
                f"{place.root} holds mixtures from other cells or options. Choose another folder, or use --overwrite."
            )
        for file in (MANIFEST, TYPES, *shards):
            place.remove(file)
    place.write_json(STARTED, {"digest": digest})
    for draft in Path(place.root).glob(".partial-*") if place.is_local else ():
        shutil.rmtree(draft)


def _run(shards: list[Shard], place: Store, scheduler: str | None, workers: int | None) -> None:
    with cluster.connect(scheduler, workers=workers) as client:
        # A mixer lists every cell, so it is sent once, not with each shard.
        mixers = {id(shard.mixer): shard.mixer for shard in shards}
        sent = {key: share(client, mixer) for key, mixer in mixers.items()}
        longest_first = sorted(shards, key=lambda shard: -shard.count)
        calls = ((s.file, (sent[id(s.mixer)], s.count, s.seed, place, s.file)) for s in longest_first)
        list(track(as_finished(client, _write_shard, calls), "Mixing", len(shards)))


def _write_shard(mixer: Mixer, count: int, seed: tuple[int, ...], place: Store, file: str) -> None:
    if place.is_local:
        with atomic_path(place.url(file)) as draft:
            records.write_records(draft, mixer.blocks(count, seed))
        return
    with tempfile.TemporaryDirectory(prefix="cellfrac-shard-") as scratch:
        records.write_records(Path(scratch) / file, mixer.blocks(count, seed))
        place.fs.put_file(f"{scratch}/{file}", place.url(file))
