"""Labels into an AnnData: an object, a copy of the user's file, or a new file."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage import files
from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file
from cellfrac.storage.readers.sources import Container
from cellfrac.storage.tables import write_table

if TYPE_CHECKING:
    from anndata import AnnData

    from cellfrac.deconv.annotation import Annotation

FORMAT_VERSION = 1
EMBEDDINGS = ("X_umap", "X_tsne")


def check_output(path: str | Path, key: str = "cellfrac") -> None:
    check_output_file(path, (".h5ad", *TABLE_SUFFIXES))
    if not key or "/" in key:
        raise InputError(f"{key!r} cannot start the name of a column in an h5ad file.")


def _parts(annotation: Annotation, key: str, names: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """What goes in obs, obsm and uns, for rows of these names."""
    facts = {"cellfrac": stamp("annotation", FORMAT_VERSION), "notes": annotation.notes} | annotation.provenance
    # HDF5 reads a slash in a column's name as a folder.
    probabilities = annotation.probabilities.rename(columns=lambda name: name.replace("/", "|"))
    columns = annotation.cells[["label", "confidence", "reason"]].add_prefix(f"{key}_")
    return columns.set_axis(names), probabilities.set_axis(names), json.dumps(facts)


def _same_rows(ours: pd.Index, theirs: pd.Index) -> bool:
    """Reading numbers the names that repeat, so those are not compared."""
    return len(ours) == len(theirs) and bool(((ours == theirs) | theirs.duplicated(keep=False)).all())


def add_to_anndata(annotation: Annotation, adata: AnnData, key: str) -> None:
    if not _same_rows(annotation.cells.index, adata.obs_names):
        if not adata.obs_names.is_unique or not adata.obs_names.isin(annotation.cells.index).all():
            raise InputError("The AnnData has cells that were not annotated.")
        annotation = annotation.of_cells(adata.obs_names)
    columns, probabilities, facts = _parts(annotation, key, adata.obs_names)
    for name, column in columns.items():
        adata.obs[name] = column.array
    adata.obsm[f"{key}_probabilities"], adata.uns[f"{key}_annotation"] = probabilities, facts


def _stored(source: Any) -> Container | None:
    """The source, if it is an AnnData on disk."""
    if not isinstance(source, str | os.PathLike):
        return None
    place = files.locate(os.fspath(source))
    if files.is_folder(place):
        return Container(place, is_zarr=True) if "obs" in files.names_in(place) else None
    container = Container(place) if files.format_of(place) == "hdf5" else None
    return container if container and "obs" in container.root else None


def own_embedding(source: Any, cells: int) -> np.ndarray | None:
    """The UMAP or t-SNE that came with the cells."""
    stored = _stored(source)
    tables = stored.root.get("obsm", {}) if stored else getattr(source, "obsm", {})
    found = (tables[name] for name in EMBEDDINGS if name in tables and hasattr(tables[name], "shape"))
    return next((np.asarray(table[:])[:, :2] for table in found if table.shape[0] == cells), None)


def write_annotation(annotation: Annotation, source: Any, cells: Dataset, path: str | Path, key: str) -> None:
    """A table of the labels, or an h5ad with them and all that `source` holds. The source is only read."""
    if Path(path).suffix.lower() != ".h5ad":
        table = pd.concat([annotation.cells, annotation.probabilities.add_prefix("p_")], axis=1)
        write_table(table.rename_axis("cell"), path)
        return
    import anndata
    import h5py
    from anndata.io import write_elem

    with atomic_path(path) as draft, anndata.settings.override(allow_write_nullable_strings=True):
        if not _copied(source, cells, draft):
            _write_cells(cells, draft)
        with h5py.File(draft, "r+") as file:
            columns, probabilities, facts = _parts(annotation, key, _row_names(file))
            for name, column in columns.items():
                write_elem(file["obs"], name, column.array if column.dtype == "category" else column.to_numpy())
            order = dict.fromkeys([*file["obs"].attrs["column-order"], *columns])
            file["obs"].attrs["column-order"] = list(order)
            for group in ("obsm", "uns"):
                if group not in file:
                    write_elem(file, group, {})
            write_elem(file["obsm"], f"{key}_probabilities", probabilities)
            write_elem(file["uns"], f"{key}_annotation", facts)


def _row_names(root: Any) -> pd.Index:
    from anndata.io import read_elem

    index = root["obs"].attrs["_index"]
    return pd.Index(read_elem(root["obs"][index]), name=None if index == "_index" else index).astype(str)


def _copied(source: Any, cells: Dataset, draft: Path) -> bool:
    """Copy the source to `draft`, if it is an AnnData whose rows are the cells."""
    import anndata

    if isinstance(source, anndata.AnnData) and _same_rows(cells.obs.index, source.obs_names):
        source.to_memory().write_h5ad(draft)  # a new object on the same arrays, since writing changes text columns
        return True
    stored = _stored(source)
    if stored is None or not _same_rows(cells.obs.index, _row_names(stored.root)):
        return False
    if stored.is_zarr:
        anndata.read_zarr(stored.root).write_h5ad(draft)
    else:
        with files.open_bytes(stored.place) as content, draft.open("wb") as copy:
            shutil.copyfileobj(content, copy)
    return True


def _write_cells(cells: Dataset, draft: Path) -> None:
    """The cells as they were read, a block at a time."""
    import anndata
    import h5py
    from anndata.io import sparse_dataset, write_elem
    from scipy.sparse import csr_matrix

    obs = cells.obs.dropna(axis=1, how="all")
    obs = obs.assign(
        **{name: obs[name].map(str, na_action="ignore").astype("category") for name in obs.select_dtypes(object)}
    )
    obsm = {} if cells.coordinates is None else {"spatial": cells.coordinates}
    anndata.AnnData(obs=obs, var=pd.DataFrame(index=cells.genes), obsm=obsm).write_h5ad(draft)
    with h5py.File(draft, "r+") as file:
        empty = csr_matrix((0, len(cells.genes)), dtype=np.float32)
        write_elem(file, "X", empty, dataset_kwargs={"indptr_dtype": "int64", "chunks": (1 << 16,)})
        for _, block in cells.blocks():
            sparse_dataset(file["X"]).append(csr_matrix(block))
