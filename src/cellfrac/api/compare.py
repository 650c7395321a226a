"""What changed in a cohort."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cellfrac.deconv import compare as comparing
from cellfrac.deconv.comparison import Comparison
from cellfrac.deconv.phenotype import keyed
from cellfrac.deconv.result_files import read_result
from cellfrac.errors import InputError
from cellfrac.phrases import split_names
from cellfrac.storage.tables import read_table

log = logging.getLogger(__name__)


def compare(
    fractions: Any,
    phenotype: Any,
    *,
    by: str,
    covariates: str | Sequence[str] = (),
    order: str | Sequence[str] = (),
    groups: bool = False,
    baseline: str | None = None,
    drop_poor_fits: bool = False,
    correction: str = "bh",
    floor: float = 0.001,
) -> Comparison:
    """Test each type's fraction against the phenotype `by`, with rank tests and log-ratio effect sizes.

    `fractions` is a result, its file, or any tool's table. `phenotype` is a table, a DataFrame, or an AnnData or
    h5ad file (its `obs`); samples are joined by name. Words are compared as groups, each against `baseline`;
    numbers give a trend, unless `groups` is set. `order` names stages for a trend. `correction` is "bh" or
    "bonferroni". Shares under `floor` count as `floor` in the effect sizes, and a type that stays
    under it is not tested.
    """
    result, table = read_result(fractions), _read_phenotype(phenotype)
    if keyed(table, result.fractions.index) is None and keyed(table, result.fractions.columns) is not None:
        log.info("The fractions have a column a sample, and were turned round.")
        result = read_result(result.fractions.T)
    comparison = comparing.compare(
        result,
        table,
        by=by,
        covariates=split_names(covariates),
        order=split_names(order),
        groups=groups,
        baseline=baseline,
        drop_poor_fits=drop_poor_fits,
        correction=correction.lower(),
        floor=floor,
    )
    for note in comparison.notes:
        log.info(note)
    return comparison


def _read_phenotype(source: Any) -> pd.DataFrame:
    if hasattr(source, "obs_names"):
        return source.obs
    if not (isinstance(source, str | Path) and Path(source).suffix.lower() == ".h5ad"):
        return read_table(source)
    import h5py
    from anndata.io import read_elem

    with h5py.File(source) as file:
        if "obs" not in file:
            raise InputError(f"{source} is not an AnnData file.")
        return read_elem(file["obs"])
