import bz2
import gzip
import lzma
import zipfile
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellfrac.errors import InputError, LimitError
from cellfrac.storage import limits
from cellfrac.storage.read import read_dataset
from cellfrac.storage.readers import delimited
from tests.storage import cohort
from tests.storage.cohort import assert_holds

TABLE = cohort.tpm(200, 4).round(3)
TSV, CSV = TABLE.to_csv(sep="\t"), TABLE.to_csv()
ANNOTATED = TABLE.assign(Length=1500, chr=1, description="kinase, putative; see notes")


def saved(tmp_path, content, name="table.txt"):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


FORMS = {
    "tabs": TSV,
    "commas": CSV,
    "spaces": TABLE.to_string(),
    "semicolons and decimal commas": TABLE.to_csv(sep=";", decimal=","),
    "tabs and decimal commas": TABLE.to_csv(sep="\t", decimal=","),
    "thousands": TABLE.map("{:,.3f}".format).to_csv(),
    "spaced": CSV.replace(",", ", "),
    "quoted": TABLE.to_csv(quoting=1),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "transposed": TABLE.T.to_csv(),
    "transposed with a group": TABLE.T.assign(group=list("xxyy")).to_csv(),
    "header one short": TABLE.to_csv(sep="\t", index_label=False),
    "header as a comment": "# made by a pipeline\n#" + TSV,
    "title": "Table S1. Expression, by sample\n\n" + CSV,
    "padded title and footnote": "Table S1,,,,\nExported by:,the core,,,\n,,,,\n" + CSV + ",,,,\nValues are TPM,,,,\n",
    "blank rows": CSV.replace("\n", "\n\n", 5) + "\n\n",
    "trailing separators": CSV.replace("\n", ",\n"),
    "blank first column": "".join(f",{line}\n" for line in CSV.splitlines()),
    "names last": TABLE.assign(gene=TABLE.index).to_csv(index=False),
    "line break in a field": TABLE.assign(description="two\nlines").to_csv(),
    "transposed with a total": TABLE.assign(Total=TABLE.sum(axis=1)).T.to_csv(),
    "row numbers": TABLE.reset_index().to_csv(),
    "annotation after": ANNOTATED.to_csv(),
    "annotation before": ANNOTATED.reset_index().iloc[:, [7, 6, 0, 5, 1, 2, 3, 4]].to_csv(index=False),
    "total row": pd.concat([TABLE, TABLE.sum().to_frame("Total").T]).to_csv(),
    "total column": TABLE.assign(Total=TABLE.sum(axis=1)).to_csv(),
    "second header": CSV.replace("\n", "\ngroup,x,x,y,y\n", 1),
    "pasted together": TABLE[:100].to_csv() + TABLE[100:].to_csv(),
    "gct": "#1.2\n200\t4\n" + ANNOTATED.iloc[:, [6, 0, 1, 2, 3]].to_csv(sep="\t"),
    "series matrix": '!Series_title\t"A study"\n\n!series_matrix_table_begin\n' + TSV + "!series_matrix_table_end\n",
    "gzip": gzip.compress(TSV.encode()),
    "bzip2": bz2.compress(TSV.encode()),
    "xz": lzma.compress(TSV.encode()),
    "zstandard": pa.compress(TSV.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_reads_alike(tmp_path, form):
    assert_holds(read_dataset(saved(tmp_path, FORMS[form])), TABLE)


@pytest.mark.parametrize("table", [TABLE, TABLE.T, TABLE.reset_index(), ANNOTATED, TABLE.astype(str)])
def test_data_frames(table):
    before = table.copy()
    assert_holds(read_dataset(table), TABLE)
    assert table.equals(before)


def test_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", CSV)
    assert_holds(read_dataset(tmp_path / "table.zip"), TABLE)


def test_workbook_with_notes_a_title_and_dates_for_genes(tmp_path):
    table = TABLE.rename({TABLE.index[70]: "SEPTIN2"})
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame(["About this file"]).to_excel(book, sheet_name="notes")
        table.rename({"SEPTIN2": datetime(2021, 9, 2)}).to_excel(book, sheet_name="data", startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Supplementary table 1"
    assert_holds(read_dataset(tmp_path / "table.xlsx"), table)


@pytest.mark.parametrize(
    "names", [["1", "2", "3", "4"], ["001", "002", "10", "2.5"], ["C1", "C2", "C3", "C5"], ["=1+1", "<b>", "a b", "é"]]
)
@pytest.mark.parametrize("turn", [lambda table: table, pd.DataFrame.transpose])
def test_sample_names_are_kept(tmp_path, names, turn):
    table = TABLE.set_axis(names, axis=1)
    assert_holds(read_dataset(saved(tmp_path, turn(table).to_csv())), table)


def test_unknown_genes_lie_along_the_longer_side(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).poisson(50, (200, 30))).add_prefix("m").add_prefix("g", axis=0)
    assert_holds(read_dataset(saved(tmp_path, table.to_csv())), table)
    assert_holds(read_dataset(saved(tmp_path, table.T.to_csv())), table)


def test_known_genes_may_be_the_shorter_side():
    table = pd.DataFrame(np.random.default_rng(0).poisson(50, (30, 200)), TABLE.index[:30]).add_prefix("m")
    assert_holds(read_dataset(table), table)
    assert_holds(read_dataset(table.T), table)


def test_repeated_sample_names_keep_their_rows(tmp_path):
    dataset = read_dataset(saved(tmp_path, TABLE.set_axis(["a", "b", "a", "a.1"], axis=1).to_csv()))
    assert dataset.obs.index.is_unique
    np.testing.assert_allclose(dataset.rows().T, TABLE, rtol=1e-6)


@given(st.lists(st.floats(0, 1e9, width=32), min_size=8, max_size=8), st.sampled_from(["\t.", ",.", "\t,", ";,"]))
def test_any_numbers_survive(tmp_path_factory, numbers, marks):
    table = pd.DataFrame(np.reshape([0.25, 100.5, *numbers], (5, 2)), TABLE.index[:5], ["a", "b"])
    path = saved(tmp_path_factory.mktemp("any"), table.to_csv(sep=marks[0], decimal=marks[1]))
    assert_holds(read_dataset(path, units="linear"), table)


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("separator", "\t;")
def test_counts_with_thousands_separators(tmp_path, separator, mark):
    counts = cohort.reads(200, 4).clip(upper=999_999)
    assert_holds(
        read_dataset(saved(tmp_path, counts.map("{:,}".format).to_csv(sep=separator).replace(",", mark))), counts
    )


def test_missing_values_stay_missing(tmp_path):
    table = TABLE.copy()
    table.iloc[150, 1] = np.nan
    for spelling in ("", "NA", "#N/A"):
        assert_holds(read_dataset(saved(tmp_path, table.to_csv(na_rep=spelling))), table)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.tsv", "is empty"),
        ("gene\ta\tb\n", "a.tsv", "no expression values"),
        ("<!DOCTYPE html><html>502</html>", "a.h5", "web page"),
        ("plain words", "a.h5ad", "named .h5ad but is not"),
        (b"\x89HDF\r\n\x1a\n" + bytes(100), "a.h5ad", "damaged"),
        (b"PAR1" + bytes(100), "a.parquet", "damaged"),
        (gzip.compress(b"X\n\0\0\0\3"), "a.rds", "R data file"),
        (TABLE.to_csv(index=False), "a.csv", "no column of names"),
        (TSV.encode("utf-16"), "a.txt", "UTF-16"),
        (CSV.replace("sample_a", "é").encode("cp1252"), "a.csv", "not UTF-8"),
        (gzip.compress(TSV.encode())[:-200], "a.tsv.gz", "cut short"),
        (TSV[: TSV.rindex("\t")], "a.tsv", "has 4 fields and the others 5"),
        (CSV + "ACTB,1,oops,3,4\n", "a.csv", "'ACTB' of column 'sample_b' holds 'oops'"),
        ("gene;a;b\nACTB;1,234;12\nLYZ;7;2,500\n", "a.csv", "decimal or a number in the thousands"),
        (
            "cell,type,donor,site,reads\nAAACCT-1,B cell,x,blood,5\nAAAGGT-1,T cell,x,blood,7\n",
            "a.csv",
            "names no genes",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_files_are_refused_with_their_cause(tmp_path, content, name, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(saved(tmp_path, content, name))


@pytest.mark.parametrize(
    ("source", "cause"),
    [("absent.tsv", "does not exist"), ("http://127.0.0.1:9/a.tsv", "Download"), ([], "No file"), (3, "Cannot read")],
)
def test_bad_sources(source, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(source)


@pytest.mark.parametrize(
    "limit",
    [
        "bytes of text",
        "values held in memory",
        "rows in a text table",
        "columns in a text table",
        "genes or transcripts",
    ],
)
def test_limits_hold_after_decompression(tmp_path, monkeypatch, limit):
    monkeypatch.setitem(limits.LIMITS, limit, 4)
    with pytest.raises(LimitError, match=limit):
        read_dataset(saved(tmp_path, FORMS["gzip"]))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 1000)
    monkeypatch.setitem(limits.LIMITS, "bytes in a line", 1000)
    with pytest.raises(LimitError, match="bytes in a line"):
        read_dataset(saved(tmp_path, gzip.compress(b"a" * 10**6)))


def test_text_that_only_repeats_itself_is_refused_early(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_CHECKED_FROM", 1000)
    with pytest.raises(LimitError, match="times its compressed size"):
        read_dataset(saved(tmp_path, gzip.compress(b"ACTB,0,0\n" * 10**6)))


@pytest.mark.parametrize("marks", ["\t.", ",.", ";,", " .", "|."])
@pytest.mark.parametrize("late", [7, 2.5, np.nan, 3e9])
def test_wide_tables(tmp_path, monkeypatch, marks, late):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 20_000)
    table = pd.DataFrame(np.random.default_rng(0).poisson(9, (200, 60)), TABLE.index, dtype=object).add_prefix("#1")
    table = table.rename({TABLE.index[0]: "GC", TABLE.index[1]: "IDS"})
    table.iloc[150, 30] = late
    for form in (table, table.T, table.rename_axis("name").reset_index()):
        text = form.to_csv(sep=marks[0], na_rep="NA", lineterminator="\r\n", index_label="id").replace(".", marks[1])
        assert_holds(read_dataset(saved(tmp_path, text), units="counts"), table.astype(float))


def test_a_short_row_and_a_long_one_do_not_cancel(tmp_path):
    lines = pd.DataFrame(1, TABLE.index, range(60)).add_prefix("s").to_csv().splitlines()
    lines[100], lines[101] = lines[100][:-2], lines[101] + ",1"
    with pytest.raises(InputError, match="has 60 fields and the others 61"):
        read_dataset(saved(tmp_path, "\n".join(lines)))


def test_a_long_empty_table_is_read_in_chunks_and_held_sparse(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 6000)
    monkeypatch.setattr(delimited, "_SPARSE_FROM", 100)
    table = pd.DataFrame(np.random.default_rng(0).poisson(0.1, (200, 50)), TABLE.index).add_prefix("cell")
    dataset = read_dataset(saved(tmp_path, table.to_csv()))
    assert dataset.rows().format == "csr"
    assert_holds(dataset, table)


def test_folder_of_counts(tmp_path):
    counts = cohort.reads(200, 3)
    for at, name in enumerate(counts):
        saved(
            tmp_path,
            counts[name].iloc[:: 1 if at < 2 else -1].to_csv(sep="\t", header=False) + "__no_feature\t999\n",
            f"{name}.counts",
        )
    saved(tmp_path, "not a sample", "README.txt")
    assert_holds(read_dataset(tmp_path), counts)
    assert_holds(read_dataset(sorted(tmp_path.glob("*.counts"))), counts)


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("quant.sf", "Name Length EffectiveLength NumReads TPM"),
        ("abundance.tsv", "target_id length eff_length est_counts tpm"),
    ],
)
def test_folders_of_salmon_and_kallisto(tmp_path, file, header):
    transcripts = [f"ENST{at:011}" for at in range(len(TABLE))]
    for name in TABLE:
        columns = [transcripts, 1000, 800.5, 33, TABLE[name].to_numpy()]
        saved(
            tmp_path,
            pd.DataFrame(dict(zip(header.split(), columns, strict=True))).to_csv(sep="\t", index=False),
            f"{name}/{file}",
        )
        saved(tmp_path, "log", f"{name}/run.txt")
    gene_map = dict(zip(transcripts, TABLE.index, strict=True))
    assert_holds(read_dataset(tmp_path, gene_map=gene_map), TABLE)
    assert (read_dataset(tmp_path, gene_map=gene_map, units="counts").rows() == 33).all()


@pytest.mark.parametrize(("counts", "taken"), [((100, 48, 52), 100), ((100, 97, 4), 97), ((100, 4, 96), 96)])
def test_star_strand(tmp_path, counts, taken):
    lines = [
        "N_unmapped\t9\t9\t9",
        "N_noFeature\t1\t99999\t1",
        *("\t".join(map(str, (gene, *counts))) for gene in TABLE.index),
    ]
    dataset = read_dataset(saved(tmp_path, "\n".join(lines), "liver_ReadsPerGene.out.tab"))
    assert_holds(dataset, pd.DataFrame({"liver": taken}, TABLE.index))


def test_files_in_different_units_are_not_joined(tmp_path):
    paths = [saved(tmp_path, CSV, "a.csv"), saved(tmp_path, cohort.reads(200, 4).add_prefix("b").to_csv(), "b.csv")]
    with pytest.raises(InputError, match=r"a.csv holds normalised values and .*b.csv counts"):
        read_dataset(paths)


def test_joined_files_keep_the_genes_that_all_list(tmp_path):
    paths = [
        saved(tmp_path, TABLE.iloc[:, :2].to_csv(), "a.csv"),
        saved(tmp_path, TABLE.iloc[20:, 2:].rename(str.lower).to_csv(), "b.csv"),
    ]
    assert_holds(read_dataset(paths), TABLE.iloc[20:])
