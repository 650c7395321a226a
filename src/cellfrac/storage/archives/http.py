"""The one HTTP layer of all archive clients: addresses, rate limits, retries and resumable downloads."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar

import httpx
import tenacity

import cellfrac
from cellfrac.errors import CellfracError, InputError, LimitError
from cellfrac.progress import track
from cellfrac.storage.archives.entry import RemoteFile

T = TypeVar("T")

# Each service's address, which CELLFRAC_<SERVICE>_URL overrides, and the seconds to leave between requests to it.
SERVICES = {
    "cellxgene": ("https://api.cellxgene.cziscience.com/curation/v1", 0.1),
    "eutils": ("https://eutils.ncbi.nlm.nih.gov/entrez/eutils", 0.37),
    "geo": ("https://ftp.ncbi.nlm.nih.gov/geo", 0.37),
    "biostudies": ("https://www.ebi.ac.uk/biostudies/api/v1", 0.2),
    "atlas": ("https://www.ebi.ac.uk/gxa/sc", 0.2),
    "ucsc": ("https://cells.ucsc.edu", 0.1),
    "hca": ("https://service.azul.data.humancellatlas.org", 0.35),
    "tisch": ("https://tisch.compbio.cn", 0.5),
}
SECONDS_BETWEEN_REQUESTS = {httpx.URL(url).host: seconds for url, seconds in SERVICES.values()}
ATTEMPTS = 6
FIRST_PAUSE = 1.0
LONGEST_PAUSE = 300.0
MOST_REDIRECTS = 30
MEBIBYTE = 2**20

_next_turn: dict[str, float] = {}
_turns = threading.Lock()


class ArchiveError(CellfracError):
    """An archive did not answer as it should. Another day it may."""

    def __init__(self, message: str, pause: float | None = None) -> None:
        super().__init__(message)
        self.pause = pause


class RefusedError(InputError):
    """An archive has no such thing, or does not give it out. Asking again will not help."""


def base_url(service: str) -> str:
    return (os.environ.get(f"CELLFRAC_{service.upper()}_URL") or SERVICES[service][0]).rstrip("/")


class Http:
    def __init__(self) -> None:
        headers = {"User-Agent": f"cellfrac/{cellfrac.__version__}"}
        self._client = httpx.Client(headers=headers, timeout=httpx.Timeout(120, connect=20))

    def close(self) -> None:
        self._client.close()

    def get(self, url: str, parse: Callable[[httpx.Response], T], *, form: Any = None, **query: Any) -> T:
        """The parsed reply to a GET, or to a POST of `form`. A reply that `parse` cannot use is asked for again."""

        def ask() -> T:
            with self._open("POST" if form else "GET", url, params=query or None, data=form) as reply:
                reply.read()
            try:
                return parse(reply)
            except (ValueError, KeyError, TypeError, SyntaxError) as error:
                shown = " ".join(re.sub(r"<[^>]*>", " ", reply.text[:5000]).split())[:200] or "nothing"
                raise ArchiveError(f"{_shown(url)} sent no usable reply, but: {shown}") from error

        return _retried(ask)

    def json(self, url: str, needs: str | type = dict, **query: Any) -> Any:
        """A JSON reply that has the key, or is of the type, that `needs` names."""

        def parse(reply: httpx.Response) -> Any:
            found = reply.json()
            if not (needs in found if isinstance(needs, str) else isinstance(found, needs)):
                raise KeyError(needs)
            return found

        return self.get(url, parse, **query)

    def headers(self, url: str) -> httpx.Headers:
        def ask() -> httpx.Headers:
            with self._open("HEAD", url, headers={"Accept-Encoding": "identity"}) as reply:
                return reply.headers

        return _retried(ask)

    def download(self, file: RemoteFile, target: Path, *, max_bytes: int | None = None) -> int:
        """Fetch a file, going on from where an earlier try stopped. `target` exists only once it has been checked."""
        partial = target.with_name(f".{target.name}.part")
        target.parent.mkdir(parents=True, exist_ok=True)
        while not target.exists():
            before = _size(partial)
            try:
                _retried(lambda: self._transfer(file, partial, max_bytes))
                partial.replace(target)
            except ArchiveError:
                # A long download may be cut any number of times, so long as it gets further.
                if not self._resumable(partial) or _size(partial) <= before:
                    raise
        return _size(target)

    @staticmethod
    def _resumable(partial: Path) -> str:
        """The validator of the file of which a part is on disk."""
        marker = partial.with_suffix(".version")
        return marker.read_text() if _size(partial) and marker.exists() else ""

    def _transfer(self, file: RemoteFile, partial: Path, max_bytes: int | None) -> None:
        headers = {"Accept-Encoding": "identity"}
        if validator := self._resumable(partial):
            # From the last byte that is here, so that the range is never empty.
            headers |= {"Range": f"bytes={_size(partial) - 1}-", "If-Range": validator}
        with self._open("GET", file.url, headers=headers) as reply:
            start, total = _span(reply)
            if start > _size(partial):
                partial.unlink(missing_ok=True)
                raise ArchiveError(f"{file.name} was resumed at the wrong place.")
            # A short reply is read all the same, since it may be an error page.
            if total and total > MEBIBYTE and file.size not in (None, total):
                raise ArchiveError(f"{file.name} has {total:,} bytes, not the {file.size:,} that are listed.")
            _check_room(file.name, total or 0, start, partial.parent, max_bytes)
            with partial.open("r+b" if start else "wb") as output:
                output.truncate(start)
                output.seek(start)
                partial.with_suffix(".version").write_text(_validator(reply))
                for _ in track(_copy(reply, output), f"Fetching {file.name} (MiB)", total and total // MEBIBYTE):
                    _check_room(file.name, output.tell(), output.tell(), partial.parent, max_bytes)
            _check_room(file.name, _size(partial), _size(partial), partial.parent, max_bytes)
        if total and _size(partial) < total:
            raise ArchiveError(f"{file.name} was cut short at {_size(partial):,} of {total:,} bytes.")
        if fault := _fault(file, partial):
            partial.unlink()
            raise ArchiveError(f"{file.name} from {_shown(file.url)} {fault}.")

    @contextmanager
    def _open(self, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            request = self._client.build_request(method, url, **options)
            for _ in range(MOST_REDIRECTS):
                _wait_for_turn(request.url.host)
                with closing(self._client.send(request, stream=True)) as reply:
                    if reply.next_request is None:
                        _check_status(reply, url)
                        yield reply
                        return
                # HCA redirects to itself, with a pause, until a file is ready.
                time.sleep(_asked_pause(reply) or 0)
                request = reply.next_request
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise RefusedError(f"{url!r} is not an HTTP address.") from error
        except httpx.HTTPError as error:
            raise ArchiveError(f"The connection to {_shown(url)} failed: {error}") from error
        raise ArchiveError(f"{_shown(url)} redirects without end.")


def _retried(ask: Callable[[], T]) -> T:
    def pause(state: tenacity.RetryCallState) -> float:
        asked = state.outcome.exception().pause  # type: ignore[union-attr]
        return FIRST_PAUSE * 2 ** (state.attempt_number - 1) if asked is None else asked

    retry = tenacity.retry_if_exception_type(ArchiveError)
    return tenacity.Retrying(retry=retry, wait=pause, stop=tenacity.stop_after_attempt(ATTEMPTS), reraise=True)(ask)


def _wait_for_turn(host: str) -> None:
    with _turns:
        turn = max(time.monotonic(), _next_turn.get(host, 0))
        _next_turn[host] = turn + SECONDS_BETWEEN_REQUESTS.get(host, 0)
    time.sleep(max(0, turn - time.monotonic()))


def _check_status(reply: httpx.Response, url: str) -> None:
    if reply.is_success:
        return
    message = f"{_shown(url)} answered {reply.status_code} {reply.reason_phrase}."
    if reply.is_client_error and reply.status_code not in (408, 429):
        raise RefusedError(message)
    raise ArchiveError(message, _asked_pause(reply))


def _asked_pause(reply: httpx.Response) -> float | None:
    asked = reply.headers.get("Retry-After", "")
    try:
        seconds = float(asked) if asked.isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return None
    return min(max(seconds, 0), LONGEST_PAUSE)


def _span(reply: httpx.Response) -> tuple[int, int | None]:
    """Where the reply's body starts in the file, and the file's size if the server says it."""
    if part := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", "")):
        return int(part[1]), int(part[2])
    return 0, int(reply.headers.get("Content-Length", 0)) or None


def _validator(reply: httpx.Response) -> str:
    """What tells the server which version of a file is being resumed. A weak tag cannot."""
    tag = reply.headers.get("ETag", "W/")
    return reply.headers.get("Last-Modified", "") if tag.startswith("W/") else tag


def _copy(reply: httpx.Response, output: Any) -> Iterator[None]:
    """Write the body as it comes, and yield after each mebibyte."""
    for chunk in reply.iter_raw():
        before = output.tell() // MEBIBYTE
        output.write(chunk)
        yield from [None] * (output.tell() // MEBIBYTE - before)


def _check_room(name: str, total: int, present: int, folder: Path, max_bytes: int | None) -> None:
    if max_bytes is not None and total > max_bytes:
        raise LimitError(f"With {name}, the study is larger than --max-gb allows.")
    if total - present > shutil.disk_usage(folder).free:
        raise OSError(f"{folder} has no room for {name} ({total / 1e9:.1f} GB). CELLFRAC_DOWNLOADS moves downloads.")


def _fault(file: RemoteFile, path: Path) -> str | None:
    with path.open("rb") as content:
        if re.match(rb"\s*<(!doctype html|html|\?xml|head|body)", content.read(512), re.IGNORECASE):
            return "is an HTML or XML error page, not the file"
        if not _size(path) or (file.size is not None and _size(path) != file.size):
            return f"has {_size(path):,} bytes" + (f", not the {file.size:,} that are listed" if file.size else "")
        content.seek(0)
        if file.sha256 and hashlib.file_digest(content, "sha256").hexdigest() != file.sha256:
            return "does not have the listed checksum"
    return None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _shown(url: str) -> str:
    """An address without its query or password, where keys travel."""
    return str(httpx.URL(url).copy_with(query=None, userinfo=b""))
