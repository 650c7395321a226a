"""From counts to an embedding in which batches overlap. Studies and optimised references share these steps.

Axes are fitted to a bounded sample of cells; any number of cells is then projected on them, a block at a time.
"""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellfrac.compute.backend import module_of, to_host
from cellfrac.compute.toolkit import Toolkit
from cellfrac.errors import InputError
from cellfrac.storage.dataset import Matrix

CELL_TOTAL = 10_000
FEWEST_CELLS_OF_A_GENE = 3
FEWEST_CELLS_OF_A_BATCH = 10
FEWEST_GENES = 5
LARGEST_Z_SCORE = 10
BLOCK_CELLS = 2048
NEIGHBOURS = 30
UMAP_MIN_DIST = 0.3


@dataclass(frozen=True)
class Recipe:
    genes: int  # the most variable genes to keep
    cutoffs: bool  # keep only those with a log mean of 0.0125 to 4 and a dispersion of 0.25 or more
    standardise: bool  # z-score each gene, clip it, and regress depth out of it


UNICELL = Recipe(genes=4000, cutoffs=True, standardise=True)
SCCAF_D = Recipe(genes=2000, cutoffs=False, standardise=False)


def follows_protocol(genes: pd.Index) -> np.ndarray:
    """Marks mitochondrial and ribosomal-protein genes and MALAT1, whose levels tell more of a protocol than a cell."""
    return np.asarray(genes.str.match(r"(?i)MT-|RP[LS]\d+[AXYL]?$|MALAT1$"), bool)


def totals(counts: Matrix) -> np.ndarray:
    return np.asarray(counts.sum(1), np.float32).ravel()


def to_cell_total(cells: sparse.csr_matrix, depths: np.ndarray | None = None) -> sparse.csr_matrix:
    """Scale `cells` in place to counts in 10,000. `depths` are their totals, if they hold only some of their genes."""
    depths = totals(cells) if depths is None else depths
    cells.data *= np.repeat(CELL_TOTAL / np.maximum(depths, 1e-9), np.diff(cells.indptr))
    return cells


def log_normalised(counts: Matrix, depths: np.ndarray | None = None) -> sparse.csr_matrix:
    """log(1 + counts in 10,000), in a copy."""
    logged = to_cell_total(sparse.csr_matrix(counts, dtype=np.float32, copy=True), depths)
    np.log1p(logged.data, out=logged.data)
    return logged


def gene_variability(logged: sparse.csr_matrix, toolkit: Toolkit, *, cutoffs: bool = False) -> np.ndarray:
    """Each gene's normalised dispersion; NaN for one that is too rarely seen, or outside UniCell's cutoffs."""
    variability = np.full(logged.shape[1], np.nan)
    seen = np.flatnonzero(np.bincount(logged.indices, minlength=logged.shape[1]) >= FEWEST_CELLS_OF_A_GENE)
    if len(seen):
        means, dispersions = toolkit.gene_dispersions(logged[:, seen])
        within = (means > 0.0125) & (means < 4) & (dispersions >= 0.25)
        # In a targeted panel nearly every gene is above the highest mean.
        applies = cutoffs and within.sum() >= 100
        variability[seen] = np.where(within, dispersions, np.nan) if applies else dispersions
    return variability


def most_variable(variabilities: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Positions of the genes that vary most within studies, so that none is chosen for differing between them."""
    table = pd.DataFrame(np.array(list(variabilities)))
    # Ranks, so that a gene that is extreme in one study does not beat those that vary in all.
    merit = (1 / (count + table.rank(axis=1, ascending=False, method="first"))).sum()
    return np.sort(merit[merit > 0].nlargest(count).index.to_numpy())


@dataclass(frozen=True)
class Axes:
    """Principal components, with all that is done to counts before them. Vectors are on the toolkit's device."""

    genes: np.ndarray
    centre: Any
    spread: Any | None
    depth_fit: Any  # intercept and slope by genes
    loadings: Any

    def project(self, counts: Matrix) -> np.ndarray:
        """Cells by components, from counts over the genes that the axes were fitted to."""
        arrays = module_of(self.loadings)
        points = np.empty((counts.shape[0], self.loadings.shape[1]), np.float32)
        for start in range(0, len(points), BLOCK_CELLS):
            block = counts[start : start + BLOCK_CELLS]
            depths = totals(block)
            values = arrays.asarray(log_normalised(block[:, self.genes], depths).toarray())
            _standardise(values, self.centre, self.spread)
            by_depth = arrays.asarray(_with_intercept(depths)) @ (self.depth_fit @ self.loadings)
            points[start : start + BLOCK_CELLS] = to_host(values @ self.loadings - by_depth)
        return points


def _standardise(values: Any, centre: Any, spread: Any | None) -> None:
    values -= centre
    if spread is not None:
        values /= spread
        values.clip(-LARGEST_Z_SCORE, LARGEST_Z_SCORE, out=values)


def _with_intercept(depths: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones_like(depths), depths / CELL_TOTAL])


def fit_axes(
    counts: Matrix, recipe: Recipe, toolkit: Toolkit, *, components: int, studies: np.ndarray | None = None
) -> Axes:
    """Normalise, choose variable genes (within each of `studies`), standardise if the recipe does, and run PCA."""
    arrays = toolkit.arrays
    logged = log_normalised(counts)
    parts = [logged] if studies is None else (logged[studies == study] for study in np.unique(studies))
    genes = most_variable((gene_variability(part, toolkit, cutoffs=recipe.cutoffs) for part in parts), recipe.genes)
    if len(genes) < FEWEST_GENES:
        raise InputError(f"Only {len(genes)} genes are seen in three cells or more, too few to compare cells by.")
    values = arrays.asarray(logged[:, genes].toarray())
    centre = values.mean(0)
    spread = arrays.maximum(values.std(0), 1e-6) if recipe.standardise else None
    _standardise(values, centre, spread)
    depth_fit = arrays.zeros((2, len(genes)), np.float32)
    if recipe.standardise:
        design = _with_intercept(totals(counts))
        # Where all cells have one total (CPM, TPM), the cutoff leaves only the intercept.
        depth_fit = arrays.asarray(np.linalg.pinv(design, rcond=1e-4)) @ values
        values -= arrays.asarray(design) @ depth_fit
    loadings = toolkit.principal_axes(values, max(1, min(components, min(values.shape) - 1)))
    return Axes(genes, centre, spread, depth_fit, arrays.asarray(loadings))


def merge_batches(points: np.ndarray, batches: np.ndarray, toolkit: Toolkit) -> np.ndarray:
    """Harmony. Batches of a few cells count as one, since a shift cannot be told from so few."""
    codes, _ = pd.factorize(batches, use_na_sentinel=False)
    codes = np.where(np.bincount(codes)[codes] < FEWEST_CELLS_OF_A_BATCH, -1, codes)
    # harmonypy guesses which way round a square table is.
    if len(np.unique(codes)) < 2 or len(points) <= points.shape[1]:
        return points
    return toolkit.harmony(points, codes)


def leiden_clusters(graph: sparse.csr_matrix, resolution: float, toolkit: Toolkit) -> np.ndarray:
    return largest_first(toolkit.leiden(graph, resolution))


def largest_first(clusters: np.ndarray) -> np.ndarray:
    """The same clusters, numbered from 0 by size."""
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters].astype(np.int32)


def components_for(cells: int) -> int:
    """20 for up to 1,000 cells, rising to 50 at 100,000. The paper ties this to size and gives no rule."""
    return round(np.interp(np.log10(cells), [3, 5], [20, 50]))


def resolution_for(cells: int) -> float:
    """0.5 for up to 1,000 cells, rising to 1.5 at 100,000."""
    return round(float(np.interp(np.log10(cells), [3, 5], [0.5, 1.5])), 2)


def embed_study(
    sample: Matrix, blocks: Iterable[Matrix], batches: np.ndarray, toolkit: Toolkit
) -> dict[str, np.ndarray]:
    """UniCell's preprocessing of the cells in `blocks`, on axes fitted to a `sample` of them."""
    axes = fit_axes(sample, UNICELL, toolkit, components=components_for(len(batches)))
    components = np.concatenate([axes.project(block) for block in blocks])
    merged = merge_batches(components, batches, toolkit)
    graph = toolkit.graph(merged, NEIGHBOURS)
    with ThreadPoolExecutor(2 if toolkit.device == "cpu" else 1) as pool:
        flat, solid = (pool.submit(toolkit.umap, graph, merged[:, :size], UMAP_MIN_DIST) for size in (2, 3))
        clusters = pool.submit(leiden_clusters, graph, resolution_for(len(batches)), toolkit)
        return {
            "variable_genes": axes.genes,
            "pca": components,
            "harmony": merged,
            "leiden": clusters.result(),
            "umap": flat.result(),
            "umap_3d": solid.result(),
        }
