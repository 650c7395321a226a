"""Tests and effect sizes of shares (samples by types) against a phenotype."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import stats

MOST_PERMUTED = 8  # samples; with so few, approximate p-values are far off
LEAST_SKEW = 0.25  # with less, the usual approximations hold
MOST_EXACT = 200  # samples; beyond this the exact rank-sum distribution is slow, and the normal one as good


@dataclass(frozen=True)
class Fit:
    """Least squares for each type. The tables have a row for each of the design's leading, tested columns."""

    slopes: np.ndarray
    errors: np.ndarray
    robust_errors: np.ndarray  # HC3, which allows groups to differ in spread
    f_statistic: np.ndarray  # of the tested columns together
    freedom: int

    @property
    def t_statistics(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.slopes / self.errors

    @property
    def p_values(self) -> np.ndarray:
        return 2 * stats.t.sf(np.abs(self.t_statistics), self.freedom)

    @property
    def joint_p_values(self) -> np.ndarray:
        return stats.f.sf(self.f_statistic, len(self.slopes), self.freedom)

    @property
    def correlations(self) -> np.ndarray:
        """Partial correlations, given the other columns."""
        with np.errstate(invalid="ignore"):
            return self.slopes / np.hypot(self.slopes, self.errors * np.sqrt(self.freedom))

    @property
    def margins(self) -> np.ndarray:
        """Half the width of each slope's 95% interval."""
        return stats.t.isf(0.025, self.freedom) * self.robust_errors


def _standardised(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)


def span(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of a constant and the columns."""
    vectors, sizes, _ = np.linalg.svd(_standardised(columns), full_matrices=False)
    return np.column_stack([np.full(len(columns), len(columns) ** -0.5), vectors[:, sizes > 1e-8]])


def regress(responses: np.ndarray, tested: np.ndarray, covariates: np.ndarray) -> Fit:
    """Fit each response to the tested columns, the covariates and a constant."""
    basis = span(covariates)
    design, targets = (table - basis @ (basis.T @ table) for table in (tested, responses))
    weights = np.linalg.pinv(design)
    slopes = weights @ targets
    residuals = targets - design @ slopes
    freedom = len(design) - basis.shape[1] - design.shape[1]
    variance = (residuals**2).sum(0) / freedom
    leverage = (basis**2).sum(1) + (design * weights.T).sum(1)
    left_out_residuals = residuals / np.maximum(1 - leverage, 1e-8)[:, None]
    # What the covariates explain in full leaves only rounding errors to test.
    variance[(targets**2).sum(0) <= 1e-20 * (responses**2).sum(0)] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        f_statistic = ((design @ slopes) ** 2).sum(0) / design.shape[1] / variance
    errors = np.sqrt(np.outer((weights**2).sum(1), variance))
    return Fit(slopes, errors, np.sqrt(weights**2 @ left_out_residuals**2), f_statistic, freedom)


def ranks(columns: np.ndarray) -> np.ndarray:
    return stats.rankdata(columns, axis=0) if columns.size else columns


def rank_sum_p(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Wilcoxon's two-sided test: exact for a small group, in the types that have no ties."""
    p_values = stats.mannwhitneyu(first, second, method="asymptotic").pvalue
    if min(len(first), len(second)) <= MOST_PERMUTED and len(first) + len(second) <= MOST_EXACT:
        untied = np.diff(np.sort(np.vstack([first, second]), axis=0), axis=0).all(0)
        if untied.any():
            p_values[untied] = stats.mannwhitneyu(first[:, untied], second[:, untied], method="exact").pvalue
    return p_values


def kruskal_p(groups: list[np.ndarray]) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return stats.kruskal(*groups, axis=0).pvalue


def permuted_spearman_p(shares: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Spearman's two-sided test, over all orders of the values."""
    orders = np.array(list(permutations(_standardised(ranks(values)))))
    sizes = (np.abs(orders @ column) for column in _standardised(ranks(shares)).T)
    return np.array([np.mean(size >= size[0] - 1e-9) for size in sizes])


def _scores(responses: np.ndarray, tested: np.ndarray, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tested column's standard score with each response, and its exact skewness over all permutations."""
    basis, count = span(covariates), len(responses)
    x, y = (_standardised(table - basis @ (basis.T @ table)) for table in (tested, responses))
    skews = np.outer((x**3).sum(0), (y**3).sum(0)) * count * np.sqrt(count - 1) / (count - 2)
    return x.T @ y * np.sqrt(count - 1), skews


def _long_tail_p(scores: np.ndarray, skews: np.ndarray) -> np.ndarray:
    tails = stats.pearson3.sf(np.abs(scores), np.abs(skews))
    return np.where((np.abs(skews) > LEAST_SKEW) & (skews * scores > 0), np.minimum(2 * tails, 1), 0)


def lopsided_p(responses: np.ndarray, tested: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """The least p-value that a skewed statistic supports, from Pearson's type III curve; 0 if it is not skewed.

    When a type is mostly zero and a group is small, one or two samples decide a rank statistic, and the usual
    approximations give p-values that are orders of magnitude too small.
    """
    return _long_tail_p(*_scores(responses, tested, covariates))


def lopsided_joint_p(responses: np.ndarray, members: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """The same for all groups together: that of the group that stands out most, times the number of groups."""
    scores, skews = _scores(responses, members.astype(float), covariates)
    p_values = _long_tail_p(scores, skews)
    least = np.where(p_values > 0, p_values, 2 * stats.norm.sf(np.abs(scores))).min(0) * members.shape[1]
    return np.where(p_values[np.abs(scores).argmax(0), np.arange(len(least))] > 0, np.minimum(least, 1), 0)


def log_odds(shares: np.ndarray, floor: float) -> np.ndarray:
    """Log2 of each type's ratio to all the rest."""
    kept = np.clip(shares, floor, 1 - floor)
    return np.log2(kept / (1 - kept))


def centred_log_ratios(shares: np.ndarray, floor: float, centre: np.ndarray) -> np.ndarray:
    """Log2 of each type's ratio to the geometric mean of the types in `centre`."""
    logs = np.log2(np.maximum(shares, floor))
    return logs - logs[:, centre].mean(1, keepdims=True)


def adjusted(p_values: np.ndarray, correction: str) -> np.ndarray:
    """Correct for as many tests as could be made."""
    made = ~np.isnan(p_values)
    q_values = p_values.copy()
    if correction == "bonferroni":
        q_values[made] = np.minimum(1, p_values[made] * made.sum())
    elif made.any():
        q_values[made] = stats.false_discovery_control(p_values[made])
    return q_values
