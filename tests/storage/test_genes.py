import numpy as np
import pandas as pd
import pytest

from cellfrac.errors import InputError
from cellfrac.storage import genes
from cellfrac.storage.gene_names import resolve
from cellfrac.storage.read import read_dataset
from tests.storage import cohort

COMPANY = ["GAPDH", "CD19", "MS4A1", "NKG7", "LYZ", "CD14", "PTPRC", "ALB", "INS", "GCG", "SST", "VIM"]


@pytest.mark.parametrize(
    ("written", "symbol"),
    [
        ("actb", "ACTB"),
        (" ACTB ", "ACTB"),
        ("VARS", "VARS1"),
        ("QARS", "QARS1"),
        ("IL8", "CXCL8"),
        ("PD-L1", "CD274"),
        ("ENSG00000075624", "ACTB"),
        ("ENSG00000075624.17", "ACTB"),
        ("ensg00000075624", "ACTB"),
        ("ACTB_ENSG00000075624.1", "ACTB"),
        ("ENSG00000182378.14_PAR_Y", "PLCXD1"),
        ("HLA.DRA", "HLA-DRA"),
        ("2-Sep", "SEPTIN2"),
        ("Sep-09", "SEPTIN9"),
        ("2023-03-07 00:00:00", "MARCHF7"),
        ("44806", "SEPTIN2"),
        ("1-Dec", "DELEC1"),
        ("GAPDH.1", "GAPDH"),
        ("1-Mar", "1-Mar"),
        ("ENSG00000999999.3", "ENSG00000999999"),
        ("RP11-34P13.7", "RP11-34P13.7"),
    ],
)
def test_names_become_current_symbols(written, symbol):
    assert list(resolve(pd.Index([written, *COMPANY])).names) == [symbol, *COMPANY]


@pytest.mark.parametrize(
    "written",
    [
        [60, 916, 4069],
        ["60.0", "916.0", "4069.0"],
        ["ACTB|60", "CD3E|916", "LYZ|4069"],
        ["ACTB (60)", "CD3E (916)", "LYZ (4069)"],
        ["GRCh38_ACTB", "GRCh38_CD3E", "GRCh38_LYZ"],
    ],
)
def test_entrez_and_compound_names(written):
    assert list(resolve(pd.Index(written)).names) == ["ACTB", "CD3E", "LYZ"]


def test_row_numbers_are_not_entrez_ids():
    assert not resolve(pd.RangeIndex(1, 3000)).known.any()


def test_an_alias_does_not_join_a_gene_that_is_listed():
    assert list(resolve(pd.Index(["PD-L1", "CD274", *COMPANY])).names[:2]) == ["PD-L1", "CD274"]


@pytest.mark.parametrize("case", [str, str.lower, str.upper, str.capitalize])
@pytest.mark.parametrize("species", ["human", "mouse"])
def test_species_is_found_in_any_letter_case(species, case):
    names = genes.protein_coding(species)[::7]
    found = resolve(names.map(case))
    assert found.species == species
    assert found.names.equals(names)


def test_compound_reference_meets_plain_ids():
    reference = resolve(pd.Index(["Actb_ENSMUSG00000029580.1", "Cd3e_ENSMUSG00000032093.4"]))
    bulk = read_dataset(pd.DataFrame({"s": [5, 7]}, ["ENSMUSG00000032093", "ENSMUSG00000029580"]))
    assert list(genes.match_genes(reference.names, reference.species, bulk, minimum=2)) == [1, 0]


def test_orthologs():
    mouse = pd.Index(["Trp53", "Lyz2", "Actb", "no such gene", "TP53"])
    assert list(genes.translate(mouse, "mouse", "human")) == ["TP53", "LYZ", "ACTB", "no such gene", "TP53 (mouse)"]
    human = genes.translate(genes.protein_coding("mouse"), "mouse", "human")
    assert human.is_unique
    assert human.isin(genes.protein_coding("human")).sum() > 16_000


def test_absent_genes_are_unmeasured_and_spellings_of_unlisted_ones_match():
    bulk = read_dataset(pd.DataFrame({"s": range(14)}, ["VARS", "rp11.34p13.7", *COMPANY]))
    wanted = pd.Index(["RP11-34P13.7", "ACTB", "VARS1"])
    assert list(genes.match_genes(wanted, "human", bulk, minimum=1)) == [1, -1, 0]


def test_too_few_shared_genes_shows_both_sides():
    bulk = read_dataset(pd.DataFrame({"s": [1, 2, 3]}, ["1007_s_at", "1053_at", "117_at"]))
    with pytest.raises(InputError, match=r"Too few shared genes.*1007_s_at.*ACTB.*--gene-map"):
        genes.match_genes(pd.Index(["ACTB", "LYZ"]), "human", bulk, minimum=1)


def test_duplicates_are_summed_after_the_log_is_undone():
    table = cohort.tpm()
    halves = pd.concat([table.iloc[:50] / 2, table.iloc[50:], table.iloc[:50].rename(str.lower) / 2])
    cohort.assert_holds(read_dataset(np.log2(halves + 1)), table, rtol=1e-4)


@pytest.mark.parametrize("text", ["tx,gene\n{}", "{}"])
def test_gene_map_sums_transcripts(tmp_path, text):
    (tmp_path / "map.csv").write_text(
        text.format("ENST00000000001.1,ACTB\nENST00000000002,ACTB\nENST00000000003,LYZ\n")
    )
    table = pd.DataFrame({"s": [1, 2, 4, 8]}, [f"ENST0000000000{number}.7" for number in (1, 2, 3, 4)])
    with pytest.raises(InputError, match=r"transcripts.*--gene-map"):
        read_dataset(table)
    cohort.assert_holds(
        read_dataset(table, gene_map=tmp_path / "map.csv"), pd.DataFrame({"s": [3, 4]}, ["ACTB", "LYZ"])
    )


def test_probes_of_a_gene_are_averaged():
    table = pd.DataFrame({"s": [100.0, 300.0, 50.0, 70.0]}, ["1_at", "2_at", "3_at", "4_at"])
    probes = {"1_at": "ACTB", "2_at": "ACTB", "3_at": "LYZ", "4_at": "CD4 /// CD8A"}
    cohort.assert_holds(
        read_dataset(table, gene_map=probes, units="array"), pd.DataFrame({"s": [200, 50]}, ["ACTB", "LYZ"])
    )


def test_lengths_follow_those_that_rsem_reports(shared):
    rsem = pd.read_csv(shared / "data/formats/bulk/rsem.genes.results", sep="\t", index_col=0)
    rsem = rsem[rsem["expected_count"] > 200]
    both = np.log(rsem[["length"]].assign(ours=genes.lengths(rsem.index, "human")).dropna())
    assert both.corr().iloc[0, 1] > 0.6
    assert abs((both["ours"] - both["length"]).median()) < 0.2
