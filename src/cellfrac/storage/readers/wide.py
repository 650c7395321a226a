"""The quick way through plain lines of many numbers.

Arrow pays for every column of a table. With each separator turned into a line break, the numbers are one column.
"""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from cellfrac.storage.text_fields import MISSING, split_rows

FEWEST_COLUMNS = 50


def parse_wide(
    chunk: bytes, separator: str, *, names: int, width: int, decimal: str
) -> tuple[np.ndarray, list[list[str]]] | None:
    """The numbers, and the first `names` fields, of lines of `width` fields. None if any line is not just that."""
    mark = ord(separator)
    original = np.frombuffer(chunk, np.uint8)
    is_mark = original == mark
    column = is_mark.view(np.uint8) * np.uint8((ord("\n") - mark) % 256)
    column += original
    writable = memoryview(column)
    leading = re.compile(rf"(?:[^{separator}\n]*[{separator}]){{{names}}}".encode())
    prefixes, start = [], 0
    while start < len(chunk):
        stop = chunk.find(b"\n", start) + 1 or len(chunk)
        found = leading.match(chunk, start)
        if not found or np.count_nonzero(is_mark[start:stop]) != width - 1:
            return None
        prefixes.append(found[0][:-1])
        # The names give way to a single zero.
        writable[start : found.end() - 1] = b"0" * len(prefixes[-1])
        start = stop
    text = split_rows(b"\n".join(prefixes).decode(), separator)
    if len(text) != len(prefixes) or set(map(len, text)) != {names}:
        return None
    # Whole numbers parse faster, so they are tried first where the first line has no decimal mark.
    has_fractions = decimal.encode() in chunk[len(prefixes[0]) : chunk.find(b"\n")]
    for kind in [pa.float32()] if has_fractions else [pa.int32(), pa.float32()]:
        try:
            numbers = arrow_csv.read_csv(
                pa.BufferReader(pa.py_buffer(column)),
                arrow_csv.ReadOptions(column_names=["value"], block_size=2**18),
                arrow_csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types={"value": kind}, null_values=MISSING, decimal_point=decimal),
            )["value"]
        except pa.ArrowInvalid:
            continue
        if len(numbers) == len(text) * (width - names + 1):
            parts = [part.to_numpy(zero_copy_only=False) for part in numbers.chunks]
            return np.concatenate(parts, dtype=np.float32, casting="unsafe").reshape(len(text), -1)[:, 1:], text
    return None
