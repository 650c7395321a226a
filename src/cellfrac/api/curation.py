"""Labels for the corpus's unlabelled cells, and a curator's corrections."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.api.derived import TRANSFER, cells_at, chosen_records, cluster_names, cluster_table, update_page
from cellfrac.compute.groups import level_for, sample_each
from cellfrac.compute.toolkit import Toolkit, toolkit_for
from cellfrac.errors import InputError
from cellfrac.model.teachers import gather_teachers
from cellfrac.progress import track
from cellfrac.storage.corpus import Corpus, Record
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.labels import is_no_label
from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file
from cellfrac.storage.store import StoreLike, open_store
from cellfrac.storage.tables import read_table, write_table

log = logging.getLogger(__name__)

TEACHING_STUDIES = 24
TEACHING_CELLS = 24_000
TEACHING_CELLS_PER_LABEL = 2500


def transfer_labels(
    *, store: StoreLike = None, studies: str | Sequence[str] | None = None, device: str = "auto", seed: int = 0
) -> pd.DataFrame:
    """Label the cells that have no label, from those that authors or curators labelled.

    A study is done again only if it or the studies that it learns from have changed. A cell unlike every known type
    stays unlabelled. Returns a row for each study with such cells: its `outcome` (transferred, unchanged or skipped),
    and how many cells are `labelled` by the model and still `unlabelled`.
    """
    toolkit = toolkit_for(device, seed)
    corpus = Corpus(open_store(store))
    everything = chosen_records(corpus, None)
    records = {record.name: record for record in everything}

    @cache
    def label_count(name: str) -> int:
        record = records[name]
        if "model" not in record.layers:
            return sum(not is_no_label(label) for label in record.labels)
        return _teaching_labels(corpus.open(record)).nunique()

    rows = []
    for record in track(chosen_records(corpus, studies), "Transferring labels"):
        if "model" in record.layers or sum(record.labels.values()) < record.passing:
            outcome = _bring_up_to_date(corpus, record, _teachers_of(record, everything, label_count), toolkit)
            update_page(corpus, record.name)
            sources = corpus.study(record.name).obs.query("passes_qc")["label_source"]
            rows.append((record.name, outcome, int((sources == "model").sum()), int(sources.isna().sum())))
    return pd.DataFrame(rows, columns=["study", "outcome", "labelled", "unlabelled"]).set_index("study")


def _teaching_labels(study: Dataset) -> pd.Series:
    """Each cell's label if it can teach. The model's own never do, so that its errors do not spread."""
    obs = study.obs
    names = [label for label in obs["label"].cat.categories if not is_no_label(label)]
    return obs["label"].where(obs["passes_qc"] & (obs["label_source"] != "model") & obs["label"].isin(names))


def _teachers_of(learner: Record, records: list[Record], label_count: Callable[[str], int]) -> list[Record]:
    """The study itself, then those of its tissue, then those of its origin, then those with most labels."""

    def remoteness(other: Record) -> tuple[Any, ...]:
        apart = (not set(other.facets[facet]) & set(learner.facets[facet]) for facet in ("tissue", "origin"))
        return other.name != learner.name, *apart, -label_count(other.name), other.name

    able = [other for other in records if other.species == learner.species and label_count(other.name)]
    return sorted(able, key=remoteness)[:TEACHING_STUDIES]


def _layer(record: Record, source: str) -> str | None:
    return record.layers.get(source, {}).get("checksum")


def _bring_up_to_date(corpus: Corpus, record: Record, teaching: list[Record], toolkit: Toolkit) -> str:
    inputs = {
        "seed": toolkit.seed,
        "studies": [[other.name, other.digest, _layer(other, "curator")] for other in (record, *teaching)],
    }
    earlier = TRANSFER.open(corpus.store, record)
    if earlier is not None and (earlier.attrs["inputs"], earlier.attrs["labels"]) == (inputs, _layer(record, "model")):
        return "unchanged"
    whole = corpus.open(record)
    rows = np.flatnonzero(whole.obs["passes_qc"] & ~whole.obs["label_source"].isin(["author", "curator"]))
    learner = cells_at(whole, rows)
    teachers = gather_teachers(_teaching_cells(corpus, teaching, toolkit.seed), learner) if len(rows) else None
    if teachers is None:
        if len(rows):
            log.info("%s stays unlabelled: no labelled %s study shares its genes.", record.name, record.species)
        corpus.store.remove(TRANSFER.key(record.name))
        corpus.set_labels(record.name, pd.DataFrame({"label": []}), "model")
        return "skipped"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from cellfrac.model.label_transfer import transfer

    log.info("Transferring labels to %s cells of %s.", f"{len(rows):,}", record.name)
    found = transfer(learner, teachers, toolkit)
    corpus.set_labels(record.name, found.cells, "model")
    # Written last, so that a killed run is not taken for a finished one.
    arrays = {"rows": rows, "cluster": found.cells["cluster"].to_numpy(), "sphere": found.sphere}
    labels = _layer(corpus.record(record.name), "model")
    facts = {"inputs": inputs, "labels": labels, "clusters": found.clusters.to_dict("records")}
    TRANSFER.write(corpus.store, record, arrays, facts)
    return "transferred"


def _teaching_cells(corpus: Corpus, records: list[Record], seed: int) -> list[Dataset]:
    """A sample of each study's labelled cells, in which rare types are whole."""
    samples = []
    for record in records:
        study = corpus.open(record)
        labels = _teaching_labels(study)
        level = level_for(labels.value_counts().to_numpy(), TEACHING_CELLS // len(records))
        quota = int(np.clip(level, 1, TEACHING_CELLS_PER_LABEL))
        samples.append(cells_at(study, np.flatnonzero(sample_each(labels, quota, np.random.default_rng(seed)))))
    return samples


def export_labels(
    study: str, *, output: str | Path | None = None, clusters: bool = False, store: StoreLike = None
) -> pd.DataFrame:
    """A study's labels, for a curator to correct in the column `label` and give to `import_labels`.

    There is a row for each cell that passes QC or, with `clusters`, for each cluster of the label transfer, with its
    marker genes. `output` is a .tsv or .csv file that does not exist yet.
    """
    check_output_file(output, TABLE_SUFFIXES)
    if output is not None and Path(output).exists():
        raise InputError(f"{output} exists, and may hold corrections. Remove it, or choose another name.")
    corpus = Corpus(open_store(store))
    record = corpus.record(study)
    dataset, transfer = corpus.open(record), TRANSFER.open(corpus.store, record)
    if clusters and transfer is None:
        raise InputError(f"{study} has no clusters: `cellfrac corpus label` makes them, of cells that have no label.")
    if clusters:
        table = cluster_table(dataset, transfer)
    else:
        obs = dataset.obs.assign(cluster=_clusters_of(dataset, transfer)).query("passes_qc").rename_axis("cell")
        table = obs[["label", "label_source", "label_confidence", "author_label", "cluster"]]
        table = table.rename(columns={"label_source": "source", "label_confidence": "confidence"})
    table = table.astype({"label": object}).round(3)
    table = table.assign(study=study, exported_label=table["label"])
    if output is not None:
        write_table(table, output)
    return table


def _clusters_of(study: Dataset, transfer: Any | None) -> np.ndarray:
    clusters = np.full(len(study), None, object)
    if transfer is not None:
        clusters[transfer["rows"][:]] = cluster_names(transfer)[transfer["cluster"][:]]
    return clusters


def import_labels(study: str, table: Any, *, store: StoreLike = None) -> pd.DataFrame:
    """Take a curator's corrections from a table of cells or clusters, such as an edited `export_labels`.

    Only rows whose `label` was changed count. The authors' labels are kept beside the corrections. A blank takes an
    earlier correction back, and "unknown" keeps a cell out of references. Returns the cells changed, `before` and
    `after`.
    """
    corpus = Corpus(open_store(store))
    record = corpus.record(study)
    dataset = corpus.open(record)
    level, edited = _edited_rows(table, study)
    if level == "cluster":
        clusters = pd.Series(_clusters_of(dataset, TRANSFER.open(corpus.store, record)), dataset.obs.index)
        _refuse_strangers(edited, clusters, f"{study} has been labelled again since the export, and has no cluster")
        edited = clusters[clusters.isin(edited.index)].map(edited)
    _refuse_strangers(edited, dataset.obs.index, f"{study} has no cell")
    before = dataset.obs["label"].astype(object).fillna("")
    edited = edited[edited != before[edited.index]]
    blanked = edited.index[(edited == "") & (dataset.obs["label_source"][edited.index] != "curator")]
    if len(blanked):
        raise InputError(
            f"The label of cell {blanked[0]!r} was erased, and those of {len(blanked) - 1} more. A blank only takes a "
            'correction back; write "unknown" to keep a cell out of references. Nothing was changed.'
        )
    corpus.set_labels(study, edited.to_frame("label"), "curator")
    update_page(corpus, study)
    after = corpus.study(study).obs["label"].astype(object).fillna("")
    return pd.DataFrame({"before": before, "after": after}).loc[edited.index].rename_axis("cell")


def _edited_rows(table: Any, study: str) -> tuple[str, pd.Series]:
    """Whether the table is of cells or clusters, and the labels in it that differ from those exported."""
    frame = read_table(table, index=False, text=True).astype("string").fillna("")
    frame = frame.rename(columns=lambda name: str(name).strip().lower().replace(" ", "_")).map(str.strip)
    level = next((name for name in ("cell", "cluster") if name in frame), None)
    if level is None or "label" not in frame or frame.columns.has_duplicates:
        raise InputError(
            f"Labels need one column `cell` or `cluster`, and one `label`. The table has: {', '.join(frame.columns)}."
        )
    if others := sorted(set(frame.get("study", ())) - {study, ""}):
        raise InputError(f"These labels were exported from {others[0]}, not {study}.")
    for column in frame.columns.intersection(["label", "exported_label"]):
        frame[column] = frame[column].str.split().str.join(" ")  # spreadsheets bring no-break spaces
    frame = frame.drop_duplicates([level, "label"])
    if len(twice := frame[level][frame[level].duplicated()]):
        raise InputError(f"The table gives {level} {twice.iloc[0]!r} two labels.")
    if "exported_label" in frame:
        frame = frame[frame["label"] != frame["exported_label"]]
    return level, frame.set_index(level)["label"].astype(object)


def _refuse_strangers(edited: pd.Series, present: Any, complaint: str) -> None:
    if len(strangers := edited.index[~edited.index.isin(present)]):
        raise InputError(f"{complaint} {strangers[0]!r}. Nothing was changed; export the labels again.")
