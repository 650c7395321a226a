import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from cellfrac.compute import integration, neighbours
from cellfrac.compute.doublets import doublet_scores
from cellfrac.compute.layout import curve
from cellfrac.compute.toolkit import Toolkit, toolkit_for
from cellfrac.errors import InputError
from tests import synthetic

TOOLKIT = Toolkit()


def blobs(count, centres=6, dimensions=10):
    rng = np.random.default_rng(0)
    kinds = rng.integers(centres, size=count)
    points = rng.normal(0, 4, (centres, dimensions))[kinds] + rng.normal(size=(count, dimensions))
    return points.astype(np.float32), kinds


def agreement(points, groups):
    """The share of points' ten nearest that are of their own group."""
    return (groups[np.argsort(cdist(points, points))[:, 1:11]] == groups[:, None]).mean()


def test_small_searches_are_exact():
    points, _ = blobs(300)
    indices, distances = neighbours.nearest(points, points[:50], 7)
    np.testing.assert_array_equal(indices, np.argsort(cdist(points[:50], points))[:, :7])
    np.testing.assert_allclose(distances, np.sort(cdist(points[:50], points))[:, :7], atol=1e-3)


def test_large_searches_find_nearly_all_neighbours(monkeypatch):
    for name, value in {"EXACT_POINTS": 100, "CANDIDATES": 500, "BUCKET_POINTS": 40}.items():
        monkeypatch.setattr(neighbours, name, value)
    points, _ = blobs(4000)
    found, _ = neighbours.nearest(points, points, 10)
    true = np.argsort(cdist(points[:300], points))[:, :10]
    assert np.mean([np.isin(row, other).mean() for row, other in zip(true, found, strict=False)]) > 0.95


def test_the_graph_is_umaps():
    from scipy.optimize import brentq

    points, _ = blobs(60)
    indices, distances = neighbours.nearest(points, points, 8)
    directed = np.zeros((60, 60))
    for row, gaps in enumerate(distances[:, 1:] - distances[:, 1:2]):
        width = brentq(lambda width, gaps=gaps: np.exp(-gaps / width).sum() - 3, 1e-6, 1e3)
        directed[row, indices[row, 1:]] = np.exp(-gaps / width)
    expected = 1 - (1 - directed) * (1 - directed.T)
    np.testing.assert_allclose(neighbours.fuzzy_graph(indices, distances).toarray(), expected, atol=1e-3)


def test_the_layouts_curve_is_umaps():
    assert curve(0.1) == pytest.approx((1.577, 0.895), abs=1e-3)  # umap-learn's defaults


def test_components_are_scanpys():
    import anndata
    import scanpy as sc

    counts = synthetic.study(synthetic.profiles(genes=900), depth=[1000, 2000, 3000, 4000]).rows()
    axes = integration.fit_axes(counts, integration.UNICELL, TOOLKIT, components=10)
    data = anndata.AnnData(counts.toarray(), obs={"depth": integration.totals(counts)})
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data)
    sc.pp.highly_variable_genes(data, min_mean=0.0125, max_mean=4, min_disp=0.25)
    np.testing.assert_array_equal(axes.genes, np.flatnonzero(data.var["highly_variable"]))
    scaled = sc.pp.scale(data.X[:, axes.genes], max_value=10)
    design = np.column_stack([np.ones(len(data)), data.obs["depth"]])
    residuals = scaled - design @ np.linalg.lstsq(design, scaled)[0]
    expected = np.linalg.svd(residuals, full_matrices=False)[0]
    for ours, theirs in zip(axes.project(counts).T[:2], expected.T, strict=False):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.999


def test_a_study_is_embedded_with_its_samples_mixed_and_its_types_apart():
    truth = synthetic.profiles()
    parts = [synthetic.study(truth, cells=60, platform_sd=0.3, seed=seed) for seed in (1, 2)]
    counts = sparse.vstack([part.rows() for part in parts], format="csr")
    types, samples = np.tile(np.repeat(np.arange(4), 60), 2), np.repeat([0, 1], 240)
    found = integration.embed_study(counts[::2], [counts[:100], counts[100:]], samples, TOOLKIT)
    assert agreement(found["pca"], samples) > 0.8
    assert agreement(found["harmony"], samples) < 0.7
    assert (found["umap"].shape, found["umap_3d"].shape) == ((480, 2), (480, 3))
    assert min(agreement(found[name], types) for name in ("harmony", "umap", "umap_3d")) > 0.98
    assert len(set(found["leiden"])) == len(set(zip(found["leiden"], types, strict=True))) < 7
    again = integration.embed_study(counts[::2], [counts[:100], counts[100:]], samples, TOOLKIT)
    for name, array in found.items():
        np.testing.assert_array_equal(array, again[name])


def test_cells_of_one_total_and_identical_cells_are_embedded():
    counts = synthetic.study(synthetic.profiles(), cells=10).rows().toarray()
    counts = np.vstack([counts, np.tile(counts[:1], (40, 1))])
    per_million = 1e6 * counts / counts.sum(1, keepdims=True)
    found = integration.embed_study(per_million, [per_million], np.arange(80), TOOLKIT)
    assert all(np.isfinite(array).all() for array in found.values())
    assert agreement(found["umap"][10:40], np.repeat([1, 2, 3], 10)) > 0.8


def test_planted_doublets_score_high():
    singlets = synthetic.study(synthetic.profiles(), cells=150).rows()
    counts = sparse.vstack([singlets, singlets[:20] + singlets[-20:]], format="csr")
    axes = integration.fit_axes(counts, integration.SCCAF_D, TOOLKIT, components=20)
    called = doublet_scores(counts, axes, TOOLKIT) > 0.25
    assert called[600:].mean() >= 0.7
    assert called[:600].mean() < 0.01


def test_an_absent_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr("cellfrac.compute.backend.gpu_count", lambda: 0)
    assert toolkit_for("auto").device == "cpu"
    with pytest.raises(InputError, match="No GPU"):
        toolkit_for("gpu")
