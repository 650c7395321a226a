"""A study's QC page: what a curator looks at before approving it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

from cellfrac.deconv.annotation import UNASSIGNED
from cellfrac.report import canvas, pages, plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cellfrac.storage.corpus import Record

PASSING = "#4c78a8"
# Each QC figure's column, title, limits, and whether it is drawn on a log scale.
FIGURES = (
    ("total_counts", "Total per cell", ("min_total", "max_total"), True),
    ("detected_genes", "Genes per cell", ("min_genes",), True),
    ("mitochondrial_share", "Mitochondrial share", ("max_mitochondrial",), False),
)


@canvas.styled
def qc_histograms(obs: pd.DataFrame, limits: dict[str, float | None]) -> Figure:
    figure, axes = canvas.panels(len(FIGURES), columns=len(FIGURES))
    passes = obs["passes_qc"].to_numpy()
    for ax, (column, title, names, logarithmic) in zip(axes, FIGURES, strict=True):
        values = np.maximum(obs[column].to_numpy(float), 1 if logarithmic else 0)
        if logarithmic:
            edges = np.geomspace(values.min() / 1.5, values.max() * 1.5, 50)
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:,.0f}")
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if edges[-1] < 100 * edges[0] else (1,), numticks=5))
            ax.xaxis.set_minor_formatter("")
        else:
            edges = np.linspace(0, max(values.max(), 0.05), 50)
            canvas.as_percent(ax.xaxis)
        ax.hist(
            [values[passes], values[~passes]], edges, histtype="stepfilled", stacked=True, color=[PASSING, canvas.ALERT]
        )
        for limit in filter(None, map(limits.get, names)):
            if edges[0] < limit < edges[-1]:
                ax.axvline(limit, color=canvas.INK, linewidth=0.8, linestyle="--")
        ax.set_title(title)
    axes[0].set_ylabel("Cells")
    return figure


def study_page(record: Record, obs: pd.DataFrame, embedding: Any, transferred: pd.DataFrame | None) -> str:
    """The page as HTML. `obs` has all the study's cells; `transferred` are the clusters of its label transfer."""
    cells = obs.iloc[embedding["rows"][:]]
    cells = cells.assign(label=cells["label"].astype(object).fillna(UNASSIGNED), leiden=embedding["leiden"][:])
    umap = embedding["umap"][:]
    about = {**record.info, **{facet: ", ".join(values) for facet, values in record.facets.items()}}
    about |= {"species": record.species, "units": record.units, "status": record.status, "reason": record.reason}
    sections = [
        pages.Section(
            "Study",
            [pages.facts({name.capitalize(): text for name, text in about.items()}), pages.bullets(record.notes)],
        ),
        _quality(record, obs),
        _labels(cells, umap, transferred),
        _clusters(cells, umap, embedding),
        _samples(obs, cells, umap),
    ]
    headline = {
        "cells": f"{record.cells:,}",
        "pass QC": pages.percent(record.passing / record.cells),
        "of those labelled": pages.percent(sum(record.labels.values()) / record.passing),
        "genes": f"{record.genes:,}",
        "samples": f"{obs['donor'].nunique():,}",
    }
    return pages.render("sections.html", title=record.name, subtitle="Study QC", headline=headline, sections=sections)


def _quality(record: Record, obs: pd.DataFrame) -> pages.Section:
    failed = ", ".join(f"{count:,} ({reason})" for reason, count in record.qc["failed"].items()) or "none"
    caption = "Cells that pass in blue, those that fail in red. Dashed lines are the study's limits."
    figure = pages.picture(qc_histograms(obs, record.qc["limits"]), caption)
    return pages.Section("Quality", [f"Cells that fail {record.qc['preset']} QC: {failed}.", figure])


def _labels(cells: pd.DataFrame, umap: np.ndarray, transferred: pd.DataFrame | None) -> pages.Section:
    counts = pd.get_dummies(cells["label_source"]).groupby(cells["label"]).sum().rename(columns="by {}".format)
    counts = counts.loc[:, counts.any()]
    counts.insert(0, "cells", cells["label"].value_counts())
    blocks: list[Any] = [
        pages.picture(plots.embedding(umap, cells["label"]), "UMAP by label."),
        pages.table(counts.sort_values("cells", ascending=False), swatches=True),
    ]
    if transferred is not None:
        blocks += [
            "Cells that had no label were clustered. A cluster stays unlabelled unless it resembles its nearest type "
            "and has that type's markers.",
            pages.table(
                transferred.rename(columns=lambda name: name.replace("_", " ")), fold="Clusters of the label transfer"
            ),
        ]
    return pages.Section("Labels", blocks)


def _clusters(cells: pd.DataFrame, umap: np.ndarray, embedding: Any) -> pages.Section:
    shares = pd.crosstab(cells["leiden"], cells["label"], normalize="index")
    table = pd.DataFrame(
        {"cells": cells["leiden"].value_counts(), "commonest label": shares.idxmax(axis=1), "share": shares.max(axis=1)}
    ).sort_index()
    table["markers"] = [", ".join(embedding.attrs["markers"].get(str(cluster), [])) for cluster in table.index]
    method = (
        f"Leiden at resolution {embedding.attrs['resolution']}, on {embedding['pca'].shape[1]} components of "
        f"{embedding['variable_genes'].shape[0]:,} variable genes."
    )
    return pages.Section(
        "Clusters",
        [
            pages.picture(plots.embedding(umap, cells["leiden"].astype(str)), method),
            pages.table(table.rename_axis("cluster"), formats={"share": pages.percent}),
        ],
    )


def _samples(obs: pd.DataFrame, cells: pd.DataFrame, umap: np.ndarray) -> pages.Section:
    samples = obs.groupby("donor", observed=True)
    table = samples[[column for column, *_ in FIGURES]].median().set_axis([title for _, title, *_ in FIGURES], axis=1)
    table.insert(0, "Pass QC", samples["passes_qc"].mean())
    table.insert(0, "Cells", samples.size())
    formats = dict.fromkeys(["Pass QC", "Mitochondrial share"], pages.percent)
    blocks: list[Any] = ["Medians of each sample's cells.", pages.table(table.rename_axis("Sample"), formats=formats)]
    if len(table) > 1:
        caption = "UMAP by sample, after Harmony. A cloud of one sample is a batch effect, or a state of its own."
        blocks.append(pages.picture(plots.embedding(umap, cells["donor"].astype(str)), caption))
    return pages.Section("Samples", blocks)
