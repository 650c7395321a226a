"""A study on its way into the store. It is read once and sorted by label on disk, so memory does not limit its size."""

from __future__ import annotations

import json
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.progress import track
from cellfrac.storage.artefacts import stamp
from cellfrac.storage.corpus import tables
from cellfrac.storage.corpus.catalog import Record
from cellfrac.storage.corpus.matrix import TILE, cell_checksums, gene_dtype, write_matrix
from cellfrac.storage.dataset import Dataset, Matrix
from cellfrac.storage.readers.many import numbered
from cellfrac.storage.store import Store

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

KIND, FORMAT_VERSION = "study", 1
STUDIES = "corpus/studies"
ENTRIES_IN_A_WRITE = 48 * TILE
RESERVED = ("cell", "author_label", "label_source", "label_confidence", "checksum", "study")


def study_name(text: str) -> str:
    """A name that is safe in the store, as close to `text` as it can be."""
    return re.sub(r"[^A-Za-z0-9._-]+", "_", text).strip("._-")[:128] or "study"


def new_key(name: str, suffix: str = "") -> str:
    """A place that no other writer uses."""
    return f"{STUDIES}/{name}/{uuid.uuid4().hex}{suffix}"


class Draft:
    """Go through `blocks()`, then `describe` the cells, then hand the draft to `Corpus.add`."""

    record: Record

    def __init__(self, store: Store, dataset: Dataset) -> None:
        self.store, self.dataset = store, dataset
        self.labels = tables.as_categories(dataset.obs["label"])
        self._ranks = np.where(self.labels.codes < 0, len(self.labels.categories), self.labels.codes.astype(np.int32))
        self._entry = np.dtype([("gene", gene_dtype(len(dataset.genes))), ("value", np.float32)])
        self._lengths = np.zeros(len(dataset), np.int64)
        self._offsets = np.zeros(len(dataset), np.int64)
        self._checksums = np.zeros(len(dataset), np.uint32)

    def __enter__(self) -> Self:
        # Beside the store, since the system's temporary folder is often small or held in memory.
        folder = self.store.root if self.store.is_local else None
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
        self._spool = tempfile.TemporaryFile(dir=folder, prefix=".partial-")
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def blocks(self) -> Iterator[csr_matrix]:
        """The study's cells in their own order, with no stored zeros. Each block is spooled in label order."""
        written = 0
        count = -(-len(self.dataset) // self.dataset.block_rows)
        for rows, values in track(self.dataset.blocks(), f"Reading {self.dataset.name}", count):
            block = self._canonical(values, rows.start)
            order = np.argsort(self._ranks[rows], kind="stable")
            by_label = block[order]
            entries = np.empty(block.nnz, self._entry)
            entries["gene"], entries["value"] = by_label.indices, by_label.data
            self._spool.write(entries.view(np.uint8).data)
            self._lengths[rows] = np.diff(block.indptr)
            self._offsets[rows.start + order] = by_label.indptr[:-1].astype(np.int64) + written
            self._checksums[rows] = cell_checksums(block)
            written += block.nnz
            yield block

    def describe(
        self, columns: Mapping[str, Any], *, info: dict[str, str], qc: dict[str, Any], source: dict[str, Any]
    ) -> None:
        """`columns` hold the facets and the QC figures and verdicts, in the study's own order."""
        dataset = self.dataset
        self._order = np.argsort(self._ranks, kind="stable")
        cells = self._cell_table(columns).iloc[self._order].reset_index(drop=True)
        self._files = {tables.CELLS: tables.to_parquet(cells), tables.GENES: json.dumps(list(dataset.genes)).encode()}
        self.cells = cells[["cell", "author_label", "passes_qc"]]
        fingerprint = tables.digest_of([list(dataset.genes), tables.checksum(np.sort(self._checksums).tobytes())])
        self.record = Record(
            name=dataset.name,
            folder=new_key(dataset.name),
            digest=tables.digest_of([fingerprint, tables.table_digest(cells), dataset.units, dataset.species]),
            fingerprint=fingerprint,
            checksums={name: tables.checksum(data) for name, data in self._files.items()},
            cells=len(cells),
            passing=int(cells["passes_qc"].sum()),
            genes=len(dataset.genes),
            units=dataset.units,
            species=dataset.species,
            labels=tables.count_labels(cells["author_label"], cells["passes_qc"]),
            facets={facet: list(cells[facet].cat.categories) for facet in tables.FACETS},
            info=info,
            qc=qc,
            notes=list(dataset.notes),
            provenance={**stamp(KIND, FORMAT_VERSION), **source},
        )

    def write(self) -> None:
        """Write the study's folder. Nothing reads it until the catalog names it."""
        folder = self.record.folder
        for name, data in self._files.items():
            self.store.write_bytes(f"{folder}/{name}", data)
        entries = int(self._lengths.sum())
        chunks = track(self._chunks(), f"Storing {self.dataset.name}", -(-entries // ENTRIES_IN_A_WRITE))
        write_matrix(self.store.url(f"{folder}/matrix"), entries, len(self.dataset.genes), chunks)

    def _canonical(self, values: Matrix, first_row: int) -> csr_matrix:
        from scipy.sparse import csr_matrix

        block = csr_matrix(values, dtype=np.float32)
        if not (block.has_canonical_format and block.data.all()):
            block = block.copy()
            block.sum_duplicates()
            block.eliminate_zeros()
        if block.nnz and not 0 <= block.data.min() <= block.data.max() < np.inf:
            place = np.flatnonzero(~np.isfinite(block.data) | (block.data < 0))[0]
            cell = self.dataset.obs.index[first_row + np.searchsorted(block.indptr, place, side="right") - 1]
            raise InputError(
                f"{self.dataset.name}: cell {cell} has the value {block.data[place]} for "
                f"{self.dataset.genes[block.indices[place]]}. The corpus takes counts or linear expression."
            )
        return block

    def _cell_table(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        obs = self.dataset.obs
        ours = {
            "cell": numbered(obs.index.astype(str)).to_numpy(object),
            "author_label": self.labels,
            "donor": tables.as_categories(obs["donor"]),
            **columns,
            "checksum": self._checksums,
        }
        theirs = {}
        for name, values in obs.items():
            if name not in ("label", "donor", *tables.FACETS):
                is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
                kept_as = f"original_{name}" if name in ours or name in RESERVED else str(name)
                theirs[kept_as] = values.to_numpy() if is_plain else tables.as_categories(values)
        return pd.DataFrame(ours | theirs)

    def _chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        offsets, lengths = self._offsets[self._order], self._lengths[self._order]
        firsts = np.r_[0, np.flatnonzero(offsets[1:] != (offsets + lengths)[:-1]) + 1]
        buffer, filled = np.empty(ENTRIES_IN_A_WRITE, self._entry), 0
        for offset, left in zip(offsets[firsts].tolist(), np.add.reduceat(lengths, firsts).tolist(), strict=True):
            self._spool.seek(offset * self._entry.itemsize)
            while left:
                size = min(left, len(buffer) - filled)
                self._spool.readinto(buffer[filled : filled + size].view(np.uint8).data)
                filled, left = filled + size, left - size
                if filled == len(buffer):
                    yield buffer["gene"].copy(), buffer["value"].copy()
                    filled = 0
        if filled:
            yield buffer["gene"][:filled].copy(), buffer["value"][:filled].copy()
