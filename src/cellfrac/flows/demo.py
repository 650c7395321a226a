"""The three flows in turn, on the data that the package bundles."""

from __future__ import annotations

import logging
from pathlib import Path

import pandas as pd

from cellfrac.api.demo import CELLS, SAMPLES, claim_folder, draw, side_by_side
from cellfrac.api.reference import build_reference, stored_reference_url
from cellfrac.flows.batch import batch_flow
from cellfrac.flows.refresh import refresh_flow
from cellfrac.flows.retrain import retrain_flow
from cellfrac.flows.server import private_server

log = logging.getLogger(__name__)


def demo(output: str | Path = "cellfrac-demo") -> pd.DataFrame:
    """Fill a corpus with blood cells, train a model on it, and deconvolve three real blood samples.

    All that it makes goes under `output`: a store of its own, tables, reports and a picture. Returns each sample's
    fractions from a reference of the cells and from the model.
    """
    folder = claim_folder(output)
    store = str(folder.store)
    with private_server():
        log.info("\n1 of 3: refresh. Labelled blood cells (Hao 2021) enter the corpus.")
        refresh_flow([str(CELLS)], label_key="cell_type", store=store)
        build_reference(name="blood", store=store)

        log.info("\n2 of 3: retraining. A small network learns from mixtures of those cells.")
        model = retrain_flow("demo", preset="tiny", store=store).candidate

        log.info("\n3 of 3: batch. The reference, then the model, answer for bulk blood samples (Finotello 2019).")
        choices = {"reference": stored_reference_url("blood", store), "model": model}
        results = {
            source: batch_flow(
                [str(SAMPLES)],
                str(folder.table(source)),
                {source: choice, "report": str(folder.report(source)), "store": store},
            )
            for source, choice in choices.items()
        }
    draw(results, folder.picture)
    return side_by_side(results)
