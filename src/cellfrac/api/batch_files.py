"""Thousands of sample files as one dataset: read on workers, kept as checkpoints, the bad ones set aside."""

from __future__ import annotations

import gc
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from dask.tokenize import tokenize

import cellfrac
from cellfrac.compute.tasks import as_finished, share
from cellfrac.errors import InputError
from cellfrac.progress import track
from cellfrac.storage import files
from cellfrac.storage.checkpoints import Checkpoints, file_version
from cellfrac.storage.dataset import Dataset, dense
from cellfrac.storage.read import read_dataset
from cellfrac.storage.readers.many import name_samples, numbered

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

FILES_A_TASK = 32
# A file with more values than this is a matrix in its own right: it is read again when needed, not copied.
MOST_COPIED_VALUES = 1_000_000


@dataclass(frozen=True)
class Cohort:
    """`mixtures` holds the sound files' samples. `rows` has every sample, and one row for each bad file."""

    mixtures: Dataset
    rows: pd.Series  # name -> why its file was set aside, or ""
    version: str


@dataclass
class _File:
    place: str
    piece: str
    position: int
    error: str = ""
    samples: Sequence[str] = ()
    genes: str = ""  # the key of its gene list
    units: Any = None
    kind: Any = None
    species: Any = None
    notes: Sequence[str] = ()

    @property
    def values(self) -> str:
        return f"{self.species} {'counts' if self.units in ('counts', 'umi') else 'normalised values'}"


def read_cohort(places: Sequence[str], options: Mapping[str, Any], client: Client, kept: Checkpoints) -> Cohort:
    """`options` are those of `read_dataset`."""
    read, gene_lists = _read_all(places, options, client, kept)
    _set_aside_strangers(read, gene_lists)
    sound = [file for file in read if not file.error]
    if not sound:
        kept.discard()
        raise InputError(
            f"None of the {len(read):,} files can be read, or the workers do not see them. {read[0].error}"
        )
    lists = [gene_lists[key] for key in dict.fromkeys(file.genes for file in sound)]
    genes = lists[0][np.logical_and.reduce([lists[0].isin(other) for other in lists])]
    units, kind = (_commonest([getattr(file, fact) for file in sound]) for fact in ("units", "kind"))
    typical = next(file for file in sound if file.units == units)
    notes = [f"{len(sound):,} files were read alike. {note}" for note in typical.notes]
    if len(genes) < (most := max(map(len, lists))):
        notes.append(f"Kept the {len(genes):,} genes that every file lists, of up to {most:,}.")
    rows = _name_rows(read)
    columns = {key: gene_lists[key].get_indexer(genes) for key in {file.genes for file in sound}}
    source = _Rows(sound, columns, kept, options)
    obs = pd.DataFrame(index=rows.index[rows == ""])
    mixtures = Dataset("data", source, obs, genes, units, kind, typical.species, notes=tuple(notes))
    return Cohort(mixtures, rows, tokenize([(file.piece, file.error) for file in read]))


def _read_all(
    places: Sequence[str], options: Mapping[str, Any], client: Client, kept: Checkpoints
) -> tuple[list[_File], dict[str, pd.Index]]:
    with ThreadPoolExecutor(16) as pool:
        versions = list(pool.map(file_version, places))
    settled = tokenize(cellfrac.__version__, dict(options))
    groups = {}
    for start in range(0, len(places), FILES_A_TASK):
        span = slice(start, start + FILES_A_TASK)
        groups[f"files-{tokenize(settled, places[span], versions[span])}"] = places[span]
    summaries = {piece: kept.read(f"{piece}-summary")[1] for piece in groups if f"{piece}-summary" in kept}
    # A file that failed is tried again: the fault may have been the network's.
    todo = [piece for piece in groups if any("error" in facts for facts in summaries.get(piece, [{"error": ""}]))]
    if len(todo) < len(groups):
        log.info(f"Resuming: {len(groups) - len(todo):,} of {len(groups):,} groups of files are already read.")
    shared = share(client, options)
    finished = as_finished(client, _read_group, ((piece, (groups[piece], shared)) for piece in todo))
    for piece, (summaries[piece], values, gene_lists) in track(finished, "Reading groups of files", len(todo)):
        for key, genes in gene_lists.items():
            if key not in kept:
                kept.write(key, {}, genes)
        kept.write(piece, values)
        kept.write(f"{piece}-summary", {}, summaries[piece])
    read = [
        _File(place, piece, position, **facts)
        for piece, group in groups.items()
        for position, (place, facts) in enumerate(zip(group, summaries[piece], strict=True))
    ]
    return read, {key: pd.Index(kept.read(key)[1]) for key in {file.genes for file in read if not file.error}}


def _read_group(
    places: Sequence[str], options: Mapping[str, Any]
) -> tuple[list[dict[str, Any]], dict[str, np.ndarray], dict[str, list[str]]]:
    summaries: list[dict[str, Any]] = []
    values, gene_lists = {}, {}
    for position, place in enumerate(places):
        try:
            data = read_dataset(place, **options)
            if len(data) * len(data.genes) <= MOST_COPIED_VALUES:
                values[str(position)] = dense(data.rows())
        except Exception as error:  # noqa: BLE001 - whatever one file does to a reader, the others go on
            summaries.append({"error": str(error) if isinstance(error, InputError) else f"{place}: {error!r}"})
            continue
        genes = data.genes.tolist()
        key = f"genes-{tokenize(chr(10).join(genes))}"
        gene_lists[key] = genes
        facts = {name: getattr(data, name) for name in ("units", "kind", "species", "notes")}
        summaries.append({"samples": data.obs.index.tolist(), "genes": key, **facts})
    # pandas leaves each file's gene names in a cycle: megabytes, in too few objects to wake the collector.
    gc.collect()
    return summaries, values, gene_lists


def _commonest(values: Sequence[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]


def _set_aside_strangers(read: Sequence[_File], gene_lists: Mapping[str, pd.Index]) -> None:
    """One file of other units would be misread, and one that was cut short would cost every sample its genes."""
    readable = [file for file in read if not file.error]
    if not readable:
        return
    usual_values = _commonest([file.values for file in readable])
    users = Counter(file.genes for file in readable if file.values == usual_values)
    usual_list, usual_users = users.most_common(1)[0]
    usual = gene_lists[usual_list]
    listed = {key: int(usual.isin(gene_lists[key]).sum()) for key in users}
    for file in readable:
        if file.values != usual_values:
            file.error = f"{file.place} holds {file.values}, and most files {usual_values}. Run it apart."
            continue
        alone = users[file.genes] == 1 and usual_users > len(readable) / 2
        if listed[file.genes] < (0.99 if alone else 0.5) * len(usual):
            file.error = (
                f"{file.place} lists {listed[file.genes]:,} of the {len(usual):,} genes that other files list. "
                "It may be cut short; if not, run it apart."
            )


def _name_rows(read: Sequence[_File]) -> pd.Series:
    own = [[files.stem(file.place)] if file.error else file.samples for file in read]
    names = pd.Index([name for samples in own for name in samples])
    if len(names) == len(read):
        names = name_samples(names, [file.place for file in read])
    return pd.Series([file.error for file, samples in zip(read, own, strict=True) for _ in samples], numbered(names))


class _Rows:
    """The sound files' samples, on the genes that all of them list."""

    def __init__(
        self, sound: Sequence[_File], columns: Mapping[str, np.ndarray], kept: Checkpoints, options: Mapping[str, Any]
    ) -> None:
        self.files, self.columns = sound, columns
        self.starts = np.cumsum([0, *(len(file.samples) for file in sound)])
        self._copies = lru_cache(1)(lambda piece: kept.read(piece)[0])
        self._original = lru_cache(1)(lambda place: read_dataset(place, **options))

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        start, stop, _ = rows.indices(int(self.starts[-1]))
        block = np.empty((max(0, stop - start), len(self.columns[self.files[0].genes])), np.float32)
        for at in range(np.searchsorted(self.starts, start, "right") - 1, np.searchsorted(self.starts, stop)):
            file, first = self.files[at], int(self.starts[at])
            low, high = max(start - first, 0), min(stop - first, len(file.samples))
            copy = self._copies(file.piece).get(str(file.position))
            values = dense(self._original(file.place).rows(low, high)) if copy is None else copy[low:high]
            block[first + low - start : first + high - start] = values[:, self.columns[file.genes]]
        return block
