"""The report of a deconvolution."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pandas as pd

from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.phrases import counted, listed
from cellfrac.report import pages, plots, wording
from cellfrac.report.pages import Block, Section, percent

MOST_LISTED = 50
MOST_TABLE_CELLS = 3000


def write(result: Result, path: str | Path) -> Path:
    noun = wording.noun_of(result.provenance)
    statuses = result.samples["status"]
    sections = [
        Section("What was found", found(result)),
        trust_section(result),
        wording.inputs_section(result.provenance, result.notes, len(statuses)),
        Section("Methods", [methods(result)]),
    ]
    headline = {
        f"{noun}s": f"{len(statuses):,}",
        "cell types": len(result.types),
        "fit poorly": f"{(statuses == 'poor_fit').sum():,}",
        "failed": f"{(statuses == 'failed').sum():,}",
    }
    if UNKNOWN in result.fractions and (statuses != "failed").any():
        headline["of RNA unexplained (median)"] = percent(result.fractions[UNKNOWN].median())
    return pages.write_page(path, wording.titled("Cell-type fractions", result.provenance), sections, headline=headline)


def found(result: Result) -> list[Block | str | None]:
    noun = wording.noun_of(result.provenance)
    solved = result.samples["status"] != "failed"
    if not solved.any():
        return [pages.callout(f"No {noun} could be solved. The reasons are below.", warning=True)]
    summary = _summary(result)
    largest = listed(
        f"{name} ({percent(mean)})" for name, mean in summary["Mean"].drop(UNKNOWN, errors="ignore").head(3).items()
    )
    doubtful = int((result.samples["status"] != "ok").sum())
    warning = f"{doubtful:,} of {counted(len(solved), noun)} failed or fit poorly: see “Which {noun}s to distrust”."
    return [
        pages.callout(warning, warning=True) if doubtful else None,
        f"The most abundant types are {largest}.",
        *inseparable_warnings(result),
        *_pictures(result, noun),
        *pages.split_table(summary, "Rarer types", formats=dict.fromkeys(summary, percent), swatches=True),
        _every_row(result.fractions[summary.index], noun),
    ]


def inseparable_warnings(result: Result) -> list[Block]:
    return [
        pages.callout(f"The data cannot tell {listed(group)} apart. Rely on their sum.", warning=True)
        for group in result.provenance.get("inseparable", ())
    ]


def _summary(result: Result) -> pd.DataFrame:
    table = result.fractions
    few = len(table) <= 100
    low, middle, high = table.quantile([0, 0.5, 1] if few else [0.05, 0.5, 0.95]).to_numpy()
    names = ("Lowest", "Highest") if few else ("5th percentile", "95th percentile")
    summary = pd.DataFrame({"Mean": table.mean(), "Median": middle, names[0]: low, names[1]: high})
    summary["Usual width of 90% interval"] = (result.upper - result.lower).mean()
    summary["Mean share of RNA"] = result.rna_fractions.mean()
    return summary.dropna(axis=1, how="all").sort_values("Mean", ascending=False).rename_axis("Cell type")


def _pictures(result: Result, noun: str) -> list[Block]:
    cut = " The 12 most abundant types are drawn." if len(result.types) > 13 else ""
    if _is_slide(result):
        return [
            pages.picture(plots.spatial(result, dominant=True), f"The largest type in each {noun}."),
            pages.picture(plots.spatial(result), f"Each type's share of the cells, on its own scale.{cut}"),
        ]
    caption = f"The make-up of each {noun}.{cut}"
    if result.lower.notna().to_numpy().any():
        caption += " Below it, each type on its own scale, with its 90% interval."
    return [pages.picture(plots.composition(result), caption)]


def _every_row(fractions: pd.DataFrame, noun: str) -> Block | None:
    if len(fractions) > pages.MOST_ROWS or fractions.size > MOST_TABLE_CELLS:
        return None
    formats = dict.fromkeys(fractions, percent)
    return pages.table(fractions.rename_axis(noun.capitalize()), formats=formats, fold=f"Every {noun} and type")


def trust_section(result: Result) -> Section:
    noun = wording.noun_of(result.provenance)
    title = f"Which {noun}s to distrust"
    flagged = result.samples[result.samples["status"] != "ok"]
    figures = result.samples.select_dtypes("number").dropna(axis=1, how="all")
    if flagged.empty:
        unjudged = (
            f"None failed. These fractions come with no figures of fit, so a {noun} that fits poorly would not show."
        )
        return Section(title, [f"None: no {noun} failed or was judged to fit poorly." if figures.size else unjudged])
    table = (
        flagged[["status", "reason", *figures.columns[:2]]]
        .round(3)
        .rename(columns=lambda name: name.replace("_", " ").capitalize())
    )
    table = table.assign(Status=table["Status"].str.replace("_", " ")).rename_axis(noun.capitalize())
    meaning = f"A {noun} that failed has no fractions. One that fits poorly has them, but they may be far off."
    if len(table) <= 15:
        return Section(title, [meaning, pages.table(table)])
    # Reasons that differ only in their figures are one kind.
    kinds = table.groupby(["Status", table["Reason"].str.replace(r"-?[\d.,]*\d", "0", regex=True)])["Reason"]
    tally = pd.DataFrame({f"{noun.capitalize()}s": kinds.size(), "Reason, as given for the first": kinds.first()})
    tally = tally.droplevel(1).sort_values(tally.columns[0], ascending=False)
    listing = pages.table(table, fold=f"The {noun}s by name", most_rows=MOST_LISTED)
    return Section(title, [meaning, pages.table(tally, most_rows=15), listing, _doubts_map(result)])


def _doubts_map(result: Result) -> Block | None:
    if not _is_slide(result):
        return None
    statuses = pd.get_dummies(result.samples["status"].str.replace("_", " "), dtype=float)
    return pages.picture(plots.spatial(replace(result, fractions=statuses), dominant=True), "Where they lie.")


def _is_slide(result: Result) -> bool:
    return result.coordinates is not None and wording.noun_of(result.provenance) != "cell"


def methods(result: Result) -> str:
    noun = wording.noun_of(result.provenance)
    text = wording.method_sentences(result.provenance, f"Cell-type fractions of {counted(len(result.samples), noun)}")
    if UNKNOWN in result.fractions:
        text += " RNA that the known types did not explain is reported as unknown."
    counts = result.samples["status"].value_counts()
    if counts.get("poor_fit"):
        text += f" The fit was flagged as poor in {counted(counts['poor_fit'], noun)}."
    if counts.get("failed"):
        text += f" {counted(counts['failed'], noun)} could not be solved."
    return text
