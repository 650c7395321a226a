"""Spots on a slide and cells in an embedding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgb
from matplotlib.image import imread
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D, AffineDeltaTransform

from cellfrac.deconv.annotation import UNASSIGNED, Annotation
from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.errors import InputError
from cellfrac.report import canvas
from cellfrac.report.palette import colour_of
from cellfrac.report.plots.shares import Types, chosen_types, fractions_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

MOST_PANELS = 12
MOST_LABELS = 20
MOST_POINTS = 25_000
GRID = 150  # more spots than MOST_POINTS are averaged in squares, this many to the longer side


@dataclass(frozen=True)
class _Plane:
    """Points, their diameter in the same units, and what lies behind them."""

    points: np.ndarray
    diameter: float
    slide: bool = False
    squares: bool = False
    image: np.ndarray | None = None

    @property
    def aspect(self) -> float:
        width, height = np.ptp(self.points, axis=0) + 2 * self.diameter
        return float(np.clip(height / width, 0.4, 1.6))

    def frame(self, ax: Axes, *, faded: bool = False) -> None:
        low, high = self.points.min(0) - 1.5 * self.diameter, self.points.max(0) + 1.5 * self.diameter
        if self.image is not None:
            if faded:
                ax.imshow(np.atleast_3d(self.image)[..., :3].mean(2), cmap="gray", alpha=0.3)
            else:
                ax.imshow(self.image, cmap="gray")
        # An image's rows run downwards, and so do a slide's coordinates.
        ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]) if self.slide else (low[1], high[1]), aspect="equal")
        ax.set_axis_off()

    def draw(self, ax: Axes, rows: np.ndarray, marker: Any = "o", **style: object) -> None:
        shape = MarkerStyle("s" if self.squares and marker == "o" else marker)
        flip = -1 if self.slide else 1
        path = shape.get_path().transformed(shape.get_transform() + Affine2D().scale(1, flip).scale(self.diameter))
        spots = PathCollection([path], offsets=self.points[rows], offset_transform=ax.transData, linewidths=0, **style)
        spots.set(transform=AffineDeltaTransform(ax.transData), rasterized=True, antialiased=not self.squares)
        ax.add_collection(spots, autolim=False)


def colour_map(name: str) -> Colormap:
    """A colour map in the type's hue that darkens steadily from nearly white."""
    colour = np.array(to_rgb(colour_of(name)))
    brightness = float(np.dot(colour, canvas.BRIGHTNESS))
    darkest = min(0.25, 0.7 * brightness)
    stops = [(0, "#f4f4f4"), ((0.96 - brightness) / (0.96 - darkest), colour), (1, colour * darkest / brightness)]
    return LinearSegmentedColormap.from_list(str(name), stops)


@canvas.styled
def spatial(
    result: Result | pd.DataFrame,
    *,
    types: Types = None,
    dominant: bool = False,
    coordinates: np.ndarray | None = None,
    image: str | Path | np.ndarray | None = None,
    image_scale: float | None = None,
) -> Figure:
    """Spots over the tissue image: a panel for each type, or with `dominant=True` each spot's largest type.

    `types` defaults to the 12 most abundant. The coordinates and the image default to those that came with the
    slide; `image_scale` turns coordinates into the image's pixels.
    """
    table = fractions_of(result)
    if isinstance(result, Result):
        coordinates = result.coordinates if coordinates is None else coordinates
        if image is None and Path(found := result.provenance.get("image") or "").is_file():
            image, image_scale = found, result.provenance.get("image_scale")
    if coordinates is None:
        raise InputError("These samples have no coordinates. Pass coordinates=, or keep the result as .h5ad or .zarr.")
    points, table = _placed(coordinates, table)
    pixels = imread(image) if isinstance(image, str | Path) else image
    points = points * (image_scale or 1)
    if dominant and types is None:
        table = table.drop(columns=UNKNOWN, errors="ignore")
    else:
        table = table[chosen_types(table, types, MOST_PANELS)]
    whole = drawn = table.idxmax(axis=1) if dominant else table
    if len(points) > MOST_POINTS:
        side = np.ptp(points, axis=0).max() / GRID
        squares = whole.groupby(list(np.floor(points / side).T))
        # The largest type of a square's mean would hide every type that is rare and scattered.
        drawn = squares.first() if dominant else squares.mean()
        plane = _Plane((drawn.index.to_frame().to_numpy() + 0.5) * side, side, slide=True, squares=True, image=pixels)
    else:
        plane = _Plane(points, _spacing(points), slide=True, image=pixels)
    return _draw_labels(plane, drawn, whole) if dominant else _draw_values(plane, drawn, shares=True)


@canvas.styled
def embedding(
    coordinates: np.ndarray | Annotation,
    labels: Result | pd.DataFrame | pd.Series | Sequence[object] | None = None,
    *,
    types: Types = None,
) -> Figure:
    """Cells or samples in a plane, such as `adata.obsm["X_umap"]`, coloured by label or by value.

    `labels` has an entry for each point, in the same order: names, numbers, or a result or table of fractions, which
    gives a panel for each of `types`. An annotation brings its own coordinates and labels.
    """
    if isinstance(coordinates, Annotation):
        labels = coordinates.cells["label"] if labels is None else labels
        if coordinates.coordinates is None:
            raise InputError("The annotation has no coordinates. Pass some, such as adata.obsm['X_umap'].")
        coordinates = coordinates.coordinates
    if labels is None:
        raise InputError("Give labels or values to colour the points by.")
    tabular = isinstance(labels, Result | pd.DataFrame)
    points, table = _placed(coordinates, fractions_of(labels, as_is=True) if tabular else pd.Series(labels).to_frame())
    # Shuffled, so that no label hides the others by being drawn last.
    rows = np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]
    points, whole, table = points[rows], table, table.iloc[rows]
    plane = _Plane(points, (np.ptp(points, axis=0).max() or 1) * float(np.clip(0.55 / len(points) ** 0.5, 0.005, 0.03)))
    if tabular:
        shares = bool(table.min(axis=None) >= 0 and table.max(axis=None) <= 1.001)
        return _draw_values(plane, table[chosen_types(table, types, MOST_PANELS)], shares=shares)
    if pd.api.types.is_float_dtype(table.iloc[:, 0]):
        return _draw_values(plane, table.rename(columns={0: ""}), shares=False)
    return _draw_labels(plane, table.iloc[:, 0], whole.iloc[:, 0])


def _placed(coordinates: np.ndarray, table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """The rows that have both a place and a value."""
    points = np.asarray(coordinates, dtype=float)
    if points.ndim != 2 or points.shape[1] < 2 or len(points) != len(table):
        raise InputError(f"The coordinates must be {len(table)} rows by 2 columns, not {points.shape}.")
    keep = np.isfinite(points[:, :2]).all(1) & table.notna().any(axis=1).to_numpy()
    if not keep.any():
        raise InputError("There is nothing to draw: no row has both coordinates and a value.")
    return points[keep, :2], table[keep]


def _spacing(points: np.ndarray) -> float:
    """The usual distance between neighbours."""
    from scipy.spatial import KDTree

    distinct = np.unique(points, axis=0)
    if len(distinct) < 2:
        return 1.0
    nearest = np.median(KDTree(distinct).query(distinct, k=2)[0][:, 1])
    return float(max(nearest, np.ptp(distinct, axis=0).max() / 200))


def _draw_values(plane: _Plane, table: pd.DataFrame, *, shares: bool) -> Figure:
    columns = min(table.shape[1] + (table.shape[1] == 1), 3 if table.shape[1] in (5, 6, 9) else 4)
    figure, axes = canvas.panels(table.shape[1], columns=columns, height=8.4 / columns * plane.aspect + 0.7)
    for ax, (name, column) in zip(axes, table.items(), strict=True):
        values = column.to_numpy(float)
        top = max(np.nanquantile(values, 0.995), 0.01) if shares else np.nanmax(values)
        rows = np.arange(len(values)) if plane.slide else np.argsort(values)
        plane.frame(ax, faded=True)
        scale = Normalize(0 if shares else np.nanmin(values), top)
        colours = {"cmap": colour_map(name) if shares else "viridis", "norm": scale}
        # The tissue shows through where a type is scarce.
        opacity = None if plane.image is None else np.clip(np.nan_to_num(values[rows]) / (0.25 * top), 0, 1)
        plane.draw(ax, rows, array=values[rows], alpha=opacity, **colours)
        ax.set_title(canvas.label(name, 96 // columns, 2), loc="center", fontsize=8.5)
        below = ax.inset_axes((0.2, -0.05, 0.6, 0.03))
        bar = figure.colorbar(ScalarMappable(**colours), cax=below, orientation="horizontal")
        bar.outline.set_visible(False)
        bar.ax.tick_params(labelsize=7)
        if shares:
            canvas.as_percent(bar.ax.xaxis, 3)
    return figure


def _draw_labels(plane: _Plane, labels: pd.Series, whole: pd.Series) -> Figure:
    """`labels` are those of the plane's points, which may be a sample of the `whole`."""
    labels, counts = labels.astype(str), whole.astype(str).value_counts()
    rest = counts.index[MOST_LABELS:].difference([UNASSIGNED])
    pooled = f"other ({len(rest)} types)"
    if len(rest) > 1:
        labels = labels.mask(labels.isin(rest), pooled)
        counts = pd.concat([counts.drop(rest), pd.Series({pooled: counts[rest].sum()})])
    beside_image = plane.image is not None
    height = max((3.4 if beside_image else 5.4) * min(plane.aspect, 1.15), 0.2 * len(counts)) + 0.2
    figure = canvas.new_figure(height)
    axes = figure.subplots(1, 1 + beside_image, squeeze=False)[0]
    if beside_image:
        plane.frame(axes[0])
    ax = axes[-1]
    plane.frame(ax, faded=True)
    markers = dict(zip(counts.index, canvas.markers(counts.index), strict=True))
    colours = labels.map({name: colour_of(name) for name in counts.index}).to_numpy()
    for marker in dict.fromkeys(markers.values()):
        rows = np.flatnonzero(labels.isin([name for name, own in markers.items() if own is marker]))
        plane.draw(ax, rows, marker, facecolors=list(colours[rows]))
    if not plane.slide:
        for name in labels.value_counts().index.drop([UNASSIGNED, pooled], errors="ignore"):
            _name_cloud(ax, name, plane.points[(labels == name).to_numpy()])
    keys = [
        Line2D([], [], ls="", marker=marker, ms=8, mew=0, color=colour_of(name)) for name, marker in markers.items()
    ]
    names = [f"{canvas.label(name)}  {count / len(whole):.1%}" for name, count in counts.items()]
    title = "Share of spots" if plane.slide else None
    figure.legend(keys, names, loc="outside right center", title=title, title_fontsize=8, alignment="left")
    return figure


def _name_cloud(ax: Axes, name: str, points: np.ndarray) -> None:
    """Write the name on the point nearest the cloud's middle, unless it would cover another name."""
    middle = points[np.abs(points - np.median(points, axis=0)).sum(1).argmin()]
    text = canvas.label(name, 22)
    letter = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1).max() / 80
    for other in ax.texts:
        apart = np.abs(np.subtract(other.get_position(), middle))
        if apart[0] < letter * (len(text) + len(other.get_text()) + 2) / 2 and apart[1] < 2.8 * letter:
            return
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "boxstyle": "round,pad=0.2"}
    ax.text(*middle, text, ha="center", va="center", fontsize=7.5, bbox=box, in_layout=False)
