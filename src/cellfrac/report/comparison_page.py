"""The report of a comparison."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.deconv.comparison import CORRECTIONS, SIGNIFICANT, Comparison
from cellfrac.phrases import counted, listed
from cellfrac.report import pages, plots, result_page, wording
from cellfrac.report.pages import Block, Section, percent
from cellfrac.report.plots.cohort import MOST_STAGES, significance

MOST_TOLD = 6
_TESTS = {
    "Wilcoxon rank-sum": "two-sided Wilcoxon rank-sum tests",
    "Kruskal-Wallis": "Kruskal-Wallis tests",
    "Spearman": "Spearman's rank correlation",
    "partial Spearman": "Spearman's partial rank correlation",
    "rank regression t": "t tests in a linear regression on ranks",
    "rank regression F": "F tests in a linear regression on ranks",
}


def write(comparison: Comparison, path: str | Path) -> Path:
    result = comparison.result
    noun = wording.noun_of(result.provenance)
    trust = result_page.trust_section(result)
    overview = plots.composition(comparison.shares, groups=_bands(comparison))
    sections = [
        Section("What was found", _found(comparison)),
        Section("Composition", [pages.picture(overview, f"The {noun}s that were tested, by {comparison.by}.")]),
        Section(trust.title, [pages.bullets(comparison.notes), *trust.blocks]),
        wording.inputs_section(result.provenance, result.notes, len(result.samples)),
        Section("Methods", [f"{result_page.methods(result)} {_methods(comparison, noun)}"]),
    ]
    headline = {
        f"{noun}s tested": f"{len(comparison.shares):,}",
        "left out": f"{len(result.samples) - len(comparison.shares):,}",
        "types tested": comparison.overall["p_value"].count(),
        f"with q < {SIGNIFICANT}": (comparison.overall["q_value"] < SIGNIFICANT).sum(),
    }
    title = f"Cell-type fractions by {comparison.by}"
    return pages.write_page(path, title, sections, subtitle=_design(comparison), headline=headline)


def _design(comparison: Comparison) -> str:
    values = comparison.values
    if values.dtype == float:
        text = f"A trend over {comparison.by}, from {values.min():.4g} to {values.max():.4g}"
    else:
        sizes = listed(f"{name} ({size:,})" for name, size in values.value_counts(sort=False).items())
        text = f"A trend over the stages {sizes}" if comparison.is_trend else f"The groups {sizes}"
    return text + (f", adjusted for {listed(comparison.covariates)}." if comparison.covariates else ".")


def _bands(comparison: Comparison) -> pd.Series:
    """The groups, or a number cut into thirds."""
    values = comparison.values
    if values.dtype != float:
        return values
    bands = (
        values.rank(method="dense") if values.nunique() <= 6 else pd.qcut(values, 3, labels=False, duplicates="drop")
    )
    names = values.groupby(bands).agg(
        lambda band: " to ".join(dict.fromkeys([f"{band.min():.4g}", f"{band.max():.4g}"]))
    )
    return bands.map(names).astype(pd.CategoricalDtype(names.unique()))


def _found(comparison: Comparison) -> list[Block | str | None]:
    overall = comparison.overall
    changed = overall.index[overall["q_value"] < SIGNIFICANT]
    verb = "changes with" if comparison.is_trend else "differs by"
    lines = [_finding(comparison, name) for name in changed[:MOST_TOLD]]
    if len(changed) > MOST_TOLD:
        lines.append(f"Also: {listed(changed[MOST_TOLD:], 20)}.")
    verdict = f"The share {verb} {comparison.by} for {len(changed)} of {counted(overall['q_value'].count(), 'type')}."
    if changed.empty:
        verdict = f"No type's share {verb} {comparison.by} once the number of tests is allowed for."
        lines = [f"The nearest: {_finding(comparison, name)}" for name in overall.dropna(subset="q_value").index[:1]]
    caption = "The types with the smallest p-values; q is the p-value corrected for the number of tests."
    if comparison.values.dtype == float and comparison.values.nunique() > MOST_STAGES:
        caption += " Curves are local linear fits."
    if comparison.covariates:
        caption += " The tests allow for the covariates; the points do not."
    return [
        pages.callout(verdict),
        pages.bullets(lines),
        *result_page.inseparable_warnings(comparison.result),
        pages.picture(plots.groups(comparison), caption),
        pages.picture(plots.effects(comparison), f"Effect sizes with 95% intervals, filled where q < {SIGNIFICANT}."),
        *_tables(comparison),
        "Shares sum to 1, so when one type grows the others shrink. The last column allows for that: it is the "
        "change measured against that of the median type, and is near 0 for a type that was only displaced.",
    ]


def _finding(comparison: Comparison, name: str) -> str:
    test = comparison.overall.loc[name]
    figures = f"{significance('p', test['p_value'])}, {significance('q', test['q_value'])}"
    if comparison.is_trend:
        direction = "rises" if test["rho"] > 0 else "falls"
        return f"{name} {direction} with {comparison.by} (\N{GREEK SMALL LETTER RHO} = {test['rho']:.2f}, {figures})."
    means = comparison.shares[name].groupby(comparison.values, observed=True).mean().sort_values()
    low, high = (f"{means.index[end]} ({percent(means.iloc[end])})" for end in (0, -1))
    if len(means) == 2:
        return f"{name} is higher on average in {high} than in {low}; {figures}."
    return f"{name} is highest on average in {high} and lowest in {low}; {figures}."


def _tables(comparison: Comparison) -> list[Block]:
    rows = comparison.contrasts.rename_axis("Cell type")
    baseline, *others = [None] if comparison.is_trend else comparison.values.cat.categories
    rows = rows.assign(contrast=rows["contrast"].map(dict(zip(comparison.contrast_names, others, strict=False))))

    # The effect of one unit of a phenotype such as age in days needs more decimals.
    typical = rows["log2_odds_ratio"].abs().max()
    digits = int(np.clip(1 - np.floor(np.log10(typical)), 2, 12)) if typical > 0 else 2

    def with_interval(*columns: str) -> list[str | None]:
        form = "\N{NO-BREAK SPACE}".join(["{0:+z.{3}f}", "({1:z.{3}f},", "{2:z.{3}f})"])
        return [None if np.isnan(row[0]) else form.format(*row, digits) for row in rows[list(columns)].to_numpy()]

    names = {"contrast": "Group"} if len(others) > 1 else {}
    names |= {"mean": f"Mean in {others[0]}" if len(others) == 1 else "Mean", "baseline_mean": f"Mean in {baseline}"}
    names |= {"rho": "\N{GREEK SMALL LETTER RHO}", "p_value": "p", "q_value": "q"}
    table = rows.filter(names).rename(columns=names)
    table["log2 odds ratio (95% interval)"] = with_interval("log2_odds_ratio", "lower", "upper")
    table["log2 against the median type"] = with_interval("log2_relative", "relative_lower", "relative_upper")
    formats: dict[str, Any] = {names["baseline_mean"]: percent, names["mean"]: percent, names["rho"]: "{:z.2f}".format}
    formats |= dict.fromkeys("pq", lambda value: f"{value:.2g}" if value >= 1e-300 else "< 1e-300")
    return pages.split_table(table, "The other tests", formats=formats, swatches=True, strong=table["q"] < SIGNIFICANT)


def _methods(comparison: Comparison, noun: str) -> str:
    tests = [_TESTS[name] for name in comparison.table["test"].unique()]
    text = f"Each type's fraction was tested against {comparison.by} in {counted(len(comparison.shares), noun)}"
    text += f" with {tests[0]}"
    if len(tests) > 1:
        text += f", and each group against {comparison.values.cat.categories[0]} with {tests[1]}"
    if comparison.covariates:
        text += f", adjusting for {listed(comparison.covariates)}"
    return (
        f"{text}. P-values allow for skewed rank statistics, and were corrected by the "
        f"{CORRECTIONS[comparison.correction]} method. Effect sizes are least-squares coefficients of log-ratios, "
        f"with HC3 intervals; shares under {100 * comparison.floor:g}% were raised to that value."
    )
