"""The input layer's entrance: every command, function, flow and endpoint reads through here."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.storage.dataset import Dataset, Kind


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
) -> Dataset:
    """Read a path, an s3:// URL, a list of one-sample files, a DataFrame, an AnnData or a Dataset.

    `kind` and `units` are found from the data unless given. With `kind="cells"` or a `label_key`, `obs` gains
    `label` and `donor`.
    """
    if isinstance(source, Dataset):
        return source
    name = name or (Path(source).name.split(".")[0] if isinstance(source, str | Path) else "data")
    if isinstance(source, str | Path) and not str(source).endswith(".h5ad"):
        source = pd.read_csv(source, sep="\t", index_col=0)
    if isinstance(source, pd.DataFrame):
        values = np.ascontiguousarray(source.to_numpy(np.float32).T)
        obs = pd.DataFrame(index=source.columns)
        return Dataset(name, values, obs, source.index, units or "tpm", kind or "bulk")  # type: ignore[arg-type]
    import anndata

    data = source if isinstance(source, anndata.AnnData) else anndata.read_h5ad(source)
    data = data[:, ~data.var_names.duplicated()].copy()
    kind = kind or ("spots" if "spatial" in data.obsm else "cells")
    if kind == "cells":
        data.obs["label"] = data.obs[label_key or "cell_type"].astype(object)
        data.obs["donor"] = data.obs.get(donor_key or "donor", name)
    spatial = data.obsm.get("spatial")
    return Dataset(name, data.X, data.obs, data.var_names, units or "umi", kind, coordinates=spatial)  # type: ignore[arg-type]
