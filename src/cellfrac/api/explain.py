"""The genes behind a model's answers."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.api.deconvolve import split_types
from cellfrac.api.groups import column_of
from cellfrac.compute.groups import sample_each
from cellfrac.deconv import runner
from cellfrac.deconv.contract import Problem
from cellfrac.deconv.explanation import Explanation
from cellfrac.deconv.registry import MODEL_DEFAULT, get_method
from cellfrac.deconv.screening import faults
from cellfrac.errors import InputError, LimitError
from cellfrac.model.attribution import integrated_gradients
from cellfrac.model.registry import load_model
from cellfrac.model.trained import Model
from cellfrac.progress import track
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import StoreLike

log = logging.getLogger(__name__)

NOTABLE_SHARE = 0.1
MAX_ATTRIBUTIONS = 500_000_000
BATCH = 256


def explain(
    samples: Any,
    *,
    types: str | Sequence[str] | Mapping[str, str] | None = None,
    groupby: str | pd.Series | None = None,
    per_group: int = 16,
    dropout: bool = False,
    model: str | None = None,
    metadata: Any = None,
    units: str | None = None,
    layer: str | None = None,
    gene_map: Any = None,
    store: StoreLike = None,
    seed: int = 0,
) -> Explanation:
    """Tell how much each gene adds to the model's share of a type, in samples, spots or cells.

    `types` names the types to explain, each with all below it in the Cell Ontology, or maps each group to one. By
    default they are a sample's or group's largest type, and any other of 10% or more. `groupby` is a column of the
    data or of `metadata`, or a Series; `per_group` rows of each group are drawn. `dropout` takes the UniCell paper's
    path, on which attributions no longer sum to the change in output.
    """
    if per_group < 1:
        raise InputError("--per-group is 1 or more.")
    network = load_model(model, store)
    data = read_dataset(samples, units=units, layer=layer, gene_map=gene_map, metadata=metadata)
    rng = np.random.default_rng(seed)
    groups = pd.Series("all", data.obs.index) if groupby is None else column_of(data, groupby, "--groupby")
    if isinstance(types, str) and "=" in types:
        types = dict(tuple(map(str.strip, pair.rpartition("=")[::2])) for pair in types.split(","))  # type: ignore[misc]
    if isinstance(types, Mapping):
        types = {str(group): name for group, name in types.items()}
        if absent := sorted(set(types) - set(groups)):
            raise InputError(f"There is no group {absent[0]!r}. The groups are: {', '.join(groups.dropna().unique())}.")
        groups = groups.where(groups.isin(list(types)))
    if groupby is not None:
        draw = sample_each(groups, per_group, rng)
        data, groups = data.take(np.flatnonzero(draw)), groups[draw]
    _check_size(len(data), network)
    inputs, baseline, genes, sound = _inputs(network, data)
    problem = Problem(data, model=model, store=store, seed=seed)
    notes = [*data.notes, *runner.solve(get_method(MODEL_DEFAULT), problem).verdicts()]
    groups = groups[sound]
    shares = pd.DataFrame(network.predict(inputs), groups.index, list(network.terms))
    pairs = _pairs(shares, groups, types, by_group=groupby is not None)
    _check_size(len(pairs), network)

    rows = groups.index.get_indexer(pairs.get_level_values("sample"))
    codes, names = pd.factorize(pairs.get_level_values("cell_type"))
    targets = np.array([_below(network, name, exactly=types is None) for name in names], np.float32)[codes]
    attributions = np.empty((len(pairs), len(genes)), np.float32)
    for start in track(range(0, len(pairs), BATCH), "Explaining"):
        batch = slice(start, start + BATCH)
        found = integrated_gradients(
            network, inputs[rows[batch]], baseline, targets[batch], dropout=rng if dropout else None
        )
        attributions[batch] = found[:, genes.to_numpy()]
    outputs = {
        "group": groups.to_numpy()[rows],
        "fraction": (shares.to_numpy()[rows] * targets).sum(1),
        "baseline": targets @ network.predict(baseline)[0],
    }
    for note in notes:
        log.info(note)
    provenance = runner.problem_facts(problem) | {
        "model": network.id,
        "path": "with dropout" if dropout else "straight",
    }
    table = pd.DataFrame(attributions, pairs, genes.index.rename("gene"), copy=False)
    return Explanation(table, pd.DataFrame(outputs, pairs), tuple(notes), provenance)


def _check_size(rows: int, model: Model) -> None:
    if rows > (most := MAX_ATTRIBUTIONS // len(model.genes)):
        raise LimitError(
            f"{rows:,} explanations were asked for; with this model the limit is {most:,}. "
            "Explain some rows of each group with --groupby, or name fewer types."
        )


def _inputs(model: Model, data: Dataset) -> tuple[np.ndarray, np.ndarray, pd.Series, np.ndarray]:
    """The input of the sound rows, and of no expression; each measured gene's place in it; and which rows are sound."""
    columns, factors = model.align(data)
    inputs, sound = [], []
    for _, block in data.blocks():
        sound.append(faults(block, data.genes) == "")
        inputs.append(model.inputs(block[np.flatnonzero(sound[-1])], columns, factors))
    if not any(map(len, inputs)):
        raise InputError(f"{data.name} has no row to explain: each is empty, holds a bad value or is in no group.")
    baseline = model.inputs(np.zeros((1, len(data.genes)), np.float32), columns, factors)
    measured = np.flatnonzero(columns >= 0)
    return np.concatenate(inputs), baseline, pd.Series(measured, data.genes[columns[measured]]), np.concatenate(sound)


def _pairs(shares: pd.DataFrame, groups: pd.Series, types: Any, *, by_group: bool) -> pd.MultiIndex:
    """The samples and types to explain."""
    names = ["sample", "cell_type"]
    if isinstance(types, Mapping):
        return pd.MultiIndex.from_arrays([groups.index, groups.map(types)], names=names)
    if types is not None:
        return pd.MultiIndex.from_product([groups.index, split_types(types)], names=names)
    levels = (shares.groupby(groups).transform("mean") if by_group else shares).to_numpy()
    rows, columns = np.nonzero(levels >= np.minimum(NOTABLE_SHARE, levels.max(1, keepdims=True)))
    return pd.MultiIndex.from_arrays([groups.index[rows], shares.columns[columns]], names=names)


def _below(model: Model, name: str, *, exactly: bool) -> np.ndarray:
    """1 for each of the model's types that the name stands for."""
    return np.array(list(model.terms)) == name if exactly else runner.grouping(model.terms, [name])[1][:, 0]
