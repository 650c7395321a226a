import hashlib
from contextlib import closing

import pytest

from cellfrac.errors import LimitError
from cellfrac.storage.archives import http
from cellfrac.storage.archives.entry import RemoteFile
from tests.loopback import ERROR_PAGE, TOO_MANY, Cut, Reply

CONTENT = bytes(range(256)) * 40


@pytest.fixture
def client():
    with closing(http.Http()) as opened:
        yield opened


@pytest.fixture
def pauses(monkeypatch):
    class Clock:
        slept, monotonic, time = [], staticmethod(lambda: 100.0), staticmethod(lambda: 0.0)
        sleep = slept.append

    monkeypatch.setattr(http, "time", Clock)
    monkeypatch.setattr(http, "_next_turn", {})
    monkeypatch.setattr("tenacity.nap.time", Clock)
    return Clock.slept


def test_errors_are_retried_with_the_pause_that_the_server_asks_for(site, client, pauses, monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 1)
    site.routes["/list"] = {"hits": [1]}
    site.faults["/list"] = [Reply(b"", 429, {"Retry-After": "30"}), {"error": "busy"}, ERROR_PAGE, Reply(b"", 502)]
    assert client.json(f"{site.url}/list", "hits") == {"hits": [1]}
    assert [pause for pause in pauses if pause] == [30, 2, 4, 8]


def test_requests_to_one_host_are_spaced(site, client, pauses, monkeypatch):
    monkeypatch.setitem(http.SECONDS_BETWEEN_REQUESTS, "127.0.0.1", 0.5)
    site.routes["/list"] = {}
    for _ in range(3):
        client.json(f"{site.url}/list")
    assert pauses == [0, 0.5, 1]


def test_a_refusal_is_not_retried_and_no_message_shows_the_query(site, client):
    with pytest.raises(http.RefusedError, match=r"/absent answered 404"):
        client.json(f"{site.url}/absent?key=secret")
    assert len(site.requests) == 1


def test_a_download_goes_on_however_often_it_is_cut(site, client, tmp_path):
    site.routes["/file"], site.faults["/file"] = CONTENT, [Cut(1001)] * 8 + [TOO_MANY]
    file = RemoteFile("file", f"{site.url}/file", len(CONTENT), sha256=hashlib.sha256(CONTENT).hexdigest())
    client.download(file, tmp_path / "file")
    client.download(file, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT
    assert [request.headers.get("Range") for request in site.requests[-3:]] == ["bytes=7000-", *["bytes=8000-"] * 2]


def test_a_file_that_changed_between_tries_is_fetched_afresh(site, client, tmp_path):
    versions = iter([CONTENT, CONTENT[::-1]])
    site.routes["/file"], site.faults["/file"] = lambda _: next(versions), [Cut(3000)]
    client.download(RemoteFile("file", f"{site.url}/file"), tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT[::-1]


@pytest.mark.parametrize(
    ("body", "stated", "message"),
    [
        (ERROR_PAGE, {}, "cells.h5 .* HTML"),
        (CONTENT, {"size": 99}, "not the 99"),
        (CONTENT, {"sha256": "0" * 64}, "checksum"),
        (b"", {}, "has 0 bytes"),
    ],
    ids=["page", "size", "checksum", "empty"],
)
def test_a_wrong_file_is_named_and_not_kept(site, client, tmp_path, body, stated, message):
    site.routes["/file"] = body
    with pytest.raises(http.ArchiveError, match=message):
        client.download(RemoteFile("cells.h5", f"{site.url}/file", **stated), tmp_path / "cells.h5")
    assert [path.suffix for path in tmp_path.iterdir()] == [".version"]


def test_a_file_past_the_size_limit_is_refused(site, client, tmp_path):
    site.routes["/file"] = CONTENT
    with pytest.raises(LimitError, match="--max-gb"):
        client.download(RemoteFile("file", f"{site.url}/file"), tmp_path / "file", max_bytes=5000)
