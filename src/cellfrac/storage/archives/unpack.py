"""Unpacking tar and zip files that nobody has vouched for."""

from __future__ import annotations

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from cellfrac.errors import InputError, LimitError
from cellfrac.storage.archives.pairing import role_of

MOST_MEMBERS = 200_000
DEEPEST_NESTING = 3
# Tables of counts are mostly zeros and shrink up to a few hundred times.
LARGEST_GROWTH = 500
SMALL_ENOUGH = 2**28


def safe_path(name: str) -> PurePosixPath:
    """A name from outside as a path that stays below the folder it is joined to."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise InputError(f"The file name {name!r} points outside its folder.")
    return path


def unpacked(files: Mapping[str, Path], scratch: Path) -> dict[str, Path]:
    """The files by name, with each bundle's useful members in its place. Links and devices are never made."""
    found = dict(files)
    room = max(SMALL_ENOUGH, LARGEST_GROWTH * sum(path.stat().st_size for path in files.values()))
    members = 0
    for _ in range(DEEPEST_NESTING):
        for bundle in [name for name in found if role_of(name) == "bundle"]:
            try:
                for member, size, content in _members(found.pop(bundle)):
                    name = f"{bundle}/{safe_path(member)}"
                    members += 1
                    room -= size * (role_of(name) != "unused")
                    if room < 0 or members > MOST_MEMBERS:
                        raise LimitError(f"{bundle} unpacks to more than a study plausibly holds.")
                    if role_of(name) != "unused":
                        found[name] = scratch / str(members) / PurePosixPath(name).name
                        found[name].parent.mkdir(parents=True)
                        with found[name].open("wb") as output:
                            shutil.copyfileobj(content, output)
            except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
                cause = (str(error) or "it ends early").splitlines()[0]
                raise InputError(f"{bundle} is cut short or damaged: {cause}") from error
    return found


def _members(bundle: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    if bundle.suffix.lower() == ".zip":
        with zipfile.ZipFile(bundle) as archive:
            for item in archive.infolist():
                if not item.is_dir():
                    with archive.open(item) as content:
                        yield item.filename, item.file_size, content
        return
    with tarfile.open(bundle) as tar:
        for member in tar:
            if member.isfile() and (stream := tar.extractfile(member)):
                yield member.name, member.size, stream
