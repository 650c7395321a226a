"""Checking the corpus against the checksums that were taken as it was written."""

from __future__ import annotations

import numpy as np

from cellfrac.errors import InputError
from cellfrac.progress import track
from cellfrac.storage.corpus import tables
from cellfrac.storage.corpus.catalog import Record
from cellfrac.storage.corpus.corpus import Corpus
from cellfrac.storage.corpus.matrix import cell_checksums, forget_open_arrays


def find_problems(corpus: Corpus, *, quick: bool = False) -> list[str]:
    """What is wrong with the studies of the corpus and of its snapshots. `quick` reads only each one's last cell."""
    forget_open_arrays()
    try:
        state = corpus.catalog.latest()
        held = {"": state} | {f" in snapshot {name}": old for name, old in corpus.history.states(state).items()}
    except InputError as error:
        return [str(error)]
    records: dict[frozenset[str], tuple[str, Record]] = {}
    for where, one in held.items():
        for record in one.studies.values():
            records.setdefault(frozenset(record.parts), (record.name + where, record))
    problems, read = [], set()
    for name, record in track(records.values(), "Verifying"):
        try:
            problem = _tables_problem(corpus, record) or _values_problem(corpus, record, quick or record.folder in read)
        except FileNotFoundError as error:
            problem = f"a file is missing ({error})"
        except (ValueError, OSError) as error:
            problem = str(error).replace("; run `cellfrac corpus verify`", "")
        read.add(record.folder)
        problems += [f"{name}: {problem}"] if problem else []
    return problems


def _tables_problem(corpus: Corpus, record: Record) -> str | None:
    for name, checksum in record.checksums.items():
        if tables.checksum(corpus.store.read_bytes(f"{record.folder}/{name}")) != checksum:
            return f"{name} has changed since it was written."
    for source, layer in record.layers.items():
        if tables.table_digest(tables.read_layer(corpus.store, layer)) != layer["checksum"]:
            return f"the {source}'s labels have changed since they were written."
    return None


def _values_problem(corpus: Corpus, record: Record, quick: bool) -> str | None:
    study = corpus.open(record)
    checksums = tables.read_cells(corpus.store, record.folder, ["checksum"])["checksum"].to_numpy()
    last = slice(len(study) - 1, len(study))
    for rows, block in [(last, study.source[last])] if quick else study.blocks():
        if len(wrong := np.flatnonzero(cell_checksums(block) != checksums[rows])):
            return f"the values of cell {study.obs.index[rows.start + wrong[0]]} have changed since they were written."
    return None
