"""Fields of tables as people save them: separators, rows that hold no data, and the spellings of numbers."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellfrac.errors import InputError

MISSING = (
    *("", "NA", "na", "Na", "N/A", "n/a", "NaN", "nan", "NAN", "-nan", "NULL", "null", "None", "none", "<NA>"),
    *("-", "--", ".", "?", "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"),
)
_SEPARATORS = "\t;,| "
_GAPS = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}]"
# "#3" is more often a sample than a comment.
REMARK = r'^("?#($|[^\d])|!|sep=)'
_REMARK = re.compile(REMARK)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)

# featureCounts lists every exon of a gene in one field.
csv.field_size_limit(2**24)


def _number_pattern(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:{group}|{_GAPS})\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    return rf"[-+\N{{MINUS SIGN}}]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?|[iI]nf(?:inity)?)".replace(
        r"\N{MINUS SIGN}", "\N{MINUS SIGN}"
    )


_NUMBER = {decimal: re.compile(_number_pattern(decimal), re.ASCII) for decimal in ".,"}


def is_number(field: str) -> bool:
    return bool(_NUMBER["."].fullmatch(field) or _NUMBER[","].fullmatch(field))


def is_remark(line: str) -> bool:
    return bool(_REMARK.match(line))


def is_total(name: str) -> bool:
    """Whether this names a spreadsheet's row or column of sums."""
    return bool(_TOTAL.fullmatch(name))


def split_rows(text: str, separator: str) -> list[list[str]]:
    if separator == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text)
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [[field.strip() for field in row] for row in rows]
    except csv.Error as error:
        raise InputError(f"A field of the table never ends: a quotation mark may be left open ({error}).") from error


def find_separator(lines: Sequence[str]) -> str:
    """The separator that cuts the most lines into equally many fields, and of those the most numbers."""
    text = "\n".join([line for line in lines if line.strip() and not is_remark(line)][-50:])

    scores = {}
    for separator in [separator for separator in _SEPARATORS if separator in text]:
        rows = split_rows(text, separator)
        widths = Counter(map(len, rows))
        width, most = max(widths.items(), key=lambda pair: (pair[1], pair[0]))
        # A header may be one field short, and names hold spaces far more often than spaces separate.
        agreement = (most + 0.9 * min(1, widths[width - 1])) / len(rows) - 0.3 * (separator == " ")
        if width > 1:
            scores[separator] = (min(agreement, 0.9), sum(map(is_number, rows[-1][:100])))
        if separator == "\t" and width > 1 and agreement > 0.9:
            break
    return max(scores, key=scores.__getitem__, default="\t")


def find_decimal(fields: Iterable[str], separator: str, place: str) -> str:
    """The decimal mark, from numbers that can be read in only one way, or else from the company that 1,234 keeps."""
    unclear, plain = set(), set()
    for field in fields:
        if "," in field or "." in field:
            point, comma = (bool(_NUMBER[mark].fullmatch(field)) for mark in ".,")
            if point != comma:
                return "." if point else ","
            unclear.update([field] * point)
        elif field.isdigit() and field != "0":
            plain.add(len(field) > 3)
    if not unclear or separator == ",":
        return "."
    mark, other = ",." if "," in min(unclear) else ".,"
    if True in plain:
        return mark
    # Decimals that drop their last zeros, as the plain numbers show these would, do not all have three digits.
    if plain and len(unclear) >= 50:
        return other
    if mark == "," or separator == ";":
        raise InputError(
            f"In {place}, {min(unclear)} could be a decimal or a number in the thousands. Save the table without "
            "thousands separators, with points for decimals and tabs or commas between fields."
        )
    return "."


def to_numbers(fields: pa.Array, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Text as numbers, NaN where missing; and which fields are neither numbers nor missing."""
    fields = pc.utf8_trim_whitespace(fields.fill_null(""))
    valid = pc.match_substring_regex(fields, f"^(?:{_NUMBER[decimal].pattern})$")
    plain = pc.replace_substring_regex(
        pc.if_else(valid, fields, None), f"{_GAPS}|[+{'.' if decimal == ',' else ','}]", ""
    )
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\N{MINUS SIGN}", "-")
    bad = pc.invert(pc.or_(valid, pc.is_in(fields, pa.array(MISSING))))
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False), bad.to_numpy(zero_copy_only=False)
