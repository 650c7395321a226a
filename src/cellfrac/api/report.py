"""A report of any answer, as one HTML file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from cellfrac.deconv.annotation import Annotation
from cellfrac.deconv.comparison import Comparison
from cellfrac.deconv.explanation import Explanation
from cellfrac.deconv.foreign_tables import usable_shares
from cellfrac.deconv.result_files import read_result
from cellfrac.storage.outputs import check_output_file


def check_report_path(path: str | Path | None) -> None:
    """Refuse, before any work is done, a place that a report cannot be written to."""
    check_output_file(path, (".html", ".htm"))


def write_report(answer: Any, path: str | Path) -> Path:
    """Write a self-contained page of what was found, what to distrust, what was assumed, and the methods.

    `answer` is what `deconvolve`, `compare`, `annotate` or `explain` returned, or a file or table of fractions.
    """
    from cellfrac.report import cell_pages, comparison_page, result_page

    check_report_path(path)
    if isinstance(answer, Comparison):
        return comparison_page.write(answer, path)
    if isinstance(answer, Annotation):
        return cell_pages.write_annotation(answer, path)
    if isinstance(answer, Explanation):
        return cell_pages.write_explanation(answer, path)
    result = read_result(answer)
    if not result.provenance:
        notes: list[str] = []
        shares = usable_shares(result.fractions, notes)
        result = replace(read_result(shares), notes=tuple(notes)) if notes else result
    return result_page.write(result, path)
