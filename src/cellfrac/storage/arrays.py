"""Named arrays in one .npz file of a store, never pickled."""

from __future__ import annotations

import io
from collections.abc import Mapping
from zipfile import BadZipFile

import numpy as np

from cellfrac.errors import InputError
from cellfrac.storage.store import Store


def write_arrays(store: Store, key: str, arrays: Mapping[str, np.ndarray], *, compress: bool = False) -> None:
    buffer = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(buffer, allow_pickle=False, **arrays)
    store.write_bytes(key, buffer.getvalue())


def read_arrays(store: Store, key: str) -> dict[str, np.ndarray]:
    try:
        with store.fs.open(store.url(key)) as file, np.load(file, allow_pickle=False) as arrays:
            return dict(arrays)
    except (BadZipFile, EOFError, ValueError) as error:
        raise InputError(f"{store.url(key)} is damaged: {error}") from error
