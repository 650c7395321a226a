import pandas as pd
import pytest

from cellfrac.api.demo import CELLS, claim_folder
from cellfrac.errors import InputError


def test_the_demo_gives_blood_like_fractions_from_both_sources(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:9/api")
    done = command("demo", cwd=tmp_path)
    folder = tmp_path / "cellfrac-demo"
    assert [path.name for path in tmp_path.iterdir()] == ["cellfrac-demo"]
    assert "3 of 3" in done.stderr
    assert " | INFO" not in done.stderr
    assert (folder / "fractions.png").read_bytes().startswith(b"\x89PNG")
    tables = {}
    for source in ("reference", "model"):
        assert "pbmc_12" in (folder / f"{source}.html").read_text()
        table = pd.read_csv(folder / f"{source}.tsv", sep="\t", index_col=0).drop(columns="unknown", errors="ignore")
        tables[source] = table = table.div(table.sum(axis=1), axis=0)
        # Wide bounds round what any healthy donor's PBMC hold.
        assert (table["CD4 T cell"] + table["CD8 T cell"]).between(0.3, 0.8).all()
        assert table["monocyte"].between(0.08, 0.45).all()
        assert table["B cell"].between(0.02, 0.2).all()
        # Flow cytometry found twice the NK cells in this sample (Finotello 2019).
        assert table["NK cell"].idxmax() == "pbmc_12"
    assert (tables["reference"] - tables["model"]).abs().mean(axis=None) < 0.06
    assert claim_folder(folder).store.is_dir()


def test_the_demo_overwrites_nothing_of_the_users(tmp_path):
    (tmp_path / "model.tsv").write_text("mine")
    with pytest.raises(InputError, match="not the demo's"):
        claim_folder(tmp_path)


def test_the_bundled_data_is_under_five_megabytes():
    assert 1e6 < sum(path.stat().st_size for path in CELLS.parent.rglob("*")) < 5e6
