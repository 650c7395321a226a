import gc
import gzip
import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest

from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.demo import SAMPLES
from cellfrac.api.models import promote_model, undo_promotion
from cellfrac.api.reference import build_reference
from cellfrac.deconv import runner
from cellfrac.model import registry
from tests import synthetic


def ask(client, content, name="samples.tsv", path="/v1/deconvolve", **choices):
    content = content.to_csv(sep="\t") if isinstance(content, pd.DataFrame) else content
    return client.post(path, data={"reference": "made-up", **choices}, files={"file": (name, content)})


def table_of(reply, name="fractions"):
    assert reply.status_code == 200, reply.text
    return pd.DataFrame({row["sample"]: row[name] for row in reply.json()["samples"]}, dtype=float).T


@pytest.mark.parametrize("choices", [{}, {"method": "nnls"}, {"types": "type1"}, {"kind": "spots"}])
def test_warm_answers_equal_those_of_the_function(serve, store, table, choices):
    client = serve()
    ask(client, table.iloc[:, :1] * 3, name="first-caller.tsv", **choices)
    asked = table.assign(empty=0.0)
    reply, expected = ask(client, asked, **choices), deconvolve(asked, reference="made-up", store=store, **choices)
    for name in ("fractions", "lower", "upper", "rna_fractions"):
        np.testing.assert_allclose(table_of(reply, name), getattr(expected, name), atol=1e-6)
    assert [row["status"] for row in reply.json()["samples"]] == list(expected.samples["status"])
    assert "first-caller" not in reply.text


def test_callers_at_once_share_one_prepared_solver(serve, table, monkeypatch):
    prepared, prepare = [], runner.prepare
    monkeypatch.setattr(runner, "prepare", lambda *given: prepared.append(1) or prepare(*given))
    client = serve()
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda number: ask(client, table.iloc[:, [number % 3]]), range(21)))
    assert len(prepared) == 1
    found = pd.concat(map(table_of, replies))
    np.testing.assert_allclose(found, table_of(ask(client, table)).loc[found.index], atol=1e-5)
    assert 'cellfrac_requests_total{route="deconvolve",status="200"} 22' in client.get("/metrics").text


def test_other_genes_or_units_get_a_solver_of_their_own(serve, store, table):
    client = serve()
    for asked, units in [(table, "umi"), (table.iloc[::-1], "umi"), (table.iloc[50:], "umi"), (table, "array")]:
        expected = deconvolve(asked, reference="made-up", units=units, store=store).fractions
        np.testing.assert_allclose(table_of(ask(client, asked, units=units)), expected, atol=1e-6)


def test_a_rebuilt_reference_is_picked_up(serve, store, table):
    client = serve()
    before = ask(client, table).json()
    build_reference([synthetic.study(synthetic.profiles().iloc[:, :3], cells=30)], name="made-up", store=store)
    after = ask(client, table).json()
    assert (len(before["columns"]), len(after["columns"])) == (5, 4)
    assert before["made_by"]["reference_version"] != after["made_by"]["reference_version"]
    assert client.get("/v1/references").json()[0]["version"] == after["made_by"]["reference_version"]


def test_a_promoted_model_answers_from_the_next_request_on(serve, store):
    client, starter = serve(), registry.load_model("starter", store)

    def answer():
        return ask(client, SAMPLES.read_bytes(), "blood.tsv.gz", reference="")

    first = answer()
    blurred = [*starter.layers[:-1], tuple(part / 2 for part in starter.layers[-1])]
    registry.register(replace(starter, card=starter.card | {"name": "lab"}, layers=blurred), store)
    assert answer().json()["made_by"]["model"] == first.json()["made_by"]["model"] == "starter:1"
    promote_model("lab", store=store)
    assert answer().json()["made_by"]["model"] == "lab:1"
    assert [(model["id"], model["promoted"]) for model in client.get("/v1/models").json()] == [
        ("lab:1", True),
        ("starter:1", False),
    ]
    np.testing.assert_allclose(table_of(answer()), deconvolve(SAMPLES, model="lab", store=store).fractions, atol=1e-6)
    undo_promotion(store=store)
    assert answer().json() == first.json()


def test_workbooks_parquet_and_h5ad_give_the_same_answer(serve, table, tmp_path):
    client = serve()
    table.to_excel(tmp_path / "a.xlsx")
    table.to_parquet(tmp_path / "a.parquet")
    anndata.AnnData(table.T).write_h5ad(tmp_path / "a.h5ad")
    for path in tmp_path.glob("a.*"):
        found = table_of(ask(client, path.read_bytes(), path.name))
        np.testing.assert_allclose(found, table_of(ask(client, table)), atol=1e-6)
        assert ask(client, path.read_bytes()[:-200], path.name).status_code == 422
        assert ask(serve(immediate_bytes=5000), path.read_bytes(), path.name).status_code == 202


def test_size_is_judged_after_unpacking_and_slow_methods_are_jobs(serve, table):
    client = serve(immediate_bytes=100_000)
    packed = gzip.compress(table.to_csv().encode() + b"\n" * 200_000)
    assert len(packed) < 100_000
    assert ask(client, packed, "small.csv.gz").status_code == 202
    assert ask(client, table, method="music").status_code == 202


def test_a_kept_answer_can_be_paged_downloaded_and_deleted(serve, table):
    client = serve()
    answer = ask(client, table, keep=True)
    job = f"/v1/jobs/{answer.json()['job']}"
    assert client.get(job).json()["made_by"] == answer.json()["made_by"]
    assert client.get(f"{job}/result?offset=1&limit=1").json()["samples"] == answer.json()["samples"][1:2]
    download = pd.read_csv(io.StringIO(client.get(f"{job}/files/fractions.tsv").text), sep="\t", index_col=0)
    np.testing.assert_allclose(download, table_of(answer), atol=1e-4)
    assert client.get(f"{job}/files/details.tsv").text.startswith("sample\tcell_type")
    assert client.get(f"{job}/files/samples.tsv").text.startswith("sample\tstatus")
    assert client.get(f"{job}/files/result.h5ad").content.startswith(b"\x89HDF")
    assert client.post(f"{job}/cancel").status_code == 409
    assert client.delete(job).status_code == 204
    assert client.get(job).status_code == 404


def test_refusals_name_the_cause_and_no_folder_of_the_server(serve, table, tmp_path):
    client = serve()
    two_files = client.post("/v1/deconvolve", files=[("file", ("a.tsv", b"1")), ("file", ("b.tsv", b"2"))])
    for reply, status, cause in [
        (ask(client, b"<html>Sign in</html>", "C:\\data\\my counts.tsv"), 422, "my_counts.tsv is a web page"),
        (ask(client, table, reference="liver"), 404, "The service has: made-up"),
        (ask(client, table, reference="", model="absent"), 404, "no model 'absent'"),
        (ask(client, table, method="guess"), 422, "no method 'guess'"),
        (ask(client, table, unit="tpm"), 422, "'unit'"),
        (ask(client, table.rename(index="x{}".format)), 422, "genes"),
        (two_files, 422, "Send one 'file'"),
    ]:
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
        assert "cellfrac-upload" not in reply.text
        assert str(tmp_path) not in reply.text


@pytest.mark.parametrize("field", ["reference", "model", "rna_per_cell", "gene_map", "store", "file"])
def test_a_request_cannot_name_a_path_or_url(serve, store, table, field):
    client = serve()
    for place in (store.url("references/made-up.zarr"), "../references/made-up", "http://127.0.0.1:9/a.zarr"):
        form = {"reference": "made-up", field: place}
        reply = client.post("/v1/deconvolve", data=form) if field == "file" else ask(client, table, **form)
        assert reply.status_code == 422
        assert reply.json()["detail"].startswith(f"'{field}'")


def test_a_file_in_the_working_folder_is_not_a_reference(serve, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic.profiles().to_csv("private.csv")
    assert ask(serve(), table, reference="private.csv").status_code == 404


def test_uploads_gene_names_do_not_pile_up(serve, table, monkeypatch):
    monkeypatch.setattr("cellfrac.service.uploads.UPLOADS_BETWEEN_COLLECTIONS", 10)

    def held():
        return sum(type(one) is pd.Index and len(one) == len(table) for one in gc.get_objects())

    client, counts = serve(), []
    gc.disable()
    try:
        for _ in range(3):
            for _ in range(10):
                ask(client, table)
            counts.append(held())
    finally:
        gc.enable()
    assert counts[2] - counts[1] < 5
