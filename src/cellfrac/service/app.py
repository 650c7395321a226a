"""The service put together, and run."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import uvicorn
from botocore.exceptions import BotoCoreError
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from threadpoolctl import threadpool_limits

import cellfrac
from cellfrac.errors import CellfracError, InputError, LimitError, NotFoundError
from cellfrac.service import schemas
from cellfrac.service.guard import Guard, refusal
from cellfrac.service.job_runner import JobRunner
from cellfrac.service.jobs import Jobs, JobStateError, QueueFullError
from cellfrac.service.metrics import Measured, Metrics
from cellfrac.service.routes import Service, router
from cellfrac.service.settings import Settings, check_address
from cellfrac.service.shelf import Shelf, public
from cellfrac.storage.store import StoreLike, open_store

log = logging.getLogger(__name__)

PAGE = Path(__file__).parent / "page"
SOLVING_THREADS = 4
_STATUSES = {NotFoundError: 404, JobStateError: 409, LimitError: 413, QueueFullError: 429}


def create_app(store: StoreLike = None, settings: Settings | None = None) -> FastAPI:
    """The service as an ASGI application. Whoever serves it beyond loopback gives `settings` a token."""
    store, settings = open_store(store), settings or Settings()
    jobs = Jobs(store, settings)
    pools = ThreadPoolExecutor(SOLVING_THREADS), ThreadPoolExecutor(1)
    service = Service(Shelf(store), jobs, JobRunner(jobs), Metrics(jobs), *pools)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.runner.start()
        yield
        await asyncio.to_thread(service.runner.stop)
        for pool in pools:
            pool.shutdown()

    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="cellfrac", version=cellfrac.__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service = service
    # The guard checks the token; this only tells OpenAPI of it.
    bearer = [Depends(HTTPBearer(auto_error=False))] if settings.token else []
    app.include_router(router, dependencies=bearer)
    _add_upkeep(app, service, bearer)
    _add_refusals(app, service)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=settings.upload_bytes)
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(Measured, metrics=service.metrics)
    return app


def _add_upkeep(app: FastAPI, service: Service, bearer: list[Any]) -> None:
    @app.get("/health", responses={503: {"model": schemas.Refusal}})
    def health() -> schemas.Health:
        """Answers 200 while the store can be read."""
        service.shelf.store.names("references")
        return schemas.Health(status="ok", cellfrac=cellfrac.__version__)

    @app.get("/metrics", response_class=PlainTextResponse, dependencies=bearer)
    def metrics() -> Response:
        """Figures for Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def page(request: Request) -> Response:
        return FileResponse(PAGE / (request.scope["path"].rpartition("/")[2] or "index.html"))

    for path in ("/", "/page.js", "/page.css"):
        app.add_route(path, page, include_in_schema=False)


def _add_refusals(app: FastAPI, service: Service) -> None:
    @app.exception_handler(CellfracError)
    async def refused(_: Request, error: CellfracError) -> Response:
        status = _STATUSES.get(type(error), 422)
        return refusal(status, public(str(error), service.shelf.store), {"Retry-After": "60"} if status == 429 else {})

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        return refusal(422, " ".join(f"{fault['loc'][-1]!a}: {fault['msg']}." for fault in error.errors()))

    @app.exception_handler(OSError)
    @app.exception_handler(BotoCoreError)
    async def store_failed(_: Request, error: Exception) -> Response:
        log.error(f"The store or the disk failed: {error!r}")
        return refusal(503, "The service cannot use its store or its disk. Its log tells why.")


def serve(*, store: StoreLike = None, host: str = "127.0.0.1", port: int = 8000, **settings: Any) -> None:
    """Serve the store's models and references over HTTP, until stopped.

    `settings` are the fields of `Settings`. The token, which any address but loopback needs, defaults to
    CELLFRAC_TOKEN.
    """
    if settings.get("token") is None:
        settings["token"] = os.environ.get("CELLFRAC_TOKEN") or None
    chosen = Settings(**settings)
    check_address(host, chosen.token)
    app = create_app(store, chosen)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from error
    # Without this, each answer's body waits 40 ms for its header's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    shown = f"[{host}]" if ":" in host else host
    log.info(f"Serving {open_store(store).root} at http://{shown}:{listener.getsockname()[1]}")
    config = uvicorn.Config(app, log_level="warning", ws="none", server_header=False, timeout_graceful_shutdown=20)
    # What is loaded by now stays for good, and leaving it out makes collections quick.
    gc.freeze()
    # Requests already fill the cores.
    with listener, threadpool_limits(1):
        uvicorn.Server(config).run([listener])
