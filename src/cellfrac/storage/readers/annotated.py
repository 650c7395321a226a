"""AnnData, as an h5ad file, a Zarr store or an object. Files are read without importing anndata, which is slow."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage import limits
from cellfrac.storage.readers.raw import Raw, Request, genes_are_rows
from cellfrac.storage.readers.sources import Container, Dense, Sparse

_SYMBOL_COLUMNS = ("feature_name", "gene_symbols", "gene_symbol", "gene_name", "gene_names", "symbol", "gene", "name")
_ID_COLUMNS = ("gene_ids", "gene_id", "ensembl_id", "ensembl", "feature_id", "accession")
_FACTS = {"tissue": "tissue", "platform": "platform", "assay": "platform", "disease": "disease", "origin": "origin"}
_FACTS |= {
    "licence": "licence",
    "license": "licence",
    "citation": "citation",
    "accession": "accession",
    "title": "title",
}
_PEEKED = 50_000


def decoded(values: Any) -> np.ndarray:
    """An array with its text as Python strings."""
    values = np.asarray(values)
    if values.dtype.kind not in "OSTU":
        return values
    flat = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in values.ravel().tolist()]
    return np.array(flat, object).reshape(values.shape)


def is_group(node: Any) -> bool:
    return not hasattr(node, "dtype")


def _column(node: Any, frame: Any, name: str) -> Any:
    if is_group(node) and "codes" in node:
        return pd.Categorical.from_codes(node["codes"][:], pd.Index(_column(node["categories"], {}, name)))
    if is_group(node):
        values, absent = decoded(node["values"][:]), node["mask"][:]
        return pd.Series(values).mask(absent).to_numpy() if absent.any() else values
    if "categories" in node.attrs:
        return pd.Categorical.from_codes(node[:], decoded(frame[f"__categories/{name}"][:]))
    return decoded(node[:])


def _frame(root: Any, path: str, place: str) -> pd.DataFrame:
    node = root[path]
    if not is_group(node):
        raise InputError(f"{place} is from anndata 0.6 or earlier. Read it with anndata and write it again.")
    index = node.attrs["_index"]
    stored = node[index]
    limits.check((stored.get("codes") or stored["values"] if is_group(stored) else stored).shape[0], "rows", place)
    columns = {name: _column(node[name], node, name) for name in decoded(node.attrs.get("column-order", []))}
    return pd.DataFrame(columns, index=pd.Index(np.asarray(_column(stored, node, index))))


def choose_matrix(peeks: Mapping[str, Callable[[], np.ndarray]], layer: str | None, place: str) -> str:
    """The matrix with counts, else one that was not scaled. `peeks` give some values of X, raw and each layer."""
    if layer is not None:
        if layer not in peeks:
            raise InputError(f"{place} has no layer {layer!r}. It has: {', '.join(peeks)}.")
        return layer
    if not peeks:
        raise InputError(f"{place} holds no expression matrix.")
    named = [name for name in peeks if re.search("count|raw|umi", name, re.IGNORECASE)]
    order = [
        name for name in ("X", *sorted(named, key=lambda name: (name != "counts", name == "raw"))) if name in peeks
    ]
    order = order or list(peeks)
    seen = {}
    for name in order:
        values = peeks[name]()
        seen[name] = values = values[np.isfinite(values) & (values != 0)]
        if len(order) == 1 or (len(values) and np.mean((values == np.rint(values)) & (values > 0)) > 0.95):
            return name
    return next((name for name in order if len(seen[name]) and np.mean(seen[name] < 0) < 0.2), order[0])


def _peek(node: Any) -> np.ndarray:
    if is_group(node):
        return np.asarray(node["data"][:_PEEKED], float)
    return np.asarray(node[: max(1, _PEEKED // max(1, node.shape[1]))], float).ravel()


def read_stored(container: Container, request: Request) -> Raw:
    root, place = container.root, container.place
    if "obs" not in root or "var" not in root:
        kind = root.attrs.get("cellfrac")
        what = f"a cellfrac {kind['kind']}, not expression data" if isinstance(kind, dict) else "not AnnData"
        raise InputError(f"{place} is {what}: it has no obs and var.")
    paths = {"X": "X", "raw": "raw/X"} | {name: f"layers/{name}" for name in (root.get("layers", ()))}
    paths = {name: path for name, path in paths.items() if _holds_matrix(root, path)}
    name = choose_matrix({name: (lambda at=at: _peek(root[at])) for name, at in paths.items()}, request.layer, place)
    obs, var = _frame(root, "obs", place), _frame(root, "raw/var" if paths[name] == "raw/X" else "var", place)
    turned = genes_are_rows(obs.index, var.index, request, otherwise=False) and not _has_gene_column(var)
    node = root[paths[name]]
    shape = tuple(node.attrs["shape"] if is_group(node) else node.shape)
    if shape != (len(obs), len(var)):
        raise InputError(f"{place} is damaged: its matrix is {shape}, with {len(obs)} obs and {len(var)} var.")
    obs, var = (var, obs) if turned else (obs, var)
    source: Sparse | Dense
    if is_group(node):
        by_gene = (node.attrs["encoding-type"] == "csc_matrix") != turned
        source = Sparse(container, paths[name], (len(obs), len(var)), by_gene=by_gene)
    else:
        source = Dense(container, paths[name], turned=turned)
    places = [root[path][:] for path in ("obsm/spatial", "obsm/X_spatial") if _holds_array(root, path)]
    raw = assemble(source, obs, var, dict(_texts(root)), name, places[0] if places and not turned else None)
    raw.values = source.values
    return raw


def _node(root: Any, path: str) -> Any:
    for part in path.split("/"):
        if not is_group(root) or part not in root:
            return None
        root = root[part]
    return root


def _holds_array(root: Any, path: str) -> bool:
    return len(getattr(_node(root, path), "shape", None) or ()) == 2


def _holds_matrix(root: Any, path: str) -> bool:
    return _holds_array(root, path) or _node(root, f"{path}/indptr") is not None


def _texts(root: Any) -> Iterator[tuple[str, Any]]:
    for name in root.get("uns", ()):
        if name.lower() in _FACTS and getattr(node := root["uns"][name], "shape", None) == ():
            yield name, decoded(node[()]).item()


def read_object(data: Any, request: Request) -> Raw:
    if data.isbacked and not data.is_view:
        raw = read_stored(Container(str(data.filename)), request)
        raw.obs = data.obs.copy()
        return raw
    data = data.to_memory() if data.isbacked else data
    matrices = {"X": data.X, "raw": None if data.raw is None else data.raw.X} | dict(data.layers)
    matrices = {name: matrix for name, matrix in matrices.items() if name and matrix is not None}

    def peek(matrix: Any) -> np.ndarray:
        return _peek(
            {"data": matrix.data}
            if hasattr(matrix, "indptr")
            else matrix.tocsr().data[None]
            if hasattr(matrix, "tocsr")
            else matrix
        )

    name = choose_matrix({name: (lambda m=m: peek(m)) for name, m in matrices.items()}, request.layer, "The AnnData")
    matrix, obs, var = (
        matrices[name],
        data.obs.copy(),
        data.raw.var if name == "raw" and "raw" not in data.layers else data.var,
    )
    coordinates = data.obsm.get("spatial", data.obsm.get("X_spatial"))
    if genes_are_rows(obs.index, var.index, request, otherwise=False) and not _has_gene_column(var):
        matrix, obs, var, coordinates = matrix.T, var.copy(), obs, None
    return assemble(in_memory(matrix), obs, var, data.uns, name, coordinates)


def in_memory(matrix: Any) -> Any:
    if not hasattr(matrix, "tocsr"):
        return np.ascontiguousarray(matrix, np.float32)
    from scipy.sparse import csr_matrix

    return csr_matrix(matrix, dtype=np.float32)


def _first_column(frame: pd.DataFrame, wanted: tuple[str, ...]) -> pd.Index | None:
    found = {str(name).lower(): name for name in frame.columns}
    name = next((found[name] for name in wanted if name in found), None)
    return None if name is None else pd.Index(np.asarray(frame[name]))


def _has_gene_column(var: pd.DataFrame) -> bool:
    return _first_column(var, _SYMBOL_COLUMNS + _ID_COLUMNS) is not None


def assemble(
    source: Any, obs: pd.DataFrame, var: pd.DataFrame, facts: Mapping[str, Any], layer: str, coordinates: Any
) -> Raw:
    """A matrix with its annotations in AnnData's conventions."""
    ids, symbols = _first_column(var, _ID_COLUMNS), _first_column(var, _SYMBOL_COLUMNS)
    has_ids = ids is not None and len(ids) > 0 and str(ids[len(ids) // 2]).startswith("ENS")
    names = ids if ids is not None and has_ids else var.index
    symbols = var.index if has_ids and symbols is None else symbols
    kinds = _first_column(var, ("feature_types", "feature_type"))
    if kinds is not None and (kinds == "Gene Expression").any():
        # Antibody tags and guides share names with genes. A blank name drops the column.
        names = names.where(kinds == "Gene Expression", "")
        symbols = None if symbols is None else symbols.where(kinds == "Gene Expression", "")
    raw = Raw(source, obs, names, symbols)
    for key, fact in _FACTS.items():
        values = obs[key].dropna().unique() if key in obs else []
        stated = next((value for name, value in facts.items() if str(name).lower() == key), None)
        if isinstance(stated, str) or len(values) == 1:
            raw.info.setdefault(fact, stated if isinstance(stated, str) else str(values[0]))
    if layer != "X":
        raw.notes.append(f"read the matrix {layer!r} rather than X")
    if coordinates is not None:
        raw.coordinates, raw.kind = np.asarray(coordinates, float)[:, :2], "spots"
    return raw


def read_loom(container: Container, request: Request) -> Raw:
    root = container.root
    paths = {"X": "matrix"} | {name: f"layers/{name}" for name in root.get("layers", ())}
    name = choose_matrix(
        {name: (lambda at=at: _peek(root[at])) for name, at in paths.items()}, request.layer, container.place
    )
    source = Dense(container, paths[name], turned=True)

    def attributes(group: str, size: int, index: tuple[str, ...]) -> pd.DataFrame:
        limits.check(size, "rows", container.place)
        frame = pd.DataFrame(
            {key: decoded(node[:]) for key, node in root[group].items() if node.shape == (size,)}, range(size)
        )
        names = _first_column(frame, index)
        return frame if names is None else frame.set_axis(names)

    obs = attributes("col_attrs", source.shape[0], ("cellid", "obs_names", "cell_names", "barcode"))
    var = attributes("row_attrs", source.shape[1], ("gene", "var_names", "gene_names"))
    raw = assemble(source, obs, var, {}, name, None)
    raw.values, raw.kind = source.values, "cells"
    return raw
