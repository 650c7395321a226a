"""Expression tables in text or in a workbook, parsed by Arrow a chunk at a time."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from cellfrac.errors import InputError
from cellfrac.storage import files, limits
from cellfrac.storage.dataset import stack
from cellfrac.storage.readers import quantifiers, wide
from cellfrac.storage.readers.columns import oriented
from cellfrac.storage.readers.layout import Layout, find_layout
from cellfrac.storage.readers.raw import Raw, Request
from cellfrac.storage.tables import unguarded, workbook_rows
from cellfrac.storage.text_fields import MISSING, REMARK, find_decimal, find_separator, is_remark, is_total, to_numbers

CHUNK_BYTES = 2**23
# A field in quotes may hold a line break.
_LINE = re.compile(rb'((?:[^\r\n"]+|(?<![^\t,;\r\n])"[^"]{0,1000}"|")*+)(?:\r\n?|\n|$)')
_HEAD_LINES, _HEAD_BYTES = 60, 2**16
# A table that is at least this large and this empty is held sparse.
_SPARSE_FROM, _SPARSE_DENSITY = 500_000, 0.25


def read_workbook(place: str, request: Request) -> Raw:
    text = io.StringIO()
    rows = workbook_rows(place)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [field.replace("\n", " ") for field in row] for row in rows
    )
    return _read(io.BytesIO(text.getvalue().encode()), place, request)


def read_text(place: str, request: Request) -> Raw:
    with files.open_bytes(place) as file:
        return _read(file, place, request)


def _read(file: IO[bytes], place: str, request: Request) -> Raw:
    chunks = _chunks(file, place)
    first = next(chunks, b"").removeprefix(b"\xef\xbb\xbf")
    lines, ends = _head(first)
    layout = find_layout(lines or [""], find_separator(lines), place)
    limits.check(len(layout.header), "columns in a text table", place)
    if not layout.value_columns:
        raise InputError(
            f"{place} holds no expression values: its columns ({', '.join(layout.header[:6])}) are annotation."
        )
    parser = _Parser(layout, place)
    parser.add(first[ends[layout.start - 1] if layout.start else 0 :])
    del first
    for chunk in chunks:
        parser.add(chunk)
    values, annotations = parser.result()
    headers = pd.Index([unguarded(layout.header[at]) for at in layout.value_columns])
    extra = {row[layout.text_columns[0]] or "group": [row[at] for at in layout.value_columns] for row in layout.extra}
    table = quantifiers.interpret(
        values, annotations, pd.DataFrame(extra, index=headers), layout, lines, request, place
    )
    raw = oriented(table.values, table.annotations, table.columns, request, place)
    raw.units, raw.from_reads = table.units, table.from_reads
    raw.notes += table.notes
    return raw


def _chunks(file: IO[bytes], place: str) -> Iterator[bytes]:
    """Whole lines, about `CHUNK_BYTES` at a time."""
    size, stored = 0, files.size_of(place)
    while chunk := file.read(CHUNK_BYTES):
        rest = file.readline(limits.LIMITS["bytes in a line"] + 1)
        limits.check(len(rest), "bytes in a line", place)
        limits.check(size := size + len(chunk) + len(rest), "bytes of text", place)
        limits.check_expansion(size, stored, place)
        yield chunk + rest


def _head(chunk: bytes) -> tuple[list[str], list[int]]:
    """The first lines, enough to see past any remarks, and where each ends."""
    lines, ends, plain, size = [], [], 0, 0
    for match in _LINE.finditer(chunk):
        lines.append(match[1].decode())
        ends.append(match.end())
        if match[1].strip(b' \t,;"') and not is_remark(lines[-1]):
            plain, size = plain + 1, size + len(match[1])
        if plain >= _HEAD_LINES or (plain >= 10 and size > _HEAD_BYTES) or len(lines) > 100_000:
            break
    return lines, ends


class _Parser:
    """Turns the lines of a table's body into values and annotation."""

    def __init__(self, layout: Layout, place: str) -> None:
        self.layout, self.place = layout, place
        self.names = [str(at) for at in range(len(layout.header))]
        self.decimal = self._evident_decimal()
        self.blocks: list[Any] = []
        self.annotations: list[pa.Table] = []
        self.held, self.is_sparse = 0, False
        self.misfit: str | None = None

    def _evident_decimal(self) -> str | None:
        """The decimal mark, if the first rows show it."""
        fields = [row[at] for row in self.layout.rows for at in self.layout.value_columns[:50]]
        if self.layout.separator == ";" and not any("," in field or "." in field for field in fields):
            return None
        try:
            return find_decimal(fields, self.layout.separator, self.place)
        except InputError:
            return None

    def add(self, chunk: bytes) -> None:
        if not chunk.strip():
            return
        if self.layout.separator == " ":
            chunk = re.sub(rb"(?m)^ +| +(?=[ \r\n]|$)", b"", chunk)
        if not self._add_wide(chunk):
            self._add_columns(chunk)

    def _add_wide(self, chunk: bytes) -> bool:
        layout, names = self.layout, len(self.layout.text_columns)
        is_plain = layout.value_columns == list(range(names, len(self.names)))
        if not (self.decimal and is_plain and len(layout.value_columns) >= wide.FEWEST_COLUMNS):
            return False
        parsed = wide.parse_wide(chunk, layout.separator, names=names, width=len(self.names), decimal=self.decimal)
        if parsed and any(is_remark(row[0]) for row in parsed[1]):
            return False
        if parsed:
            self._keep(
                parsed[0], pa.table([pa.array(column) for column in zip(*parsed[1], strict=True)], self.names[:names])
            )
        return bool(parsed)

    def _add_columns(self, chunk: bytes) -> None:
        table = self._parse(chunk, pa.float32()) if self.decimal else None
        as_numbers = table is not None
        table = table if table is not None else self._parse(chunk, pa.string())
        text = table.select([self.names[at] for at in self.layout.text_columns])
        numbers = table.select([self.names[at] for at in self.layout.value_columns])
        row_names = pc.utf8_trim_whitespace(text.column(0))
        kept = ~pc.match_substring_regex(row_names, REMARK).to_numpy()
        if not as_numbers and self.layout.has_header:
            # Tables that were pasted together repeat their header.
            kept &= (
                pc.not_equal(numbers.column(0), self.layout.header[self.layout.value_columns[0]]).to_numpy()
                | pc.not_equal(row_names, self.layout.header[self.layout.text_columns[0]]).to_numpy()
            )
        if not kept.all():
            text, numbers = text.filter(kept), numbers.filter(kept)
        self._keep(to_matrix(numbers) if as_numbers else self._convert(numbers, text.column(0)), text)

    def _parse(self, chunk: bytes, number_type: pa.DataType) -> Any:
        """The chunk as a table; None if a value is not plainly of `number_type`."""
        layout = self.layout
        types = dict.fromkeys((self.names[at] for at in layout.value_columns), number_type)
        types |= dict.fromkeys((self.names[at] for at in layout.text_columns), pa.string())
        longest = max(2**20, 400 * len(self.names), len(chunk) // (2 * pa.cpu_count()) + 1)
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(chunk),
                arrow_csv.ReadOptions(column_names=self.names, block_size=longest, use_threads=len(chunk) > 2**22),
                arrow_csv.ParseOptions(
                    delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=self._skip_notes
                ),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=MISSING,
                    decimal_point=self.decimal or ".",
                ),
            )
        except pa.ArrowInvalid as error:
            if self.misfit:
                raise InputError(self.misfit) from error
            chunk.decode()
            if number_type == pa.string():
                raise
            return None

    def _skip_notes(self, row: Any) -> str:
        """Let blank lines, remarks and footnotes pass; any other row of the wrong width is an error."""
        text = row.text.strip(' \t,;"')
        name = text.split(self.layout.separator)[0]
        if (
            not text
            or is_remark(text)
            or (" " in name and not re.search(rf"{re.escape(self.layout.separator)}[\d.]", text))
            or is_total(name)
            or (row.actual_columns == 1 and not re.search(r"\w", text))
        ):
            return "skip"
        self.misfit = (
            f"In {self.place}, the row {name[:40]!r} has {row.actual_columns:,} fields and the others "
            f"{row.expected_columns:,}. The file may be cut short, or a name may hold an unquoted separator."
        )
        return "error"

    def _convert(self, numbers: pa.Table, row_names: Any) -> np.ndarray:
        """Numbers with thousands separators, spaces or other spellings that Arrow does not read."""
        fields = pa.concat_arrays(
            [part for column in numbers.columns for part in column.chunks] or [pa.array([], pa.string())]
        )
        marked = fields.filter(pc.match_substring_regex(fields, "[.,]"))
        if (self.decimal is None and len(marked)) or any("," in field for field in marked[:1000].to_pylist()):
            self.decimal = find_decimal(
                map(str.strip, pc.unique(fields)[:100_000].to_pylist()), self.layout.separator, self.place
            )
        values, bad = to_numbers(fields, self.decimal or ".")
        if bad.any():
            column, row = divmod(int(bad.argmax()), len(numbers))
            name = self.layout.header[self.layout.value_columns[column]] or column + 2
            raise InputError(
                f"In {self.place}, row {row_names[row].as_py()!r} of column {name!r} holds "
                f"{fields[int(bad.argmax())].as_py()[:40]!r}, which is not a number."
            )
        return np.ascontiguousarray(values.reshape(numbers.num_columns, -1).T, np.float32)

    def _keep(self, values: np.ndarray, text: pa.Table) -> None:
        # A row with no value at all is a blank row or a footnote, unless it has a one-word name.
        suspects = np.flatnonzero(np.isnan(values[:, 0]))
        names = text.column(0).take(suspects).to_pylist()
        empty = [
            at
            for at, name in zip(suspects, names, strict=True)
            if not re.fullmatch(r"\w\S*", name.strip()) and np.isnan(values[at]).all()
        ]
        if empty:
            kept = np.delete(np.arange(len(values)), empty)
            values, text = values[kept], text.take(kept)
        block: Any = values
        if not self.blocks:
            self.is_sparse = bool(
                values.size >= _SPARSE_FROM and np.count_nonzero(values[::7]) < _SPARSE_DENSITY * values[::7].size
            )
        if self.is_sparse:
            from scipy.sparse import csr_matrix

            block = csr_matrix(values)
        self.held += block.size
        limits.check(self.held, "values held in memory", self.place)
        limits.check(sum(map(len, self.annotations)) + len(text), "rows in a text table", self.place)
        self.blocks.append(block)
        self.annotations.append(text)

    def result(self) -> tuple[Any, pd.DataFrame]:
        if not self.blocks:
            raise InputError(f"{self.place} holds no expression values: it has only a header.")
        text = pa.concat_tables(self.annotations)
        columns = [
            pc.replace_substring_regex(pc.utf8_trim_whitespace(column), r"^'('*[=+\-@])", r"\1").to_numpy()
            for column in text.columns
        ]
        names = [self.layout.header[at] for at in self.layout.text_columns]
        if self.is_sparse:
            values: Any = stack(self.blocks)
        else:
            # Laid out so that the likely turn to samples by genes copies nothing.
            shape = (len(text), len(self.layout.value_columns))
            values = np.concatenate(self.blocks, out=np.empty(shape, np.float32, "F" if shape[0] > shape[1] else "C"))
        self.blocks.clear()
        return values, pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def to_matrix(numbers: pa.Table) -> np.ndarray:
    """A table of numbers as float32, with NaN for nulls."""
    matrix = np.empty(numbers.shape, np.float32)
    top = 0
    for batch in numbers.to_batches():
        if len(batch):
            matrix[top : top + len(batch)] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        top += len(batch)
    return matrix
