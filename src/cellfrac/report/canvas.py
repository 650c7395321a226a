"""What all pictures share: the style, the figure, and users' text made safe to draw."""

from __future__ import annotations

import base64
import functools
import io
import math
import re
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Affine2D
from PIL import Image

from cellfrac.report.palette import repeats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.image import AxesImage

P = ParamSpec("P")
T = TypeVar("T")

WIDTH = 9.0  # inches
INK = "#22272e"
MUTED = "#6a737d"
FAINT = "#e6e9ed"
ALERT = "#b3261e"
BRIGHTNESS = (0.3, 0.59, 0.11)  # of red, green and blue

# For the second, third, ... type of one colour in a picture. A ring still shows when points are tiny.
_RING = Path.make_compound_path(Path.circle(), Path.circle().transformed(Affine2D().scale(-0.55, 0.55)))
_MARKERS = ("o", _RING, "^", "X", "s", "v")
_HATCHES = ("", "////", "....", "\\\\\\\\", "xxxx", "----")

_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 8.5,
    "text.color": INK,
    "text.parse_math": True,
    "text.usetex": False,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelsize": 8.5,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#9aa3ad",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": "#9aa3ad",
    "ytick.color": "#9aa3ad",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 1.3,
    "legend.handleheight": 1.2,
    "figure.labelsize": 8.5,
    "figure.titlesize": 10,
    "hatch.linewidth": 0.8,
    "svg.fonttype": "none",
    "svg.hashsalt": "cellfrac",
}
# matplotlib's settings are global, and the service draws in several threads.
_drawing = threading.RLock()


def styled(draw: Callable[P, T]) -> Callable[P, T]:
    """Run `draw` in cellfrac's style, leaving the user's own matplotlib settings as they were."""

    @functools.wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> T:
        with _drawing, matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return in_style


class Picture(Figure):
    """A figure that pyplot does not hold, and that a notebook shows all the same."""

    def _repr_png_(self) -> bytes:
        return encode(self, "png", dpi=110)


@styled
def encode(figure: Figure, form: str, *, dpi: int = 150) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # An SVG keeps text as text, and the browser has fonts for the letters that matplotlib's lacks.
        warnings.filterwarnings("ignore" if form == "svg" else "default", "Glyph .* missing from")
        figure.savefig(buffer, format=form, dpi=dpi, metadata={"Date": None} if form == "svg" else None)
    return buffer.getvalue()


def compact_svg(figure: Figure) -> bytes:
    """An SVG whose photographs and clouds of points are WebP, a fraction of the size of matplotlib's PNG."""

    def recoded(found: re.Match[bytes]) -> bytes:
        image, buffer = Image.open(io.BytesIO(base64.b64decode(found[1]))), io.BytesIO()
        # A heat map has a pixel a cell, and must keep each.
        image.save(buffer, "webp", quality=80, alpha_quality=50, lossless=image.width * image.height < 40_000)
        return b'href="data:image/webp;base64,' + base64.b64encode(buffer.getvalue()) + b'"'

    return re.sub(rb'(?<=<image xlink:)href="data:image/png;base64,([^"]+)"', recoded, encode(figure, "svg"))


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Picture(figsize=(width, height), layout="constrained", facecolor="white")


def panels(count: int, *, columns: float = 4, height: float = 2.1, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes in full rows of at most `columns`. `height` is that of a row."""
    rows = math.ceil(count / columns)
    used = math.ceil(count / rows)
    figure = new_figure(rows * height + 0.3, min(WIDTH, used * WIDTH / columns * 1.3 + 0.3))
    grid = figure.subplots(rows, used, squeeze=False, **sharing).ravel()
    for spare in grid[count:]:
        spare.remove()
    return figure, list(grid[:count])


def label(name: object, width: int = 32, lines: int = 1) -> str:
    """Users' text as it is drawn: printable, not read as maths, and cut in the middle if it is too long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    width = round(width / (1 + 0.35 * sum(map(str.isupper, text)) / max(len(text), 1)))  # capitals are wider
    parts = [text]
    if lines > 1 and len(text) > width:
        parts = textwrap.wrap(text.replace("_", "_ "), width)  # so that a line may end at an underscore
    if len(parts) > lines:
        parts = [*parts[: lines - 1], " ".join(parts[lines - 1 :])]
    parts = [part.replace("_ ", "_") for part in parts] if len(parts) > 1 else [text]
    tail = width // 2
    parts = [part if len(part) <= width else f"{part[: width - tail - 1]}…{part[-tail:]}" for part in parts]
    return "\n".join(parts).replace("$", r"\$")


def labels(names: Iterable[object], width: int = 32, lines: int = 1) -> list[str]:
    return [label(name, width, lines) for name in names]


def markers(types: Iterable[object]) -> list[str | Path]:
    return [_MARKERS[repeat % len(_MARKERS)] for repeat in repeats(types)]


def hatches(types: Iterable[object]) -> list[str]:
    return [_HATCHES[repeat % len(_HATCHES)] for repeat in repeats(types)]


def as_percent(axis: Axis, ticks: int = 4) -> None:
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10], min_n_ticks=2))
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(100 * share, 6):g}%"))


def boxes(ax: Axes, values: Sequence[np.ndarray], colour: str, **options: Any) -> None:
    """Box plots at 0, 1, ...: the median, the quartiles, and whiskers to 1.5 times the range between them."""
    line = {"color": INK, "linewidth": 0.7}
    ax.boxplot(
        values,
        positions=range(len(values)),
        widths=0.62,
        patch_artist=True,
        showfliers=False,
        showcaps=False,
        boxprops={"facecolor": (colour, 0.3), "edgecolor": INK, "linewidth": 0.7},
        whiskerprops=line,
        medianprops={**line, "linewidth": 1.4, "solid_capstyle": "butt"},
        **options,
    )


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, **options: Any) -> None:
    """Points that get smaller and fainter as they get more."""
    few = len(x) <= 200
    style = {"s": 16, "alpha": 0.9, "linewidths": 0.4} if few else {"s": 5, "alpha": 0.4, "linewidths": 0}
    ax.scatter(x, y, color=colour, edgecolors=(INK, 0.5), rasterized=not few, **style, **options)


def print_cells(image: AxesImage, values: np.ndarray, show: Callable[[float], str], size: float = 7) -> None:
    """Write each value on its cell of a heat map, in a colour that can be read there."""
    dark = image.to_rgba(image.get_array())[..., :3] @ BRIGHTNESS < 0.55
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            colour = "white" if dark[row, column] else INK
            image.axes.text(column, row, show(value), ha="center", va="center", fontsize=size, color=colour)
