"""An upload as a file of the service's own, and how much it holds once unpacked."""

from __future__ import annotations

import gc
import itertools
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import UploadFile

from cellfrac.errors import InputError
from cellfrac.storage import files

# Seldom enough to stay out of the slowest twentieth of answers.
UPLOADS_BETWEEN_COLLECTIONS = 40
_turns = itertools.count(1)


@contextmanager
def saved(upload: UploadFile) -> Iterator[Path]:
    """The upload, alone in a folder. Errors name it as its sender did, without the folder."""
    # The name is kept because a one-sample file's sample takes it.
    name = re.sub(r"[^\w.+-]", "_", re.split(r"[/\\]", upload.filename or "")[-1])[-60:].lstrip(".") or "upload"
    with tempfile.TemporaryDirectory(prefix="cellfrac-upload-") as scratch:
        path = Path(scratch) / "upload" / name
        path.parent.mkdir()
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        try:
            yield path
        except InputError as error:
            raise type(error)(str(error).replace(f"{path.parent}/", "")) from error
        finally:
            # pandas leaves each upload's gene names in a cycle: megabytes, in too few objects to wake the collector.
            if next(_turns) % UPLOADS_BETWEEN_COLLECTIONS == 0:
                gc.collect()


def unpacks_past(place: str, limit: int) -> bool:
    """Whether the file holds more than `limit` bytes. A small file can unpack to any size."""
    with files.open_bytes(place) as content:
        size = 0
        while size <= limit and (piece := content.read(2**20)):
            size += len(piece)
    if size > limit:
        return True
    form = files.format_of(place)
    if form in ("hdf5", "parquet") and files.is_compressed(place):
        raise InputError(f"{place} is compressed twice over. Unpack it first.")
    with files.open_bytes(place) as content:
        if form == "workbook" and zipfile.is_zipfile(content):
            return sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > limit
        if form == "parquet":
            import pyarrow.parquet as pq

            table = pq.read_metadata(files.open_raw(place) if files.is_remote(place) else place)
            return 4 * table.num_rows * table.num_columns > limit
        return form == "hdf5" and _hdf5_bytes(place) > limit


def _hdf5_bytes(place: str) -> int:
    from cellfrac.storage.readers.sources import Container

    container = Container(place)
    sizes: list[int] = []
    try:
        container.root.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{place} is incomplete or damaged: {error}") from error
    finally:
        container.close()
    return sum(sizes)
