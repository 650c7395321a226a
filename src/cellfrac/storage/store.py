"""The place, local or on S3, that holds a corpus, references, models and jobs."""

from __future__ import annotations

import json
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import platformdirs

from cellfrac.errors import InputError
from cellfrac.storage.atomic import atomic_path

# No slash and no leading dot, so that a name can never be a path or a URL.
NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,127}"


@dataclass(frozen=True)
class Store:
    """`root` is an absolute folder or an s3:// URL. Keys are paths below it, joined by slashes.

    S3 takes its endpoint and credentials from the usual AWS environment variables.
    """

    root: str

    @property
    def is_local(self) -> bool:
        return not self.root.startswith("s3://")

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        # Other processes write here too, so a remembered listing would go stale.
        return fsspec.filesystem("file" if self.is_local else "s3", use_listings_cache=False)

    def url(self, key: str) -> str:
        return f"{self.root}/{key}"

    def exists(self, key: str) -> bool:
        return self.fs.exists(self.url(key))

    def names(self, key: str) -> list[str]:
        """What lies directly below `key`, drafts aside."""
        try:
            paths = self.fs.ls(self.url(key), detail=False)
        except FileNotFoundError:
            return []
        names = (path.rstrip("/").rsplit("/", 1)[-1] for path in paths)
        return sorted(name for name in names if not name.startswith("."))

    def read_bytes(self, key: str) -> bytes:
        return self.fs.cat_file(self.url(key))

    def write_bytes(self, key: str, data: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        if self.is_local:
            with atomic_path(self.url(key)) as draft:
                _write_through(draft, data)
        else:
            self.fs.pipe_file(self.url(key), data)

    def create_bytes(self, key: str, data: bytes) -> bool:
        """Write only if `key` is absent. Of several writers at once, exactly one gets True."""
        try:
            if self.is_local:
                target = Path(self.url(key))
                target.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
                    draft = Path(scratch) / target.name
                    _write_through(draft, data)
                    target.hardlink_to(draft)
            else:
                self.fs.pipe_file(self.url(key), data, mode="create")
        except FileExistsError:
            return False
        except OSError as error:
            # s3fs knows a lost race by a field that only Amazon's replies have.
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") == "PreconditionFailed":
                return False
            raise
        return True

    def read_json(self, key: str) -> Any:
        return json.loads(self.read_bytes(key))

    def write_json(self, key: str, value: Any) -> None:
        self.write_bytes(key, json.dumps(value, indent=1).encode())

    def remove(self, key: str) -> None:
        if self.exists(key):
            self.fs.rm(self.url(key), recursive=True)


def _write_through(path: Path, data: bytes) -> None:
    """On the disk before it gets its name, so that a power cut leaves no empty record."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


StoreLike = str | Path | Store | None


def open_store(location: StoreLike = None) -> Store:
    """The store at `location`, else at CELLFRAC_STORE, else in the user's data folder."""
    if isinstance(location, Store):
        return location
    text = str(location or os.environ.get("CELLFRAC_STORE") or platformdirs.user_data_path("cellfrac"))
    if text.startswith("s3://"):
        return _reachable(Store(text.rstrip("/")))
    if "://" in text:
        raise InputError(f"A store is a folder or an s3:// URL, not {text!r}.")
    folder = Path(text).expanduser().resolve()
    if folder.is_file():
        raise InputError(f"{folder} is a file; a store is a folder.")
    return Store(str(folder))


def _reachable(store: Store) -> Store:
    from botocore.exceptions import BotoCoreError

    bucket = store.root.removeprefix("s3://").split("/")[0]
    try:
        store.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=store.root.partition(f"//{bucket}/")[2], MaxKeys=1)
    except (BotoCoreError, OSError) as error:
        raise InputError(
            f"Cannot open the store {store.root}: {error}. Check the bucket, and AWS_ENDPOINT_URL and the credentials."
        ) from error
    return store


def checked_name(name: str, what: str) -> str:
    """`name`, if it is safe as one part of a key."""
    if not re.fullmatch(NAME, name):
        raise InputError(
            f"{name!r} cannot name a {what}: use up to 128 letters, digits, dots, dashes and underscores, "
            "starting with a letter or digit."
        )
    return name
