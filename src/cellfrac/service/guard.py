"""Who may ask, and how much. All of it is decided from the headers, before an upload is read."""

from __future__ import annotations

import asyncio
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cellfrac.service.settings import MEGABYTE, Settings, is_loopback

OPEN_PATHS = {"/", "/page.js", "/page.css", "/health", "/openapi.json"}
FULL_UPLOADS_AT_ONCE = 4
STALL_SECONDS = 60
ANSWER_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # The report, which the page shows in a frame, has inline styles and pictures.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'self' 'unsafe-inline'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
}


def refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self.settings = settings
        self.uploads = 0
        self.upload_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(ANSWER_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        size = self._promised_bytes(headers)
        refused = self._stranger(scope["path"], headers) or (self._too_much(size) if size else None)
        if refused:
            await refused(scope, receive, send_with_headers)
            return
        self.uploads += bool(size)
        self.upload_bytes += size
        try:
            await self.app(scope, _impatient(receive) if size else receive, send_with_headers)
        finally:
            self.uploads -= bool(size)
            self.upload_bytes -= size

    def _promised_bytes(self, headers: Headers) -> int:
        """A body of unstated length counts as the largest allowed, and is cut off there."""
        if "transfer-encoding" in headers:
            return self.settings.upload_bytes
        return int(headers.get("content-length", 0))

    def _stranger(self, path: str, headers: Headers) -> JSONResponse | None:
        if self.settings.token is None:
            return _other_site(headers)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        known = scheme.lower() == "bearer" and secrets.compare_digest(token.encode(), self.settings.token.encode())
        if known or path in OPEN_PATHS:
            return None
        return refusal(401, "Send the service's token: `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})

    def _too_much(self, size: int) -> JSONResponse | None:
        limit = self.settings.upload_bytes
        if size > limit:
            return refusal(413, f"The service takes uploads of up to {limit / MEGABYTE:g} MB. Use `cellfrac batch`.")
        if self.uploads >= self.settings.requests_at_once or self.upload_bytes + size > FULL_UPLOADS_AT_ONCE * limit:
            return refusal(429, "The service is busy with other uploads. Try again shortly.", {"Retry-After": "5"})
        return None


def _impatient(receive: Receive) -> Receive:
    """Give up on an upload that stalls, since it holds one of the few places."""
    uploading = True

    async def receive_in_time() -> Message:
        nonlocal uploading
        try:
            message = await asyncio.wait_for(receive(), STALL_SECONDS if uploading else None)
        except TimeoutError:
            raise HTTPException(408, "The upload stalled.") from None
        uploading = message.get("more_body", False)
        return message

    return receive_in_time


def _other_site(headers: Headers) -> JSONResponse | None:
    """Any web page can make its visitor's browser call loopback, directly or by rebinding a name of its own."""
    host = headers.get("host", "")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        local = False
    if not local:
        return refusal(403, "Without a token the service answers only to localhost. Behind a proxy, give it a token.")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return refusal(403, "Requests from other sites' pages are refused.")
    return None
