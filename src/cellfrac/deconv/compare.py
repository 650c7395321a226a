"""Fractions against a phenotype: which types differ between groups, or follow a trend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cellfrac.compute import association
from cellfrac.deconv import phenotype as phenotypes
from cellfrac.deconv.comparison import ANY_GROUP, CORRECTIONS, Comparison
from cellfrac.deconv.foreign_tables import usable_shares
from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.errors import InputError, LimitError
from cellfrac.phrases import counted, listed

MOST_COVARIATE_COLUMNS = 2000


def compare(
    result: Result,
    phenotype: pd.DataFrame,
    *,
    by: str,
    covariates: Sequence[str],
    order: Sequence[str],
    groups: bool,
    baseline: str | None,
    drop_poor_fits: bool,
    correction: str,
    floor: float,
) -> Comparison:
    if correction not in CORRECTIONS:
        raise InputError(f"The correction is {' or '.join(CORRECTIONS)}, not {correction!r}.")
    if not 0 < floor <= 0.05:
        raise InputError(f"The floor is a share above 0 and at most 0.05, not {floor:g}.")
    table, notes = phenotypes.join(phenotype, result.fractions.index)
    shares = usable_shares(result.fractions.loc[table.index], notes)
    shares = _without(shares, shares.index[shares.isna().any(axis=1)], "that failed or have no fractions", notes)
    poor = shares.index[result.samples["status"].loc[shares.index] == "poor_fit"]
    if drop_poor_fits:
        shares = _without(shares, poor, "with a poor fit", notes)

    values = phenotypes.read_column(table, by, as_groups=groups or bool(order) or baseline is not None)
    adjusting = [phenotypes.read_column(table, name) for name in covariates]
    for column in (values, *adjusting):
        shares = _without(shares, column.index[column.isna()], f"with no {column.name}", notes)
    if order:
        values = phenotypes.in_order(values, order)
        shares = _without(shares, values.index[values.isna()], "of groups that the order does not name", notes)
    values = _phenotype_tested(values.loc[shares.index], groups=groups, baseline=baseline, notes=notes)
    shares = shares.loc[values.index]

    if len(poor := poor.intersection(shares.index)):
        notes.append(
            f"Kept {counted(len(poor), 'sample')} with a poor fit (--drop-poor-fits omits them): {listed(poor)}."
        )
    if len(traces := shares.columns[shares.max() <= floor]):
        notes.append(f"Not tested, since no sample has over {100 * floor:g}% (--floor): {listed(traces)}.")
    if result.coordinates is not None:
        notes.append("Neighbouring spots are not independent: these p-values describe one slide and are too small.")
    names = tuple(dict.fromkeys(str(column.name) for column in adjusting))
    comparison = Comparison(pd.DataFrame(), shares, values, names, correction, floor, result, tuple(notes))
    design = _covariate_columns([column.loc[shares.index] for column in adjusting], len(shares))
    return replace(comparison, table=_test(comparison, design))


def _without(shares: pd.DataFrame, samples: pd.Index, why: str, notes: list[str]) -> pd.DataFrame:
    leaving = shares.index.isin(samples)
    if leaving.all():
        raise InputError(f"No sample is left once those {why} are set aside.")
    if leaving.any():
        notes.append(f"Left out {counted(leaving.sum(), 'sample')} {why}: {listed(shares.index[leaving])}.")
    return shares[~leaving]


def _phenotype_tested(values: pd.Series, *, groups: bool, baseline: str | None, notes: list[str]) -> pd.Series:
    """Numbers or ordered categories for a trend; unordered categories, the baseline first, for groups."""
    if values.nunique() < 2:
        raise InputError(f"Every sample has the same {values.name}, {values.iloc[0]}, so there is nothing to compare.")
    if values.dtype == float:
        if values.nunique() > 2:
            return values
        values = phenotypes.numbers_as_groups(values)
    if values.cat.ordered and values.nunique() > 2 and not groups and baseline is None:
        return values
    sizes = values.value_counts()
    if (sizes > 1).sum() < 2:
        raise InputError(f"The column {values.name!r} needs two groups of at least two samples each.")
    if len(single := sizes.index[sizes == 1]):
        notes.append(f"Left out {counted(len(single), 'group')} of one sample: {listed(single)}.")
    return phenotypes.baseline_first(values[~values.isin(single)].cat.remove_unused_categories(), baseline)


def _covariate_columns(covariates: Sequence[pd.Series], samples: int) -> np.ndarray:
    columns = [np.empty((samples, 0))]
    for column in covariates:
        if column.dtype != float and column.nunique() > MOST_COVARIATE_COLUMNS:
            raise LimitError(f"The covariate {column.name!r} has over {MOST_COVARIATE_COLUMNS:,} groups.")
        columns.append((column.to_frame() if column.dtype == float else pd.get_dummies(column)).to_numpy(float))
    return np.hstack(columns)


def _check_design(comparison: Comparison, tested: np.ndarray, covariates: np.ndarray) -> None:
    alone, together = (association.span(design).shape[1] for design in (covariates, np.hstack([covariates, tested])))
    if together < alone + tested.shape[1]:
        raise InputError(
            f"{comparison.by} cannot be told apart from {listed(comparison.covariates)}: "
            "in these samples, one fixes the other. Leave out the covariate that does."
        )
    if len(tested) < together + 2:
        raise InputError(f"{counted(len(tested), 'sample')} are too few: this comparison needs {together + 2}.")


def _testable(comparison: Comparison) -> np.ndarray:
    """1 for each type that varies and reaches the floor, else NaN. A model's traces of absent types are noise."""
    shares = comparison.shares.to_numpy()
    return np.where((shares.max(0) > comparison.floor) & (np.ptp(shares, axis=0) > 0), 1, np.nan)


def _test(comparison: Comparison, covariates: np.ndarray) -> pd.DataFrame:
    values, floor = comparison.values, comparison.floor
    shares, types = comparison.shares.to_numpy(), comparison.shares.columns
    contrasts = comparison.contrast_names
    tested = comparison.positions[:, None] if comparison.is_trend else pd.get_dummies(values).to_numpy(float)[:, 1:]
    _check_design(comparison, tested, covariates)

    # Types that are mostly at the floor have no ratios to speak of, so they are no yardstick for the others.
    yardstick = ((shares > floor).mean(0) >= 0.5) & (types != UNKNOWN)
    yardstick |= yardstick.sum() < 2
    odds = association.regress(association.log_odds(shares, floor), tested, covariates)
    ratios = association.regress(association.centred_log_ratios(shares, floor, yardstick), tested, covariates)
    relative = ratios.slopes - np.median(ratios.slopes[:, yardstick], axis=1, keepdims=True)
    name, figures, overall = _rank_tests(comparison, tested, covariates)
    seen = _testable(comparison)
    figures |= {
        "log2_odds_ratio": odds.slopes * seen,
        "lower": (odds.slopes - odds.margins) * seen,
        "upper": (odds.slopes + odds.margins) * seen,
        "log2_relative": relative * seen,
        "relative_lower": (relative - ratios.margins) * seen,
        "relative_upper": (relative + ratios.margins) * seen,
        "below_floor": np.tile((shares < floor).mean(0), (len(contrasts), 1)),
    }
    index = pd.Index(np.tile(types.to_numpy(object), len(contrasts)), name="cell_type")
    columns = {column: np.ravel(figure) for column, figure in figures.items()}
    parts = [pd.DataFrame({"contrast": np.repeat(contrasts, len(types)), "test": name, **columns}, index)]
    if overall is not None:
        test = "rank regression F" if comparison.covariates else "Kruskal-Wallis"
        joint = {"contrast": ANY_GROUP, "test": test, "samples": len(shares), "p_value": overall}
        parts.insert(0, pd.DataFrame(joint, index[: len(types)]))
    for part in parts:
        q_values = association.adjusted(part["p_value"].to_numpy(), comparison.correction)
        part.insert(part.columns.get_loc("p_value") + 1, "q_value", q_values)
    return pd.concat([part.sort_values("p_value", kind="stable") for part in parts])[parts[-1].columns]


def _rank_tests(
    comparison: Comparison, tested: np.ndarray, covariates: np.ndarray
) -> tuple[str, dict[str, np.ndarray], np.ndarray | None]:
    """The test's name, its figures (contrasts by types), and the p-values of all groups together if over two."""
    shares = comparison.shares.to_numpy()
    testable = _testable(comparison)
    ranked = [association.ranks(table) for table in (shares, tested, covariates)]
    fit = association.regress(*ranked)
    adjusted = bool(comparison.covariates)
    if comparison.is_trend:
        p_values = np.maximum(fit.p_values, association.lopsided_p(*ranked))
        if not adjusted and len(shares) <= association.MOST_PERMUTED:
            p_values = association.permuted_spearman_p(shares, tested[:, 0])
        figures = {"samples": np.full(shares.shape[1], len(shares)), "mean": shares.mean(0), "rho": fit.correlations}
        return "partial Spearman" if adjusted else "Spearman", figures | {"p_value": p_values * testable}, None

    members = comparison.positions[:, None] == np.arange(tested.shape[1] + 1)
    first, *others = groups = [shares[rows] for rows in members.T]
    p_values = fit.p_values if adjusted else np.array([association.rank_sum_p(other, first) for other in others])
    for place, column in enumerate(tested.T):
        pair = members[:, 0] | members[:, place + 1]
        least = association.lopsided_p(association.ranks(shares[pair]), column[pair, None], ranked[2][pair])
        p_values[place] = np.maximum(p_values[place], least[0])
    figures = {
        "samples": np.repeat([len(first) + len(other) for other in others], shares.shape[1]),
        "baseline_mean": np.tile(first.mean(0), len(others)),
        "mean": np.array([other.mean(0) for other in others]),
        "p_value": p_values * testable,
    }
    overall = None
    if len(groups) > 2:
        least = association.lopsided_joint_p(ranked[0], members, ranked[2])
        overall = np.maximum(fit.joint_p_values if adjusted else association.kruskal_p(groups), least) * testable
    return "rank regression t" if adjusted else "Wilcoxon rank-sum", figures, overall
