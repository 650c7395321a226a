"""The folder in which a study's files wait until it is stored."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from cellfrac.storage.archives.entry import Entry
from cellfrac.storage.archives.http import Http
from cellfrac.storage.archives.unpack import safe_path
from cellfrac.storage.corpus.catalog import State
from cellfrac.storage.corpus.tables import digest_of
from cellfrac.storage.store import Store


@dataclass(frozen=True)
class Downloads:
    root: Path

    @classmethod
    def of(cls, store: Store) -> Downloads:
        chosen = os.environ.get("CELLFRAC_DOWNLOADS")
        if store.is_local and not chosen:
            return cls(Path(store.url("corpus/downloads")))
        base = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("cellfrac")
        return cls(base / f"downloads-{digest_of(store.root)[:12]}")

    @contextmanager
    def claim(self, entry: Entry) -> Iterator[Path]:
        """An empty scratch folder. Another refresh on this machine waits here, rather than fetch the same files."""
        with self._lock(entry.name):
            scratch = self.root / entry.name / "scratch"
            for folder in (self.root / entry.name).glob("*"):
                if folder != self._folder(entry.name, entry.version):
                    shutil.rmtree(folder)
            scratch.mkdir(parents=True)
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def fetch(self, http: Http, entry: Entry, max_bytes: int | None) -> dict[str, Path]:
        """The entry's files by name. Those that an earlier run fetched, whole or in part, are not fetched again."""
        if entry.archive == "local":
            return {file.name: Path(file.url) for file in entry.files}
        paths, total = {}, 0
        for file in entry.files:
            paths[file.name] = self._folder(entry.name, entry.version) / safe_path(file.name)
            total += http.download(file, paths[file.name], max_bytes=max_bytes and max_bytes - total)
        return paths

    def discard(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)

    def tidy(self, state: State) -> None:
        """Delete what a killed refresh left of studies that have since been dealt with."""
        for facts in state.archive.values():
            if self._folder(facts["study"], facts["version"]).exists():
                with suppress(filelock.Timeout), self._lock(facts["study"]).acquire(blocking=False):
                    self.discard(facts["study"])

    def _folder(self, name: str, version: str) -> Path:
        return self.root / name / digest_of(version)[:12]

    def _lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.root / ".locks" / name)
