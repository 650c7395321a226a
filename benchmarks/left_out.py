"""A model that has never met pbmc_10x3k2016 or pbmc_zheng2017."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from measure import parser


def model_parser(description: str | None) -> argparse.ArgumentParser:
    arguments = parser(description)
    arguments.add_argument("--model", help="The folder of such a model. Default: train recipes.py's default one.")
    return arguments


@contextmanager
def left_out_model(options: argparse.Namespace) -> Iterator[str]:
    if options.model:
        yield options.model
        return
    import recipes

    with tempfile.TemporaryDirectory() as store:
        recipes.STARTER["build_corpus"](options.data, store)
        recipes.measure("default", options.data, store, recipes.TINY.mixtures)
        yield f"{store}/models/default/1"
