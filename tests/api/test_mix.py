from dataclasses import replace

import numpy as np
import pytest

from cellfrac.api.mix import mix
from cellfrac.compute.mixing.folder import open_mixtures
from cellfrac.errors import InputError
from tests import synthetic

TRUTH = synthetic.profiles(genes=300)
STUDIES = [synthetic.study(TRUTH, f"s{number}", cells=40 + number, seed=number) for number in range(3)]


def shards(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.tfrecord")}


@pytest.mark.parametrize("recipe", ["default", "unicell"])
def test_the_seed_alone_settles_the_shards(tmp_path, recipe):
    for name, options in {"one": {"workers": 1}, "three": {"workers": 3}, "other": {"seed": 1}}.items():
        mix(1001, output=tmp_path / name, studies=STUDIES, recipe=recipe, memory=3e-4, **options)
    manifest = open_mixtures(tmp_path / "one").manifest
    assert sum(manifest["shards"].values()) == 1001
    assert manifest["cells_in_memory"] < 300
    assert shards(tmp_path / "one") == shards(tmp_path / "three") != shards(tmp_path / "other")


def test_worker_processes_write_the_same_shards(tmp_path):
    from distributed import LocalCluster

    mix(1000, output=tmp_path / "here", studies=STUDIES)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        mix(1000, output=tmp_path / "there", studies=STUDIES, scheduler=cluster.scheduler_address)
    assert shards(tmp_path / "here") == shards(tmp_path / "there")


def test_an_interrupted_run_resumes_and_keeps_its_shards(tmp_path):
    mix(1000, output=tmp_path, studies=STUDIES)
    whole, kept = shards(tmp_path), (tmp_path / "train-00000.tfrecord").stat().st_mtime_ns
    (tmp_path / "train-00001.tfrecord").write_bytes(b"cut")
    with pytest.raises(InputError, match="cut short"):
        open_mixtures(tmp_path)
    (tmp_path / "manifest.json").unlink()
    (tmp_path / ".partial-left").mkdir()
    with pytest.raises(InputError, match="did not finish"):
        open_mixtures(tmp_path)
    mix(1000, output=tmp_path, studies=STUDIES)
    assert shards(tmp_path) == whole
    assert (tmp_path / "train-00000.tfrecord").stat().st_mtime_ns == kept
    assert not (tmp_path / ".partial-left").exists()


def test_other_files_and_other_mixtures_are_not_lost(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        mix(10, output=tmp_path, studies=STUDIES, overwrite=True)
    mix(10, output=tmp_path / "m", studies=STUDIES)
    with pytest.raises(InputError, match="--overwrite"):
        mix(20, output=tmp_path / "m", studies=STUDIES)
    assert mix(20, output=tmp_path / "m", studies=STUDIES, overwrite=True).manifest["count"] == 20


def test_whole_studies_are_held_out_and_narrow_panels_stay_out(tmp_path):
    panel = replace(STUDIES[2], name="panel", source=STUDIES[2].source[:, :120], genes=TRUTH.index[:120])
    manifest = mix(10, output=tmp_path / "a", studies=[*STUDIES, panel]).manifest
    assert list(manifest["studies"]) == ["s1", "s2"]
    assert [test["study"] for test in manifest["tests"]] == ["s0", "panel"]
    manifest = mix(10, output=tmp_path / "b", studies=[*STUDIES, panel], hold_out=[], keep_narrow=True).manifest
    assert len(manifest["studies"]) == 4
    assert not manifest["tests"][0]["held_out"]


def test_mixtures_on_s3_equal_local_ones(tmp_path, s3_url):
    local, remote = (mix(30, output=place, studies=STUDIES) for place in (tmp_path, f"{s3_url}/mixtures"))
    with remote.on_disk() as fetched:
        np.testing.assert_array_equal(fetched.read("train-00000.tfrecord")[0], local.read("train-00000.tfrecord")[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "from 1 to"),
        ({"recipe": "best"}, "Choose from"),
        ({"memory": 0}, "positive"),
        ({"genes": 3}, "number of genes"),
        ({"hold_out": ["s9"]}, "Cannot hold out s9"),
        ({"hold_out": ["s0", "s1", "s2"]}, "two cell types"),
        ({"studies": None}, "corpus add"),
        ({"count": 10**9, "recipe": "unicell"}, "more than is free"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        mix(**{"count": 10, "output": tmp_path / "m", "studies": STUDIES} | options)
