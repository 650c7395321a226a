"""Scores of a model on mixtures of a study's cells, at the depth at which that study labelled them."""

from __future__ import annotations

from typing import Any

import numpy as np

from cellfrac.compute import metrics
from cellfrac.compute.mixing import hierarchy
from cellfrac.compute.mixing.catalogue import list_cells
from cellfrac.compute.mixing.mixer import Mixer
from cellfrac.compute.mixing.plan import TEST_CELLS, TEST_MIXTURES
from cellfrac.compute.mixing.recipe import TEST_RECIPE
from cellfrac.model.trained import Model
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.genes import match_genes

KNOWN_CELLS = 1000
KNOWN_TYPE_R = 0.7


def score_mixtures(
    model: Model, expression: np.ndarray, shares: np.ndarray, labels: hierarchy.Terms
) -> dict[str, float]:
    """`expression` is over the model's genes, NaN where unmeasured; `shares` is over `labels`.

    Labels that the model cannot tell apart split its answer by their mean shares; those that it lacks get none.
    """
    measured = (~np.isnan(expression)).astype(np.float32)
    predicted = model.predict(model.scaling(np.nan_to_num(expression), measured))
    present = shares.any(0)
    truth = shares[:, present].astype(np.float64)
    covers = hierarchy.covered(labels, model.terms)[present]
    # A type counts for the narrowest labels that cover it.
    breadth = np.where(covers, covers.sum(1, keepdims=True), np.inf)
    claims = (covers & (breadth == breadth.min(0))) * truth.mean(0)[:, None]
    estimate = predicted @ (claims / np.maximum(claims.sum(0), 1e-12)).T
    found = metrics.scores(truth, estimate)
    return {name: round(float(np.nan_to_num(found[name])), 4) for name in ("rmse", "type_r", "type_ccc")}


def score_study(model: Model, study: Dataset) -> dict[str, float]:
    """The same mixtures for every model, over the study's own genes."""
    catalogue = list_cells([study])
    columns = match_genes(model.genes, model.species, study, minimum=0)
    mixed = np.unique(np.maximum(columns, 0))
    mixer = Mixer(catalogue, study.genes[mixed], TEST_RECIPE, TEST_CELLS)
    found, shares = map(np.concatenate, zip(*mixer.blocks(TEST_MIXTURES, (0, 1)), strict=True))
    expression = np.where(columns >= 0, found[:, np.searchsorted(mixed, columns)], np.nan)
    return score_mixtures(model, expression, shares, catalogue.terms)


def judge_tissues(tissues: dict[str, Any], scores: list[dict[str, Any]]) -> dict[str, Any]:
    """A tissue is known if it has enough cells and passed a test on another study; else it was merely seen."""
    judged = {}
    for name, facts in tissues.items():
        tests = [score for score in scores if score["held_out"] and score["tissue"] == name]
        type_r = sum(test["type_r"] * test["cells"] for test in tests) / max(1, sum(test["cells"] for test in tests))
        judged[name] = facts | {"known": facts["cells"] >= KNOWN_CELLS and type_r >= KNOWN_TYPE_R}
    return judged
