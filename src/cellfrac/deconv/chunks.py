"""A cohort solved in chunks on Dask. Each finished chunk is kept, so that a stopped run resumes."""

from __future__ import annotations

import copy
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from cellfrac.compute.tasks import as_finished, share
from cellfrac.deconv import runner
from cellfrac.deconv.contract import Estimate, Solver
from cellfrac.progress import track
from cellfrac.storage import files
from cellfrac.storage.checkpoints import Checkpoints
from cellfrac.storage.dataset import Dataset, RowSource
from cellfrac.storage.readers.converted import Converted
from cellfrac.storage.readers.parquet import SamplesAsRows
from cellfrac.storage.readers.sources import OnDisk

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

FEWEST_CHUNKS = 16
SMALLEST_CHUNK = 32
LARGEST_CHUNK = 1024
_NUMBERS = [part.name for part in fields(Estimate) if part.name not in ("reasons", "figures")]


@dataclass
class _Work:
    """What every chunk needs. `source` is set where workers read their own rows."""

    solver: Solver
    genes: pd.Index
    block_rows: int
    source: Converted | None
    _open: dict[int, tuple[Any, threading.Lock]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}

    def read(self, source: Converted, rows: slice) -> RowSource:
        # An open file serves one reader at a time, so each thread opens its own. Threads take turns at a wide
        # Parquet file, whose footer alone can fill hundreds of megabytes.
        reader = 0 if isinstance(source.source, SamplesAsRows) else threading.get_ident()
        file, turn = self._open.setdefault(reader, (copy.deepcopy(source.source), threading.Lock()))
        # Slicing and conversion both copy, so they wait for the blocks, which are far smaller than a band.
        with turn, files.explained(file.place):
            return replace(source, source=file.read(rows.start, rows.stop))


def _file_of(mixtures: Dataset) -> OnDisk | None:
    source = mixtures.source.source if isinstance(mixtures.source, Converted) else None
    return source if isinstance(source, OnDisk) else None


def chunk_edges(mixtures: Dataset, size: int | None) -> list[int]:
    """Chunks follow the file's own bands where it has any, since part of a band costs as much to read as all."""
    file = _file_of(mixtures)
    if size is None and file is not None and file.edges is not None:
        return file.edges.tolist()
    size = size or min(mixtures.block_rows, LARGEST_CHUNK, max(SMALLEST_CHUNK, len(mixtures) // FEWEST_CHUNKS))
    return [*range(0, len(mixtures), size), len(mixtures)]


def solve_in_chunks(
    solver: Solver, mixtures: Dataset, edges: list[int], client: Client, kept: Checkpoints, digest: str
) -> list[Estimate]:
    """The chunks' estimates, in order. `digest` stands for all that they depend on."""
    chunks = {f"chunk-{digest}-{start}-{stop}": slice(start, stop) for start, stop in pairwise(edges)}
    done = {name: _unpack(*kept.read(name)) for name in chunks if name in kept}
    if done:
        log.info(f"Resuming: {len(done):,} of {len(chunks):,} chunks are already solved.")
    todo = [name for name in chunks if name not in done]
    if on_disk := _file_of(mixtures):
        # Workers read for themselves, and this copy may hold a band of several hundred megabytes.
        on_disk.close()
    source = cast("Converted", mixtures.source) if on_disk else None
    work = share(client, _Work(solver, mixtures.genes, mixtures.block_rows, source))

    def calls() -> Iterator[tuple[str, tuple[Any, ...]]]:
        for name in todo:
            yield name, (work, chunks[name], None if on_disk else mixtures.source[chunks[name]])

    for name, estimate in track(as_finished(client, _solve_chunk, calls()), "Solving chunks", len(todo)):
        kept.write(name, *_pack(estimate))
        done[name] = estimate
    return [done[name] for name in chunks]


def _solve_chunk(work: _Work, rows: slice, sent: Any) -> Estimate:
    chunk = sent if work.source is None else work.read(work.source, rows)
    blocks = (chunk[start : start + work.block_rows] for start in range(0, rows.stop - rows.start, work.block_rows))
    return runner.concatenate([runner.solve_block(work.solver, block, work.genes) for block in blocks])


def _pack(estimate: Estimate) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays = {name: table for name in _NUMBERS if (table := getattr(estimate, name)) is not None}
    arrays |= {f"figure_{name}": values for name, values in estimate.figures.items()}
    return arrays, {"reasons": np.asarray(estimate.reasons).tolist(), "figures": list(estimate.figures)}


def _unpack(arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> Estimate:
    figures = {name: arrays.pop(f"figure_{name}") for name in facts["figures"]}
    return Estimate(**arrays, reasons=np.array(facts["reasons"], object), figures=figures)
