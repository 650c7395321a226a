"""Users' files, local or on S3, plain or compressed."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from cellfrac.errors import InputError
from cellfrac.storage import limits

_CODECS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_COMPRESSED = r"\.(gz|bz2|xz|zst|zip)$"
_SUFFIXES = r"(\.(tsv|csv|txt|tab|gct|xlsx?|xlsm|ods|parquet|pq|h5ad|h5|hdf5|loom|zarr|mtx|sf))+$"


def locate(source: str | Path) -> str:
    """The absolute path or s3:// URL of something that exists."""
    text = str(source)
    if "://" in text and not is_remote(text):
        raise InputError(f"Cannot read {text}: give a local path or an s3:// URL. Download the file first.")
    place = text.rstrip("/") if is_remote(text) else str(Path(text).expanduser().absolute())
    with explained(place):
        if not (s3().exists(place) if is_remote(place) else Path(place).exists()):
            raise InputError(f"{text} does not exist.")
    return place


def is_remote(place: str) -> bool:
    return place.startswith("s3://")


def s3() -> Any:
    import fsspec

    return fsspec.filesystem("s3", use_listings_cache=False)


def is_folder(place: str) -> bool:
    return s3().isdir(place) if is_remote(place) else Path(place).is_dir()


def names_in(place: str) -> list[str]:
    paths = s3().ls(place, detail=False) if is_remote(place) else Path(place).iterdir()
    return sorted(base_name(str(path)) for path in paths)


def size_of(place: str) -> int:
    return s3().size(place) if is_remote(place) else Path(place).stat().st_size


def base_name(place: str) -> str:
    return Path(place).name


def parent(place: str) -> str:
    return place.rsplit("/", 1)[0] if is_remote(place) else str(Path(place).parent)


def plain_name(place: str) -> str:
    """The file's name without the ending that compression added."""
    return re.sub(_COMPRESSED, "", base_name(place), flags=re.IGNORECASE)


def stem(place: str) -> str:
    return re.sub(_SUFFIXES, "", plain_name(place), flags=re.IGNORECASE) or base_name(place)


def open_raw(place: str) -> IO[bytes]:
    if is_remote(place):
        return io.BufferedReader(s3().open(place, "rb", cache_type="blockcache", block_size=2**22))
    return Path(place).open("rb")


@contextmanager
def open_bytes(place: str) -> Iterator[IO[bytes]]:
    """The file's content, decompressed. A workbook, though a zip archive, comes as it is."""
    with explained(place), open_raw(place) as raw:
        magic = raw.read(6)
        raw.seek(0)
        if magic.startswith(b"PK\x03\x04"):
            yield _only_member(raw, place)
        elif magic.startswith(_ZSTANDARD):
            yield io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
        else:
            yield next((codec.open(raw) for start, codec in _CODECS.items() if magic.startswith(start)), raw)


def is_compressed(place: str) -> bool:
    with open_raw(place) as raw:
        return raw.read(6).startswith((b"PK\x03\x04", _ZSTANDARD, *_CODECS))


def read_all(file: IO[bytes], place: str) -> bytes:
    """The whole of a file that must be held in memory, within the limit for those."""
    parts, size = [], 0
    while part := file.read(2**24):
        parts.append(part)
        limits.check(size := size + len(part), "bytes of a file that is read whole", place)
    return b"".join(parts)


def _only_member(raw: IO[bytes], place: str) -> IO[bytes]:
    archive = zipfile.ZipFile(raw)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if {"[Content_Types].xml", "content.xml"} & set(names):
        raw.seek(0)
        return raw
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise InputError(f"{place} is a zip archive of {len(names)} files, or is encrypted. Unpack it first.")
    return archive.open(names[0])


def format_of(place: str) -> str:
    """One of hdf5, parquet, workbook, mtx and text, told by content, since names mislead."""
    with open_bytes(place) as file:
        start = file.read(512)
    formats = {b"\x89HDF": "hdf5", b"PAR1": "parquet", b"PK\x03\x04": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}
    for magic, name in (formats | {b"%%MatrixMarket": "mtx"}).items():
        if start.startswith(magic):
            return name
    if cause := _not_data(start, place):
        raise InputError(f"{place} {cause}")
    return "text"


def _not_data(start: bytes, place: str) -> str | None:
    if not start:
        return "is empty."
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)", start, re.IGNORECASE):
        return "is a web page (HTML or XML), not data: probably an error page saved in place of a download."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data. Fetch it with `git lfs pull`."
    if start.startswith((b"X\n\0\0", b"RDX", b"RDA")):
        return "is an R data file. Save it from R as h5ad, a 10x folder or a table."
    if start[257:262] == b"ustar":
        return "is a tar archive. Unpack it first."
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "is UTF-16 text. Save it as UTF-8 (in Excel: CSV UTF-8) or as xlsx."
    if found := re.search(r"\.(h5ad|h5|hdf5|loom|parquet|xlsx)$", plain_name(place), re.IGNORECASE):
        return f"is named .{found[1]} but is not such a file. It may be damaged."
    return "is a binary file of a format that cellfrac does not read." if b"\0" in start else None


@contextmanager
def explained(place: str) -> Iterator[None]:
    """Turn the ways in which reading fails into errors that name the file."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{place} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8) or as xlsx.") from error
    except PermissionError as error:
        raise InputError(f"Cannot read {place}: permission denied.") from error
    except IsADirectoryError as error:
        raise InputError(f"{place} is a folder, and a file is needed.") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise InputError(f"Cannot read {place}: it is cut short or damaged ({error}).") from error
    except Exception as error:
        # Named by module, because importing botocore for a local file would slow every command.
        if type(error).__module__.startswith("botocore"):
            raise InputError(f"Cannot reach {place}: {error}") from error
        raise
