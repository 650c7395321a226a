"""From a study's files to one dataset of cells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage.archives import cell_tables
from cellfrac.storage.archives.entry import Entry
from cellfrac.storage.archives.pairing import Sample, role_of, sample_accession, samples_among
from cellfrac.storage.archives.unpack import unpacked
from cellfrac.storage.dataset import Dataset, stack
from cellfrac.storage.files import stem
from cellfrac.storage.genes import is_protein_coding
from cellfrac.storage.read import read_dataset
from cellfrac.storage.tables import read_table

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

FEWEST_CELLS = 20
FEWEST_CODING_GENES = 100
# A bulk sample shows more genes than this, and even a deeply sequenced cell shows fewer.
MOST_GENES_IN_A_CELL = 13_000


def extract(
    entry: Entry, files: Mapping[str, Path], scratch: Path, *, label_key: str | None, organisms: Sequence[str]
) -> Dataset:
    """Read a study's files. The dataset may keep its rows in `scratch`."""
    if stores := [path.parent for path in files.values() if entry.archive == "local" and path.parent.suffix == ".zarr"]:
        return replace(read_dataset(stores[0], kind="cells", label_key=label_key), name=entry.name)
    paths = unpacked(files, scratch / "unpacked")
    try:
        return _extract(entry, paths, scratch, label_key, organisms)
    except InputError as error:
        message = str(error)
        for name, path in paths.items():
            message = message.replace(str(path), name)
        raise type(error)(message.replace(f"{scratch}/", "")) from error


def _extract(
    entry: Entry, paths: Mapping[str, Path], scratch: Path, label_key: str | None, organisms: Sequence[str]
) -> Dataset:
    samples = samples_among(paths)
    if not samples:
        raise InputError("None of its files is an expression matrix that cellfrac reads.")
    tables, notes = _read_tables(paths)
    sample_facts = cell_tables.read_sample_facts(path for name, path in paths.items() if role_of(name) == "samples")
    matrices = [sample.matrix for sample in samples]
    others = [name for name in paths if role_of(name) in ("container", "matrix market") and name not in matrices]
    notes += [f"{name} was taken for another form of the same cells, and not read." for name in others]
    parts: list[Dataset] = []
    unused, label_columns = set(tables), set()
    for number, sample in enumerate(samples):
        folder = scratch / f"sample{number + 1}"
        part = _read(sample, paths, folder, entry)
        if len(part) == 1 < len(samples) and role_of(sample.matrix) == "table" and not parts:
            part = read_dataset([paths[name] for name in matrices], kind="cells", units=entry.units)
            sample, samples = Sample("cells"), samples[:1]
        # The reader fills these in where the file has none, and a table may know better.
        obs = part.obs.drop(columns=["label", "donor"][: 1 + (part.obs["donor"] == part.name).all()])
        if not part.obs["label"].isna().all():
            obs["label"] = part.obs["label"]
        obs, used = cell_tables.with_tables(obs, sample.matrix, tables, matrices)
        facts = sample_facts.get(sample_accession(sample.matrix) or "", _shared_facts(sample_facts))
        name = (sample.name if len(samples) > 1 else "") or entry.name
        obs = obs.assign(**{fact: text for fact, text in facts.items() if fact not in obs and fact != "donor"})
        obs, column = cell_tables.with_labels_and_donors(obs, entry, label_key, facts.get("donor", name))
        label_columns |= {column} - {None}
        unused -= used
        read_as = tuple(re.sub(r"labels are from the column .*?; ", "", note) for note in part.notes)
        parts.append(replace(part, name=name, obs=obs, notes=read_as))
        if len(samples) == 1:
            break
        parts[-1] = _spilled(parts[-1], folder)
    notes += sorted(f"Labels are from the column {column!r}." for column in label_columns)
    notes += [f"{name} does not list these cells." for name in sorted(unused)]
    study = _joined(_fit_together(parts, entry, organisms, notes))
    stated = {"tissue": ", ".join(entry.tissues), "disease": ", ".join(entry.diseases), **entry.info}
    if entry.archive != "local":
        stated |= {
            "title": entry.title,
            "accession": " ".join([entry.accession, *sorted(entry.aliases - {entry.accession})]),
        }
    info = study.info | {fact: text for fact, text in stated.items() if text}
    return replace(study, name=entry.name, info=info, notes=(*study.notes, *notes))


def _read(sample: Sample, paths: Mapping[str, Path], folder: Path, entry: Entry) -> Dataset:
    path = paths[sample.matrix]
    folder.mkdir(parents=True)
    if role_of(sample.matrix) == "matrix market":
        # Under the names that Cell Ranger gives them, which is how the reader finds them.
        for role, name in sample.lists().items():
            (folder / f"{role}.{'csv' if '.csv' in name else 'tsv'}").symlink_to(paths[name])
        (folder / "matrix.mtx").symlink_to(path)
        path = folder / "matrix.mtx"
    try:
        return read_dataset(path, kind="cells", units=entry.units, name=stem(sample.matrix))
    except InputError as error:
        raise type(error)(str(error).replace(str(path), sample.matrix)) from error


def _read_tables(paths: Mapping[str, Path]) -> tuple[dict[str, pd.DataFrame], list[str]]:
    tables, notes = {}, []
    for name in sorted(name for name in paths if role_of(name) == "metadata"):
        try:
            tables[name] = read_table(paths[name], index=False)
        except InputError as error:
            notes.append(f"{name} was not read: {str(error).replace(str(paths[name]), 'it')}")
    return tables, notes


def _shared_facts(sample_facts: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """What all of a series' samples agree on."""
    stated = [set(facts.items()) for facts in sample_facts.values()]
    return dict(sorted(set.intersection(*stated))) if stated else {}


def _fit_together(parts: list[Dataset], entry: Entry, organisms: Sequence[str], notes: list[str]) -> list[Dataset]:
    """The samples that make one study: single cells of one species, on one scale, with much the same genes."""
    faults = {part.name: _fault(part, entry, organisms) for part in parts}
    usable = [part for part in parts if not faults[part.name]]
    if not usable:
        raise InputError(f"It {faults[parts[0].name]}.")
    kinds: Counter[tuple[str, bool]] = Counter()
    for part in usable:
        kinds[part.species, part.info["normalised"]] += len(part)
    kind = kinds.most_common(1)[0][0]
    widest = max(len(part.genes) for part in usable if (part.species, part.info["normalised"]) == kind)
    for part in usable:
        if (part.species, part.info["normalised"]) != kind or len(part.genes) < widest / 3:
            faults[part.name] = "differs from the other samples in species, units or genes"
    notes += [f"{name} was left out: it {fault}." for name, fault in faults.items() if fault]
    return [part for part in parts if not faults[part.name]]


def _fault(part: Dataset, entry: Entry, organisms: Sequence[str]) -> str | None:
    if part.species not in organisms:
        return f"holds {part.species} cells"
    if part.coordinates is not None and "array_row" in part.obs:
        return "holds the spots of a slide, not cells"
    if entry.archive == "local" and len(part) >= FEWEST_CELLS:
        return None
    if len(part) < FEWEST_CELLS:
        return f"has only {len(part)} columns or rows that could be cells"
    if is_protein_coding(part.genes, part.species).sum() < FEWEST_CODING_GENES:
        return "names too few human or mouse genes"
    if np.median(np.asarray((part.rows(0, 100) > 0).sum(axis=1))) > MOST_GENES_IN_A_CELL:
        return "holds bulk samples or imputed values, not cells' counts"
    return None


@dataclass(frozen=True)
class _Spilled:
    """Rows in files of `size` rows each, so that a study's samples are never all in memory."""

    folder: Path
    size: int

    def __getitem__(self, rows: slice, /) -> csr_matrix:
        from scipy.sparse import load_npz

        starts = range(rows.start - rows.start % self.size, rows.stop, self.size)
        blocks = ((start, load_npz(self.folder / f"{start}.npz")) for start in starts)
        return stack([block[max(rows.start - start, 0) : rows.stop - start] for start, block in blocks])


def _spilled(part: Dataset, folder: Path) -> Dataset:
    from scipy.sparse import csr_matrix, save_npz

    for rows, block in part.blocks():
        save_npz(folder / f"{rows.start}.npz", csr_matrix(block), compressed=False)
    return replace(part, source=_Spilled(folder, part.block_rows))


@dataclass(frozen=True)
class _Joined:
    parts: list[Dataset]
    columns: list[np.ndarray]

    def __getitem__(self, rows: slice, /) -> csr_matrix:
        blocks, start = [], 0
        for part, columns in zip(self.parts, self.columns, strict=True):
            if start < rows.stop and rows.start < start + len(part):
                blocks.append(part.rows(max(rows.start - start, 0), rows.stop - start)[:, columns])
            start += len(part)
        return stack(blocks)


def _joined(parts: list[Dataset]) -> Dataset:
    """The samples' cells, over the genes that all of them list: one that a sample lacks is not known to be zero."""
    if len(parts) == 1:
        return parts[0]
    genes = reduce(lambda shared, part: shared[shared.isin(part.genes)], parts, parts[0].genes)
    frames = [part.obs.assign(sample_file=part.name).rename(index=f"{part.name}_{{}}".format) for part in parts]
    obs = pd.concat([frame.dropna(axis="columns", how="all") for frame in frames])
    return replace(
        parts[0],
        source=_Joined(parts, [part.genes.get_indexer(genes) for part in parts]),
        obs=obs if "label" in obs else obs.assign(label=None),
        genes=genes,
        units=Counter(part.units for part in parts).most_common(1)[0][0],
        coordinates=None,
        notes=(*parts[0].notes, f"Joined {len(parts)} samples over the {len(genes):,} genes that all list."),
    )
