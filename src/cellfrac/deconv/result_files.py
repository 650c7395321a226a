"""Results as tables, Parquet, AnnData or Zarr, and back."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.errors import InputError
from cellfrac.storage import artefacts
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.tables import read_table, write_table

if TYPE_CHECKING:
    from anndata import AnnData

KIND = "result"
FORMAT_VERSION = 1
SUFFIXES = (".tsv", ".csv", ".parquet", ".h5ad", ".zarr")
_BY_TYPE = {"lower": "lower", "upper": "upper", "rna_fractions": "rna_fraction"}  # attribute -> details column
_AXES = ["x", "y", "z"]


def check_output(location: str | Path) -> None:
    """Refuse, before any work is done, a place that a result cannot be written to."""
    suffix = Path(location).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot write {location}: end its name in one of {', '.join(SUFFIXES)}.")
    if suffix == ".zarr":
        artefacts.check_replaceable(location, KIND)
    elif "://" in str(location):
        raise InputError(f"Cannot write {location}: only .zarr results go to a URL.")
    elif Path(location).is_dir():
        raise InputError(f"Cannot write {location}: it is a folder.")


def output_paths(location: str | Path) -> list[Path]:
    path = Path(location)
    if path.suffix.lower() in (".h5ad", ".zarr"):
        return [path]
    tables = [path.with_suffix(f".{part}{path.suffix}") for part in ("details", "samples")]
    return [path, *tables, path.with_suffix(".provenance.json")]


def write_result(result: Result, location: str | Path) -> list[Path]:
    check_output(location)
    paths = output_paths(location)
    suffix = paths[0].suffix.lower()
    if suffix == ".zarr":
        _write_zarr(result, location)
        return paths
    # All files are drafted before any is put in place, so that an interrupted run mixes no old with new.
    with ExitStack() as stack:
        drafts = [stack.enter_context(atomic_path(path)) for path in paths]
        if suffix == ".h5ad":
            _to_anndata(result).write_h5ad(drafts[0])
            return paths
        tables = (result.fractions, result.details.set_index("sample"), _with_coordinates(result))
        write = pd.DataFrame.to_parquet if suffix == ".parquet" else write_table
        for table, draft in zip(tables, drafts[:-1], strict=True):
            write(table, draft)
        drafts[-1].write_text(json.dumps(_facts(result), indent=1))
    return paths


def _facts(result: Result) -> dict[str, Any]:
    return {
        "cellfrac": artefacts.stamp(KIND, FORMAT_VERSION),
        "notes": list(result.notes),
        "provenance": result.provenance,
    }


def _with_coordinates(result: Result) -> pd.DataFrame:
    coordinates = () if result.coordinates is None else result.coordinates.T
    return result.samples.assign(**dict(zip(_AXES, coordinates, strict=False)))


def _write_zarr(result: Result, location: str | Path) -> None:
    samples = _with_coordinates(result)
    arrays = {name: getattr(result, name).to_numpy() for name in ("fractions", *_BY_TYPE)}
    arrays["samples"] = samples.index.astype(str).to_numpy(object)
    arrays |= {f"sample_{column}": samples[column].to_numpy() for column in samples}
    facts = {**_facts(result), "columns": list(result.fractions.columns), "sample_columns": list(samples.columns)}
    artefacts.write_artefact(location, KIND, FORMAT_VERSION, arrays, facts)


def _to_anndata(result: Result) -> AnnData:
    """Samples by types, the fractions in X. Types are rows of `var`, so any name is safe in HDF5."""
    from anndata import AnnData

    columns = result.fractions.columns
    return AnnData(
        result.fractions.to_numpy(),
        obs=result.samples.set_axis(result.samples.index.astype(str)),
        var=pd.DataFrame(index=columns),
        layers={name: getattr(result, name).reindex(columns=columns).to_numpy() for name in _BY_TYPE},
        obsm={} if result.coordinates is None else {"spatial": result.coordinates},
        uns={"cellfrac": json.dumps(_facts(result))},
    )


def add_to_anndata(result: Result, adata: AnnData, key: str) -> None:
    names = result.fractions.index.astype(str)
    rows = np.arange(len(names))
    if not names.equals(adata.obs_names):
        if not names.is_unique or not adata.obs_names.isin(names).all():
            raise InputError("The AnnData has rows that are not among the result's samples.")
        rows = names.get_indexer(adata.obs_names)
    for name, suffix in {"fractions": "", "lower": "_lower", "upper": "_upper", "rna_fractions": "_rna"}.items():
        table = getattr(result, name).iloc[rows].set_axis(adata.obs_names)
        # HDF5 reads a slash in a column's name as a folder.
        adata.obsm[key + suffix] = table.rename(columns=lambda column: column.replace("/", "|"))
    for column in ("status", "reason"):
        adata.obs[f"{key}_{column}"] = pd.Categorical(result.samples[column].to_numpy()[rows])
    adata.uns[key] = json.dumps(_facts(result))


def read_result(source: str | Path | pd.DataFrame | Result) -> Result:
    """Open what `Result.write` wrote, or any tool's table of samples by types."""
    if isinstance(source, Result):
        return source
    if isinstance(source, pd.DataFrame):
        return _from_tables(read_table(source), None, None, {}, "the table")
    suffix = Path(source).suffix.lower()
    if suffix == ".zarr":
        return _read_zarr(source)
    if not Path(source).is_file():
        raise InputError(f"There is no file {source}.")
    if suffix == ".h5ad":
        return _read_h5ad(Path(source))
    read: Callable[[Path], pd.DataFrame] = pd.read_parquet if suffix == ".parquet" else read_table
    *tables, beside = output_paths(source)
    fractions, details, samples = (read(path) if path.exists() else None for path in tables)
    return _from_tables(fractions, details, samples, json.loads(beside.read_text()) if beside.exists() else {}, source)


def numeric_columns(table: pd.DataFrame, name: str | Path) -> pd.DataFrame:
    """A table of shares without its columns of remarks. A stray word among numbers is an error."""
    numbers = table.apply(pd.to_numeric, errors="coerce")
    stray = numbers.isna() & table.notna()
    for column in table.columns[stray.any() & numbers.notna().any()]:
        row = stray[column].argmax()
        raise InputError(f"In {name}, {table[column].iloc[row]!r} at {table.index[row]}, {column} is not a number.")
    if pd.to_numeric(table.index.to_series(), errors="coerce").between(0, 1, inclusive="neither").any():
        raise InputError(f"The first column of {name} holds shares; it must name the samples.")
    if (numbers := numbers.loc[:, ~stray.any()]).empty:
        raise InputError(f"{name} is not a table of fractions, samples by types: it has no column of numbers.")
    return numbers


def _from_tables(
    fractions: pd.DataFrame, details: pd.DataFrame | None, samples: pd.DataFrame | None, facts: Any, name: str | Path
) -> Result:
    fractions = numeric_columns(fractions, name)
    fractions = fractions.rename(columns=lambda column: UNKNOWN if str(column).lower() == UNKNOWN else str(column))
    types = [column for column in fractions if column != UNKNOWN]
    # Files beside a table that was since edited no longer describe it.
    if samples is None or not samples.index.equals(fractions.index):
        status = np.where(fractions.isna().all(axis=1), "failed", "ok")
        judged = pd.DataFrame({"status": status, "reason": ""}, index=fractions.index)
        if samples is not None and samples.index.is_unique:
            judged = samples.reindex(fractions.index).fillna({"status": judged["status"]})
        samples = judged
    shape = (len(fractions), len(types))
    by_type: dict[str, Any] = dict.fromkeys(_BY_TYPE, np.nan)
    if (
        details is not None
        and details.index.equals(fractions.index.repeat(shape[1]))
        and np.array_equal(details["cell_type"].astype(str), np.tile(types, shape[0]))
    ):
        by_type = {attribute: details[column].to_numpy(float).reshape(shape) for attribute, column in _BY_TYPE.items()}
    return _rebuilt(fractions.astype(float), by_type, samples, facts, name)


def _read_zarr(location: str | Path) -> Result:
    group = artefacts.open_artefact(location, KIND, FORMAT_VERSION)
    index = pd.Index(group["samples"][:].tolist())
    samples = pd.DataFrame({name: group[f"sample_{name}"][:].tolist() for name in group.attrs["sample_columns"]}, index)
    fractions = pd.DataFrame(group["fractions"][:], index, group.attrs["columns"])
    return _rebuilt(fractions, {name: group[name][:] for name in _BY_TYPE}, samples, dict(group.attrs), location)


def _read_h5ad(path: Path) -> Result:
    import anndata

    data = anndata.read_h5ad(path)
    if "cellfrac" not in data.uns or "lower" not in data.layers:
        raise InputError(f"{path} is not a cellfrac result.")
    samples = data.obs.astype({"status": object, "reason": object})
    samples = samples.assign(**dict(zip(_AXES, np.transpose(data.obsm.get("spatial", [])), strict=False)))
    by_type = {name: data.layers[name][:, data.var_names != UNKNOWN] for name in _BY_TYPE}
    return _rebuilt(data.to_df(), by_type, samples, json.loads(data.uns["cellfrac"]), path)


def _rebuilt(
    fractions: pd.DataFrame, by_type: dict[str, Any], samples: pd.DataFrame, facts: Any, name: str | Path
) -> Result:
    if "cellfrac" in facts:
        artefacts.check_stamp(facts["cellfrac"], KIND, FORMAT_VERSION, name)
    index = fractions.index.rename("sample")
    types = fractions.columns.drop(UNKNOWN, errors="ignore")
    axes = [axis for axis in _AXES if axis in samples]
    return Result(
        fractions=fractions.set_axis(index),
        **{attribute: pd.DataFrame(values, index, types) for attribute, values in by_type.items()},
        samples=samples.drop(columns=axes).assign(reason=samples["reason"].astype(object).fillna("")).set_axis(index),
        coordinates=samples[axes].to_numpy(float) if axes else None,
        notes=tuple(facts.get("notes", ())),
        provenance=facts.get("provenance", {}),
    )
