"""The three flows through a real Prefect server, a Dask scheduler, two worker processes and an S3 server."""

import signal
from contextlib import ExitStack

import anndata
import httpx
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from cellfrac import progress
from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.demo import CELLS
from cellfrac.deconv.result_files import read_result
from cellfrac.flows.batch import batch_flow
from cellfrac.flows.server import prefect_server
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.store import open_store
from tests.servers import flow_runs, free_port, prefect_url, running, until


@pytest.fixture
def cluster(s3_url, tmp_path):
    """The scheduler's address, a client of it, and the workers' processes."""
    port, quiet = free_port(), {"DASK_LOGGING__DISTRIBUTED": "error"}
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["dask", "worker", address, *local, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
    with ExitStack() as stack:
        stack.enter_context(running("dask", "scheduler", "--port", port, *local, **quiet))
        workers = [stack.enter_context(running(*worker, **quiet)) for _ in range(2)]
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield address, client, workers


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def deployment(name):
    return httpx.get(f"{prefect_url()}/deployments/name/cellfrac-refresh/{name}", timeout=60).json()


def test_refresh_retraining_and_batch_survive_a_killed_worker(cluster, s3_url, tmp_path, command, monkeypatch):
    address, client, workers = cluster
    store = f"{s3_url}/store"
    shared = ["--store", store, "--scheduler", address, "--prefect", prefect_url()]
    cells = anndata.read_h5ad(CELLS / "hao2021_pbmc.h5ad")
    (tmp_path / "studies").mkdir()
    cells[::2].copy().write_h5ad(tmp_path / "studies" / "blood.h5ad")

    timing = ["--cron", "0 3 1 1 *", "--timezone", "Europe/London", "--now", "--deployment", "yearly"]
    with running("cellfrac", "schedule", "refresh", "--source", tmp_path / "studies", *timing, *shared) as schedule:
        runs = until(lambda: schedule.poll() or [run for run in flow_runs("cellfrac-refresh") if run["end_time"]])
        assert [run["state_type"] for run in runs] == ["COMPLETED"]
        registered = deployment("yearly")["schedules"][0]["schedule"]
        assert (registered["cron"], registered["timezone"]) == ("0 3 1 1 *", "Europe/London")
        schedule.send_signal(signal.SIGINT)
        schedule.wait(120)
    assert deployment("yearly")["paused"]
    assert list(Corpus(open_store(store)).records()) == ["blood"]
    logged = httpx.post(f"{prefect_url()}/logs/filter", json={"logs": {"flow_run_id": {"any_": [runs[0]["id"]]}}})
    assert "blood: added" in logged.text
    assert (after_refresh := tasks_done(client)) > 0

    trained = command("retrain", "--name", "lab", "--preset", "tiny", "-n", 3000, "--epochs", 2, *shared)
    assert "Trained lab:1" in trained.stdout
    assert tasks_done(client) > after_refresh
    assert [run["state_type"] for run in flow_runs("cellfrac-retrain")] == ["COMPLETED"]

    picks = np.random.default_rng(0).random((120, cells.n_obs)) < 0.2
    names = pd.DataFrame(index=[f"sample{row}" for row in range(len(picks))])
    sums = anndata.AnnData(picks.astype(np.float32) @ cells.X.astype(np.float32), names, cells.var)
    sums.write_h5ad(tmp_path / "cohort.h5ad")
    open_store(s3_url).write_bytes("cohort.h5ad", (tmp_path / "cohort.h5ad").read_bytes())

    def killing_a_worker(chunks, stage, total):
        for done, chunk in enumerate(chunks):
            if stage == "Solving chunks" and done == 3:
                workers[0].kill()
            yield chunk

    # As for a large file, the workers read their own rows from S3.
    monkeypatch.setattr("cellfrac.storage.read.HELD_VALUES", 0)
    options = {"model": "lab", "store": store}
    with prefect_server(prefect_url()), progress.shown_by(killing_a_worker):
        batch_flow([f"{s3_url}/cohort.h5ad"], f"{s3_url}/out.zarr", options | {"scheduler": address, "chunk_size": 4})
    assert workers[0].wait(60) == -signal.SIGKILL
    assert len(client.nthreads()) == 1
    found, expected = read_result(f"{s3_url}/out.zarr"), deconvolve(sums, **options)
    assert found.fractions.notna().all(axis=None)
    pd.testing.assert_frame_equal(found.fractions, expected.fractions, atol=1e-5)
