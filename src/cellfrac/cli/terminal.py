"""All that commands print. Users' text is never read as markup."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import typer

from cellfrac import progress
from cellfrac.phrases import listed

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console

    from cellfrac.deconv.result import Result

SECONDS_BETWEEN_LOG_LINES = 5
SHOWN_SAMPLES, SHOWN_TYPES = 12, 8


@cache
def _console() -> Console:
    from rich.console import Console

    return Console(stderr=True)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


def say(line: str) -> None:
    """A line of a command's answer, on standard output."""
    typer.echo(_printable(line))


def note(line: str) -> None:
    typer.echo(_printable(line), err=True)


def note_written(*paths: object) -> None:
    """Name those of the outputs that were asked for."""
    if written := listed(filter(None, paths), most=len(paths)):
        note(f"Wrote {written}.")


def fail(message: str) -> None:
    typer.secho(f"Error: {_printable(message)}", err=True, fg="red")


def show_table(table: pd.DataFrame, *, index: bool = True, max_rows: int | None = None) -> None:
    say(table.to_string(index=index, max_rows=max_rows, na_rep="", float_format="{:.3f}".format))


def show_result(result: Result) -> None:
    minor = result.fractions[result.types].mean().sort_values(ascending=False).index[SHOWN_TYPES:]
    show_table(result.fractions.drop(columns=minor).rename_axis(None), max_rows=SHOWN_SAMPLES)
    if len(minor):
        note(f"These are the {SHOWN_TYPES} most abundant of {len(result.types)} types.")
    for line in result.verdicts():
        note(line)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def _display(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
    if total is None and isinstance(items, Sized):
        total = len(items)
    if sys.stderr.isatty():
        from rich.markup import escape
        from rich.progress import track

        yield from track(items, escape(description), total=total, console=_console(), transient=True)
        return
    last = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - last > SECONDS_BETWEEN_LOG_LINES:
            note(f"{description}: {done}" + (f" of {total}" if total else ""))
            last = time.monotonic()


@contextmanager
def showing_progress() -> Iterator[None]:
    """Print the package's log messages and the progress of its loops, on standard error."""
    logger = logging.getLogger("cellfrac")
    handler = _Notes()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with progress.shown_by(_display):
            yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
