"""The input layer's entrance: every command, function, flow and endpoint reads through here."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage import files, gene_names, limits
from cellfrac.storage.dataset import BLOCK_VALUES, Dataset, Kind, Species, dense
from cellfrac.storage.readers import annotated, cell_facts, columns, delimited, many, parquet, strays, tenx
from cellfrac.storage.readers.converted import Converted, Merger
from cellfrac.storage.readers.raw import Raw, Request
from cellfrac.storage.readers.sources import Container, OnDisk
from cellfrac.storage.units import FEWEST_HOUSEKEEPING, Stated, find_units, housekeeping, parse_units

# A file that stores more values than this stays on disk.
HELD_VALUES = 2 * BLOCK_VALUES
PROBE_ROWS = 48
# A table up to this size is quickly read again in other units.
REREAD_VALUES = 2_000_000
_SPECIES: dict[str, Species] = {"human": "human", "homo sapiens": "human", "mouse": "mouse", "mus musculus": "mouse"}


def read_dataset(
    source: Any,
    *,
    kind: Kind | None = None,
    units: str | None = None,
    species: str | None = None,
    label_key: str | None = None,
    donor_key: str | None = None,
    layer: str | None = None,
    metadata: Any = None,
    gene_map: Any = None,
    name: str | None = None,
    require_labels: bool = False,
    turned: bool = False,
) -> Dataset:
    """Read a path, an s3:// URL, a list of one-sample files, a DataFrame, an AnnData or a Dataset.

    `kind` and `units` are found from the data unless given. With `kind="cells"` or a `label_key`, `obs` gains
    `label` and `donor`. With `require_labels`, cells that have no evident column of labels are an error.
    `turned` takes the genes from the other side than the names suggest.
    """
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    stated = parse_units(units)
    if kind not in (None, *get_args(Kind)):
        raise InputError(f"Unknown kind {kind!r}. Use bulk, spots or cells.")
    if isinstance(source, Dataset):
        return replace(source, units=stated.units) if stated.units else source
    if species and species.lower().replace("_", " ") not in _SPECIES:
        raise InputError(f"Unknown species {species!r}. Use human or mouse; for another, give --gene-map to either.")
    is_path = isinstance(source, str | os.PathLike)
    name = name or (_study_name(files.locate(source)) if is_path else "data")
    place = str(source) if is_path else f"the {type(source).__name__}"
    request = Request(layer, stated.units, None if gene_map is None else gene_names.read_gene_map(gene_map), turned)
    raw = _open(source, request)
    if not len(raw.obs) or not len(raw.names):
        raise InputError(f"{place} is empty: it has {len(raw.obs)} samples or cells and {len(raw.names)} genes.")
    _name_rows(raw)
    for key in (label_key, donor_key):
        strays.move_to_obs(raw, key)
    strays.drop_unmeasured(raw)
    merger, found_species = _merger(raw, request, _SPECIES.get((species or "").lower().replace("_", " ")), place)
    if metadata is not None:
        raw.obs, notes = cell_facts.with_metadata(raw.obs, metadata, place)
        raw.notes += notes
    if isinstance(on_disk := raw.source, OnDisk) and raw.values <= HELD_VALUES:
        raw.source = on_disk[0 : len(raw.obs)]
        on_disk.close()
    probe = _probe(raw, merger)
    found_kind = kind or _find_kind(raw, probe, merger.genes, found_species, label_key)
    if kind is None and require_labels and found_kind == "bulk" and cell_facts.is_not_profiles(raw.obs, probe):
        found_kind = "cells"
    if found_kind == "cells" or (label_key and kind is None and found_kind == "spots"):
        raw.obs, column = cell_facts.with_labels(
            raw.obs, label_key=label_key, donor_key=donor_key, required=require_labels, study=name, place=place
        )
        raw.notes += [f"labels are from the column {column!r}"] * (column is not None and not label_key)
        raw.obs = raw.obs if column or kind else raw.obs.drop(columns="label")
        found_kind = "cells"
    finding = find_units(
        probe,
        merger.genes,
        found_species,
        kind=found_kind,
        stated=Stated(
            stated.units or raw.units, stated.scale or ("linear" if raw.units == "tpm" and raw.from_reads else None)
        ),
        from_reads=raw.from_reads,
        place=place,
    )
    merger = replace(merger, averaged=finding.units == "array")
    rows: Any = Converted(
        raw.source, merger, finding.logarithm, whole=finding.units in ("counts", "umi") and not stated.units
    )
    if not isinstance(raw.source, OnDisk):
        rows = rows[0 : len(raw.obs)]
    hint = "" if stated.units or found_kind == "cells" else " (--units overrides)"
    note = f"{name}: {'; '.join([*raw.notes, finding.note])}{hint}."
    info = raw.info | {"normalised": finding.units not in ("counts", "umi")}
    if finding.alternatives and len(raw.obs) * len(raw.names) <= REREAD_VALUES:
        info["other_units"] = finding.alternatives
    return Dataset(
        name, rows, raw.obs, merger.genes, finding.units, found_kind, found_species, raw.coordinates, (note,), info
    )


def sample_files_of(place: str) -> list[str] | None:
    """The files of samples in a folder; None for a file, a Zarr store or 10x output."""
    is_plain_folder = files.is_folder(place) and not _is_zarr(place) and not tenx.find_matrix(place)
    return many.sample_files(place) if is_plain_folder else None


def _is_zarr(folder: str) -> bool:
    return bool({"zarr.json", ".zgroup", ".zarray"} & set(files.names_in(folder)))


def _study_name(place: str) -> str:
    """The file's name, or that of the nearest folder that Cell Ranger did not name."""
    generic = r"outs|matrix|binned_outputs|square_\d+um|(filtered|raw)_(feature_bc_matrix|gene_bc_matrices(_h5)?)|\.*"
    while re.fullmatch(generic, files.stem(place)) and files.parent(place) != place:
        place = files.parent(place)
    return files.stem(place) or "data"


def _open(source: Any, request: Request) -> Raw:
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("No file was given.")
        return many.join(source, lambda one: _open(one, request))
    if isinstance(source, pd.Series):
        source = source.to_frame("sample" if source.name is None else source.name)
    if isinstance(source, pd.DataFrame):
        return columns.read_frame(source, request, "the DataFrame")
    if hasattr(source, "obsm") and hasattr(source, "layers"):
        return annotated.read_object(source, request)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Give a path, a DataFrame with gene names or an AnnData."
        )
    place = files.locate(os.fspath(source))
    with files.explained(place):
        raw = _open_folder(place, request) if files.is_folder(place) else _open_file(place, request)
    return replace(raw, place=place)


def _open_folder(place: str, request: Request) -> Raw:
    if _is_zarr(place):
        return _open_container(Container(place, is_zarr=True), request)
    if matrix := tenx.find_matrix(place):
        return _open_file(matrix, request)
    found = many.sample_files(place)
    return _open(found if len(found) > 1 else found[0], request)


def _open_file(place: str, request: Request) -> Raw:
    form = files.format_of(place)
    if form == "hdf5":
        return _open_container(Container(place), request)
    if request.layer not in (None, "X"):
        raise InputError(f"{place} has no layers, so --layer does not apply.")
    if form == "mtx":
        return tenx.read_matrix_market(place)
    readers = {"parquet": parquet.read_parquet, "workbook": delimited.read_workbook, "text": delimited.read_text}
    return readers[form](place, request)


def _open_container(container: Container, request: Request) -> Raw:
    try:
        if "row_attrs" in container.root:
            return annotated.read_loom(container, request)
        if container.is_zarr or "obs" in container.root:
            return annotated.read_stored(container, request)
        if tenx.is_tenx(container):
            return tenx.read_hdf5(container)
        raise InputError(f"{container.place} is HDF5, but not h5ad, loom or a 10x matrix. Save it as one of those.")
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{container.place} is incomplete or damaged: {error}") from error
    finally:
        container.close()


def _name_rows(raw: Raw) -> None:
    """Make the rows' names unique text, numbering any that repeat."""
    names = pd.Index(raw.obs.index.astype(str), name=None).rename(None)
    if not names.is_unique:
        if raw.is_table and len(names) >= 5 * names.nunique():
            # CIBERSORTx's references head each cell's column with its type.
            raw.obs = raw.obs.assign(cell_type=names)
        else:
            raw.notes.append(f"numbered the repeated names, such as {names[names.duplicated()][0]!r}")
    raw.obs = raw.obs.set_axis(many.numbered(names))


def _merger(raw: Raw, request: Request, species: Species | None, place: str) -> tuple[Merger, Species]:
    limits.check(len(raw.names), "genes or transcripts", place)
    names, symbols = raw.names, raw.symbols
    if request.gene_map is not None:
        names, symbols = gene_names.apply_gene_map(names, request.gene_map, place), None
        # A map may mend only some names.
        names = names.where((names != "") | ~gene_names.resolve(raw.names, species=species).known, raw.names)
        raw.notes += [f"left out {(names == '').sum():,} names that the gene map gives no single gene"] * bool(
            (names == "").any()
        )
    resolved = gene_names.resolve(names, symbols=symbols, species=species)
    gene_names.refuse_transcripts(resolved, place)
    merger = Merger.of(resolved.names)
    if not len(merger.genes):
        raise InputError(f"{place} names no genes.")
    raw.notes += [f"genes are {resolved.species}"] * (resolved.species != "human" and species is None)
    return merger, resolved.species


def _probe(raw: Raw, merger: Merger) -> np.ndarray:
    """Some rows that are not empty, dense, with each gene's first column."""
    firsts = np.unique(merger.targets, return_index=True)[1][int((merger.targets < 0).any()) :]
    source: Any = raw.source
    if isinstance(source, OnDisk):
        step = max(1, min(10 * PROBE_ROWS, BLOCK_VALUES // 4 // len(raw.names)))
        blocks = (source[start : start + step] for start in range(0, min(len(raw.obs), 50 * step), step))
        source = next((block for block in blocks if abs(block).sum()), source[0:1])
    filled = np.flatnonzero(source.any(axis=1) if isinstance(source, np.ndarray) else np.diff(source.indptr))
    chosen = filled[np.unique(np.linspace(0, len(filled) - 1, min(len(filled), PROBE_ROWS)).astype(int))]
    return dense(source[chosen])[:, firsts]


def _find_kind(raw: Raw, probe: np.ndarray, genes: pd.Index, species: Species, label_key: str | None) -> Kind:
    if raw.kind:
        return raw.kind
    labels = cell_facts.evident_labels(raw.obs)
    if (label_key and (raw.obs.shape[1] or not raw.is_table)) or (labels and raw.obs[labels].nunique() < len(raw.obs)):
        return "cells"
    if "n_nuclei" in raw.obs:
        return "spots"
    if not len(probe) or len(raw.obs) < (100 if raw.is_table else 20):
        return "bulk"
    # A bulk sample shows nearly every housekeeping gene, and a single cell does not.
    kept, _ = housekeeping(genes, species)
    if len(kept) >= FEWEST_HOUSEKEEPING:
        return "cells" if np.median((probe[:, kept] != 0).mean(1)) < 0.6 else "bulk"
    return "cells" if not raw.is_table and np.median((probe != 0).mean(1)) < 0.3 else "bulk"
