"""The reports of `annotate` and `explain`."""

from __future__ import annotations

from pathlib import Path

from cellfrac.deconv.annotation import UNASSIGNED, Annotation
from cellfrac.deconv.explanation import Explanation
from cellfrac.phrases import counted
from cellfrac.report import pages, plots, wording
from cellfrac.report.pages import Section, percent


def write_annotation(annotation: Annotation, path: str | Path) -> Path:
    cells, provenance = annotation.cells, annotation.provenance
    left = cells[cells["label"] == UNASSIGNED]
    summary = annotation.summary.set_axis(["Cells", "Share", "Median confidence"], axis=1).rename_axis("Label")
    formats = {"Share": percent, "Median confidence": "{:.2f}".format}
    found: list[pages.Block | str | None] = [pages.table(summary, formats=formats, swatches=True)]
    doubts: list[pages.Block | str | None] = ["Every cell was given a label."]
    if len(left):
        reasons = left["reason"].astype(str).value_counts().rename_axis("Reason").to_frame("Cells")
        doubts = [f"{counted(len(left), 'cell')} could not be labelled.", pages.table(reasons, most_rows=15)]
    if annotation.coordinates is not None:
        found.insert(0, pages.picture(plots.embedding(annotation), "The cells, by label."))
    if len(left) < len(cells):
        caption = "The mean probability of each type (columns) in the cells of each label (rows)."
        shown = summary.index[:30]
        means = annotation.probabilities.groupby(cells["label"].to_numpy()).mean().reindex(shown)
        means = means[[name for name in shown if name in means]]
        figure = plots.heat_map(means, cluster=False, label="Mean probability")
        doubts.append(pages.picture(figure, caption + " Weight off the diagonal shows which labels are confused."))
    methods = wording.method_sentences(provenance, f"The types of {counted(len(cells), 'cell')}")
    sections = [
        Section("What was found", found),
        Section("Which cells to distrust", doubts),
        wording.inputs_section(provenance, annotation.notes, len(cells)),
        Section("Methods", [f"{methods} {counted(len(left), 'cell')} remained unassigned."]),
    ]
    headline = {
        "cells": f"{len(cells):,}",
        "types found": len(summary.index.difference([UNASSIGNED])),
        "unassigned": percent(len(left) / len(cells)),
    }
    return pages.write_page(path, wording.titled("Cell labels", provenance), sections, headline=headline)


def write_explanation(explanation: Explanation, path: str | Path) -> Path:
    provenance = explanation.provenance
    count = explanation.outputs.index.get_level_values("sample").nunique()
    top = explanation.top_genes(12).groupby(["cell_type", "group"], sort=False)["gene"].agg(", ".join)
    table = top.reset_index("group").set_axis(["Group", "Genes that add most"], axis=1).rename_axis("Cell type")
    caption = "How much each gene adds to the type's fraction: the median, the middle half and the whiskers."
    found = [pages.picture(plots.attributions(explanation), caption), pages.table(table, swatches=True)]
    if len(explanation.means) > 1:
        found.append(pages.picture(plots.attribution_map(explanation), "Mean attributions of the leading genes."))
    methods = wording.method_sentences(
        provenance, f"Gene attributions in {counted(count, wording.noun_of(provenance))}"
    )
    sections = [
        Section("What was found", found),
        wording.inputs_section(provenance, explanation.notes, count),
        Section("Methods", [methods + " Attributions are integrated gradients from a baseline of no expression."]),
    ]
    return pages.write_page(path, wording.titled("Genes behind the answer", provenance), sections)
