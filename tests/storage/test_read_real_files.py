"""Files as quantifiers and authors wrote them, against what pandas, SciPy and h5py find in them."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import mmread

from cellfrac.errors import InputError
from cellfrac.storage.read import read_dataset
from tests.storage.cohort import as_table


@pytest.mark.parametrize(
    ("file", "options", "columns", "gene", "row", "units"),
    [
        ("featurecounts_counts.txt", {"comment": "#"}, slice(5, None), "MTOR", "MTOR", "counts"),
        ("gdc_star_gene_counts.tsv.gz", {"comment": "#"}, [5], "DPM1", "ENSG00000000419.13", "tpm"),
        ("htseq_counts.txt", {"header": None}, [0], "ACTB", "ENSG00000075624", "counts"),
        ("rnaseqc_gene_reads.gct", {"skiprows": 2}, [1], "WASH7P", "ENSG00000227232.4", "counts"),
        ("rsem.genes.results", {}, [4], "ACTB", "ACTB", "tpm"),
        ("salmon.merged.gene_counts.tsv.gz", {}, slice(1, None), "Actb", "ENSMUSG00000029580", "counts"),
        ("star_ReadsPerGene.out.tab", {"header": None}, [1], "ACTB", "ENSG00000075624", "counts"),
    ],
)
def test_bulk_files(shared, file, options, columns, gene, row, units):
    path = shared / "data/formats/bulk" / file
    expected = pd.read_csv(path, sep="\t", index_col=0, **options).iloc[:, columns]
    expected = expected[~expected.index.str.match("__|N_")]
    dataset = read_dataset(path)
    assert (dataset.kind, dataset.units) == ("bulk", units)
    np.testing.assert_allclose(as_table(dataset).loc[gene], expected.loc[row], rtol=1e-6)
    np.testing.assert_allclose(dataset.rows().sum(1), expected.sum(), rtol=1e-4)


def test_salmon_with_its_gene_map(shared):
    folder = shared / "data/formats/bulk"
    tpm = pd.read_csv(folder / "salmon_quant.sf", sep="\t", index_col=0)["TPM"]
    expected = tpm.groupby(pd.read_csv(folder / "tx2gene.csv", index_col=0)["GENEID"]).sum()
    found = as_table(read_dataset(folder / "salmon_quant.sf", gene_map=folder / "tx2gene.csv"))["salmon_quant"]
    np.testing.assert_allclose(found[["CD74", "ACTB", "PTPRC"]], expected[["CD74", "ACTB", "PTPRC"]], rtol=1e-5)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("bulk/GSE130970_series_matrix.txt", "series matrix with no expression table"),
        ("bulk/salmon_quant.sf", "lists transcripts"),
        ("bulk/tx2gene.csv", "no expression values"),
        ("cells/geo_metadata/GSM3618014_10x_5cl_metadata.csv", "no expression values"),
        ("cells/tian2019_csv/sc_celseq2_5cl_p1.metadata.csv.gz", "names no genes"),
    ],
)
def test_files_without_expression(shared, file, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(shared / "data/formats" / file)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_tenx_folder_and_hdf5_agree(shared, version):
    folder = shared / "data/formats/cells"
    text, binary = (read_dataset(folder / f"10x_{version}_{form}") for form in ("mtx", "h5"))
    assert as_table(text).equals(as_table(binary))
    totals = mmread(next((folder / f"10x_{version}_mtx").glob("matrix*"))).sum(0)
    np.testing.assert_array_equal(text.rows().sum(1).T, totals)


@pytest.mark.parametrize(
    ("matrix", "metadata", "separator", "key"),
    [
        ("mtx_plus_metadata", "mtx_plus_metadata/phenodata_sample1.txt", "\t", "celltype"),
        (
            "tian2019_csv/sc_celseq2_5cl_p1.count.csv.gz",
            "tian2019_csv/sc_celseq2_5cl_p1.metadata.csv.gz",
            ",",
            "cell_line_demuxlet",
        ),
    ],
)
def test_cells_with_a_metadata_table(shared, matrix, metadata, separator, key):
    folder = shared / "data/formats/cells"
    dataset = read_dataset(folder / matrix, metadata=folder / metadata, label_key=key)
    expected = pd.read_csv(folder / metadata, sep=separator, index_col=0)[key]
    assert (dataset.kind, dataset.units) == ("cells", "umi")
    assert dataset.obs["label"].to_dict() == expected.to_dict()


def test_loom(shared):
    path = next(shared.glob("data/formats/cells/osmfish_loom/*.loom"))
    dataset = read_dataset(path)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(dataset.rows().T, file["matrix"])
        names = pd.Series(file["col_attrs/ClusterName"].asstr()[:])
    assert dataset.species == "mouse"
    assert list(dataset.obs["label"].fillna("Excluded")) == list(names)


@pytest.mark.parametrize("inside", ["", "outs", "outs/filtered_feature_bc_matrix.h5"])
def test_visium(shared, inside):
    folder = shared / "data/spatial/visium_crc_galeanonino2022"
    dataset = read_dataset(folder / inside)
    places = pd.read_csv(folder / "outs/spatial/tissue_positions_list.csv", header=None, index_col=0)
    assert (dataset.name, dataset.kind, dataset.units, len(dataset)) == (folder.name, "spots", "umi", 3106)
    np.testing.assert_array_equal(dataset.coordinates, places.loc[dataset.obs.index, [5, 4]])
    assert dataset.info["image"].endswith("tissue_lowres_image.png")
    assert dataset.info["image_scale"] == 0.08580009


def test_names_that_r_changed(shared):
    spots = read_dataset(shared / "data/spatial/pdac_moncada2020/spots.h5ad")
    assert spots.coordinates.shape == (428, 2)
    assert {"HLA-DRA", "NKX2-2"} <= set(spots.genes)
