"""What is computed from a study of the corpus and kept beside it: its embedding, its label transfer and its page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.storage.artefacts import artefact_kind, open_artefact, write_artefact
from cellfrac.storage.corpus import Corpus, Record
from cellfrac.storage.corpus.history import DERIVED
from cellfrac.storage.corpus.matrix import StoredRows
from cellfrac.storage.corpus.tables import digest_of
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.store import Store

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Derived:
    """A Zarr group for each study. Its array `rows` says which of the study's cells the others describe."""

    kind: str
    file: str

    def key(self, study: str) -> str:
        return f"{DERIVED}/{study}/{self.file}"

    def open(self, store: Store, record: Record) -> Any | None:
        """The group, unless it is absent or was made from other cells."""
        url = store.url(self.key(record.name))
        if artefact_kind(url) != self.kind:
            return None
        group = open_artefact(url, self.kind, FORMAT_VERSION)
        return group if group.attrs["study_digest"] == record.digest else None

    def write(self, store: Store, record: Record, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
        url = store.url(self.key(record.name))
        if artefact_kind(url) is None:  # On S3, a killed writer leaves a group with no stamp.
            store.remove(self.key(record.name))
        write_artefact(url, self.kind, FORMAT_VERSION, arrays, {**facts, "study_digest": record.digest})


EMBEDDING = Derived("study embedding", "embedding.zarr")
TRANSFER = Derived("label transfer", "transfer.zarr")


def chosen_records(corpus: Corpus, studies: str | Sequence[str] | None) -> list[Record]:
    """The named studies, or all that are not excluded."""
    if not studies:
        return [record for record in corpus.records().values() if record.status != "excluded"]
    return [corpus.record(name) for name in dict.fromkeys([studies] if isinstance(studies, str) else studies)]


def cells_at(study: Dataset, rows: np.ndarray) -> Dataset:
    """These cells of a stored study, still unread."""
    assert isinstance(study.source, StoredRows)
    return replace(study, source=replace(study.source, rows=study.source.rows[rows]), obs=study.obs.iloc[rows])


def cluster_table(study: Dataset, transfer: Any) -> pd.DataFrame:
    """The transfer's clusters, with each one's commonest label as it is now."""
    cells = study.obs.iloc[transfer["rows"][:]]
    clusters = cells.astype({"label": object}).fillna({"label": ""}).groupby(transfer["cluster"][:])
    table = pd.DataFrame(
        {
            "label": clusters["label"].agg(lambda labels: labels.mode().iloc[0]),
            "cells": clusters.size(),
            "confidence": clusters["label_confidence"].mean(),
        }
    ).join(pd.DataFrame(transfer.attrs["clusters"]))
    return table.set_axis(pd.Index(cluster_names(transfer)[table.index], name="cluster"))


def cluster_names(transfer: Any) -> np.ndarray:
    """Names that differ from one transfer to the next, so that corrections never land on other cells."""
    run = digest_of(transfer.attrs["inputs"])[:5]
    return np.array([f"c{number}_{run}" for number in range(len(transfer.attrs["clusters"]))], object)


def page_key(study: str) -> str:
    return f"{DERIVED}/{study}/qc.html"


def update_page(corpus: Corpus, name: str) -> bool:
    """Bring a preprocessed study's QC page up to date. False if the study has not been preprocessed."""
    store, record = corpus.store, corpus.record(name)
    embedding, transfer = EMBEDDING.open(store, record), TRANSFER.open(store, record)
    if embedding is None:
        return False
    sources = [record.contents, embedding.attrs["seed"], None if transfer is None else transfer.attrs["inputs"]]
    mark = f"<!-- drawn from {digest_of(sources)} -->\n".encode()
    if not (store.exists(page_key(name)) and store.read_bytes(page_key(name)).endswith(mark)):
        from cellfrac.report.study_page import study_page

        study = corpus.open(record)
        clusters = None if transfer is None else cluster_table(study, transfer)
        store.write_bytes(page_key(name), study_page(record, study.obs, embedding, clusters).encode() + mark)
    return True
