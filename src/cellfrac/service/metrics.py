"""Figures for Prometheus."""

from __future__ import annotations

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cellfrac.service.jobs import Jobs


class Metrics:
    def __init__(self, jobs: Jobs) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("cellfrac_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram("cellfrac_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.samples = Counter("cellfrac_samples", "Samples answered at once.", ["status"], registry=registry)
        unfinished = Gauge("cellfrac_unfinished_jobs", "Jobs that are queued or running.", registry=registry)
        unfinished.set_function(lambda: len(jobs.unfinished()))


class Measured:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app = app
        self.metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_note)
        finally:
            if scope["type"] == "http":
                # The route's name, never the path: callers must not be able to add labels without end.
                route = getattr(scope.get("route"), "name", "none")
                self.metrics.requests.labels(route, status).inc()
                self.metrics.seconds.labels(route).observe(time.perf_counter() - start)
