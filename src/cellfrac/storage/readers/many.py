"""Several files of samples, as one matrix."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.progress import track
from cellfrac.storage import files, limits, scale
from cellfrac.storage.dataset import dense, stack
from cellfrac.storage.gene_names import resolve
from cellfrac.storage.genes import examples
from cellfrac.storage.readers.converted import Merger
from cellfrac.storage.readers.raw import Raw

# A quantifier's folder holds logs too, and often the same sample twice. These are read if present, the first kind only.
_KINDS = (
    r"ReadsPerGene\.out\.tab",
    r"genes\.results",
    r"quant\.genes\.sf",
    r"\.sf",
    r"abundance\.tsv",
    r"star_gene_counts\.tsv",
)
_ANY_TABLE = r"\.(tsv|csv|txt|tab|counts?|gct|results|xlsx?|parquet|h5ad|loom)"
_NOT_SAMPLES = re.compile(r"^[.~]|readme|manifest|annotations|metadata|sample_?sheet|tx2gene|\.summary", re.IGNORECASE)


def sample_files(folder: str) -> list[str]:
    """The files of samples in a folder, or one level down."""
    top = [f"{folder}/{name}" for name in files.names_in(folder) if not _NOT_SAMPLES.search(name)]
    limits.check(len(top), "one-sample files", folder)
    inner = [
        f"{place}/{name}"
        for place in top
        if files.is_folder(place)
        for name in files.names_in(place)
        if not _NOT_SAMPLES.search(name)
    ]
    for ending, places in [*((kind, top + inner) for kind in _KINDS), (_ANY_TABLE, top), (_ANY_TABLE, inner)]:
        if found := [place for place in places if re.search(f"{ending}$", files.plain_name(place), re.IGNORECASE)]:
            return found
    raise InputError(f"{folder} holds no 10x output, Zarr store or tables of samples.")


def join(sources: Sequence[Any], read: Callable[[Any], Raw]) -> Raw:
    """The sources' samples in order, on the genes that all of them list."""
    limits.check(len(sources), "one-sample files", "The list of files")
    parts: list[Raw] = []
    held = 0
    for source in track(sources, "Reading samples", len(sources)):
        part = read(source)
        limits.check(
            held := held + (part.values or len(part.obs) * len(part.names)),
            "values held in memory",
            "The list of files",
        )
        if parts and part.names.equals(parts[0].names):
            part.names, part.symbols = parts[0].names, parts[0].symbols
        parts.append(replace(part, source=part.source[0 : len(part.obs)], values=0))
    places = [part.place for part in parts]
    _refuse_mixed_units(parts, places)
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    if any(part.names is not parts[0].names for part in parts):
        parts, note = _on_shared_genes(parts, places)
        notes += note
    blocks: list[Any] = [part.source for part in parts]
    if len({isinstance(block, np.ndarray) for block in blocks}) > 1:
        blocks = list(map(dense, blocks))
    obs = pd.concat([part.obs for part in parts])
    if all(len(part.obs) == 1 for part in parts):
        obs.index = name_samples(obs.index, places)
    return replace(parts[0], source=stack(blocks), obs=obs, coordinates=None, info={}, notes=notes)


def name_samples(names: pd.Index, places: Sequence[str]) -> pd.Index:
    """Names for one-sample files: those inside them, or if these repeat, the files' or else their folders'."""
    choices = (names, pd.Index(map(files.stem, places)), pd.Index(files.base_name(files.parent(at)) for at in places))
    return next((choice for choice in choices if choice.is_unique), names)


def numbered(names: pd.Index) -> pd.Index:
    """Names made unique as R does: a, a.1, a.2."""
    while not names.is_unique:
        turn = pd.Series(names).groupby(names.to_numpy()).cumcount().to_numpy()
        names = names.where(turn == 0, names + "." + turn.astype(str))
    return names


def _refuse_mixed_units(parts: list[Raw], places: list[str]) -> None:
    """One file of TPM among files of counts would be corrected for gene length twice."""
    scales: dict[str, str] = {}
    for part, place in zip(parts, places, strict=True):
        for row in scale.finite_rows(dense(part.source[0:3]))[:1]:
            is_counts = part.units is None and (part.from_reads or scale.whole_share(row) > 0.4)
            scales.setdefault(
                "counts" if is_counts else "logged values" if scale.looks_logged(row) else "normalised values", place
            )
    if len(scales) > 1:
        (one, here), (other, there) = list(scales.items())[:2]
        raise InputError(f"{here} holds {one} and {there} {other}. Give files of one kind, or run them apart.")


def _on_shared_genes(parts: list[Raw], places: list[str]) -> tuple[list[Raw], list[str]]:
    mergers: dict[int, Merger] = {}
    for part in parts:
        if id(part.names) not in mergers:
            mergers[id(part.names)] = Merger.of(resolve(part.names, symbols=part.symbols).names)
    shared = mergers[id(parts[0].names)].genes
    for part, place in zip(parts, places, strict=True):
        genes = mergers[id(part.names)].genes
        if shared.isin(genes).sum() < 0.5 * min(len(shared), len(genes)):
            raise InputError(
                f"{place} does not list the genes of {places[0]}: its names look like {examples(genes)}, and those "
                f"like {examples(shared)}."
            )
        shared = shared[shared.isin(genes)]
    aligned = []
    for part in parts:
        merger = mergers[id(part.names)]
        source = merger.apply(part.source[0 : len(part.obs)])[:, merger.genes.get_indexer(shared)]
        aligned.append(replace(part, source=source, names=shared, symbols=None))
    most = max(len(merger.genes) for merger in mergers.values())
    return aligned, [f"kept the {len(shared):,} genes that every file lists, of up to {most:,}"] * (len(shared) < most)
