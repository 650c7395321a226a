import logging

import anndata
import fsspec
import numpy as np
import pandas as pd
import pytest

from cellfrac import progress
from cellfrac.api import batch_files
from cellfrac.api.batch import batch
from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.reference import build_reference
from cellfrac.deconv import runner
from cellfrac.deconv.result_files import read_result
from cellfrac.errors import InputError
from cellfrac.storage import read
from tests import synthetic
from tests.servers import as_table

TRUTH = synthetic.profiles()
MIXTURES, SHARES = synthetic.mixtures(TRUTH, samples=70)
TABLE = as_table(MIXTURES)


@pytest.fixture(scope="module")
def reference():
    return build_reference([synthetic.study(TRUTH, cells=40, donors=4)])


@pytest.fixture
def solved(monkeypatch):
    """How many samples each call of the solver took."""
    sizes, solve_block = [], runner.solve_block
    monkeypatch.setattr(runner, "solve_block", lambda *given: sizes.append(given[1].shape[0]) or solve_block(*given))
    return sizes


def assert_same(found, expected, rows=slice(None)):
    for name in ("fractions", "lower", "upper", "rna_fractions"):
        pd.testing.assert_frame_equal(getattr(found, name).loc[rows], getattr(expected, name), atol=1e-5)
    pd.testing.assert_frame_equal(found.samples.loc[rows], expected.samples, atol=1e-4, check_dtype=False)


def stopping_after(count, stage):
    def display(items, description, total):
        for done, item in enumerate(items):
            if description == stage and done == count:
                raise KeyboardInterrupt
            yield item

    return progress.shown_by(display)


def write_files(folder, table=TABLE):
    folder.mkdir(exist_ok=True)
    for name in table:
        table[[name]].to_csv(folder / f"{name}.tsv", sep="\t")
    return [folder / f"{name}.tsv" for name in table]


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("zarr", {}),
        ("parquet", {"method": "dsa"}),
        ("tsv", {"method": "nnls", "normalise": "tmm"}),
        ("memory", {"types": "type2,type0"}),
        ("zarr", {"kind": "spots"}),
    ],
)
def test_chunks_equal_one_call(tmp_path, monkeypatch, reference, form, options):
    monkeypatch.setattr(read, "HELD_VALUES", 0)
    table = TABLE.assign(sample3=0.0).astype(np.float32)
    source = table if form == "memory" else tmp_path / f"cohort.{form}"
    if form == "zarr":
        anndata.AnnData(table.T).write_zarr(source)
    elif form == "parquet":
        table.T.to_parquet(source, row_group_size=20)
    elif form == "tsv":
        table.to_csv(source, sep="\t")
    output, size = tmp_path / "out.zarr", None if form == "parquet" else 16

    batch(source, output=output, export=[tmp_path / "out.csv"], chunk_size=size, reference=reference, **options)

    expected = deconvolve(source, reference=reference, **options)
    assert expected.samples.loc["sample3", "status"] == "failed"
    assert_same(read_result(output), expected)
    np.testing.assert_allclose(read_result(tmp_path / "out.csv").fractions, expected.fractions, atol=1e-4)
    assert not (tmp_path / "out.zarr.work").exists()


def test_a_stopped_run_resumes_and_a_finished_one_is_not_repeated(tmp_path, reference, solved):
    TABLE.to_csv(source := tmp_path / "cohort.csv")
    options = {"output": tmp_path / "out.zarr", "chunk_size": 10, "reference": reference}
    with pytest.raises(KeyboardInterrupt), stopping_after(3, "Solving chunks"):
        batch(source, **options)
    assert not options["output"].exists()

    solved.clear()
    result = batch(source, **options)
    assert solved == [10] * 4
    assert np.abs(result.rna_fractions[SHARES.columns] - SHARES).to_numpy().mean() < 0.02

    batch(source, **options)
    assert solved == [10] * 4


@pytest.mark.parametrize("change", ["values", "reference", "option"])
def test_chunks_of_another_input_are_never_reused(tmp_path, reference, change):
    TABLE.to_csv(source := tmp_path / "cohort.csv")
    options = {"reference": reference}
    with pytest.raises(KeyboardInterrupt), stopping_after(3, "Solving chunks"):
        batch(source, output=tmp_path / "out.zarr", chunk_size=10, **options)
    if change == "values":
        TABLE.iloc[:, ::-1].set_axis(TABLE.columns, axis=1).to_csv(source)
    elif change == "reference":
        options["reference"] = build_reference([synthetic.study(TRUTH, cells=40, donors=4, platform_sd=0.5)])
    else:
        options["rna_per_cell"] = dict(zip(TRUTH.columns, [1, 2, 3, 4], strict=True))
    assert_same(batch(source, output=tmp_path / "out.zarr", chunk_size=10, **options), deconvolve(source, **options))


def test_bad_files_are_set_aside_and_the_rest_equal_one_call(tmp_path, reference):
    files = write_files(tmp_path / "cohort", TABLE.iloc[:, :40])
    files[0].write_text("<html>502 Bad Gateway</html>")
    files[7].write_text("".join(files[7].read_text().splitlines(keepends=True)[:400]))
    (TABLE[["sample20"]] / 7.3).to_csv(files[20], sep="\t")
    files[35].unlink()
    reasons = {0: "web page", 7: "399 of the 600 genes", 20: "normalised values", 35: "does not exist"}

    result = batch(files, output=tmp_path / "out.zarr", chunk_size=9, reference=reference)

    assert list(result.fractions.index) == list(TABLE.columns[:40])
    for row, reason in reasons.items():
        assert result.samples["status"].iloc[row] == "failed"
        assert reason in result.samples["reason"].iloc[row]
        assert result.fractions.iloc[row].isna().all()
    expected = deconvolve([file for row, file in enumerate(files) if row not in reasons], reference=reference)
    assert_same(read_result(tmp_path / "out.zarr"), expected, expected.fractions.index)


def test_matrices_with_different_genes_join_as_in_one_call(tmp_path, monkeypatch, reference):
    monkeypatch.setattr(batch_files, "MOST_COPIED_VALUES", 10_000)
    parts = [TABLE.iloc[:, :5], TABLE.iloc[:-30, 5:45].iloc[::-1], TABLE.iloc[10:, 45:]]
    for number, part in enumerate(parts):
        part.to_csv(tmp_path / f"part{number}.csv")
    result = batch(tmp_path / "part*.csv", output=tmp_path / "out.zarr", chunk_size=13, reference=reference)
    assert_same(result, deconvolve(sorted(tmp_path.glob("part*.csv")), reference=reference))


def test_files_that_were_read_are_not_read_again(tmp_path, monkeypatch, reference):
    write_files(tmp_path / "cohort", TABLE.iloc[:, :12])
    monkeypatch.setattr(batch_files, "FILES_A_TASK", 4)
    with pytest.raises(KeyboardInterrupt), stopping_after(2, "Reading groups of files"):
        batch(tmp_path / "cohort", output=tmp_path / "out.zarr", reference=reference)
    opened = []
    monkeypatch.setattr(
        batch_files, "read_dataset", lambda place, **_: opened.append(place) or read.read_dataset(place)
    )
    result = batch(tmp_path / "cohort", output=tmp_path / "out.zarr", reference=reference)
    assert len(opened) == 4
    assert_same(result, deconvolve(tmp_path / "cohort", reference=reference))


def test_files_and_results_on_s3(tmp_path, s3_url, reference, caplog):
    files = write_files(tmp_path / "cohort", TABLE.iloc[:, :6])
    s3 = fsspec.filesystem("s3", use_listings_cache=False)
    s3.put(f"{tmp_path}/cohort/", f"{s3_url}/cohort", recursive=True)
    options = {"output": f"{s3_url}/out.zarr", "chunk_size": 2, "reference": reference}
    with pytest.raises(KeyboardInterrupt), stopping_after(1, "Solving chunks"):
        batch(f"{s3_url}/cohort/*.tsv", **options)
    with caplog.at_level(logging.INFO, "cellfrac"):
        batch(f"{s3_url}/cohort", **options)
    assert "1 of 3 chunks are already solved" in caplog.text
    assert_same(read_result(options["output"]), deconvolve(files, reference=reference))
    assert not s3.find(f"{s3_url}/out.zarr.work")


def test_the_users_own_files_are_never_replaced_or_removed(tmp_path, reference):
    TABLE.to_csv(source := tmp_path / "cohort.csv")
    with pytest.raises(InputError, match="one of the inputs"):
        batch(source, output=tmp_path / "out.zarr", export=[source], reference=reference)
    (tmp_path / "out.zarr.work").mkdir()
    (thesis := tmp_path / "out.zarr.work" / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="not a cellfrac folder of checkpoints"):
        batch(source, output=tmp_path / "out.zarr", reference=reference)
    assert thesis.read_text() == "mine"


def test_a_cohort_with_no_sound_file_is_an_error(tmp_path, reference):
    with pytest.raises(InputError, match=r"None of the 2 files.*a\.tsv does not exist"):
        batch([tmp_path / "a.tsv", tmp_path / "b.tsv"], output=tmp_path / "out.zarr", reference=reference)
    with pytest.raises(InputError, match="No file matches"):
        batch(tmp_path / "*.sf", output=tmp_path / "out.zarr", reference=reference)
    assert not list(tmp_path.iterdir())
