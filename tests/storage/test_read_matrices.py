import gzip
import json
import pickle
import subprocess
import sys
import tracemalloc

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import s3fs
from scipy import sparse
from scipy.io import mmwrite

from cellfrac.errors import InputError
from cellfrac.storage import read
from cellfrac.storage.dataset import dense, stack
from cellfrac.storage.read import read_dataset
from cellfrac.storage.readers import parquet, sources
from tests.storage import cohort
from tests.storage.cohort import assert_holds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GENES = cohort.molecules(300).index.rename(None)
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(0.4, (300, 150)), GENES).add_prefix("cell")
TYPES = np.resize(["B", "T", "unknown"], 150)


def cells(form=sparse.csr_matrix, table=COUNTS, **obs):
    frame = pd.DataFrame(obs, index=table.columns)
    return anndata.AnnData(form(table.to_numpy(np.float32).T), obs=frame, var=pd.DataFrame(index=table.index))


def write_tenx(path, table, kinds=None):
    matrix = sparse.csc_matrix(table.to_numpy())
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/barcodes"] = table.columns.to_numpy("S")
        file["matrix/features/id"] = file["matrix/features/name"] = table.index.to_numpy("S")
        file["matrix/features/feature_type"] = np.array(kinds or ["Gene Expression"] * len(table), "S")


def write_loom(path, table):
    with h5py.File(path, "w") as file:
        file.create_dataset("matrix", data=table.to_numpy(), chunks=(64, 70))
        file["row_attrs/Gene"], file["col_attrs/CellID"] = table.index.to_numpy("S"), table.columns.to_numpy("S")


WRITERS = {
    "csr.h5ad": lambda path, table: cells(table=table).write_h5ad(path),
    "csc.h5ad": lambda path, table: cells(sparse.csc_matrix, table).write_h5ad(path),
    "dense.h5ad": lambda path, table: cells(np.asarray, table).write_h5ad(path, compression="gzip"),
    "turned.h5ad": lambda path, table: cells(table=table).T.write_h5ad(path),
    "csr.zarr": lambda path, table: cells(table=table).write_zarr(path),
    "dense.zarr": lambda path, table: cells(np.asarray, table).write_zarr(path, chunks=(70, 100)),
    "columns.parquet": lambda path, table: table.to_parquet(path, row_group_size=200),
    "rows.parquet": lambda path, table: table.T.to_parquet(path, row_group_size=100),
    "tenx.h5": write_tenx,
    "cells.loom": write_loom,
}


@pytest.fixture
def lazy(monkeypatch):
    """Make a small file behave as a large one does."""
    monkeypatch.setattr(read, "HELD_VALUES", 0)
    for module in (sources, parquet):
        monkeypatch.setattr(module, "BAND_VALUES", 8000)
        monkeypatch.setattr(module, "BLOCK_VALUES", 4000)
    monkeypatch.setattr(parquet, "_STRIP", 70)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_in_memory(tmp_path, name):
    WRITERS[name](tmp_path / name, COUNTS)
    dataset = read_dataset(tmp_path / name)
    assert_holds(dataset, COUNTS)
    assert sparse.issparse(dataset.rows()) == name.startswith(("cs", "t"))


@pytest.mark.usefixtures("lazy")
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_in_blocks_with_logs_and_duplicates(tmp_path, name):
    WRITERS[name](tmp_path / name, np.log1p(pd.concat([COUNTS, COUNTS[:5].rename(str.lower)])))
    dataset = pickle.loads(pickle.dumps(read_dataset(tmp_path / name, units="ln")))
    assert not isinstance(dataset.source, np.ndarray | sparse.csr_matrix)
    expected = COUNTS.to_numpy().T * np.where(np.arange(300) < 5, 2, 1)
    np.testing.assert_allclose(dense(stack([block for _, block in dataset.blocks(37)])), expected, atol=1e-4)
    np.testing.assert_allclose(dense(dataset.take(np.array([3, 149])).rows()), expected[[3, 149]], atol=1e-4)
    assert dataset.rows(0, 0).shape == (0, 300)


@pytest.mark.usefixtures("lazy")
def test_files_on_s3(tmp_path, s3_url):
    writers = {name: WRITERS[name] for name in ("csr.h5ad", "dense.zarr", "rows.parquet")}
    writers |= dict.fromkeys(("table.csv", "table.csv.gz"), lambda path, table: table.to_csv(path))
    for name, write in writers.items():
        write(tmp_path / name, COUNTS)
        s3fs.S3FileSystem().put(str(tmp_path / name), f"{s3_url}/{name}", recursive=True)
        assert_holds(pickle.loads(pickle.dumps(read_dataset(f"{s3_url}/{name}"))), COUNTS)
    with pytest.raises(InputError, match="does not exist"):
        read_dataset(f"{s3_url}/absent.h5ad")


def test_a_large_sparse_file_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "HELD_VALUES", 1000)
    genes, rows, each = cohort.molecules().index.rename(None), 20_000, 300
    matrix = sparse.csr_matrix(
        (np.ones(rows * each, np.float32), np.tile(np.arange(each) * 20, rows), np.arange(rows + 1) * each),
        (rows, len(genes)),
    )
    anndata.AnnData(matrix, var=pd.DataFrame(index=genes)).write_h5ad(tmp_path / "large.h5ad")
    tracemalloc.start()
    total = sum(block.sum() for _, block in read_dataset(tmp_path / "large.h5ad").blocks(500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == rows * each
    assert peak < (tmp_path / "large.h5ad").stat().st_size / 4


def test_reading_an_h5ad_imports_nothing_heavy(tmp_path):
    cells(cell_type=TYPES).write_h5ad(tmp_path / "a.h5ad")
    code = "import sys, cellfrac.storage.read as r; r.read_dataset(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a.h5ad"], capture_output=True, text=True, check=True
    )
    assert not {"anndata", "scipy.stats", "zarr", "scanpy"} & set(loaded.stdout.split())


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("where", ["raw", "layer"])
def test_counts_are_found_behind_scaled_values(tmp_path, where, stored):
    data = cells()
    if where == "raw":
        data.raw = data.copy()
        data = data[:, :40].copy()
    else:
        data.layers["counts"], data.layers["spliced"] = data.X.copy(), data.X * 2
    data.X = data.X.toarray() - 0.4
    data.write_h5ad(tmp_path / "a.h5ad")
    source = tmp_path / "a.h5ad" if stored else data
    assert_holds(read_dataset(source), COUNTS)
    with pytest.raises(InputError, match="z-scores"):
        read_dataset(source, layer="X")
    with pytest.raises(InputError, match="has no layer 'nope'"):
        read_dataset(source, layer="nope")


def test_normalised_cells_are_made_linear_and_marked():
    linear = COUNTS / COUNTS.sum() * 1e4
    data = cells(table=np.log1p(linear), cell_type=TYPES)
    before = data.X.copy()
    dataset = read_dataset(data)
    assert (dataset.units, dataset.info["normalised"]) == ("tpm", True)
    assert_holds(dataset, linear, rtol=1e-4)
    assert (before != data.X).nnz == 0
    assert list(data.obs) == ["cell_type"]


def test_labels_donors_and_facts(tmp_path):
    data = cells(
        CellType=TYPES, donor_id=np.resize([1, 2], 150), tissue="blood", score=pd.array([1, None] * 75, "Int64")
    )
    data.uns["license"] = "CC BY 4.0"
    data.write_h5ad(tmp_path / "a.h5ad")
    (tmp_path / "a.h5ad.gz").write_bytes(gzip.compress((tmp_path / "a.h5ad").read_bytes()))
    for source in (
        tmp_path / "a.h5ad",
        tmp_path / "a.h5ad.gz",
        data,
        anndata.read_h5ad(tmp_path / "a.h5ad", backed="r"),
    ):
        dataset = read_dataset(source)
        assert dataset.kind == "cells"
        assert list(dataset.obs["label"].fillna("none")[:3]) == ["B", "T", "none"]
        assert list(dataset.obs["donor"][:2]) == ["1", "2"]
        assert dataset.obs["score"].isna().sum() == 75
        assert (dataset.info["tissue"], dataset.info["licence"]) == ("blood", "CC BY 4.0")


def test_without_an_evident_column_the_candidates_are_listed():
    data = cells(leiden=np.resize([0, 1], 150), manual=TYPES)
    assert read_dataset(data, kind="cells").obs["label"].isna().all()
    assert list(read_dataset(data, label_key="Leiden").obs["label"][:2]) == ["0", "1"]
    with pytest.raises(InputError, match=r"--label-key.*leiden \(2 values\), manual \(3 values\)"):
        read_dataset(data, kind="cells", require_labels=True)
    with pytest.raises(InputError, match="Did you mean 'manual'"):
        read_dataset(data, label_key="manuel")


def test_metadata_is_matched_by_id(tmp_path):
    barcodes = ["".join(letters) for letters in np.random.default_rng(0).choice(list("ACGT"), (150, 16))]
    COUNTS.set_axis([f"{code}.1" for code in barcodes], axis=1).to_csv(tmp_path / "counts.csv")
    for form in ("{}.1", "{}-1", "pbmc_{}"):
        metadata = pd.DataFrame({"cell_type": TYPES, "id": [form.format(code) for code in barcodes]})[:0:-1]
        dataset = read_dataset(tmp_path / "counts.csv", metadata=metadata)
        assert list(dataset.obs["label"].fillna("none")[:4]) == ["none", "T", "none", "B"]
    with pytest.raises(InputError, match="does not list the cells"):
        read_dataset(tmp_path / "counts.csv", metadata=pd.DataFrame({"cell_type": TYPES}))


def test_columns_headed_by_their_types_are_cells(tmp_path):
    COUNTS.set_axis(np.resize(["B", "T"], 150), axis=1).to_csv(tmp_path / "a.csv")
    assert read_dataset(tmp_path / "a.csv").obs["label"].value_counts().to_dict() == {"B": 75, "T": 75}


def test_antibody_tags_are_not_added_to_genes(tmp_path):
    write_tenx(
        tmp_path / "a.h5", pd.concat([COUNTS, COUNTS[:2] + 50]), ["Gene Expression"] * 300 + ["Antibody Capture"] * 2
    )
    assert_holds(read_dataset(tmp_path / "a.h5"), COUNTS)


def test_matrix_market_files_with_a_prefix(tmp_path):
    for prefix in ("GSM1_", "GSM2_"):
        mmwrite(tmp_path / f"{prefix}matrix.mtx", sparse.coo_matrix(COUNTS))
        (tmp_path / f"{prefix}genes.tsv").write_text("\n".join(GENES))
        (tmp_path / f"{prefix}barcodes.tsv").write_text("\n".join(COUNTS.columns[: 150 if prefix == "GSM1_" else 9]))
    assert_holds(read_dataset(tmp_path / "GSM1_matrix.mtx"), COUNTS)
    with pytest.raises(InputError, match="9 barcodes"):
        read_dataset(tmp_path / "GSM2_matrix.mtx")
    with pytest.raises(InputError, match="holds 2 matrices"):
        read_dataset(tmp_path)


def test_visium_hd(tmp_path):
    for size, table in {"002": COUNTS * 0, "008": COUNTS}.items():
        folder = tmp_path / f"colon/outs/binned_outputs/square_{size}um"
        write_tenx(folder / "filtered_feature_bc_matrix.h5", table)
        (folder / "spatial").mkdir()
        places = {
            "in_tissue": 1,
            "array_row": 0,
            "array_col": range(150),
            "pxl_row_in_fullres": 7.5,
            "pxl_col_in_fullres": range(150),
        }
        pd.DataFrame({"barcode": COUNTS.columns, **places})[::-1].to_parquet(
            folder / "spatial/tissue_positions.parquet"
        )
        (folder / "spatial/scalefactors_json.json").write_text(json.dumps({"tissue_hires_scalef": 0.25}))
        (folder / "spatial/tissue_hires_image.png").touch()
    dataset = read_dataset(tmp_path / "colon")
    assert_holds(dataset, COUNTS)
    assert (dataset.kind, dataset.name, dataset.info["image_scale"]) == ("spots", "colon", 0.25)
    assert dataset.coordinates[3].tolist() == [3, 7.5]


def test_spots_keep_their_nuclei(tmp_path):
    data = cells(n_nuclei=np.resize([1, 5, 20], 150))
    data.obsm["spatial"] = np.arange(300).reshape(150, 2)
    data.write_h5ad(tmp_path / "a.h5ad")
    dataset = read_dataset(tmp_path / "a.h5ad")
    assert (dataset.kind, dataset.units, list(dataset.obs["n_nuclei"][:3])) == ("spots", "umi", [1, 5, 20])
    assert dataset.coordinates[1].tolist() == [2, 3]


@pytest.mark.parametrize("damage", ["indices", "link", "var"])
def test_damaged_h5ad_files_are_refused(tmp_path, damage):
    cells().write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "a") as file:
        if damage == "indices":
            file["X/indices"][5] = 10**6
        elif damage == "link":
            file["layers/counts"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "X")
        else:
            del file["var/_index"]
    with pytest.raises(InputError, match=r"damaged|another file"):
        read_dataset(tmp_path / "a.h5ad")
