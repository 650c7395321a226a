"""Where a text table's header and numbers are, found from its first lines."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage.gene_names import count_genes
from cellfrac.storage.readers.columns import is_annotation
from cellfrac.storage.text_fields import MISSING, is_number, is_remark, split_rows

_MISSING = frozenset(MISSING)
_COLUMNS_CHECKED = 12


@dataclass(frozen=True)
class Layout:
    """The body starts at line `start`. `extra` are further header rows, such as each sample's group."""

    separator: str
    start: int
    header: list[str]
    has_header: bool
    extra: list[list[str]]
    value_columns: list[int]
    text_columns: list[int]
    rows: list[list[str]]


def find_layout(lines: list[str], separator: str, place: str) -> Layout:
    if lines[0].lstrip('"').startswith(("#1.2", "#1.3")):
        # The second line of a GCT file gives its size.
        lines = ["", "", *lines[2:]]
    rows = [next(iter(split_rows(line, separator)), []) for line in lines]
    plain = {at: row for at, row in enumerate(rows) if any(row) and not is_remark(row[0])}
    widths = Counter(len(row) for row in plain.values() if len(row) > 1)
    if not widths:
        raise InputError(f"{place} holds no table: no line has a name and a number, separated by a tab or a comma.")
    width = max(widths.items(), key=lambda pair: (pair[1], pair[0]))[0]
    full = {at: row for at, row in plain.items() if len(row) == width}
    # Blank columns to the left come from a table that did not start at A1.
    left = min(next(at for at, field in enumerate(row) if field) for row in full.values())
    numeric = _numeric_columns(list(full.values()), left)
    data = [at for at, row in full.items() if _is_data(row, numeric)]
    if not data:
        raise InputError(_why_no_numbers(lines, place))
    above = [(at, row) for at, row in enumerate(rows[: data[0]]) if _may_be_header(row, width, numeric)]
    above = [(at, row) for at, row in above if at in plain] or above[-1:]
    headers, start = [row for _, row in above], data[0]
    if _is_numbered_header(rows[start], [full[at] for at in data[1:]], left, numeric, has_other=bool(headers)):
        headers, start = [rows[start]], start + 1
    elif above:
        start = next(at for at in full if at > above[-1][0])
    headers = [[""] * (width - len(row)) + row[:width] for row in headers]
    header = next(
        (row for row in headers if len({row[at] for at in numeric}) == len(numeric)),
        headers[0] if headers else [""] * width,
    )
    body = [row for at, row in full.items() if at >= start]
    names = [header[0].lstrip("#! "), *header[1:]]
    text, values = _split_columns(names, body, left, has_header=bool(headers))
    if not text:
        raise InputError(f"{place} has no column of names: its first column, {names[left]!r}, holds measurements.")
    return Layout(
        separator, start, names, bool(headers), [row for row in headers if row is not header], values, text, body
    )


def _numeric_columns(rows: list[list[str]], left: int) -> list[int]:
    """Some columns, other than the first, that mostly hold numbers."""
    width, later = len(rows[0]), rows[len(rows) // 2 :]
    checked = sorted(
        {
            *range(left + 1, min(width, left + 1 + _COLUMNS_CHECKED)),
            *range(max(left + 1, width - _COLUMNS_CHECKED), width),
        }
    )
    return [at for at in checked if 2 * sum(is_number(row[at]) for row in later) >= len(later)]


def _is_data(row: list[str], numeric: list[int]) -> bool:
    numbers = sum(is_number(row[at]) for at in numeric)
    return numbers > sum(row[at] not in _MISSING for at in numeric) - numbers


def _may_be_header(row: list[str], width: int, numeric: list[int]) -> bool:
    if len(row) == width + 1 and not row[-1]:
        row = row[:-1]
    if len(row) not in (width, width - 1) or not row or (len(row) == 1 and (is_remark(row[0]) or " " in row[0])):
        return False
    padded = [""] * (width - len(row)) + row
    return 2 * sum(padded[at] not in _MISSING for at in numeric) > len(numeric)


def _is_numbered_header(
    first: list[str], rest: list[list[str]], left: int, numeric: list[int], *, has_other: bool
) -> bool:
    """Whether the first row of numbers is a header, of samples or genes that are named by number."""
    name = first[left]
    if name and is_annotation(name) and not name.lower().startswith(("total", "sum")):
        return True
    if has_other:
        return False
    if not name:
        return True
    siblings = any(row[left][:2] == name[:2] for row in rest[:5])
    return not (siblings or name.startswith("N_") or name.isdigit() or count_genes(pd.Index([name]))) and (
        len({first[at] for at in numeric}) == len(numeric) > 1
    )


def _split_columns(
    names: list[str], body: list[list[str]], left: int, *, has_header: bool
) -> tuple[list[int], list[int]]:
    """The columns of annotation and of values. Those with neither a name nor content are in neither."""
    text: list[int] = [left]
    values: list[int] = []
    some = body[:: max(1, len(body) // 12)]
    for at in range(left + 1, len(names)):
        fields = [row[at] for row in some if row[at] not in _MISSING]
        if not fields and not names[at]:
            continue
        is_text = fields and not is_number(fields[0]) and 2 * sum(map(is_number, fields)) < len(fields)
        (text if is_text or (names[at] and is_annotation(names[at])) else values).append(at)
    # The names need not come first: numbers under a name of their own, beside a column of text, are a sample.
    first = [row[left] for row in body]
    if names[left] and not is_annotation(names[left]) and all(map(is_number, first)) and not _counts_up(first):
        is_gene_table = (
            len(names) > 10 and count_genes(pd.Index(names[left : left + 1])) and count_genes(pd.Index(names))
        )
        if len(text) > 1:
            values.insert(0, text.pop(0))
        elif is_gene_table or (len(first) > 12 and not all(field.isdigit() for field in first)):
            return [], values
    if not values and has_header and is_number(body[-1][text[-1]] if body else "") and len(text) > 1:
        # A lone column of numbers is the sample, even if it is called "sample".
        values.append(text.pop())
    return text, values


def _counts_up(fields: list[str]) -> bool:
    return all(field.isdigit() for field in fields) and fields == sorted(set(fields), key=int)


def _why_no_numbers(lines: list[str], place: str) -> str:
    if any(re.match(r'"?!(Series|Sample)_', line) for line in lines):
        return (
            f"{place} is a GEO series matrix with no expression table, as is usual for RNA-seq. The values are in "
            "the series' supplementary files."
        )
    return f"{place} holds no expression values: no column is made of numbers."
