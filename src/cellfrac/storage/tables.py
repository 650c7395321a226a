"""Small tables as users save them: phenotypes, known fractions, label maps, cells' metadata."""

from __future__ import annotations

import re
import zipfile
from collections import Counter
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv

from cellfrac.errors import InputError
from cellfrac.storage import files, limits
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.text_fields import (
    MISSING,
    find_decimal,
    find_separator,
    is_number,
    is_remark,
    is_total,
    split_rows,
    to_numbers,
)

_NAMES_ROWS = re.compile(r"(sample|cell|spot|barcode)([ _.]?(id|name))?|id", re.IGNORECASE)
_LARGE = 200_000
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_GUARDED = re.compile(r"'+[=+\-@\t\r]")


def read_table(
    source: Any, *, index: bool = True, text: bool = False, header_words: Collection[str] = ()
) -> pd.DataFrame:
    """Read a delimited, Excel or Parquet table, or take a DataFrame. The first column becomes a text index.

    Columns of numbers become numeric unless `text`. With `header_words`, the first row is a header only if it holds
    one of them or differs in kind from the rest, so that a table of pairs needs none.
    """
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if not isinstance(source, pd.DataFrame | str | Path):
        raise InputError(f"A table is a path or a DataFrame, not {type(source).__name__}.")
    if isinstance(source, pd.DataFrame):
        named = not isinstance(source.index, pd.RangeIndex)
        if not index:
            return source.reset_index() if named else source
        has_names = not named and source.shape[1] > 1 and not pd.api.types.is_numeric_dtype(source.iloc[:, 0])
        frame = source.set_index(source.columns[0]) if has_names else source
        return frame.set_axis(frame.index.astype(str))
    place = files.locate(source)
    form = files.format_of(place)
    if form == "parquet":
        with files.open_bytes(place) as file:
            return read_table(pd.read_parquet(file), index=index)
    if form not in ("text", "workbook"):
        raise InputError(f"{place} is not a table. Give a TSV, CSV, xlsx or Parquet file.")
    rows, separator = (workbook_rows(place), "\t") if form == "workbook" else _text_rows(place)
    frame = _frame(rows, place, header_words)
    frame = _with_names_first(frame) if index else frame
    for name in [] if text else frame.columns[int(index) :]:
        frame[name] = _typed(frame[name], separator, place, frame)
    return frame.set_index(frame.columns[0]).rename_axis(frame.columns[0] or None) if index else frame


def _with_names_first(frame: pd.DataFrame) -> pd.DataFrame:
    """The first column names the rows, unless it holds no names and a later one is headed as if it did."""
    first = frame.iloc[:, 0]
    headed = [name for name in frame.columns if _NAMES_ROWS.fullmatch(name) and frame[name].is_unique]
    is_measured = all(is_number(field) and not field.isdigit() for field in first[:50])
    if headed and not _NAMES_ROWS.fullmatch(frame.columns[0]) and (is_measured or not first.is_unique):
        frame = frame[[headed[0], *frame.columns.drop(headed[0])]]
    # A nameless row under the header gives units.
    return frame.iloc[1:].copy() if len(frame) > 1 and frame.iloc[0, 0] == "" else frame


def _text_rows(place: str) -> tuple[list[list[str]], str]:
    with files.open_bytes(place) as file:
        content = files.read_all(file, place).decode("utf-8-sig")
    separator = find_separator(content[: 2**20].splitlines()[:200])
    return split_rows(content, separator), separator


def workbook_rows(place: str) -> list[list[str]]:
    """The fields of a workbook's one table. Sheets far smaller than it are taken for notes."""
    from python_calamine import CalamineError, CalamineWorkbook

    with files.open_bytes(place) as file:
        if zipfile.is_zipfile(file):
            limits.check(
                sum(member.file_size for member in zipfile.ZipFile(file).infolist()),
                "bytes of a file that is read whole",
                place,
            )
        file.seek(0)
        try:
            book = CalamineWorkbook.from_filelike(file)
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
        except CalamineError as error:
            raise InputError(f"Cannot read the workbook {place}: {error}") from error
    sheets.sort(key=lambda sheet: -sheet.height * sheet.width)
    if len(sheets) > 1 and 2 * sheets[1].height * sheets[1].width > sheets[0].height * sheets[0].width:
        raise InputError(
            f"{place} has tables in sheets {sheets[0].name!r} and {sheets[1].name!r}. Save the one to read by itself."
        )
    return [[_field(cell) for cell in row] for row in sheets[0].to_python()]


def _field(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _frame(rows: list[list[str]], place: str, header_words: Collection[str]) -> pd.DataFrame:
    rows = [row for row in rows if any(row)]
    plain = [row for row in rows if not is_remark(row[0])]
    if not plain:
        raise InputError(f"{place} holds no table.")
    width = max(Counter(map(len, plain)).items(), key=lambda pair: (pair[1], pair[0]))[0]
    filled = max(_filled(row) for row in plain[:50])
    start = next(at for at, row in enumerate(rows) if _is_header(row, rows[at + 1 : at + 2], width, filled))
    header = rows[start]
    body = [row for row in rows[start + 1 :] if row != header and not _is_footnote(row, width)]
    if body and is_total(body[-1][0]):
        body.pop()
    if header_words and not _has_word(header, header_words):
        header, body = [f"column {number + 1}" for number in range(width)], [header, *body]
    header = [""] * (len(header) == width - 1 and any(any(row[width - 1 :]) for row in body)) + header
    header = [header[0].lstrip("# "), *header[1:]]
    if long := next((row for row in body if any(row[len(header) :])), None):
        raise InputError(f"In {place}, the row {long[0]!r} has {len(long)} fields and the header {len(header)}.")
    cells = np.array([(row + [""] * len(header))[: len(header)] for row in body], object).reshape(-1, len(header))
    kept = [at for at, name in enumerate(header) if name or any(cells[:, at])]
    names = [unguarded(header[at]) for at in kept]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{place} has more than one column named {repeated[0]!r}.")
    return pd.DataFrame(
        {name: [unguarded(field) for field in cells[:, at]] for name, at in zip(names, kept, strict=True)},
        dtype=object,
    )


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_header(row: list[str], following: list[list[str]], width: int, filled: int) -> bool:
    """Titles above a header fill fewer fields than the table has."""
    if is_remark(row[0]):
        return (
            len(row) == width > 1
            and all(row)
            and not any(is_remark(other[0]) or not any(map(is_number, other)) for other in following)
        )
    if filled == 2 and _filled(row) == 1:
        return not row[0]
    return _filled(row) >= filled - 1 or _filled(row) > max(2, filled / 2)


def _is_footnote(row: list[str], width: int) -> bool:
    return (is_remark(row[0]) and _filled(row) < width) or (
        width > 1 and len(row) == 1 and (" " in row[0] or not re.search(r"\w", row[0]))
    )


def _has_word(row: list[str], words: Collection[str]) -> bool:
    return not row[0] or any(re.search(rf"(^|[ _.]|cell){word}", field.lower()) for field in row for word in words)


def _typed(column: pd.Series, separator: str, place: str, frame: pd.DataFrame) -> pd.Series:
    fields = [field for field in column.unique() if field not in MISSING]
    # Leading zeros mark an id.
    if not all(is_number(field) and not re.fullmatch(r"0\d+", field) for field in fields):
        return column.mask(column.isin([word for word in MISSING if word not in ("-", "None", "none")]))
    others = (field for row in frame.iloc[:200].to_numpy() for field in row if isinstance(field, str))
    numbers, bad = to_numbers(pa.array(column, pa.string()), find_decimal(chain(fields, others), separator, place))
    if bad.any():
        raise InputError(f"In {place}, the column {column.name!r} mixes decimal marks, as in {column[bad].iloc[0]}.")
    whole = all(field.lstrip("-").isdigit() for field in fields) and (np.abs(numbers) < 2**53).all()
    return pd.Series(numbers.astype(np.int64) if whole else numbers, column.index)


def unguarded(field: str) -> str:
    return field[1:] if field.startswith("'") and _GUARDED.match(field) else field


def _guarded(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_table(frame: pd.DataFrame, path: str | Path, *, index: bool = True) -> None:
    """Write a .tsv or .csv file atomically. `read_table` gives the same names back."""
    frame = (
        frame.reset_index(allow_duplicates=True, names=[name or "" for name in frame.index.names])
        if index
        else frame.copy(deep=False)
    )
    for at, kind in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            column = frame.iloc[:, at].astype(object)
            if any(_guarded(value) is not value for value in set(column.astype(str))):
                frame.isetitem(at, column.map(_guarded))
    separator = "," if files.plain_name(str(path)).lower().endswith(".csv") else "\t"
    frame = frame.rename(columns=_guarded)
    with atomic_path(path) as draft:
        if frame.size < _LARGE or str(path).endswith(".gz") or not frame.columns.is_unique:
            frame.to_csv(draft, sep=separator, index=False, lineterminator="\n")
        else:
            _write_large(frame, draft, separator)


def _write_large(frame: pd.DataFrame, path: Path, separator: str) -> None:
    """Arrow prints numbers ten times as fast as pandas. It quotes all text or none."""
    text = frame.select_dtypes(exclude="number").astype("string")
    needs_quotes = any(column.str.contains(f'[{separator}"\r\n]').any() for _, column in text.items())
    body = pa.table([pa.array(text.get(name, frame[name])) for name in frame], list(map(str, frame.columns)))
    with path.open("wb") as file:
        file.write(frame[:0].to_csv(sep=separator, index=False, lineterminator="\n").encode())
        options = arrow_csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if needs_quotes else "none"
        )
        arrow_csv.write_csv(body, file, options)
