"""Reading and changing the corpus."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage.artefacts import check_stamp
from cellfrac.storage.corpus import draft as drafts
from cellfrac.storage.corpus import tables
from cellfrac.storage.corpus.catalog import Catalog, Change, Record, State, find_record
from cellfrac.storage.corpus.history import History
from cellfrac.storage.corpus.matrix import StoredRows
from cellfrac.storage.corpus.query import Query
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.store import Store

STATUSES = ("unreviewed", "approved", "excluded")
EVERYTHING = Query()


class Corpus:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.catalog = Catalog(store)
        self.history = History(self.catalog)

    def records(self, *, snapshot: str | None = None) -> dict[str, Record]:
        """The catalog's entries by name, excluded studies too. Opens no study."""
        state = self.catalog.latest() if snapshot is None else self.history.state_of(snapshot)
        return dict(sorted(state.studies.items()))

    def record(self, name: str, *, snapshot: str | None = None) -> Record:
        return find_record(self.records(snapshot=snapshot), name)

    def select(self, query: Query = EVERYTHING, *, snapshot: str | None = None, full: bool = False) -> list[Dataset]:
        """The matching cells that pass QC: a lazy dataset for each study, sorted by label, the unlabelled last.

        `obs` has `label`, `donor` and `label_source`, indexed by the cell's row in `study(name)`, which costs about
        a dozen bytes a cell. With `full`, it has the cell ids and every column.
        """
        records = self.records(snapshot=snapshot).values()
        query.check_against(records)
        datasets = (self._select(record, query, full) for record in records if query.admits(record))
        return [dataset for dataset in datasets if len(dataset)]

    def study(self, name: str, *, snapshot: str | None = None) -> Dataset:
        """All cells of a study by their ids, with QC figures, `passes_qc` and the authors' own columns."""
        return self.open(self.record(name, snapshot=snapshot))

    def open(self, record: Record) -> Dataset:
        obs = self._cells(record).drop(columns="checksum").set_index("cell").rename_axis(None)
        return self._dataset(record, obs, np.arange(len(obs), dtype=np.int32))

    def snapshot(self, *, pin: str | None = None) -> str:
        """Name the corpus as it is now. Equal contents get the same name. `pin` says what depends on it."""
        return self.history.take(pin)

    def add(self, draft: drafts.Draft, *, replacing: bool = False, alongside: Change | None = None) -> tuple[str, str]:
        """Enter a described draft. Returns the outcome and the name under which the corpus holds its cells.

        The outcome is added, replaced, unchanged or duplicate. `alongside` is entered in the same step.
        """
        new = draft.record
        outcome = _outcome(self.catalog.latest(), new, replacing)
        if outcome[0] in ("unchanged", "duplicate"):
            return outcome
        superseded: set[str] = set()

        def decide(state: State) -> Change | None:
            nonlocal outcome, superseded
            outcome = _outcome(state, new, replacing)
            if outcome[0] in ("unchanged", "duplicate"):
                return None
            record = new
            if old := state.studies.get(new.name):
                superseded = old.parts
                kept = {source: layer for source, layer in old.layers.items() if source == "curator"}
                record = self._with_layers(new, kept, draft.cells)
                if old.status == "excluded":
                    record = replace(record, status=old.status, reason=old.reason)
            return {**(alongside or {}), "studies": {new.name: record}}

        try:
            draft.write()
            self.catalog.commit(decide)
        finally:
            self.history.delete_unless_needed(new.name, {new.folder, *superseded})
        return outcome

    def set_labels(self, name: str, table: pd.DataFrame, source: str = "model") -> None:
        """Give labels to a study's cells: `table` is indexed by cell id, with `label` and perhaps `confidence`.

        The model's table replaces its earlier one, and counts only where the authors gave no label. A curator's is
        merged into the earlier ones and comes before all others; a missing label takes a correction back. The
        authors' labels stay in `author_label`.
        """
        if source not in ("model", "curator"):
            raise InputError(f"Labels come from the model or a curator, not {source!r}.")
        given = pd.DataFrame(
            {
                "cell": table.index.astype(str).to_numpy(object),
                "label": np.asarray(tables.as_categories(table["label"]), dtype=object),
                "confidence": np.asarray(table.get("confidence", np.full(len(table), np.nan)), dtype=np.float32),
            }
        )
        touched: set[str] = set()

        def decide(state: State) -> Change | None:
            record = find_record(state.studies, name)
            cells = tables.read_cells(self.store, record.folder, ["cell", "author_label", "passes_qc"])
            _check_cells(given["cell"], cells["cell"], name)
            layer = given
            if source == "curator" and source in record.layers:
                earlier = tables.read_layer(self.store, record.layers[source])
                layer = pd.concat([earlier[~earlier["cell"].isin(given["cell"])], given])
            layer = layer.dropna(subset="label").sort_values("cell")
            layers = {other: kept for other, kept in record.layers.items() if other != source}
            if len(layer):
                layers[source] = {"key": drafts.new_key(name, ".parquet"), "checksum": tables.table_digest(layer)}
            if replace(record, layers=layers).contents == record.contents:
                return None
            if len(layer):
                self.store.write_bytes(layers[source]["key"], tables.to_parquet(layer))
            changed = self._with_layers(record, layers, cells)
            touched.update(record.parts | changed.parts)
            return {"studies": {name: changed}}

        self.catalog.commit(decide)
        self.history.delete_unless_needed(name, touched)

    def set_status(self, name: str, status: str, reason: str = "") -> None:
        """An excluded study stays in the store, and no query finds it."""
        if status not in STATUSES:
            raise InputError(f"{status!r} is not a status; choose from {', '.join(STATUSES)}.")

        def decide(state: State) -> Change | None:
            record = find_record(state.studies, name)
            changed = replace(record, status=status, reason=reason)
            return None if changed == record else {"studies": {name: changed}}

        self.catalog.commit(decide)

    def _with_layers(self, record: Record, layers: dict[str, dict[str, str]], cells: pd.DataFrame) -> Record:
        labels = tables.labels_in_effect(cells, self._read_layers(layers))["label"]
        return replace(record, layers=layers, labels=tables.count_labels(labels, cells["passes_qc"]))

    def _read_layers(self, layers: dict[str, dict[str, str]]) -> dict[str, pd.DataFrame]:
        return {source: tables.read_layer(self.store, layer) for source, layer in layers.items()}

    def _cells(self, record: Record, columns: list[str] | None = None) -> pd.DataFrame:
        check_stamp(record.provenance, drafts.KIND, drafts.FORMAT_VERSION, record.name)
        cells = tables.read_cells(self.store, record.folder, columns)
        return pd.concat([tables.labels_in_effect(cells, self._read_layers(record.layers)), cells], axis=1)

    def _select(self, record: Record, query: Query, full: bool) -> Dataset:
        facets = [facet for facet in tables.FACETS if getattr(query, facet)]
        needed = ["author_label", "donor", "passes_qc", *facets] + ["cell"] * bool(record.layers)
        cells = self._cells(record, None if full else needed)
        wanted = cells["passes_qc"].to_numpy(copy=True)
        for facet in facets:
            wanted &= cells[facet].isin(query.matching(facet, record)).to_numpy()
        if query.type:
            wanted &= cells["label"].isin(query.matching("type", record)).to_numpy()
        rows = np.flatnonzero(wanted).astype(np.int32)
        # The code for no label is -1, which as an unsigned number sorts last.
        rows = rows[np.argsort(cells["label"].cat.codes.to_numpy()[rows].astype(np.uint32), kind="stable")]
        if full:
            obs = cells.iloc[rows].drop(columns="checksum").set_index("cell").rename_axis(None)
        else:
            obs = cells[["label", "donor", "label_source"]].iloc[rows].set_axis(pd.Index(rows))
        obs = obs.assign(**{name: obs[name].cat.remove_unused_categories() for name in ("label", "donor")})
        return self._dataset(record, obs, rows)

    def _dataset(self, record: Record, obs: pd.DataFrame, rows: np.ndarray) -> Dataset:
        info: dict[str, Any] = {"platform": "", "licence": "", **record.info}
        info |= {facet: ", ".join(values) for facet, values in record.facets.items()}
        info |= {"digest": record.digest, "status": record.status}
        source = StoredRows(self.store, record.folder, record.genes, rows)
        genes = tables.read_genes(self.store, record.folder)
        return Dataset(record.name, source, obs, genes, record.units, "cells", record.species, info=info)


def _outcome(state: State, new: Record, replacing: bool) -> tuple[str, str]:
    old = state.studies.get(new.name)
    if old is None:
        for other in state.studies.values():
            if other.name.casefold() == new.name.casefold():
                raise InputError(f"The corpus has a study {other.name}; {new.name} differs only in letter case.")
            if other.fingerprint == new.fingerprint and (other.labels or not new.labels):
                return "duplicate", other.name
        return "added", new.name
    if old.digest == new.digest and (old.info == new.info or not replacing):
        return "unchanged", new.name
    if not replacing:
        differs = "labels, facts or QC" if old.fingerprint == new.fingerprint else "cells"
        raise InputError(
            f"The corpus has a study {new.name} with other {differs}. "
            "Use --replace to take its place, or --name to add this one under another name."
        )
    return "replaced", new.name


def _check_cells(given: pd.Series, present: pd.Series, name: str) -> None:
    if given.duplicated().any():
        raise InputError(f"The labels for {name} name cell {given[given.duplicated()].iloc[0]!r} twice.")
    strangers = given[~given.isin(present)]
    if len(strangers):
        raise InputError(f"{name} has no cell {strangers.iloc[0]!r}; {len(strangers)} such ids in all.")
