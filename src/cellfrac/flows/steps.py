"""Flows and tasks as cellfrac makes them. Results live in the store, so Prefect neither caches nor pickles any."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from prefect import flow, settings, task
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler

P = ParamSpec("P")
T = TypeVar("T")


def job_flow(name: str) -> Callable[[Callable[P, T]], Any]:
    def decorate(function: Callable[P, T]) -> Any:
        @functools.wraps(function)
        def logged(*args: P.args, **kwargs: P.kwargs) -> T:
            with _logging_to_prefect():
                return function(*args, **kwargs)

        return flow(logged, name=f"cellfrac-{name}", persist_result=False)

    return decorate


def step(function: Callable[P, T], subject: str = "") -> Callable[P, T]:
    """A function of api/ as a task of the running flow."""

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        # In a closure, since Prefect would walk through every argument, tables and all.
        name = f"{function.__name__} {subject}".strip()
        return task(lambda: function(*args, **kwargs), name=name, cache_policy=NO_CACHE, persist_result=False)()

    return run


@contextmanager
def _logging_to_prefect() -> Iterator[None]:
    """Copy the package's messages to the run's log."""
    package, handler = logging.getLogger("cellfrac"), APILogHandler()
    level = package.level
    package.addHandler(handler)
    package.setLevel(min(package.getEffectiveLevel(), logging.INFO))
    try:
        with settings.temporary_settings({settings.PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW: "ignore"}):
            yield
    finally:
        package.removeHandler(handler)
        package.setLevel(level)
