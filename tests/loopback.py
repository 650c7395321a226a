"""A web server on loopback that stands in for every archive, and misbehaves on request."""

import json
import re
import threading
import zlib
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from cellfrac.storage.archives.http import SERVICES

ERROR_PAGE = b"<!DOCTYPE html><html><body><h1>Service unavailable</h1></body></html>"


@dataclass
class Reply:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Cut:
    """The right reply, broken off after so many bytes."""

    after: int


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict


TOO_MANY = Reply(b"slow down", 429, {"Retry-After": "0"})


class Loopback:
    """`routes` maps a path to bytes, JSON, a Reply or a function of the query. `faults` are sent first, in turn."""

    def __init__(self):
        self.routes, self.faults, self.requests = {}, defaultdict(list), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.site = self
        self._server.handle_error = lambda *_: None  # Clients are killed in mid-reply on purpose.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.settings = {f"CELLFRAC_{service.upper()}_URL": f"{self.url}/{service}" for service in SERVICES}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        site, address = self.server.site, urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path, query = unquote(address.path), dict(parse_qsl(address.query or form))
        site.requests.append(Request(self.command, path, query, dict(self.headers)))
        fault = site.faults[path].pop(0) if site.faults[path] and self.command != "HEAD" else None
        reply = site.routes.get(path, Reply(b"not found", 404)) if isinstance(fault, Cut | None) else fault
        reply = reply(query) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        status, headers = reply.status, {"ETag": f'"{zlib.crc32(body)}"', **reply.headers}
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if wanted and status == 200 and self.headers.get("If-Range") == headers["ETag"]:
            headers["Content-Range"] = f"bytes {wanted[1]}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[int(wanted[1]) :]
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: fault.after] if isinstance(fault, Cut) else body)

    do_GET = do_POST = do_HEAD = answer  # noqa: N815


@contextmanager
def standing_in():
    """A server that every client of this process, and of its children, is pointed at. Retries do not pause."""
    with Loopback() as server, pytest.MonkeyPatch.context() as patch:
        for name, url in server.settings.items():
            patch.setenv(name, url)
        patch.setattr("cellfrac.storage.archives.http.FIRST_PAUSE", 0)
        yield server
