"""The small files beside a study's matrix: its genes, its cells and its later labels."""

from __future__ import annotations

import hashlib
import io
import json
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.storage.store import Store

CELLS, GENES = "cells.parquet", "genes.json"
FACETS = ("tissue", "disease", "origin")
LABEL_SOURCES = ("author", "model", "curator")


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of(facts: Any) -> str:
    return checksum(json.dumps(facts, sort_keys=True).encode())


def table_digest(table: pd.DataFrame) -> str:
    """The same for equal tables, whichever library version would write them."""
    rows = pd.util.hash_pandas_object(table, index=False).to_numpy()
    return digest_of([list(table.columns), checksum(rows.tobytes())])


def to_parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False, compression="zstd")


def read_cells(store: Store, folder: str, columns: list[str] | None = None) -> pd.DataFrame:
    with store.fs.open(store.url(f"{folder}/{CELLS}")) as file:
        return pd.read_parquet(file, columns=columns)


@lru_cache(maxsize=4096)
def read_genes(store: Store, folder: str) -> pd.Index:
    # Studies share most of their genes, so they share the strings too.
    return pd.Index([sys.intern(gene) for gene in store.read_json(f"{folder}/{GENES}")], dtype=object)


def read_layer(store: Store, layer: Mapping[str, str]) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(store.read_bytes(layer["key"])))


def as_categories(values: Any) -> pd.Categorical:
    """Values as trimmed text in sorted categories; blanks are missing."""
    codes, found = pd.factorize(pd.Series(values))
    texts = [str(int(value) if isinstance(value, float) and value.is_integer() else value).strip() for value in found]
    categories = pd.Index(sorted(set(texts) - {""}), dtype=object)
    return pd.Categorical.from_codes(np.append(categories.get_indexer(texts), -1)[codes], categories=categories)


def labels_in_effect(cells: pd.DataFrame, layers: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each cell's label, its source and the model's confidence: the curator's, else the author's, else the model's."""
    label = as_categories(cells["author_label"])
    source = np.where(label.isna(), -1, 0).astype(np.int8)
    confidence = np.full(len(cells), np.nan, np.float32)
    if layers:
        values = np.asarray(label, dtype=object)
        for name in (name for name in LABEL_SOURCES if name in layers):
            layer = layers[name].set_index("cell").reindex(cells["cell"])
            applies = layer["label"].notna().to_numpy() & ((source < 0) | (name == "curator"))
            values[applies] = layer["label"].to_numpy(object)[applies]
            confidence[applies] = layer["confidence"].to_numpy()[applies]
            source[applies] = LABEL_SOURCES.index(name)
        label = as_categories(values)
    label_source = pd.Categorical.from_codes(source, categories=LABEL_SOURCES)
    return pd.DataFrame({"label": label, "label_source": label_source, "label_confidence": confidence})


def count_labels(labels: pd.Series, passes_qc: pd.Series) -> dict[str, int]:
    counts = labels[passes_qc.to_numpy()].value_counts(sort=False)
    return {str(label): int(count) for label, count in counts.items() if count}
