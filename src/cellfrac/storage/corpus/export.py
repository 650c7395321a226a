"""Cells of several studies as one AnnData file, written a block at a time."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.progress import track
from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.corpus.tables import as_categories
from cellfrac.storage.dataset import Dataset

KIND, FORMAT_VERSION = "corpus export", 1


def write_h5ad(studies: Sequence[Dataset], path: Path, *, genes: str, facts: dict[str, str]) -> tuple[int, int]:
    """Returns the numbers of cells and genes. With all genes, `varm["measured"]` says which studies have each."""
    import h5py
    from anndata.io import write_elem
    from scipy.sparse import csr_matrix

    if len({study.species for study in studies}) > 1:
        raise InputError("These cells are of human and mouse, whose genes differ; choose one with --species.")
    listed = pd.Index(np.concatenate([study.genes for study in studies]), dtype=object).unique()
    measured = pd.DataFrame({study.name: listed.isin(study.genes) for study in studies}, index=listed)
    if genes == "shared":
        measured = measured[measured.all(axis="columns")]
    if measured.empty:
        raise InputError("These studies share no gene; use --genes all.")
    obs = _cell_table(studies)
    with atomic_path(path) as draft, h5py.File(draft, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        write_elem(file, "obs", obs)
        write_elem(file, "var", measured[[]])
        write_elem(file, "varm", {"measured": measured})
        write_elem(file, "uns", {"cellfrac": stamp(KIND, FORMAT_VERSION) | facts, "species": studies[0].species})
        matrix = file.create_group("X")
        matrix.attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (len(obs), len(measured))}
        )
        parts = {
            name: matrix.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(2**18,), compression="lzf")
            for name, dtype in (("data", np.float32), ("indices", np.int32))
        }
        lengths = [np.zeros(1, np.int64)]
        for study in track(studies, "Exporting"):
            places = measured.index.get_indexer(study.genes)
            kept = np.flatnonzero(places >= 0)
            for _, values in study.blocks():
                block = csr_matrix(values)[:, kept]
                block = csr_matrix(
                    (block.data, places[kept][block.indices], block.indptr), (block.shape[0], len(measured))
                )
                block.sort_indices()
                for name, part in parts.items():
                    part.resize((len(part) + block.nnz,))
                    part[len(part) - block.nnz :] = getattr(block, name)
                lengths.append(np.diff(block.indptr))
        matrix["indptr"] = np.cumsum(np.concatenate(lengths))
    return len(obs), len(measured)


def _cell_table(studies: Sequence[Dataset]) -> pd.DataFrame:
    """One column may be numbers in one study, text in another and absent from a third. Any mixture becomes text."""
    frames = [study.obs.assign(study=study.name, units=study.units) for study in studies]
    if len(studies) > 1:
        frames = [frame.set_axis(f"{study.name}_" + frame.index) for frame, study in zip(frames, studies, strict=True)]
    obs = pd.concat([frame.dropna(axis="columns", how="all") for frame in frames]).drop(columns="passes_qc")
    columns = {
        str(name).replace("/", "_"): values.to_numpy() if values.dtype.kind in "biuf" else as_categories(values)
        for name, values in obs.items()
    }
    return pd.DataFrame(columns, index=pd.Index(obs.index, dtype=object))
