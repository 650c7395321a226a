"""Fractions against a phenotype."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cellfrac.deconv.comparison import SIGNIFICANT, Comparison
from cellfrac.report import canvas
from cellfrac.report.palette import colour_of
from cellfrac.report.plots.shares import Types, chosen_types

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_POINTS = 1500
MOST_STAGES = 8  # a number with so few values gets a box for each
MOST_BRACKETS = 4
MOST_CONTRASTS = 8


def significance(letter: str, value: float) -> str:
    """Such as "q = 0.031"."""
    return f"{letter} < 1e-300" if value < 1e-300 else f"{letter} = {value:.2g}"


@canvas.styled
def groups(comparison: Comparison, *, types: Types = None) -> Figure:
    """A panel for each type: box plots of groups or stages, or points against a number, with the test's result.

    `types` defaults to the 12 with the smallest p-values, or 6 if there are over five groups.
    """
    values = comparison.values
    levels = None
    if values.dtype != float or (values.nunique() <= MOST_STAGES and values.nunique() <= len(values) / 4):
        levels = values.astype("category").cat.remove_unused_categories()
    count = 0 if levels is None else len(levels.cat.categories)
    shown = _leading(comparison, 12 if count <= 5 else 6)
    shown = shown if types is None else chosen_types(comparison.shares, types, 0)
    columns = 1 if count > 20 else 2 if count > 8 else 3 if count > 3 or len(shown) in (5, 6, 9) else 4
    names = [] if levels is None else canvas.labels(map(_level_name, levels.cat.categories), 18)
    slanted = count * (max(map(len, names), default=0) + 1) > 104 / columns
    height = 2.35 + slanted * 0.045 * max(map(len, names), default=0)
    figure, axes = canvas.panels(len(shown), columns=columns, height=height)
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(values))[:MOST_POINTS])
    jitter = rng.uniform(-0.2, 0.2, len(values))
    places = values.to_numpy() if levels is None else levels.cat.codes.to_numpy() + jitter
    for ax, name in zip(axes, shown, strict=True):
        shares = comparison.shares[name]
        canvas.dots(ax, places[rows], shares.to_numpy()[rows], colour_of(name))
        if levels is None:
            _draw_trend(ax, values, shares)
        else:
            canvas.boxes(ax, [part.to_numpy() for _, part in shares.groupby(levels, observed=True)], colour_of(name))
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
            ax.set_xticks(range(count), names, **slant)
        if not comparison.is_trend and 2 < count <= MOST_BRACKETS + 1:
            _draw_brackets(ax, comparison, name)
        top = max(ax.get_ylim()[1], 0.001)
        ax.set_ylim(-0.03 * top, top)
        canvas.as_percent(ax.yaxis)
        _title(ax, name, comparison.overall.loc[name], 84 // columns)
    figure.supxlabel(canvas.label(comparison.by, 80))
    figure.supylabel("Share of cells")
    return figure


def _leading(comparison: Comparison, most: int) -> list[str]:
    tested = comparison.overall["p_value"].count()
    return list(comparison.overall.index[: min(most, max(tested, 1))])


def _level_name(level: object) -> str:
    return f"{level:g}" if isinstance(level, float) else str(level)


def _title(ax: Axes, name: str, test: pd.Series, width: int) -> None:
    text = "not tested" if np.isnan(test["q_value"]) else significance("q", test["q_value"])
    if pd.notna(test.get("rho")):
        text = f"\N{GREEK SMALL LETTER RHO} = {test['rho']:.2f}, {text}"
    ax.set_title(canvas.label(name, width, 3), pad=17)
    colour = canvas.INK if test["q_value"] < SIGNIFICANT else canvas.MUTED
    ax.annotate(text, (0, 1), (0, 6), xycoords="axes fraction", textcoords="offset points", color=colour, fontsize=8)


def _draw_trend(ax: Axes, values: pd.Series, shares: pd.Series) -> None:
    """A local linear fit, which assumes no shape for the trend."""
    x = values.to_numpy()
    grid = np.linspace(np.quantile(x, 0.01), np.quantile(x, 0.99), 40)
    curve = []
    for place in grid:
        distances = np.abs(x - place)
        weights = np.exp(-0.5 * (distances / max(np.quantile(distances, 0.75), np.ptp(grid) / 4, 1e-300)) ** 2)
        curve.append(np.linalg.lstsq(np.column_stack([weights, weights * (x - place)]), weights * shares)[0][0])
    ax.plot(grid, np.clip(curve, 0, 1), color=canvas.INK, linewidth=1.3, zorder=4)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def _draw_brackets(ax: Axes, comparison: Comparison, name: str) -> None:
    q_values = comparison.contrasts.loc[[name]].set_index("contrast")["q_value"][comparison.contrast_names]
    level = top = ax.get_ylim()[1]
    for place, q_value in enumerate(q_values, start=1):
        if q_value < SIGNIFICANT:
            foot = level - 0.025 * top
            ax.plot([0, 0, place, place], [foot, level, level, foot], color=canvas.INK, linewidth=0.6)
            ax.text(place / 2, level, significance("q", q_value), ha="center", va="bottom", fontsize=7)
            level += 0.13 * top
    ax.set_ylim(top=level)


@canvas.styled
def effects(comparison: Comparison, *, types: Types = None) -> Figure:
    """Each type's log2 odds ratio with its 95% interval, filled where the corrected p-value is under 0.05.

    `types` defaults to the 30 with the smallest p-values. There is a panel for each of the first 8 contrasts.
    """
    shown = _leading(comparison, 30) if types is None else chosen_types(comparison.shares, types, 0)
    contrasts = comparison.contrast_names[:MOST_CONTRASTS]
    columns = 4 if len(contrasts) > 2 else 2 if len(contrasts) > 1 else 1.7
    figure, axes = canvas.panels(len(contrasts), columns=columns, height=0.23 * len(shown) + 0.7)
    places = np.arange(len(shown))
    colours = np.array([colour_of(name) for name in shown], dtype=object)
    for ax, contrast in zip(axes, contrasts, strict=True):
        rows = comparison.table[comparison.table["contrast"] == contrast].loc[shown]
        faces = np.where(rows["q_value"] < SIGNIFICANT, colours, "white")
        ax.axvline(0, color=canvas.MUTED, linewidth=0.7)
        ax.hlines(places, rows["lower"], rows["upper"], colors=list(colours), linewidth=1.8)
        ax.scatter(rows["log2_odds_ratio"], places, 36, list(faces), edgecolors=list(colours), linewidths=1.4, zorder=3)
        first = ax.get_subplotspec().is_first_col()
        ax.set_yticks(places, canvas.labels(shown, 40) if first else [""] * len(shown))
        ax.set_ylim(len(shown) - 0.4, -0.6)
        ax.set_title(canvas.label(contrast, int(76 / columns), 3), loc="center")
        ax.grid(axis="y")
        ax.tick_params(axis="y", length=0)
        ax.xaxis.set_major_locator(MaxNLocator(int(12 / columns) + 1, steps=[1, 2, 5, 10]))
        ax.spines["left"].set_visible(False)
    figure.supxlabel("log2 odds ratio, the type against all the rest")
    return figure
