import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellfrac.errors import InputError
from cellfrac.storage.tables import read_table, write_table

TABLE = pd.DataFrame(
    {
        "group": ["case", "control", np.nan],
        "age": [40, 51, 62],
        "bmi": [20.5, np.nan, 1031.25],
        "id": ["007", "8", "9"],
    },
    pd.Index(["001", "NA", "3"], name="sample"),
)
CSV = TABLE.to_csv()
FORMS = {
    "tabs": TABLE.to_csv(sep="\t", na_rep="NA"),
    "semicolons": TABLE.to_csv(sep=";", decimal=","),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "titles": "Phenotypes, 2021\n# a comment\n\n" + CSV + "\n",
    "padded": "Phenotypes,,,,\n,,,,\n" + CSV + ",,,,\n",
    "spaced": CSV.replace(",", " , "),
    "trailing separators": CSV.replace("\n", ",\n"),
    "header one short": TABLE.to_csv(index_label=False),
    "thousands": CSV.replace("1031.25", '"1,031.25"'),
    "units": CSV.replace("\n", "\n,,years,kg/m2,\n", 1),
    "total": CSV + "Total,,153,,\n",
}


def assert_same(found, expected=TABLE):
    pd.testing.assert_frame_equal(
        found.astype(object).fillna(-1),
        expected.astype(object).fillna(-1),
        check_names=False,
        check_index_type=False,
        check_column_type=False,
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", [*FORMS, "xlsx", "parquet", "frame"])
def test_every_form_reads_alike(tmp_path, form):
    source = tmp_path / "table"
    if form == "xlsx":
        TABLE.to_excel(source := tmp_path / "table.xlsx", startrow=2)
    elif form == "parquet":
        TABLE.to_parquet(source)
    elif form == "frame":
        source = TABLE.reset_index()
    else:
        source.write_text(FORMS[form], "utf-8")
    found = read_table(source)
    assert_same(found)
    assert [kind.kind for kind in found.dtypes] == ["O", "i", "f", "O"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,b\n1,2,3\n", "more than one column named 'b'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "has 3 fields"),
        ("# no\n", "no table"),
        ("a;b\nx;1,234\n", "thousands"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "table.csv")


def test_the_names_need_not_come_first(tmp_path):
    (tmp_path / "table.csv").write_text("group,Sample ID\ncase,a\ncase,b\n")
    assert read_table(tmp_path / "table.csv")["group"].to_dict() == {"a": "case", "b": "case"}


def test_formulas_stay_text(tmp_path):
    write_table(pd.DataFrame({"+B": [-0.5], "note": ["@cmd"]}, pd.Index(["=1+1"], name="sample")), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "sample,'+B,note\n'=1+1,-0.5,'@cmd\n"


@given(
    st.lists(
        st.text("a1=+-@'\",;\t<> é#", min_size=1).filter(lambda name: name == name.strip()),
        min_size=1,
        max_size=5,
        unique=True,
    ),
    st.sampled_from(["a.tsv", "a.csv"]),
)
def test_any_names_come_back(tmp_path_factory, names, file):
    table = pd.DataFrame({"B": 0.25, "T": 0.75}, pd.Index(names, name="sample"))
    write_table(table, path := tmp_path_factory.mktemp("names") / file)
    assert read_table(path).to_dict() == table.to_dict()


@pytest.mark.parametrize("first", ["a", "=a,b"])
def test_a_large_table_is_written_like_a_small_one(tmp_path, monkeypatch, first):
    table = TABLE.rename({"001": first})
    write_table(table, tmp_path / "small.csv")
    monkeypatch.setattr("cellfrac.storage.tables._LARGE", 0)
    write_table(table, tmp_path / "large.csv")
    assert read_table(tmp_path / "large.csv").equals(read_table(tmp_path / "small.csv"))
