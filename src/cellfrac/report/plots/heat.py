"""Heat maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from cellfrac.deconv.result import Result
from cellfrac.report import canvas
from cellfrac.report.plots.shares import alike_order, by_row, chosen_types, fractions_of, run_means

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_ROWS = 240
MOST_NAMED_ROWS = 80


@canvas.styled
def heat_map(
    table: Result | pd.DataFrame,
    *,
    groups: pd.Series | Sequence[object] | None = None,
    cluster: bool = True,
    most_columns: int = 64,
    title: str | None = None,
    label: str | None = None,
    colour_map: str | None = None,
) -> Figure:
    """A heat map of a result's fractions or of any table, with rows and columns clustered.

    `groups` gives each row a group, and draws the groups' means. `cluster=False` keeps the table's order. A wider
    table than `most_columns` is cut to the columns with the largest means. `label` names the colour bar. Empty
    cells stay blank, and the values of a small table are printed.
    """
    shares = isinstance(table, Result)
    values = fractions_of(table, as_is=True).astype(float)
    if groups is not None:
        values = values.groupby(by_row(groups, values.index), observed=True).mean()
    if values.shape[1] > most_columns:
        values = values.loc[:, values.columns.isin(chosen_types(values.abs(), None, most_columns))]
    if cluster:
        values = values.dropna(how="all")
    count = len(values)
    if count > MOST_ROWS:
        values = run_means(values.iloc[alike_order(values.to_numpy())] if cluster else values, MOST_ROWS)
    rows, columns = values.shape
    row_names = canvas.labels(values.index) if count <= MOST_NAMED_ROWS else []
    column_names = canvas.labels(values.columns)

    body = (min(6.4, max(2.2, 0.6 * columns)), min(9.0 if row_names else 4.5, max(1.0, 0.25 * rows)))
    beside, below = (0.065 * max(map(len, names), default=4) for names in (row_names, column_names))
    figure = canvas.new_figure(body[1] + below + 0.4 + 0.5 * cluster + 0.3 * bool(title), body[0] + beside + 1.6)
    if cluster:
        grid = figure.add_gridspec(2, 2, width_ratios=(0.5, body[0]), height_ratios=(0.5, body[1]))
        figure.get_layout_engine().set(w_pad=0.02, h_pad=0.02, wspace=0, hspace=0)
        ax = figure.add_subplot(grid[1, 1])
        ax.yaxis.tick_right()
        down = _draw_tree(figure.add_subplot(grid[1, 0]), values.to_numpy(), upright=False)
        across = _draw_tree(figure.add_subplot(grid[0, 1]), values.to_numpy().T, upright=True)
    else:
        ax, down, across = figure.add_subplot(), list(range(rows)), list(range(columns))

    cells = values.to_numpy()[np.ix_(down, across)]
    reach = np.nanmax(np.abs(cells)) or 1
    signed = np.nanmin(cells) < 0
    image = ax.imshow(
        cells,
        cmap=colour_map or ("RdBu_r" if signed else "YlGnBu"),
        vmin=-reach if signed else 0,
        vmax=reach,
        aspect="auto",
        interpolation="none",
    )
    bar = figure.colorbar(image, ax=ax, shrink=min(1, 1.8 / body[1]), aspect=14, anchor=(0, 1), pad=0.03)
    bar.set_label(canvas.label(label or ("Share of cells" if shares else ""), 40))
    bar.outline.set_visible(False)
    if shares:
        canvas.as_percent(bar.ax.yaxis)
    if body[0] / columns >= 0.42 and body[1] / rows >= 0.19:
        canvas.print_cells(image, cells, ("{:.1%}" if shares else "{:z.3f}" if reach < 10 else "{:,.0f}").format)

    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if columns <= 24 else {"rotation": 90}
    ax.set_xticks(range(columns), [column_names[k] for k in across], fontsize=min(8, 62 * body[0] / columns), **slant)
    if row_names:
        ax.set_yticks(range(rows), [row_names[k] for k in down], fontsize=min(8, 62 * body[1] / rows))
    else:
        ax.set(yticks=[], ylabel=f"{count:,} rows" + (f", averaged in {rows} runs" if count > rows else ""))
        ax.yaxis.set_label_position("right" if cluster else "left")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if title:
        figure.suptitle(canvas.label(title, 80), weight="bold")
    return figure


def _draw_tree(ax: Axes, rows: np.ndarray, *, upright: bool) -> list[int]:
    """Draw Ward's tree of the rows and return the order of its leaves."""
    from scipy.cluster.hierarchy import dendrogram, linkage

    ax.set_axis_off()
    if len(rows) < 2:
        return list(range(len(rows)))
    tree = dendrogram(linkage(np.nan_to_num(rows), "ward", optimal_ordering=True), no_plot=True)
    places, depths = (np.array(tree["icoord"]) - 5) / 10, np.array(tree["dcoord"])
    branches = np.stack((places, depths) if upright else (depths, places), axis=-1)
    ax.add_collection(LineCollection(branches, colors=canvas.MUTED, linewidths=0.6))
    span, height = (-0.5, len(rows) - 0.5), (0, 1.03 * depths.max() or 1)
    ax.set(xlim=span if upright else height[::-1], ylim=height if upright else span[::-1])
    return tree["leaves"]
