"""The Prefect server that a flow reports to: the user's own, or a private one for the length of a run."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

import httpx
from prefect import settings
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from cellfrac.errors import InputError

logger = logging.getLogger(__name__)

START_LIMIT_SECONDS = 300


@contextmanager
def prefect_server(url: str | None = None) -> Iterator[None]:
    """Run flows against the server at `url`, else the one in Prefect's own settings, else a private one."""
    url = url or configured_url()
    with _own_messages_only(), named_server(url) if url else _private_server():
        yield


@contextmanager
def private_server() -> Iterator[None]:
    """Run flows against a private server, whatever Prefect's own settings name."""
    with _own_messages_only(), _private_server():
        yield


def configured_url() -> str | None:
    return settings.get_current_settings().api.url


@contextmanager
def named_server(url: str) -> Iterator[None]:
    url = url.rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise InputError(f"A Prefect server's address looks like http://127.0.0.1:4200/api, not {url!r}.")
    if not httpx.URL(url).path.strip("/"):
        url += "/api"
    with settings.temporary_settings({settings.PREFECT_API_URL: url}):
        try:
            with get_client(sync_client=True) as client:
                client.read_flows(limit=1)
        except httpx.HTTPStatusError as error:
            raise InputError(
                f"The Prefect server at {url} answered {error.response.status_code}. Check the address, and set "
                "PREFECT_API_AUTH_STRING (or PREFECT_API_KEY for Prefect Cloud) if it needs a password."
            ) from error
        except (httpx.HTTPError, RuntimeError) as error:
            raise InputError(f"No Prefect server answers at {url}. Start one with `prefect server start`.") from error
        yield


@contextmanager
def _private_server() -> Iterator[None]:
    """A server on loopback with a random password, and a database that goes when it stops."""
    from prefect.server.api.server import SubprocessASGIServer

    logger.info("Starting a private Prefect server for this run.")
    # Clusters often set a web proxy, which cannot reach this machine's loopback.
    os.environ["no_proxy"] = ",".join(filter(None, [os.getenv("no_proxy") or os.getenv("NO_PROXY"), "127.0.0.1"]))
    password = f"cellfrac:{secrets.token_urlsafe()}"
    with (
        tempfile.TemporaryDirectory(prefix="cellfrac-prefect-") as home,
        ThreadPoolExecutor(1, initializer=_deafen_children) as starter,
        settings.temporary_settings(
            {
                settings.PREFECT_HOME: home,
                settings.PREFECT_SERVER_DATABASE_CONNECTION_URL: f"sqlite+aiosqlite:///{home}/prefect.db",
                settings.PREFECT_SERVER_API_AUTH_STRING: password,
                settings.PREFECT_API_AUTH_STRING: password,
                settings.PREFECT_API_KEY: None,
                settings.PREFECT_CLIENT_MAX_RETRIES: 2,
                settings.PREFECT_SERVER_REGISTER_BLOCKS_ON_START: False,
                settings.PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION: False,
                settings.PREFECT_SERVER_LOGGING_LEVEL: "CRITICAL",
            }
        ),
    ):
        server = SubprocessASGIServer()
        try:
            starter.submit(copy_context().run, server.start, START_LIMIT_SECONDS).result()
            with settings.temporary_settings({settings.PREFECT_API_URL: server.api_url}):
                yield
        finally:
            APILogWorker.drain_all(timeout=5)
            EventsWorker.drain_all(timeout=5)
            server.stop()


def _deafen_children() -> None:
    """Ctrl-C reaches the whole process group, and a flow whose server has gone keeps trying to tell it so."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


@contextmanager
def _own_messages_only() -> Iterator[None]:
    """Keep Prefect's running commentary, which holds a traceback for every error, off the terminal."""

    def ours(record: logging.LogRecord) -> bool:
        return not record.name.startswith(("prefect", "EventsWorker", "APILogWorker"))

    consoles = list(logging.getLogger().handlers)
    for console in consoles:
        console.addFilter(ours)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(ours)
