"""How good a reference is, and how a training went."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cellfrac.errors import InputError
from cellfrac.report import canvas
from cellfrac.report.palette import COLOURS, colour_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from cellfrac.deconv.reference import Reference

MOST_TYPES = 60
MOST_MARKERS = 60
VARIABLE_GENES = 2000


@canvas.styled
def reference_diagnostics(reference: Reference) -> Figure:
    """For each type: its cells in each study, its likeness to the other types, and its most specific genes.

    Types with few cells, from one study only, or much like another, are estimated least well.
    """
    cells = reference.groups.pivot_table("cells", "type", "study", "sum", observed=True).reindex(reference.types)
    profiles = pd.DataFrame(reference.mean_profiles(), reference.genes, reference.types).dropna()
    if profiles.empty:
        raise InputError("No gene was measured in every type of this reference.")
    cells = cells[cells.index.isin(cells.sum(axis=1).nlargest(MOST_TYPES).index)]
    profiles = profiles[cells.index] * 1e4 / profiles[cells.index].sum()
    logs = np.log1p(profiles)
    likeness = logs.loc[logs.var(axis=1).nlargest(VARIABLE_GENES).index].corr()

    count = len(cells)
    rows = min(6.0, max(1.5, 0.26 * count))
    figure = canvas.new_figure(2 * rows + 2.8)
    above, below = figure.subfigures(2, height_ratios=(rows + 1.6, rows + 1.2))
    left, right = above.subplots(1, 2, width_ratios=(min(cells.shape[1], 8) + 1, min(count, 14) + 1))
    size = min(8, 62 * rows / count)
    _draw_grid(left, np.log10(cells), "Cells", size, "Greys", (0, 2.5 * np.log10(cells.max(axis=None)) + 1))
    _print_cells(left, cells, "{:,.0f}", fits=cells.shape[1] <= 8, size=min(size, 7))
    _draw_grid(right, likeness, "Correlation of mean profiles", size, "YlGnBu", (likeness.min(axis=None), 1))
    _print_cells(right, likeness, "{:.2f}", fits=count <= 12, size=7)
    right.set_yticks([])
    above.colorbar(right.images[0], ax=right, shrink=min(1, 1.5 / rows), aspect=14).outline.set_visible(False)

    markers = profiles.loc[_markers(logs, max(1, min(6, MOST_MARKERS // count)))]
    ax = below.add_subplot()
    title = "The most specific genes, each as a share of its highest level"
    _draw_grid(ax, markers.div(markers.max(axis=1), axis=0).T, title, size, "YlGnBu", (0, 1))
    for named in (left, ax):
        keys = {"marker": "s", "s": 4 * size, "clip_on": False, "transform": named.get_yaxis_transform()}
        dots = named.scatter(np.zeros(count), range(count), c=[colour_of(name) for name in cells.index], **keys)
        dots.set_offset_transform(named.get_yaxis_text1_transform(6)[0])
        named.tick_params(axis="y", pad=13)
    return figure


def _markers(logs: pd.DataFrame, count: int) -> list[str]:
    """For each type, the genes that stand highest above their level in any other type."""
    second = np.sort(logs.to_numpy(), axis=1)[:, -min(2, logs.shape[1])]
    leads = logs.sub(second, axis=0)
    return [gene for name in leads for gene in leads[name][leads[name] >= 0].nlargest(count).index]


def _draw_grid(ax: Axes, table: pd.DataFrame, title: str, size: float, colours: str, span: tuple[float, float]) -> None:
    ax.imshow(table.to_numpy(float), cmap=colours, vmin=span[0], vmax=span[1], aspect="auto", interpolation="none")
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if table.shape[1] <= 16 else {"rotation": 90}
    across = 7.5 if table.shape[1] <= 16 else min(size, 7)
    ax.set_xticks(range(table.shape[1]), canvas.labels(table.columns, 22), fontsize=across, **slant)
    ax.set_yticks(range(len(table)), canvas.labels(table.index, 28), fontsize=size)
    ax.set_title(title)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def _print_cells(ax: Axes, table: pd.DataFrame, form: str, *, fits: bool, size: float) -> None:
    if fits:
        canvas.print_cells(ax.images[0], table.to_numpy(float), form.format, size)


@canvas.styled
def training_curves(history: pd.DataFrame) -> Figure:
    """A panel for each figure that a training logged, with its value on held-out mixtures ("val_...") beside it."""
    history = history.select_dtypes("number")
    if history.empty:
        raise InputError("The model's card holds no training history.")
    epochs = history["epoch"] if "epoch" in history else np.arange(1, len(history) + 1)
    figures = [name.removeprefix("val_") for name in history.columns.drop(["epoch", "seconds"], errors="ignore")]
    shown = list(dict.fromkeys(figures))
    figure, axes = canvas.panels(len(shown), columns=3, height=2.4)
    for ax, name in zip(axes, shown, strict=True):
        for column, label, colour, line in ((name, "training", 0, "-"), (f"val_{name}", "held out", 5, "--")):
            if column in history:
                marker = "o" if len(history) <= 20 else ""
                ax.plot(epochs, history[column], line, color=COLOURS[colour], marker=marker, markersize=3, label=label)
        if f"val_{name}" in history:
            ax.legend()
        ax.set(title=canvas.label(name.replace("_", " ")), xlabel="Epoch")
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        ax.grid(axis="y")
    return figure
