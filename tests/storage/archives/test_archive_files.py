"""Pairing, unpacking and reading a deposit's files."""

import io
import tarfile

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cellfrac.errors import InputError, LimitError
from cellfrac.storage.archives import unpack
from cellfrac.storage.archives.entry import Entry, Filters
from cellfrac.storage.archives.extract import extract
from cellfrac.storage.archives.pairing import samples_among
from cellfrac.storage.dataset import dense
from cellfrac.storage.genes import protein_coding
from tests.mock_archives import barcodes, tar, triplet, zipped


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "GSM1_P1.matrix.mtx.gz GSM1_P1.genes.tsv.gz GSM1_P1.barcodes.tsv.gz GSM2_barcodes_P11.tsv GSM2_P11.mtx "
            "GSE9_features.tsv.gz GSM3_P1_ADT_matrix.mtx.gz GSM3_P1_ADT_features.tsv.gz GSM4_contig_annotations.csv",
            [
                "GSM1_P1.matrix.mtx.gz GSM1_P1.genes.tsv.gz GSM1_P1.barcodes.tsv.gz",
                "GSM2_P11.mtx GSE9_features.tsv.gz GSM2_barcodes_P11.tsv",
            ],
        ),
        (
            " ".join(
                f"a/{kind}_feature_bc_matrix/{file}"
                for kind in ("raw", "filtered")
                for file in ("matrix.mtx", "features.tsv", "barcodes.tsv")
            ),
            [
                " ".join(
                    f"a/filtered_feature_bc_matrix/{file}" for file in ("matrix.mtx", "features.tsv", "barcodes.tsv")
                )
            ],
        ),
        (
            "GSE1_raw_UMI_matrix.txt.gz GSE1_normalized_log2TPM_matrix.txt.gz GSE1_cell_annotation.txt.gz",
            ["GSE1_raw_UMI_matrix.txt.gz"],
        ),
        ("GSE1_all.h5ad.gz GSM1_filtered_feature_bc_matrix.h5 GSM1_molecule_info.h5", ["GSE1_all.h5ad.gz"]),
        (
            "GSM1_a_raw_feature_bc_matrix.h5 GSM1_a_filtered_feature_bc_matrix.h5",
            ["GSM1_a_filtered_feature_bc_matrix.h5"],
        ),
        ("GSM1_metastasis_1_2.csv GSM1_metastasis_2_1.csv", ["GSM1_metastasis_1_2.csv", "GSM1_metastasis_2_1.csv"]),
        (
            "GSM1_a_counts_by_gene.csv GSM2_b_raw_counts_all_genes.tsv",
            ["GSM1_a_counts_by_gene.csv", "GSM2_b_raw_counts_all_genes.tsv"],
        ),
        ("seurat.rds README.txt reads.fastq.gz ._matrix.mtx", []),
    ],
)
def test_files_are_paired_by_name_and_each_cell_counts_once(names, expected):
    assert [" ".join(sample.files) for sample in samples_among(names.split())] == expected


def written(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return {name: folder / name for name in files}


@pytest.mark.parametrize("name", ["../outside.csv", "a\\..\\..\\outside.csv", "{folder}/outside.csv"])
@pytest.mark.parametrize(("bundle", "pack"), [("a.tar", tar), ("a.zip", zipped)])
def test_no_member_leaves_the_folder(tmp_path, name, bundle, pack):
    with pytest.raises(InputError, match="outside its folder"):
        unpack.unpacked(written(tmp_path, {bundle: pack({name.format(folder=tmp_path): b"x"})}), tmp_path / "out")
    assert not list(tmp_path.rglob("*outside*"))


def test_bundles_within_bundles_open_and_links_are_not_made(tmp_path):
    with tarfile.open(
        fileobj=(buffer := io.BytesIO(tar({"b.zip": zipped({"c/counts.csv": b"1"})}))), mode="a"
    ) as outer:
        link = tarfile.TarInfo("link.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "a.tar")
        outer.addfile(link)
    found = unpack.unpacked(written(tmp_path, {"a.tar": buffer.getvalue()}), tmp_path / "out")
    assert {name: path.read_bytes() for name, path in found.items()} == {"a.tar/b.zip/c/counts.csv": b"1"}


def test_a_bundle_that_grows_without_bound_or_is_cut_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "SMALL_ENOUGH", 1000)
    with pytest.raises(LimitError):
        unpack.unpacked(written(tmp_path, {"a.tgz": tar({"x.csv": bytes(10**6)}, "w:gz")}), tmp_path / "one")
    with pytest.raises(InputError, match=r"a\.tar is cut short"):
        unpack.unpacked(written(tmp_path, {"a.tar": tar({"x.csv": bytes(9000)})[:4000]}), tmp_path / "two")


def cells(ids, seed, genes=slice(0, 900)):
    names = protein_coding("human")[genes].astype(object)
    counts = np.random.default_rng(seed).poisson(0.7, (len(ids), len(names)))
    return anndata.AnnData(sparse.csr_matrix(counts), pd.DataFrame(index=ids), pd.DataFrame(index=names))


def read(folder, files):
    entry = Entry("geo", "GSE1", "1")
    return extract(entry, written(folder, files), folder / "scratch", label_key=None, organisms=["human"])


def test_samples_with_the_same_ids_get_their_own_labels_over_shared_genes(tmp_path):
    ids = [f"well{number}" for number in range(30)]
    plates = {"plate1": cells(ids, 1), "plate2": cells(ids, 2, slice(1000, 50, -1))}
    files = {}
    for name, plate in plates.items():
        files[f"{name}_counts.csv"] = plate.to_df().T.to_csv().encode()
        table = pd.DataFrame({"Major cell type": [f"{name} {well}" for well in ids], "annotation": 3}, ids)
        files[f"{name}_metadata.csv"] = table[::-1].to_csv().encode()
    study = read(tmp_path, files)
    assert list(study.obs["label"]) == [f"{name} {well}" for name in plates for well in ids]
    assert len(study.genes) == 849
    expected = np.vstack([plate.to_df()[study.genes] for plate in plates.values()])
    np.testing.assert_array_equal(study.rows(25, 41).toarray(), expected[25:41])


def test_a_barcode_never_takes_the_label_of_another_sample(tmp_path):
    ids = barcodes(40)
    files = (
        triplet(cells(ids, 1), "GSM1_ctrl_") | triplet(cells(ids, 2), "GSM2_stim_") | triplet(cells(ids, 3), "GSM3_x_")
    )
    marked = [f"ctrl_{one}" for one in ids[:30]] + [f"stim_{one}" for one in ids[10:]]
    files["GSE1_meta.csv"] = pd.DataFrame({"celltype": ["T"] * 30 + ["B"] * 30}, marked).to_csv().encode()
    labels = read(tmp_path, files).obs["label"].fillna("").tolist()
    assert labels == ["T"] * 30 + [""] * 20 + ["B"] * 30 + [""] * 40


def test_a_table_of_other_cells_that_shares_a_barcode_by_chance_is_not_joined(tmp_path):
    ids = barcodes(40)
    other = pd.DataFrame({"celltype": "neuron"}, [ids[0], *barcodes(39, seed=1)])
    study = read(tmp_path, triplet(cells(ids, 1)) | {"metadata.csv": other.to_csv().encode()})
    assert study.obs["label"].isna().all()
    assert "metadata.csv does not list these cells." in study.notes


def test_a_file_for_each_cell_makes_one_study(tmp_path):
    table = cells([f"GSM{number}_cell" for number in range(100, 125)], 1).to_df()
    study = read(
        tmp_path, {f"{name}.txt": row.to_csv(sep="\t", header=False).encode() for name, row in table.iterrows()}
    )
    np.testing.assert_array_equal(dense(study.rows()), table[study.genes])


def test_a_matrix_without_its_barcodes_is_named(tmp_path):
    files = triplet(cells(barcodes(30), 1), "GSM1_")
    del files["GSM1_barcodes.tsv.gz"]
    with pytest.raises(InputError, match=r"GSM1_matrix\.mtx\.gz has no list of barcodes"):
        read(tmp_path, files)


@pytest.mark.parametrize(
    "filters",
    [
        {"since": "01/02/2024"},
        {"until": "2024-13-01"},
        {"since": "2025", "until": "2024"},
        {"organism": "rat"},
        {"max_gb": 0},
        {"max_gb": float("inf")},
        {"max_gb": float("nan")},
    ],
)
def test_unusable_filters_are_refused(filters):
    with pytest.raises(InputError):
        Filters.of(**filters)
