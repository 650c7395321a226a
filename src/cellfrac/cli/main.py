"""The `cellfrac` command. Each module here imports its job only when the command runs."""

from __future__ import annotations

import gc
import sys
from typing import Annotated

import typer

import cellfrac
from cellfrac.cli import (
    benchmark,
    cells,
    corpus,
    curation,
    deconvolve,
    findings,
    methods,
    operations,
    refresh,
    training,
)
from cellfrac.cli.terminal import fail, showing_progress
from cellfrac.errors import CellfracError

app = typer.Typer(
    help="Tell which cell types make up bulk RNA-seq samples, spatial spots and single cells.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (deconvolve, cells, findings, methods, benchmark, training, operations):
    app.add_typer(module.app)

corpus_app = typer.Typer(help="Keep a store of labelled single-cell studies.", no_args_is_help=True)
for module in (corpus, refresh, curation):
    corpus_app.add_typer(module.app)
app.add_typer(corpus_app, name="corpus")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(cellfrac.__version__)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def run() -> None:
    # Importing makes many objects and little garbage; collecting less often takes a tenth off a short command.
    gc.set_threshold(100_000)
    try:
        with showing_progress():
            app()
    except (CellfracError, OSError) as error:
        fail(str(error))
        sys.exit(1)
    finally:
        gc.freeze()
