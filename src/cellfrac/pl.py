"""Pictures. Each function returns a matplotlib figure: a notebook shows it, and `savefig` writes it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from cellfrac.api.evaluate import align_with_truth
from cellfrac.api.reference import load_reference
from cellfrac.deconv.result_files import read_result
from cellfrac.report import plots
from cellfrac.report.palette import colour_of, palette
from cellfrac.report.plots import (
    attribution_map,
    attributions,
    composition,
    effects,
    embedding,
    groups,
    heat_map,
    spatial,
)
from cellfrac.report.plots.maps import colour_map

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cellfrac.report.plots.shares import Types
    from cellfrac.storage.store import StoreLike

__all__ = [
    "against_truth",
    "attribution_map",
    "attributions",
    "colour_map",
    "colour_of",
    "composition",
    "effects",
    "embedding",
    "groups",
    "heat_map",
    "palette",
    "reference_diagnostics",
    "spatial",
    "training_curves",
]


def against_truth(estimate: Any, truth: Any, *, types: Types = None, by_type: bool = False) -> Figure:
    """Estimated against known fractions, matched as `evaluate` matches them; `by_type` gives each type a panel."""
    known, guess, _ = align_with_truth(read_result(estimate), truth)
    return plots.against_truth(guess, known, types=types, by_type=by_type)


def reference_diagnostics(reference: Any, **options: Any) -> Figure:
    """For each type of a reference: its cells in each study, its likeness to the others, and its marker genes.

    `reference` and the options, such as `label_key`, are those of `load_reference`.
    """
    return plots.reference_diagnostics(load_reference(reference, with_cells=False, **options))


def training_curves(model: Any = None, *, store: StoreLike = None) -> Figure:
    """The loss and the other figures of each epoch. `model` is a model's name, or a table with a row an epoch."""
    if model is None or isinstance(model, str):
        from cellfrac.model.registry import load_model

        model = load_model(model, store).card.get("history")
    return plots.training_curves(pd.DataFrame(model))
