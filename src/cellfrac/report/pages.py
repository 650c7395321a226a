"""HTML pages: one file each, with no scripts and nothing fetched. All text is escaped."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

import cellfrac
from cellfrac.report.palette import colour_of
from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
OPEN_ROWS = 20
MOST_ROWS = 100

Block = dict[str, Any]


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. A str is a paragraph; the functions below make the other blocks."""

    title: str
    blocks: Sequence[Block | str | None] = field(default_factory=list)


def picture(figure: Figure, caption: str) -> Block:
    from cellfrac.report.canvas import compact_svg

    source = "data:image/svg+xml;base64," + base64.b64encode(compact_svg(figure)).decode()
    return {"kind": "picture", "source": source, "caption": caption, "width": round(108 * figure.get_figwidth())}


def table(
    frame: pd.DataFrame,
    *,
    formats: Mapping[str, Callable[[Any], str]] | None = None,
    swatches: bool = False,
    strong: Sequence[bool] = (),
    fold: str | None = None,
    most_rows: int = MOST_ROWS,
) -> Block:
    """The first rows of a table. `swatches` shows the index as cell types; `fold` hides it behind that title."""
    import pandas as pd

    head = frame.head(most_rows)
    shown = [(formats or {}).get(column, number) for column in head.columns]
    rows = [
        {
            "name": name,
            "colour": colour_of(name) if swatches else None,
            "strong": place < len(strong) and strong[place],
            "cells": ["" if pd.isna(value) else show(value) for show, value in zip(shown, values, strict=True)],
        }
        for place, (name, *values) in enumerate(head.itertuples(name=None))
    ]
    return {
        "kind": "table",
        "corner": frame.index.name or "",
        "columns": list(frame.columns),
        "numeric": [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes],
        "rows": rows,
        "left_out": len(frame) - len(head),
        "fold": fold,
    }


def split_table(frame: pd.DataFrame, fold: str, *, strong: Iterable[bool] = (), **options: Any) -> list[Block]:
    """A table's first rows, and more of them behind the title `fold`."""
    marks = list(strong)
    if len(frame) <= OPEN_ROWS + 5:
        return [table(frame, strong=marks, **options)]
    rest = table(frame.iloc[OPEN_ROWS:], strong=marks[OPEN_ROWS:], fold=fold, **options)
    return [table(frame.iloc[:OPEN_ROWS], strong=marks, **options), rest]


def facts(pairs: Mapping[str, object]) -> Block:
    return {"kind": "facts", "pairs": {name: value for name, value in pairs.items() if value not in (None, "")}}


def bullets(lines: Iterable[str]) -> Block | None:
    kept = list(lines)
    return {"kind": "bullets", "lines": kept} if kept else None


def callout(text: str, *, warning: bool = False) -> Block:
    return {"kind": "callout", "text": text, "warning": warning}


def number(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return f"{value:,.0f}" if isinstance(value, Integral) or abs(float(value)) >= 1000 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{share:.1%}"


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("cellfrac.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, /, **values: Any) -> str:
    """Fill a template of report/templates. Each extends base.html, which needs `title`."""
    made = stamp("page", FORMAT_VERSION)
    return _templates().get_template(template).render(version=cellfrac.__version__, stamp=made, **values)


def write_page(
    path: str | Path,
    title: str,
    sections: Sequence[Section],
    *,
    subtitle: str = "",
    headline: Mapping[str, object] | None = None,
) -> Path:
    """Write a page of sections. `headline` is a row of key figures, each by its caption."""
    page = render("sections.html", title=title, subtitle=subtitle, headline=headline or {}, sections=sections)
    with atomic_path(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return Path(path)
