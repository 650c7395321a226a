"""The steps of single-cell integration that libraries supply, for the CPU and the GPU. Arrays in, arrays out."""

from __future__ import annotations

import random
import threading
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.compute.backend import array_module, uses_gpu
from cellfrac.compute.neighbours import fuzzy_graph, nearest

if TYPE_CHECKING:
    from anndata import AnnData
    from scipy.sparse import csr_matrix

HARMONY_ROUNDS = 30
_IGRAPH_RANDOMNESS = threading.Lock()  # igraph has one generator for the whole process


def _annotated(values: Any, batches: np.ndarray | None = None) -> AnnData:
    from anndata import AnnData

    obs = pd.DataFrame(index=np.arange(values.shape[0]).astype(str))
    if batches is not None:
        obs["batch"] = pd.Categorical(batches.astype(str))
    return AnnData(values, obs=obs)


def _harmony_clusters(cells: int) -> int:
    return int(np.clip(cells // 30, 2, 100))


class Toolkit:
    """scanpy, harmonypy, scikit-learn and igraph."""

    device = "cpu"
    library_name = "scanpy"

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self.arrays = array_module(self.device)

    @property
    def library(self) -> ModuleType:
        return import_module(self.library_name)

    def on_device(self, data: AnnData) -> AnnData:
        return data

    def gene_dispersions(self, logged: csr_matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each gene's log mean, and its dispersion as a z-score among genes of like mean (Seurat's recipe)."""
        data = self.on_device(_annotated(logged))
        self.library.pp.highly_variable_genes(data, flavor="seurat")
        return data.var["means"].to_numpy(), np.nan_to_num(data.var["dispersions_norm"].to_numpy())

    def principal_axes(self, centred: Any, count: int) -> np.ndarray:
        """Genes by components."""
        from sklearn.utils.extmath import randomized_svd

        return randomized_svd(centred, count, n_iter=5, transpose=False, random_state=self.seed)[2].T

    def harmony(self, points: np.ndarray, batches: np.ndarray) -> np.ndarray:
        from harmonypy import run_harmony

        # scanpy's wrapper transposes the result of harmonypy 2.
        return run_harmony(
            points,
            {"batch": batches},
            "batch",
            nclust=_harmony_clusters(len(points)),
            max_iter_harmony=HARMONY_ROUNDS,
            verbose=False,
            random_state=self.seed,
        ).Z_corr.astype(np.float32)

    def nearest(self, points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return nearest(points, queries, count, seed=self.seed)

    def graph(self, points: np.ndarray, neighbours: int) -> csr_matrix:
        return fuzzy_graph(*self.nearest(points, points, neighbours))

    def leiden(self, graph: csr_matrix, resolution: float) -> np.ndarray:
        import igraph
        from scipy.sparse import triu

        edges = triu(graph, format="coo")
        network = igraph.Graph(graph.shape[0])
        network.add_edges(np.column_stack([edges.row, edges.col]).astype(np.int64))
        with _IGRAPH_RANDOMNESS:
            igraph.set_random_number_generator(random.Random(self.seed))
            try:
                found = network.community_leiden("modularity", edges.data.tolist(), resolution, n_iterations=2)
            finally:
                igraph.set_random_number_generator(random)
        return np.array(found.membership)

    def umap(self, graph: csr_matrix, start: np.ndarray, min_dist: float) -> np.ndarray:
        from cellfrac.compute.layout import umap_layout

        return umap_layout(graph, start, min_dist=min_dist, seed=self.seed)


class GpuToolkit(Toolkit):
    """rapids-singlecell, cuML and CuPy."""

    device = "gpu"
    library_name = "rapids_singlecell"

    def on_device(self, data: AnnData) -> AnnData:
        self.library.get.anndata_to_GPU(data)
        return data

    def principal_axes(self, centred: Any, count: int) -> np.ndarray:
        data = _annotated(centred)
        self.library.pp.pca(data, n_comps=count, key_added=None, rng=self.seed)
        return data.varm["PCs"].astype(np.float32)

    def harmony(self, points: np.ndarray, batches: np.ndarray) -> np.ndarray:
        data = _annotated(points, batches)
        data.obsm["X_pca"] = points
        self.library.pp.harmony_integrate(
            data,
            "batch",
            basis="X_pca",
            adjusted_basis="X_harmony",
            n_clusters=_harmony_clusters(len(points)),
            max_iter_harmony=HARMONY_ROUNDS,
            rng=self.seed,
        )
        return data.obsm["X_harmony"]

    def nearest(self, points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        from cuml.neighbors import NearestNeighbors

        search = NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute", output_type="numpy")
        distances, indices = search.fit(points).kneighbors(queries)
        return indices, distances

    def leiden(self, graph: csr_matrix, resolution: float) -> np.ndarray:
        data = _annotated(np.zeros((graph.shape[0], 1), np.float32))
        self.library.tl.leiden(data, resolution=resolution, adjacency=graph, rng=self.seed)
        return data.obs["leiden"].cat.codes.to_numpy()

    def umap(self, graph: csr_matrix, start: np.ndarray, min_dist: float) -> np.ndarray:
        data = _annotated(start)
        data.obsp["connectivities"] = graph
        data.uns["neighbors"] = {"connectivities_key": "connectivities"}
        self.library.tl.umap(data, min_dist=min_dist, n_components=start.shape[1], key_added=None, rng=self.seed)
        return data.obsm["X_umap"]


def toolkit_for(device: str, seed: int = 0) -> Toolkit:
    return GpuToolkit(seed) if uses_gpu(device) else Toolkit(seed)
