import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests import synthetic


@pytest.fixture
def files(tmp_path):
    truth = synthetic.profiles()
    mixtures, shares = synthetic.mixtures(truth, samples=4)
    pd.DataFrame(mixtures.rows().T, truth.index, shares.index).to_csv(tmp_path / "bulk.tsv", sep="\t")
    (truth * 1e6).to_csv(tmp_path / "profiles.csv")
    shares.to_csv(tmp_path / "truth.tsv", sep="\t")
    return shares


def test_build_deconvolve_evaluate(command, tmp_path, files):
    command("reference", "build", "profiles.csv", "-o", "ref.zarr", cwd=tmp_path)
    command("deconvolve", "bulk.tsv", "-r", "ref.zarr", "-o", "out.tsv", cwd=tmp_path)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out.tsv", sep="\t", index_col=0)[files.columns], files, atol=0.02
    )
    details = pd.read_csv(tmp_path / "out.details.tsv", sep="\t")
    assert list(details) == ["sample", "cell_type", "fraction", "lower", "upper", "rna_fraction"]
    assert list(pd.read_csv(tmp_path / "out.samples.tsv", sep="\t"))[:3] == ["sample", "status", "reason"]
    assert "constant: true mean" in command("evaluate", "out.tsv", "truth.tsv", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-r", "profiles.csv", "-o", "bulk.tsv"], "one of the inputs"),
        (["-r", "profiles.csv", "-o", "out.doc"], "end its name in"),
        (["-r", "nothing.h5ad", "-o", "out.tsv"], "nothing.h5ad"),
        (["-r", "profiles.csv", "-o", "out.tsv", "--method", "magic"], "no method 'magic'"),
    ],
)
def test_mistakes_get_their_cause(command, tmp_path, files, words, cause):
    before = (tmp_path / "bulk.tsv").read_bytes()
    assert cause in command("deconvolve", "bulk.tsv", *words, ok=False, cwd=tmp_path).stderr
    assert (tmp_path / "bulk.tsv").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"numpy", "pandas"}),
        (["deconvolve", "bulk.tsv", "-r", "profiles.csv", "-o", "o.tsv"], {"tensorflow", "prefect", "scanpy", "numba"}),
    ],
)
def test_heavy_libraries_stay_unloaded(tmp_path, files, words, unwanted):
    line = [sys.executable, "-X", "importtime", "-m", "cellfrac", *words]
    log = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert not unwanted & {entry.rsplit("|", 1)[-1].strip() for entry in log.splitlines()}
