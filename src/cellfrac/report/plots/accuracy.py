"""Estimates against known fractions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellfrac.compute import metrics
from cellfrac.report import canvas
from cellfrac.report.palette import colour_of
from cellfrac.report.plots.shares import Types, chosen_types

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_SAMPLES = 1000


@canvas.styled
def against_truth(estimate: pd.DataFrame, truth: pd.DataFrame, *, types: Types = None, by_type: bool = False) -> Figure:
    """Both tables have the same samples and types."""
    shown = chosen_types(truth, types, 12 if by_type else 20)
    if by_type:
        figure, axes = canvas.panels(len(shown), height=2.3)
        for ax, name in zip(axes, shown, strict=True):
            draw_agreement(ax, estimate[[name]], truth[[name]])
            ax.set_title(canvas.label(name, 22, 2))
        figure.supxlabel("Measured share")
        figure.supylabel("Estimated share")
        return figure
    figure = canvas.new_figure(4.4, 6.6)
    ax = figure.add_subplot()
    draw_agreement(ax, estimate[shown], truth[shown])
    ax.set(xlabel="Measured share", ylabel="Estimated share")
    ax.legend(list(ax.collections), canvas.labels(shown), loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def draw_agreement(ax: Axes, estimate: pd.DataFrame, truth: pd.DataFrame) -> None:
    """A point for each sample and type, about the line of agreement, with the scores of all of them."""
    rows = np.random.default_rng(0).permutation(len(truth))[:MOST_SAMPLES]
    for name, marker in zip(truth.columns, canvas.markers(truth.columns), strict=True):
        x, y = (table[name].to_numpy()[rows] for table in (truth, estimate))
        canvas.dots(ax, x, y, colour_of(name), marker=marker)
    top = 1.06 * max(truth.max(axis=None), estimate.max(axis=None), 0.01)
    ax.plot([0, top], [0, top], color=canvas.MUTED, linewidth=0.7, linestyle="--", zorder=1)
    ax.set(xlim=(-0.02 * top, top), ylim=(-0.02 * top, top), aspect="equal")
    known, guess = (table.to_numpy().reshape(-1, 1) for table in (truth, estimate))
    text = f"RMSE {metrics.rmse(known, guess):.3f}\nr {metrics.pearson_by_type(known, guess)[0]:.2f}"
    ax.text(0.04, 0.98, text, transform=ax.transAxes, va="top", fontsize=8, zorder=5)
    canvas.as_percent(ax.xaxis)
    canvas.as_percent(ax.yaxis)
