"""Matrices on disk, read some rows at a time. Each pickles without its open file."""

from __future__ import annotations

import io
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from cellfrac.errors import InputError
from cellfrac.storage import files, limits
from cellfrac.storage.dataset import BLOCK_VALUES, Matrix, stack

# Where a layout makes any read cost as much as a long one, this many values are read and kept for the next.
BAND_VALUES = 64_000_000


@dataclass
class Container:
    """An HDF5 file or a Zarr group, opened when first needed."""

    place: str
    is_zarr: bool = False
    _root: Any = field(default=None, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Container, (self.place, self.is_zarr)

    def __getitem__(self, path: str) -> Any:
        return self.root[path]

    @property
    def root(self) -> Any:
        if self._root is None:
            self._root = self._open()
        return self._root

    def close(self) -> None:
        if self._root is not None and not self.is_zarr:
            self._root.close()
        self._root = None

    def _open(self) -> Any:
        if self.is_zarr:
            import zarr

            try:
                return zarr.open_group(self.place, mode="r")
            except (ValueError, TypeError) as error:
                raise InputError(f"{self.place} is not an AnnData Zarr store: {error}") from error
        import h5py

        with files.open_bytes(self.place) as content:
            # HDF5 needs to seek, which a compressed stream cannot do at any speed.
            unpacked = files.read_all(content, self.place) if files.is_compressed(self.place) else None
        source = files.open_raw(self.place) if files.is_remote(self.place) else self.place
        file = h5py.File(source if unpacked is None else io.BytesIO(unpacked))

        def points_outside(name: str, link: Any) -> str | None:
            node = file[name] if isinstance(link, h5py.HardLink) else None
            is_elsewhere = isinstance(node, h5py.Dataset) and (node.external or node.is_virtual)
            return name if is_elsewhere or isinstance(link, h5py.ExternalLink) else None

        # HDF5 can point into other files, which would let an upload read the server's.
        if name := file.visititems_links(points_outside):
            raise InputError(f"{self.place} keeps {name!r} in another file. Save it as one self-contained file.")
        return file


class OnDisk(ABC):
    """Rows of a matrix of this `shape`, read in bands that `edges` divide, or exactly as asked if there are none."""

    def __init__(self, place: str, shape: tuple[int, int], edges: np.ndarray | None = None) -> None:
        self.place, self.shape, self.edges = place, shape, edges
        self._band: tuple[int, Matrix] | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: None if name.startswith("_") else value for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @abstractmethod
    def read(self, start: int, stop: int) -> Matrix: ...

    def close(self) -> None:
        self._band = None

    def __getitem__(self, rows: slice, /) -> Matrix:
        start, stop, _ = rows.indices(self.shape[0])
        with self._lock, files.explained(self.place):
            if self.edges is None or stop <= start:
                return self.read(start, max(start, stop))
            first, last = np.searchsorted(self.edges, [start, stop - 1], side="right") - 1
            parts = [self._from_band(self.edges, band, start, stop) for band in range(first, last + 1)]
        # A copy either way, so that no caller can change the band that is kept.
        return stack(parts)

    def _from_band(self, edges: np.ndarray, band: int, start: int, stop: int) -> Matrix:
        low, high = int(edges[band]), int(edges[band + 1])
        if start <= low and high <= stop and (self._band is None or self._band[0] != band):
            return self.read(low, high)
        if self._band is None or self._band[0] != band:
            self._band = None
            self._band = (band, self.read(low, high))
        return self._band[1][max(start - low, 0) : stop - low]


def even_edges(rows: int, size: int, start: int = 0) -> np.ndarray:
    return np.append(np.arange(start, start + rows, max(1, size)), start + rows)


class Stored(OnDisk):
    def __init__(self, container: Container, path: str, shape: tuple[int, int], edges: np.ndarray | None) -> None:
        super().__init__(container.place, shape, edges)
        self.container, self.path = container, path

    def close(self) -> None:
        super().close()
        self.container.close()


class Dense(Stored):
    """A 2-D array, `turned` if its rows are genes."""

    def __init__(self, container: Container, path: str, *, turned: bool = False) -> None:
        array = container[path]
        rows, genes = array.shape[::-1] if turned else array.shape
        chunk = array.chunks[int(turned)] if array.chunks else 0
        size = min(chunk * max(1, BLOCK_VALUES // max(1, chunk * genes)), BAND_VALUES // max(1, genes))
        super().__init__(container, path, (rows, genes), even_edges(rows, size) if chunk > 64 else None)
        self.turned, self.values = turned, rows * genes

    def read(self, start: int, stop: int) -> np.ndarray:
        array = self.container[self.path]
        if array.dtype == np.float32 and not self.turned:
            return array[start:stop]
        block = np.empty((stop - start, self.shape[1]), np.float32)
        # In strips, so that wide number types are never held whole.
        chunk = array.chunks[int(not self.turned)] if array.chunks else self.shape[1]
        width = max(1, chunk) * max(1, BLOCK_VALUES // max(1, chunk * (stop - start)))
        for left in range(0, self.shape[1] if stop > start else 0, width):
            genes = slice(left, left + width)
            block[:, genes] = array[genes, start:stop].T if self.turned else array[start:stop, genes]
        return block


class Sparse(Stored):
    """A group of data, indices and indptr, whose pointers run over rows or, if `by_gene`, over genes."""

    def __init__(self, container: Container, path: str, shape: tuple[int, int], *, by_gene: bool) -> None:
        self.by_gene, self.values = by_gene, container[f"{path}/data"].shape[0]
        size = int(shape[0] * BAND_VALUES / 2 / max(1, self.values))
        super().__init__(container, path, shape, even_edges(shape[0], size) if by_gene else None)
        if container[f"{path}/indptr"].shape[0] != shape[int(by_gene)] + 1:
            raise InputError(f"{container.place} is damaged: its sparse matrix does not have its stated shape.")

    def _lines(self, start: int, stop: int) -> Any:
        """Consecutive rows, or genes if `by_gene`, as CSR."""
        from scipy.sparse import csr_matrix

        group = self.container[self.path]
        pointers = np.asarray(group["indptr"][start : stop + 1], np.int64)
        span = slice(int(pointers[0]), int(pointers[-1]))
        limits.check(span.stop - span.start, "values held in memory", self.place)
        parts = (np.asarray(group["data"][span], np.float32), group["indices"][span], pointers - pointers[0])
        try:
            lines = csr_matrix(parts, shape=(stop - start, self.shape[int(not self.by_gene)]))
            lines.check_format()
        except ValueError as error:
            raise InputError(f"{self.place} is damaged: in its sparse matrix, {error}.") from error
        return lines

    def read(self, start: int, stop: int) -> Matrix:
        if not self.by_gene:
            return self._lines(start, stop)
        from scipy.sparse import vstack

        genes = even_edges(self.shape[1], int(self.shape[1] * BLOCK_VALUES / 2 / max(1, self.values)))
        strips = [self._lines(int(left), int(right))[:, start:stop] for left, right in pairwise(genes)]
        return vstack(strips, format="csr").T.tocsr()
