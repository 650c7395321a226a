"""The composition of each sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.report import canvas
from cellfrac.report.palette import colour_of
from cellfrac.report.plots.shares import Types, alike_order, by_row, chosen_types, fractions_of, run_means

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_TYPES = 12
MOST_NAMED = 80
MOST_BARS = 240
_STACK_HEIGHT, _TRACK_HEIGHT = 2.9, 0.52


@canvas.styled
def composition(
    result: Result | pd.DataFrame,
    *,
    types: Types = None,
    groups: pd.Series | Sequence[object] | None = None,
    intervals: bool = True,
) -> Figure:
    """Stacked bars of each sample's fractions, over a row of bars for each type with their 90% intervals.

    `types` defaults to the 12 most abundant; the rest are pooled. `groups` gives each sample a group to sort by.
    Over 80 samples are sorted so that like stands by like, and over 240 are averaged in runs. With
    `intervals=False`, or a result that has none, only the stacked bars are drawn.
    """
    table = fractions_of(result)
    shown = chosen_types(table, types, MOST_TYPES)
    stack = _pooled(table, shown)
    order, group_sizes = _order(stack, groups)
    bars = run_means(stack.iloc[order], MOST_BARS)
    named = len(table) <= MOST_NAMED
    tracked = intervals and isinstance(result, Result) and result.lower.notna().to_numpy().any()
    tracks = [name for name in shown if name != UNKNOWN] if tracked else []

    heights = [max(_STACK_HEIGHT, 0.21 * stack.shape[1]), *[_TRACK_HEIGHT] * len(tracks)]
    names = canvas.labels(bars.index, 24) if named else []
    figure = canvas.new_figure(sum(heights) + 0.4 + 0.05 * max(map(len, names), default=0))
    axes = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    keys = _draw_stack(axes[0], bars, named)
    if isinstance(result, Result):
        if named:
            keys += _mark_statuses(axes[0], result.samples["status"].to_numpy()[order])
        bounds = [run_means(bound.iloc[order], MOST_BARS) for bound in (result.lower, result.upper)]
        for track, name in zip(axes[1:], tracks, strict=True):
            _draw_track(track, bars[name], bounds[0][name], bounds[1][name], named)
    axes[0].legend(handles=keys, labels=[key.get_label() for key in keys], loc="upper left", bbox_to_anchor=(1, 1))
    for ax in axes:
        ax.set(xlim=(-0.5 - 0.1 * named, len(bars) - 0.5 + 0.1 * named), xticks=[])
    _mark_groups(axes, group_sizes * len(bars) / len(order))
    if named:
        _name_samples(axes[-1], names)
    else:
        averaged = f", about {len(order) / len(bars):,.0f} to a bar" if len(order) >= 1.5 * len(bars) else ""
        axes[-1].set_xlabel(f"{len(order):,} samples, sorted by their largest type{averaged}")
    return figure


def _pooled(table: pd.DataFrame, shown: list[str]) -> pd.DataFrame:
    rest = [name for name in table.columns if name not in (*shown, UNKNOWN)]
    stack = table[shown].copy()
    if rest:
        stack[rest[0] if len(rest) == 1 else f"other ({len(rest)} types)"] = table[rest].sum(axis=1, min_count=1)
    if UNKNOWN in table:
        stack[UNKNOWN] = table[UNKNOWN]
    return stack


def _order(stack: pd.DataFrame, groups: pd.Series | Sequence[object] | None) -> tuple[np.ndarray, pd.Series]:
    """The rows to draw, from left to right, and how many of them each group has."""
    order = np.arange(len(stack))
    if len(stack) > MOST_NAMED:
        order = alike_order(stack.to_numpy())
        order = order[stack.notna().any(axis=1).to_numpy()[order]]
    if groups is None:
        return order, pd.Series(dtype=float)
    codes, names = pd.factorize(by_row(groups, stack.index).iloc[order], sort=True, use_na_sentinel=False)
    return order[np.argsort(codes, kind="stable")], pd.Series(np.bincount(codes), index=names)


def _bars(ax: Axes, bottom: np.ndarray, top: np.ndarray, spaced: bool, **style: object) -> None:
    """All the bars of a type as one shape, which is far quicker and smaller than a rectangle each."""
    places = np.arange(len(top))[:, None] + ([-0.42, 0.42, 0.5] if spaced else [-0.5, 0.5])
    low, high = (np.repeat(edge, places.shape[1]).reshape(places.shape).astype(float) for edge in (bottom, top))
    high[:, 2:] = np.nan
    ax.fill_between(places.ravel(), low.ravel(), high.ravel(), linewidth=0, rasterized=not spaced, **style)


def _draw_stack(ax: Axes, bars: pd.DataFrame, spaced: bool) -> list[Patch | Line2D]:
    tops = bars.cumsum(axis=1)
    keys = []
    for name, hatch in zip(bars.columns, canvas.hatches(bars.columns), strict=True):
        style = {"facecolor": colour_of(name), "edgecolor": "white", "hatch": hatch}
        _bars(ax, (tops[name] - bars[name]).to_numpy(), tops[name].to_numpy(), spaced, **style)
        keys.append(Patch(label=canvas.label(name, 38), linewidth=0, **style))
    ax.set(ylim=(0, max(1, tops.max().max())), ylabel="Share of cells")
    canvas.as_percent(ax.yaxis, 5)
    return keys[::-1]


def _mark_statuses(ax: Axes, statuses: np.ndarray) -> list[Line2D]:
    keys = []
    for status, marker, name in (("poor_fit", "v", "poor fit"), ("failed", "X", "failed")):
        if (places := np.flatnonzero(statuses == status)).size:
            style = {"color": canvas.ALERT, "markersize": 4.5, "clip_on": False, "label": name}
            keys += ax.plot(places, np.full(places.size, 1.025), marker, transform=ax.get_xaxis_transform(), **style)
    return keys


def _draw_track(ax: Axes, bars: pd.Series, lower: pd.Series, upper: pd.Series, spaced: bool) -> None:
    colour = colour_of(bars.name)
    _bars(ax, np.zeros(len(bars)), bars.to_numpy(), spaced, facecolor=colour)
    if spaced:
        width = 1.1 if len(bars) <= 30 else 0.6
        halo = [withStroke(linewidth=2 * width, foreground="white")]
        ax.vlines(np.arange(len(bars)), lower, upper, color=canvas.INK, linewidth=width, path_effects=halo)
    else:
        _bars(ax, lower.to_numpy(), upper.to_numpy(), spaced, facecolor=canvas.INK, alpha=0.22)
    ax.set_ylim(0, 1.05 * np.nanmax([upper.max(), bars.max(), 0.001]))
    canvas.as_percent(ax.yaxis, 2)
    ax.tick_params(axis="y", labelsize=7)
    ax.text(1.015, 0.5, canvas.label(bars.name, 30, 2), transform=ax.transAxes, va="center", fontsize=8)


def _mark_groups(axes: np.ndarray, widths: pd.Series) -> None:
    ends = widths.cumsum() - 0.5
    above = {"transform": axes[0].get_xaxis_transform(), "color": canvas.INK, "clip_on": False}
    gap = widths.sum() / 250
    for name, end, width in zip(widths.index, ends, widths, strict=True):
        text, room = "no group" if pd.isna(name) else str(name), int(80 * width / widths.sum())
        upright = room < min(len(text), 8)
        axes[0].plot([end - width + gap, end - gap], [1.055, 1.055], linewidth=1, **above)
        text = canvas.label(text, 16 if upright else max(room, 8))
        axes[0].text(end - width / 2, 1.07, text, ha="center", va="bottom", rotation=90 * upright, **above)
    for ax in axes:
        for end in ends.iloc[:-1]:
            ax.axvline(end, color="white", linewidth=2)


def _name_samples(ax: Axes, names: list[str]) -> None:
    if len(names) * (max(map(len, names)) + 1) <= 90:
        ax.set_xticks(range(len(names)), names)
    elif len(names) <= 30:
        ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(range(len(names)), names, rotation=90, fontsize=min(8, 440 / len(names)))
