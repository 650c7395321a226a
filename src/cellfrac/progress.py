"""Progress of long loops. Silent unless an interface installs a display."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Display = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items`, showing how far the loop has come."""
    display = _display.get()
    return items if display is None else display(items, description, total)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
