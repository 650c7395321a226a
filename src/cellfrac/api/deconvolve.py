"""Fractions for samples, spots or cells."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.api.reference import load_reference
from cellfrac.compute.backend import uses_gpu
from cellfrac.deconv import registry, runner
from cellfrac.deconv.contract import Method, Problem
from cellfrac.deconv.result import Result
from cellfrac.deconv.scale_check import best_readings
from cellfrac.errors import InputError
from cellfrac.phrases import as_list, split_names
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import StoreLike
from cellfrac.storage.tables import read_table

log = logging.getLogger(__name__)


def deconvolve(mixtures: Any, *, reference: Any = None, **options: Any) -> Result:
    """Estimate the cell types that make up each sample, spot or cell.

    `mixtures` is a path, a list of one-sample files, a DataFrame (either way round) or an AnnData. `reference`
    is labelled cells, a table of mean profiles, a built reference, or a list of these; without one, a trained
    model answers. The other options are those of `pose`, and match the command's.
    """
    result = runner.solve(*pose(mixtures, reference=reference, **options))
    for note in result.notes:
        log.info(note)
    return result


def pose(
    mixtures: Any,
    *,
    reference: Any = None,
    model: str | None = None,
    method: str | None = None,
    label_key: str | None = None,
    donor_key: str | None = None,
    label_map: Any = None,
    metadata: Any = None,
    reference_units: str | None = None,
    units: str | None = None,
    kind: Any = None,
    species: str | None = None,
    layer: str | None = None,
    gene_map: Any = None,
    rna_per_cell: Any = None,
    types: str | Sequence[str] | None = None,
    transform: str | None = None,
    normalise: str | None = None,
    features: str | None = None,
    neighbours: bool = False,
    store: StoreLike = None,
    device: str = "auto",
    seed: int = 0,
) -> tuple[Method, Problem]:
    """Read and check the input of `deconvolve`, and choose the method.

    `label_key`, `donor_key`, `label_map`, `metadata` and `reference_units` describe the reference; `units`, `kind`
    ("bulk", "spots" or "cells"), `species`, `layer` and `gene_map` the mixtures. `rna_per_cell` is "measured",
    "reference", or a table or mapping by type. `types` reports the named types, each with all below it in the Cell
    Ontology.
    """
    has_reference = bool(as_list(reference))
    chosen = choose_method(method, has_reference=has_reference, has_model=model is not None)
    uses_gpu(device)
    read = partial(read_dataset, mixtures, kind=kind, species=species, layer=layer, gene_map=gene_map)
    problem = Problem(
        mixtures=read(units=units),
        model=model,
        store=store,
        rna_per_cell=read_rna_per_cell(rna_per_cell),
        types=split_types(types),
        transform=transform,
        normalise=normalise,
        features=features,
        neighbours=neighbours,
        device=device,
        seed=seed,
    )
    if not has_reference:
        return chosen, problem
    load = partial(
        load_reference,
        reference,
        label_key=label_key,
        donor_key=donor_key,
        label_map=label_map,
        metadata=metadata,
        optimise=chosen.name == "sccaf-d",
        with_cells=chosen.name != registry.REFERENCE_DEFAULT,
        store=store,
        device=device,
        seed=seed,
    )
    data, loaded = problem.mixtures, load(units=reference_units)
    if _is_turned(data, loaded.genes):
        read = partial(read, turned=True)
        data = read(units=units)
    data, loaded = best_readings(
        [data, *_read_as(read, data.info.get("other_units", ()))],
        [loaded, *_read_as(load, loaded.provenance.get("other_units", ()))],
    )
    return chosen, replace(problem, mixtures=data, reference=loaded)


def _is_turned(data: Dataset, genes: pd.Index) -> bool:
    """Whether the reference's genes are among the names that were taken for samples."""
    half = min(len(genes), len(data.genes)) / 2
    shared = data.genes.isin(genes).sum()
    return bool(shared < half and data.obs.index.isin(genes).sum() > max(shared, min(len(genes), len(data)) / 2 - 1))


def _read_as(read: Callable[..., Any], choices: Sequence[str]) -> Iterator[Any]:
    for units in choices:
        # Negative values, say, rule a scale out.
        with suppress(InputError):
            yield read(units=units)


def choose_method(name: str | None, *, has_reference: bool, has_model: bool) -> Method:
    if name is None:
        name = registry.MODEL_DEFAULT if not has_reference else "select" if has_model else registry.REFERENCE_DEFAULT
    method = registry.get_method(name)
    if has_model and "model" not in method.needs:
        raise InputError(f"The method {method.name} uses no model; leave out --model.")
    if has_reference and not method.uses_reference:
        raise InputError(f"The method {method.name} uses no reference; leave out -r.")
    return method


def split_types(types: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if types is None:
        return None
    if not (names := split_names(types)):
        raise InputError("--types names no type.")
    return tuple(names)


def read_rna_per_cell(choice: Any) -> Any:
    if choice is None:
        return None
    if isinstance(choice, str) and choice.lower() in ("measured", "reference"):
        return choice.lower()
    if isinstance(choice, str | Path):
        if not Path(choice).is_file():
            raise InputError(f"--rna-per-cell is measured, reference or a table; there is no file {choice}.")
        choice = read_table(choice)
    if isinstance(choice, pd.DataFrame):
        if choice.shape[1] != 1:
            raise InputError("A table of RNA per cell has two columns: the type, and its amount.")
        choice = choice.iloc[:, 0]
    sizes = pd.to_numeric(pd.Series(choice), errors="coerce")
    if (bad := sizes.index[~(np.isfinite(sizes) & (sizes > 0))]).size:
        raise InputError(f"RNA per cell is a positive number, but not for {bad[0]!r}.")
    return sizes
