"""QC and preprocessing of one study, beside the same steps in stock scanpy. Each side runs in a fresh process.

The study is made from Kang's blood cells: each new cell is a third of the counts of three cells of one donor and type.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import anndata
import measure
import numpy as np
import pandas as pd
from scipy import sparse


def make_study(source: Path, cells: int, target: Path) -> None:
    real = anndata.read_h5ad(source)
    rng = np.random.default_rng(0)
    groups = real.obs.groupby(["donor", "cell_type"], observed=True).ngroup().to_numpy()
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    like = rng.integers(len(real), size=cells)
    parents = order[(np.cumsum(sizes) - sizes)[groups[like]] + rng.integers(sizes[groups[like]], size=(3, cells))]
    blocks = []
    for block in np.array_split(parents, cells // 10_000 + 1, axis=1):
        counts = sparse.csr_matrix(sum(real.X[rows] for rows in block), dtype=np.float32)
        counts.data = rng.binomial(counts.data.astype(int), 1 / 3).astype(np.float32)
        counts.eliminate_zeros()
        blocks.append(counts)
    obs = real.obs[["donor", "cell_type"]].iloc[like].set_axis([f"cell{number}" for number in range(cells)])
    anndata.AnnData(sparse.vstack(blocks, format="csr"), obs=obs, var=real.var[[]]).write_h5ad(target)


def run_cellfrac(folder: Path) -> anndata.AnnData:
    from cellfrac.api.corpus import add_studies
    from cellfrac.api.preprocess import preprocess, read_embedding

    add_studies(folder / "study.h5ad", label_key="cell_type", qc="unicell", store=folder / "store")
    preprocess(store=folder / "store", device="cpu")
    return read_embedding("study", store=folder / "store")


def run_scanpy(folder: Path) -> anndata.AnnData:
    import harmonypy
    import scanpy as sc

    from cellfrac.compute.integration import components_for, resolution_for

    # scanpy 1.11 calls this on pynndescent 0.8's result, which lacks it.
    sparse.csr_array.getnnz = lambda matrix, axis: sparse.csr_matrix(matrix).getnnz(axis)
    data = sc.read_h5ad(folder / "study.h5ad")
    data.var["mt"] = data.var_names.str.startswith("MT-")
    sc.pp.calculate_qc_metrics(data, qc_vars=["mt"], percent_top=None, inplace=True)
    depth = np.log(data.obs["total_counts"])
    data = data[(depth >= np.log(200)) & (depth <= depth.mean() + 2 * depth.std()) & (data.obs["pct_counts_mt"] <= 20)]
    data = data.copy()
    sc.pp.filter_genes(data, min_cells=3)
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data)
    sc.pp.highly_variable_genes(data, min_mean=0.0125, max_mean=4, min_disp=0.25, subset=True)
    sc.pp.scale(data, max_value=10)
    sc.pp.regress_out(data, "total_counts")
    sc.pp.pca(data, n_comps=components_for(len(data)))
    data.obsm["X_pca_harmony"] = harmonypy.run_harmony(data.obsm["X_pca"], data.obs, "donor", verbose=False).Z_corr
    sc.pp.neighbors(data, n_neighbors=30, use_rep="X_pca_harmony")
    sc.tl.leiden(data, resolution=resolution_for(len(data)), flavor="igraph", n_iterations=2)
    sc.tl.umap(data, min_dist=0.3, n_components=3, key_added="X_umap_3d")
    sc.tl.umap(data, min_dist=0.3)
    return anndata.AnnData(obs=data.obs.assign(label=data.obs["cell_type"]), obsm=dict(data.obsm))


def quality(data: anndata.AnnData) -> dict[str, float]:
    """How often a cell shares its label with its cluster and its neighbours, and how true the UMAP is to PCA."""
    from sklearn.manifold import trustworthiness
    from sklearn.neighbors import NearestNeighbors

    labels = pd.factorize(data.obs["label"])[0]
    sample = np.random.default_rng(0).permutation(len(data))[:3000]
    figures = {"cluster purity": pd.crosstab(data.obs["leiden"].to_numpy(), labels).max(axis=1).sum() / len(data)}
    for name, key in (("Harmony", "X_pca_harmony"), ("UMAP", "X_umap"), ("3D UMAP", "X_umap_3d")):
        points = data.obsm[key]
        near = NearestNeighbors(n_neighbors=16).fit(points).kneighbors(points[sample])[1][:, 1:]
        figures[f"{name} purity"] = (labels[near] == labels[sample, None]).mean()
    figures["UMAP trustworthiness"] = trustworthiness(data.obsm["X_pca_harmony"][sample], data.obsm["X_umap"][sample])
    return figures


def main() -> None:
    sides = {"cellfrac": run_cellfrac, "scanpy": run_scanpy}
    parser = measure.parser(__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--only", choices=sides)
    parser.add_argument("--work-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work_in:
        result = sides[options.only](options.work_in)
        anndata.AnnData(obs=result.obs[["label", "leiden"]], obsm=dict(result.obsm)).write_h5ad(
            options.work_in / "result.h5ad"
        )
        return
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        make_study(options.data / "data/cells/pbmc_kang2018.h5ad", options.cells, Path(scratch) / "study.h5ad")
        for side in [options.only] if options.only else sides:
            cost = measure.run(sys.executable, __file__, "--only", side, "--work-in", scratch)
            figures[side] = {
                "wall s": cost.wall,
                "CPU s": cost.cpu,
                "peak GB": cost.gigabytes,
                **quality(anndata.read_h5ad(Path(scratch) / "result.h5ad")),
            }
    print(f"{options.cells:,} cells\n{pd.DataFrame(figures).round(3)}")
    if not options.only:
        print(f"cellfrac is {figures['scanpy']['wall s'] / figures['cellfrac']['wall s']:.1f} times as fast.")


if __name__ == "__main__":
    main()
