"""The cells that one worker holds in memory: the whole corpus if it fits, else a fresh sample for each shard."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cellfrac.compute.groups import level_for
from cellfrac.compute.mixing import kernel
from cellfrac.compute.mixing.catalogue import Catalogue
from cellfrac.compute.mixing.recipe import Recipe

SMALLEST_READ = 32
SMALLEST_DONOR_POOL = 20


def bytes_per_cell(genes: int, detected: float) -> float:
    return 6 * detected + 4 * genes / kernel.STRIDE + 64


class Panel:
    """Cells in pools: a pool is a label, or for recipes by tissue a donor's cells of one group."""

    def __init__(
        self, catalogue: Catalogue, genes: pd.Index, recipe: Recipe, capacity: int, rng: np.random.Generator
    ) -> None:
        columns = [genes.get_indexer(study.genes).astype(np.int32) for study in catalogue.studies]
        self.measured = np.zeros((len(columns), len(genes)), dtype=bool)
        for measured, own in zip(self.measured, columns, strict=True):
            measured[own[own >= 0]] = True
        quotas = _quotas(catalogue, capacity, rng)
        rows = {g: catalogue.groups[g].sample(quotas[g], rng) for g in np.flatnonzero(quotas).tolist()}
        self.cells, self.totals = _load(catalogue, rows, columns, recipe.normalise_cells)

        group = np.repeat(list(rows), [len(found) for found in rows.values()])
        self.cell_studies = catalogue.column("study")[group]
        cells = pd.DataFrame({"label": catalogue.column("label")[group], "group": group})
        if recipe.by_tissue:
            cells["donor"] = np.concatenate(
                [catalogue.studies[catalogue.groups[g].study].donors[r] for g, r in rows.items()]
            )
            few = cells.groupby(["group", "donor"]).transform("size") < SMALLEST_DONOR_POOL
            cells.loc[few, "donor"] = -1
        pools = cells.assign(study=self.cell_studies).groupby(list(cells.columns) if recipe.by_tissue else ["label"])
        self._cell_pools = pools.ngroup().to_numpy()
        self.pools = pools.agg(study=("study", "first"), cells=("study", "size")).reset_index()
        self.sizes = self.pools["cells"].to_numpy()
        self.mean_totals = np.maximum(np.bincount(self._cell_pools, self.totals) / self.sizes, 1e-9)
        self.bounds = np.concatenate([[0], np.cumsum(self.sizes)])
        self._first_rows = kernel.table_bounds(self.bounds)
        self._table = np.empty((self._first_rows[-1], len(genes)), dtype=np.float32)
        self.shuffle(rng)

    def shuffle(self, rng: np.random.Generator) -> None:
        self.order = np.lexsort((rng.random(len(self.totals)), self._cell_pools))
        self._running_totals = np.concatenate([[0], np.cumsum(self.totals[self.order])])
        self._shuffled_studies = self.cell_studies[self.order]
        self.shuffled = (self.cells, self.order, self.bounds, self._first_rows, self._table)
        kernel.fill_table(*self.shuffled)

    def random_starts(self, pools: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """To save work, windows avoid the pool's end and long ones start at a kept row. Any is a uniform draw."""
        sizes = self.sizes[pools]
        starts = rng.integers(sizes - lengths % sizes + 1) % sizes
        return np.where(lengths > kernel.STRIDE // 2, starts - starts % kernel.STRIDE, starts)

    def sums(self, rows: np.ndarray, pools: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The windows, added up by their `rows`."""
        out = np.zeros((rows[-1] + 1, self._table.shape[1]), dtype=np.float32)
        kernel.add_windows(self.shuffled, (rows, pools, starts, lengths), out)
        return np.maximum(out, 0, out=out)

    def rna(self, pools: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Each window's total over all the genes of its studies."""
        running, first, sizes = self._running_totals, self.bounds[pools], self.sizes[pools]
        laps, stops = np.divmod(starts + lengths, sizes)
        return laps * (running[first + sizes] - running[first]) + running[first + stops] - running[first + starts]

    def studies_drawn(self, rows: np.ndarray, pools: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Rows by studies: whether any of a row's cells is of the study."""
        drawn = np.zeros((rows[-1] + 1, len(self.measured)), dtype=bool)
        kernel.mark_studies(self._shuffled_studies, self.bounds, (rows, pools, starts, lengths), drawn)
        return drawn


def _quotas(catalogue: Catalogue, capacity: int, rng: np.random.Generator) -> np.ndarray:
    """Cells to read from each group: labels share the room evenly, and a label's cells are all as likely."""
    sizes, labels = catalogue.column("cells"), catalogue.column("label")
    by_label = np.bincount(labels, sizes)
    wanted = sizes * np.minimum(1, level_for(by_label, capacity) / by_label[labels])
    quotas = np.ceil(wanted).astype(np.int64)
    # Many tiny reads are slow, so such groups take turns at a larger one; a label never loses all its cells.
    for label in np.unique(labels[wanted < np.minimum(sizes, SMALLEST_READ)]):
        own = np.flatnonzero(labels == label)
        read = np.maximum(quotas[own], np.minimum(sizes[own], SMALLEST_READ))
        luck = rng.random(len(own)) * read / wanted[own]
        quotas[own] = np.where((luck < 1) | (luck == luck.min()), read, 0)
    return quotas


def _load(
    catalogue: Catalogue, rows: dict[int, np.ndarray], columns: list[np.ndarray], normalise: bool
) -> tuple[kernel.Cells, np.ndarray]:
    count = sum(map(len, rows.values()))
    pointers, totals = np.zeros(count + 1, dtype=np.int64), np.empty(count)
    genes, values = np.empty(0, dtype=np.uint16), np.empty(0, dtype=np.float32)
    done = 0
    for position, chosen in rows.items():
        index = catalogue.groups[position].study
        study = catalogue.studies[index]
        for block in study.read(chosen):
            if (needed := pointers[done] + block.nnz) > len(genes):
                # Grown in place: joining the blocks afterwards would hold every cell twice.
                genes.resize(needed, refcheck=False)
                values.resize(needed, refcheck=False)
            csr = (
                block.indptr.astype(np.int64),
                np.asarray(block.indices, np.int32),
                np.asarray(block.data, np.float32),
            )
            kept, stop = (pointers[done:], genes, values), done + block.shape[0]
            kernel.keep_genes(csr, columns[index], study.factors, normalise, kept, totals[done:stop])
            done = stop
    return (pointers, genes, values), totals
