"""One profile a type from several studies: platform effects removed, and the remaining spread kept."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellfrac.deconv.reference import Reference
from cellfrac.errors import InputError
from cellfrac.storage.units import molecule_factors

MILLION = 1e6
HALF_WEIGHT_DEPTH = 3e5  # molecules at which a study's profile of a type has half its full weight
MAX_MOLECULES_PER_CELL = 2e4  # reads beyond this are copies
PROFILE_DEPTH = 1e6  # taken for a table of means, which does not say
FACTOR_PSEUDO_LEVEL = 10.0  # per million: a weak gene's study factor stays near 1
SCALING_ROUNDS = 6
SIZE_TOLERANCE = 0.1  # log units within which studies agree on RNA per cell
SIZE_PRIOR_VARIANCE = 0.01
TINY = 1e-20


@dataclass(frozen=True)
class Pooled:
    """Tables are genes by types, per million molecules."""

    levels: np.ndarray
    variance: np.ndarray  # of a new donor's level: counting noise, and the spread over studies and donors
    platform_variance: np.ndarray  # by gene: of its log factor over the studies
    sizes: np.ndarray  # by type: RNA per cell, relative
    size_variance: np.ndarray  # by type: of the log size over the studies


def pool(reference: Reference) -> Pooled:
    """Fit  mean(study, type, gene) = size(study, type) x factor(study, gene) x level(type, gene)."""
    pair_of_group, pairs = pd.MultiIndex.from_arrays([reference.group_studies, reference.group_types]).factorize()
    study, kind = (pairs.get_level_values(level).to_numpy() for level in (0, 1))
    in_pair, in_study, in_type = (_indicator(codes) for codes in (pair_of_group, study, kind))
    units = reference.studies["units"].to_numpy()
    to_molecules = {unit: molecule_factors(reference.genes, reference.species, unit) for unit in set(units)}
    sums = reference.sums * np.asarray([to_molecules[unit] for unit in units], np.float32)[reference.group_studies]
    group_depth = _depths(reference, sums)
    cells, depth = in_pair @ reference.groups["cells"].to_numpy(np.float32), in_pair @ group_depth
    if empty := [name for name, total in zip(reference.types, in_type @ depth, strict=True) if not total]:
        raise InputError(f"The reference has no expression at all for: {', '.join(empty)}.")
    weights = reference.measured[study] * (depth / (depth + HALF_WEIGHT_DEPTH))[:, None]
    totals = in_pair @ sums
    levels, factors, sizes = _alternate(totals, weights, study, kind, reference.measured)

    shares = weights / np.maximum(in_type @ weights, TINY)[kind]
    # A count stands for this much of a group's level; it is what counting noise scales with.
    quantum = (totals.sum(axis=1) / np.maximum(sizes * depth, TINY))[:, None] / factors[study]
    noise = in_type @ (shares**2 * quantum * (levels[kind] + quantum / len(reference.studies)))
    spread = _spread(reference, sums, group_depth, pair_of_group, shares, factors, levels)
    levels, variance = _fill_unmeasured(levels, noise + spread, in_type @ weights > 0)
    size, size_variance = _pooled_sizes(sizes / cells, cells * (depth > 0), study, kind, units)
    return Pooled(levels.T, variance.T, _platform_variance(factors, in_study @ weights), size, size_variance)


def _indicator(codes: np.ndarray) -> np.ndarray:
    return (np.arange(codes.max() + 1)[:, None] == codes).astype(np.float32)


def _depths(reference: Reference, sums: np.ndarray) -> np.ndarray:
    """The molecules behind each group."""
    totals = sums.sum(axis=1)
    studies = reference.studies.iloc[reference.group_studies]
    most = reference.groups["cells"].to_numpy() * MAX_MOLECULES_PER_CELL
    depths = np.where(studies["units"].isin(["umi", "counts"]), np.minimum(totals, most), most / 4)
    return np.asarray(np.where(studies["kind"] == "cells", depths, PROFILE_DEPTH) * (totals > 0), np.float32)


def _alternate(
    totals: np.ndarray, weights: np.ndarray, study: np.ndarray, kind: np.ndarray, measured: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Levels (types by genes), factors (studies by genes) and the scale of each row of `totals`."""
    in_study, in_type = _indicator(study), _indicator(kind)
    study_weights = in_study @ weights
    study_shares = study_weights / np.maximum(study_weights.sum(axis=0), TINY)
    factors = np.ones(measured.shape, np.float32)
    row_totals = np.maximum(totals.sum(axis=1), TINY)
    scales = row_totals / np.float32(MILLION)
    for _ in range(SCALING_ROUNDS if len(measured) > 1 else 1):
        observed = weights * totals / scales[:, None]
        levels = in_type @ observed / np.maximum(in_type @ (weights * factors[study]), TINY)
        known = in_type @ weights > 0
        levels *= MILLION / _fill_unmeasured(levels, levels, known)[0].sum(axis=1, keepdims=True)
        expected = in_study @ (weights * levels[kind])
        logs = np.log((in_study @ observed + FACTOR_PSEUDO_LEVEL) / (expected + FACTOR_PSEUDO_LEVEL))
        # A study's typical factor is 1, and so is a gene's: otherwise factors and scales could trade places.
        telling = expected > FACTOR_PSEUDO_LEVEL
        logs -= np.asarray(
            [[np.median(row[use]) if use.any() else 0] for row, use in zip(logs, telling, strict=True)], np.float32
        )
        factors = np.exp(logs - (study_shares * logs).sum(axis=0))
        scales = row_totals / np.maximum((measured[study] * factors[study] * levels[kind]).sum(axis=1), TINY)
    return levels, factors, scales


def _spread(
    reference: Reference,
    sums: np.ndarray,
    depth: np.ndarray,
    pair_of_group: np.ndarray,
    pair_shares: np.ndarray,
    factors: np.ndarray,
    levels: np.ndarray,
) -> np.ndarray:
    """The variance of a type's level over studies and donors, counting noise aside. Types by genes."""
    units = reference.groups.assign(pair=pair_of_group).groupby(["pair", "donor"], sort=False).ngroup().to_numpy()
    first = np.unique(units, return_index=True)[1]
    pair, study, kind = pair_of_group[first], reference.group_studies[first], reference.group_types[first]
    sums, depth = _indicator(units) @ sums, _indicator(units) @ depth
    totals = np.maximum(sums.sum(axis=1), TINY)
    scales = totals / np.maximum((reference.measured[study] * factors[study] * levels[kind]).sum(axis=1), TINY)
    donor_shares = depth / np.maximum(np.bincount(pair, depth), TINY)[pair]
    shares = pair_shares[pair] * np.asarray(donor_shares, np.float32)[:, None]
    divisors = scales[:, None] * factors[study]
    noise = levels[kind] * (totals / np.maximum(depth, 1))[:, None] / divisors
    in_type = _indicator(kind)
    excess = in_type @ (shares * ((sums / divisors - levels[kind]) ** 2 - noise * (1 - shares)))
    replication = 1 - in_type @ shares**2
    return _moderated(np.maximum(excess, 0), replication, (levels + FACTOR_PSEUDO_LEVEL) ** 2)


def _moderated(squares: np.ndarray, replication: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    """A variance from weighted squares. What few replicates leave unknown is taken to be typical, never zero."""
    replicated = (replication > 0.2) & (replication < 1)
    typical = np.median((squares / unit)[replicated] / replication[replicated]) if replicated.any() else 0.0
    return squares + (1 - np.where(replication < 1, replication, 0)) * np.float32(typical) * unit


def _platform_variance(factors: np.ndarray, study_weights: np.ndarray) -> np.ndarray:
    shares = study_weights / np.maximum(study_weights.sum(axis=0), TINY)
    return _moderated((shares * np.log(factors) ** 2).sum(axis=0), 1 - (shares**2).sum(axis=0), 1.0)


def _fill_unmeasured(levels: np.ndarray, variance: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where no study of a type measured a gene, it has the other types' mean level, and is very uncertain."""
    if known.all():
        return levels, variance
    types = np.maximum(known.sum(axis=0, dtype=np.float32), 1)
    mean, mean_square = ((known * levels**power).sum(axis=0) / types for power in (1, 2))
    return np.where(known, levels, mean), np.where(known, variance, 2 * mean_square)


def _pooled_sizes(
    sizes: np.ndarray, cells: np.ndarray, study: np.ndarray, kind: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit  log size = study's depth + type's size, robustly: one study's odd type moves little."""
    # Only UMI totals follow RNA per cell; other libraries are evened out cell by cell, and decide only alone.
    trust = cells / (cells + 30) * np.where(units[study] == "umi", 1, 0.02)
    logs = pd.Series(np.log(np.maximum(sizes, TINY), dtype=float))
    logs = (logs - logs.where(cells > 0).groupby(units[study]).transform("mean")).to_numpy()
    design = np.vstack([_indicator(kind), _indicator(study)]).T.astype(float)
    types = kind.max() + 1
    # The ridge settles studies that share no type with the rest: they are taken to be of usual depth.
    ridge = np.diag(np.where(np.arange(design.shape[1]) < types, 1e-9, 1e-3))
    weights = trust
    for _ in range(20):
        effects = np.linalg.solve(design.T @ (design * weights[:, None]) + ridge, design.T @ (weights * logs))
        residuals = logs - design @ effects
        weights = trust / np.hypot(1, residuals / SIZE_TOLERANCE)
    spread = np.bincount(kind, trust * residuals**2) / np.bincount(kind, trust)
    return np.exp(effects[:types]), spread + SIZE_PRIOR_VARIANCE
