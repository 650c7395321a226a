"""The genes behind a model's answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellfrac.report import canvas
from cellfrac.report.palette import colour_of
from cellfrac.report.plots.heat import heat_map
from cellfrac.report.plots.shares import Types, chosen_types

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cellfrac.deconv.explanation import Explanation


@canvas.styled
def attributions(explanation: Explanation, *, types: Types = None, genes: int = 16) -> Figure:
    """A panel for each type, with a box plot over the samples of each of the `genes` that add most to its fraction.

    `types` defaults to the 12 with the largest fractions.
    """
    fractions = explanation.outputs["fraction"].groupby("cell_type", sort=False).mean().to_frame().T
    shown = chosen_types(fractions, types, 12)
    figure, axes = canvas.panels(len(shown), height=0.15 * genes + 0.6)
    for ax, name in zip(axes, shown, strict=True):
        table = explanation.attributions.xs(name, level="cell_type")
        top = table[table.mean().nlargest(genes).index[::-1]]
        places = np.arange(top.shape[1])
        if len(top) < 3:
            ax.barh(places, top.mean(), height=0.7, color=colour_of(name))
        else:
            canvas.boxes(ax, list(top.to_numpy().T), colour_of(name), orientation="horizontal")
        ax.set_yticks(places, canvas.labels(top.columns, 16), style="italic", fontsize=7.5)
        ax.axvline(0, color=canvas.MUTED, linewidth=0.6)
        ax.set_title(canvas.label(name, 20, 2))
        canvas.as_percent(ax.xaxis, 3)
    figure.supxlabel("Added to the type's fraction")
    return figure


def attribution_map(explanation: Explanation, *, genes: int = 64) -> Figure:
    """A clustered heat map of the mean attributions of about `genes` leading genes, a row for each group and type."""
    means = explanation.means
    leading = explanation.top_genes(max(1, genes // len(means)))["gene"].unique()
    names = [name if group in ("all", name) else f"{group}: {name}" for group, name in means.index]
    table = means[leading if len(leading) else means.columns[:genes]].set_axis(names)
    return heat_map(table, most_columns=genes, label="Added to the fraction")
