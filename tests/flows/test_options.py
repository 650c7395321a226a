import json
import os
import subprocess
import sys

import pytest

from cellfrac.errors import InputError
from cellfrac.flows.parameters import batch_parameters
from cellfrac.flows.schedule import schedule
from tests import synthetic
from tests.servers import as_table, free_port, prefect_url


def test_telemetry_is_off_before_prefect_loads():
    code = (
        "import cellfrac.flows.server, prefect.settings as s, prefect._internal.analytics.enabled as e;"
        "print(s.get_current_settings().server.analytics_enabled, e.is_telemetry_enabled())"
    )
    plain = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    assert subprocess.check_output([sys.executable, "-c", code], env=plain, text=True).split() == ["False", "False"]


def test_parameters_hold_in_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.tsv", "cells.h5ad"):
        (tmp_path / name).touch()
    found = batch_parameters("*.tsv", output="out.zarr", reference=["cells.h5ad", "blood"], store="here", model=None)
    assert json.loads(json.dumps(found)) == {
        "mixtures": [f"{tmp_path}/*.tsv"],
        "output": f"{tmp_path}/out.zarr",
        "options": {"reference": [f"{tmp_path}/cells.h5ad", "blood"], "store": f"{tmp_path}/here"},
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "monthly"}, "not a cron line"),
        ({"timezone": "Mars/Olympus"}, "no time zone"),
        ({"preset": "huge"}, "no preset"),
        ({}, "needs a Prefect server"),
        ({"prefect_url": "127.0.0.1:4200"}, "looks like http"),
        ({"prefect_url": f"http://127.0.0.1:{free_port()}"}, "No Prefect server answers"),
    ],
    ids=["cron", "zone", "preset", "no server", "address", "silent"],
)
def test_a_schedule_that_cannot_work_is_refused_at_once(options, cause, monkeypatch):
    monkeypatch.setattr("cellfrac.flows.schedule.configured_url", lambda: None)
    with pytest.raises(InputError, match=cause):
        schedule("retrain", **{"name": "lab", "cron": "0 3 * * *", **options})


def test_the_batch_command_knows_its_own_result_in_another_process(command, tmp_path):
    truth = synthetic.profiles()
    truth.to_csv(tmp_path / "profiles.csv")
    as_table(synthetic.mixtures(truth)[0]).to_csv(tmp_path / "cohort.csv")
    words = ["batch", "cohort.csv", "-r", "profiles.csv", "-o", "out.zarr"]
    command(*words, "--no-prefect", cwd=tmp_path)
    again = command(*words, "--export", "out.tsv", "--prefect", prefect_url(), cwd=tmp_path)
    assert "already holds the result" in again.stderr
    assert (tmp_path / "out.details.tsv").exists()
    refused = command(
        *words, "--model", "starter", "--method", "nnls", "--prefect", prefect_url(), cwd=tmp_path, ok=False
    )
    assert refused.stderr.strip() == "Error: The method nnls uses no model; leave out --model."
