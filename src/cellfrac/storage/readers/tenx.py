"""Output of Cell Ranger and Space Ranger: Matrix Market folders, HDF5 matrices, and slides' positions."""

from __future__ import annotations

import io
import json
import re

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage import files, limits
from cellfrac.storage.readers.annotated import assemble, decoded, in_memory, is_group
from cellfrac.storage.readers.raw import Raw
from cellfrac.storage.readers.sources import Container, Sparse
from cellfrac.storage.text_fields import split_rows

# Visium HD comes at several bin sizes; 10x recommends 8 micrometres for analysis.
_INNER_FOLDERS = ("outs", "binned_outputs", "square_008um", "square_016um", "square_002um")
_MATRIX = re.compile(r"(feature_bc_matrix|gene_bc_matrices(_h5)?)(\.h5)?$|\.mtx(\.gz)?$")
_POSITIONS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


def find_matrix(folder: str) -> str | None:
    """The matrix file that a folder of 10x output stands for: filtered before raw, HDF5 before Matrix Market."""
    names = files.names_in(folder)
    found = [name for name in names if _MATRIX.search(name) and not name.startswith(".")]
    found = [name for name in found if "raw_" not in name] or found
    found = [name for name in found if name.endswith(".h5")] or found
    found = [name for name in found if re.match(r"matrix\.mtx", name)] or found
    if len({name.removesuffix(".gz") for name in found}) > 1:
        raise InputError(f"{folder} holds {len(found)} matrices ({found[0]}, {found[1]}, ...). Name the one to read.")
    only_genome = names if len(names) == 1 and "gene_bc_matrices" in files.base_name(folder) else []
    inner = next((name for name in (*_INNER_FOLDERS[:2], *found, *_INNER_FOLDERS, *only_genome) if name in names), None)
    if inner is None:
        return None
    return find_matrix(f"{folder}/{inner}") if files.is_folder(f"{folder}/{inner}") else f"{folder}/{inner}"


def is_tenx(container: Container) -> bool:
    return any(is_group(node) and "barcodes" in node for node in container.root.values())


def read_hdf5(container: Container) -> Raw:
    genomes = [name for name, node in container.root.items() if is_group(node) and "barcodes" in node]
    if len(genomes) > 1:
        raise InputError(f"{container.place} holds several genomes ({', '.join(genomes)}). Save one as h5ad.")
    group = container[genomes[0]]
    if "indptr" not in group:
        raise InputError(f"{container.place} holds no count matrix. Give filtered_feature_bc_matrix.h5.")
    limits.check(group["barcodes"].shape[0], "rows", container.place)
    paths = {"gene_ids": "features/id", "gene_symbols": "features/name", "feature_types": "features/feature_type"}
    paths = paths if "features" in group else {"gene_ids": "genes", "gene_symbols": "gene_names"}
    var = pd.DataFrame({name: decoded(group[path][:]) for name, path in paths.items()})
    barcodes = decoded(group["barcodes"][:])
    source = Sparse(container, genomes[0], (len(barcodes), len(var)), by_gene=False)
    raw = _counted(source, barcodes, var, container.place)
    raw.values = source.values
    if chemistry := container.root.attrs.get("chemistry_description"):
        raw.info["platform"] = f"10x {decoded(chemistry).ravel()[0]}"
    return raw


def read_matrix_market(place: str) -> Raw:
    from scipy.io import mmread

    with files.open_bytes(place) as file:
        lines = iter(lambda: file.readline(2**16), b"")
        sizes = next((line for line in lines if line.strip() and not line.startswith(b"%")), b"").split()
    if len(sizes) != 3 or not all(size.isdigit() for size in sizes):
        raise InputError(f"{place} is not a sparse Matrix Market file: it lacks the line of rows, columns and entries.")
    limits.check(max(int(sizes[0]), int(sizes[1])), "rows", place)
    limits.check(int(sizes[2]), "values held in memory", place)
    shape = int(sizes[0]), int(sizes[1])
    features, barcodes = _listing(place, "features|genes?"), _listing(place, "barcodes?|cells")
    # Authors' own lists may have a header.
    for listing in (features, barcodes):
        if len(listing) not in shape and len(listing) - 1 in shape:
            del listing[0]
    if sorted(shape) != sorted((len(features), len(barcodes))):
        raise InputError(
            f"{place} is {shape[0]:,} by {shape[1]:,}, but the lists beside it have {len(features):,} genes and "
            f"{len(barcodes):,} barcodes."
        )
    with files.open_bytes(place) as file:
        try:
            matrix = mmread(file)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{place} is cut short or damaged: {error}") from error
    var = pd.DataFrame(features).iloc[:, :3]
    var.columns = ["gene_ids", "gene_symbols", "feature_types"][: var.shape[1]]
    matrix = in_memory(matrix.T if shape[0] == len(features) else matrix)
    return _counted(matrix, np.array([row[0] for row in barcodes], object), var, place)


def _listing(matrix: str, words: str) -> list[list[str]]:
    """The list that goes with a matrix. GEO puts one prefix before all three files' names."""
    folder, prefix = files.parent(matrix), re.sub(r"(matrix|counts?)?\.mtx$", "", files.plain_name(matrix))
    names = [name for name in files.names_in(folder) if re.search(rf"({words})\.(tsv|txt|csv)(\.gz)?$", name)]
    names = [name for name in names if re.fullmatch(rf"{re.escape(prefix)}({words})\..*", name)] or names
    if len({name.removesuffix(".gz") for name in names}) != 1:
        raise InputError(
            f"{matrix} needs one {words.split('|')[0].removesuffix('?')}.tsv beside it; found {len(names)}."
        )
    with files.open_bytes(place := f"{folder}/{names[0]}") as file:
        text = files.read_all(file, place).decode("utf-8-sig")
    return [row for row in split_rows(text, "," if ".csv" in names[0] else "\t") if any(row)]


def _counted(source: object, barcodes: np.ndarray, var: pd.DataFrame, place: str) -> Raw:
    raw = assemble(
        source, pd.DataFrame(index=barcodes), var.set_axis(pd.Index(var["gene_ids"].to_numpy())), {}, "X", None
    )
    raw.kind = "cells"
    folder = files.parent(place)
    folder = files.parent(folder) if "feature_bc_matrix" in files.base_name(folder) else folder
    prefix = re.sub(r"((filtered|raw)_feature_bc_)?matrix\.(h5|mtx)$", "", files.plain_name(place))
    if "spatial" in files.names_in(folder):
        _add_slide(raw, f"{folder}/spatial", "")
    elif prefix:
        _add_slide(raw, folder, prefix)
    return raw


def _add_slide(raw: Raw, folder: str, prefix: str) -> None:
    names = files.names_in(folder)

    def beside(start: str) -> str | None:
        return next((f"{folder}/{name}" for name in names if name.startswith(prefix + start)), None)

    place = beside("tissue_positions")
    if place is None:
        return
    is_parquet = files.format_of(place) == "parquet"
    with files.open_bytes(place) as file:
        content = io.BytesIO(files.read_all(file, place))
    try:
        header = 0 if content.getvalue().lstrip(b'"').startswith(b"barcode") else None
        positions = pd.read_parquet(content) if is_parquet else pd.read_csv(content, header=header, names=_POSITIONS)
        positions = positions.set_index("barcode")[_POSITIONS[1:]].reindex(raw.obs.index).astype(float)
    except (KeyError, ValueError) as error:
        raise InputError(f"{place} is not Space Ranger's table of positions: {error}") from error
    if (absent := positions["array_row"].isna()).any():
        raise InputError(f"{place} lacks {absent.sum():,} of the matrix's spots, such as {absent.idxmax()}.")
    raw.obs = positions[_POSITIONS[1:4]].astype(np.int32)
    raw.coordinates, raw.kind = positions[["pxl_col_in_fullres", "pxl_row_in_fullres"]].to_numpy(), "spots"
    raw.info["platform"] = "10x Visium HD" if is_parquet else "10x Visium"
    if scales := beside("scalefactors_json"):
        with files.open_bytes(scales) as file:
            try:
                factors = json.loads(files.read_all(file, scales))
            except json.JSONDecodeError as error:
                raise InputError(f"{scales} is not JSON: {error}") from error
        for size in ("hires", "lowres"):
            if (image := beside(f"tissue_{size}_image")) and f"tissue_{size}_scalef" in factors:
                raw.info |= {"image": image, "image_scale": factors[f"tissue_{size}_scalef"]}
