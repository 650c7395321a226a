import io
import signal
import time
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

from cellfrac.api.deconvolve import deconvolve
from cellfrac.errors import NotFoundError
from cellfrac.service.job_process import run_job
from cellfrac.service.jobs import MOST_CRASHES, Jobs, QueueFullError
from cellfrac.service.schemas import Choices
from cellfrac.service.settings import Settings
from cellfrac.storage.store import open_store
from tests.servers import flow_runs, free_port, prefect_url, running, until

CHOICES = Choices(reference="made-up")


@pytest.fixture
def upload(tmp_path, table):
    table.to_csv(path := tmp_path / "cohort.csv")
    return path


@pytest.fixture
def later(monkeypatch):
    def advance(seconds):
        now = time.time
        monkeypatch.setattr("cellfrac.service.jobs.time.time", lambda: now() + seconds)

    return advance


@contextmanager
def service(store):
    port = free_port()
    with (
        running("cellfrac", "serve", "--port", port, "--store", store.root, "--prefect", prefect_url()) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client,
    ):
        until(lambda: client.get("/health").is_success)
        yield process, client


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_jobs_are_cancelled_outlive_a_restart_and_run_through_the_flow(store, upload):
    def submit():
        reply = client.post(
            "/v1/jobs", data={"reference": "made-up"}, files={"file": (upload.name, upload.read_text())}
        )
        return reply.headers["Location"]

    def job_process(job):
        return next((one for one in psutil.Process(process.pid).children() if job[-44:] in one.cmdline()), None)

    with service(store) as (process, client):
        unwanted, wanted = submit(), submit()
        worker = until(lambda: job_process(unwanted))
        assert [client.get(job).json()["state"] for job in (unwanted, wanted)] == ["running", "queued"]
        assert client.get(f"{wanted}/result").status_code == client.delete(wanted).status_code == 409
        assert client.post(f"{unwanted}/cancel").json()["state"] == "cancelled"
        until(lambda: has_ended(worker))
        until(lambda: job_process(wanted))
        process.send_signal(signal.SIGTERM)
        process.wait(120)

    with service(store) as (process, client):
        until(lambda: client.get(wanted).json()["state"] not in ("queued", "running"))
        assert client.get(wanted).json()["state"] == "done", client.get(wanted).text
        found = pd.read_csv(io.StringIO(client.get(f"{wanted}/files/fractions.tsv").text), sep="\t", index_col=0)
        np.testing.assert_allclose(found, deconvolve(upload, reference="made-up", store=store).fractions, atol=1e-4)
        assert client.get(unwanted).json()["state"] == "cancelled"
        until(lambda: not store.fs.glob(store.url("jobs/*/upload")))

        orphan = submit()
        worker = until(lambda: job_process(orphan))
        process.kill()
        until(lambda: has_ended(worker))
    runs = [run for run in flow_runs("cellfrac-batch") if wanted[-44:] in run["parameters"]["output"]]
    assert "COMPLETED" in [run["state_type"] for run in runs]


def test_a_bad_upload_fails_its_job_with_the_cause(store, upload):
    jobs = Jobs(store, Settings(prefect_url=prefect_url(), upload_bytes=100))
    too_large = jobs.submit(upload, CHOICES)
    upload.write_text("<html>Sign in</html>")
    not_data = jobs.submit(upload, CHOICES)
    for job, cause in [(too_large, "cohort.csv unpacks to over"), (not_data, "cohort.csv is a web page")]:
        run_job(jobs, job)
        assert jobs.status(job).state == "failed"
        assert jobs.status(job).error.startswith(cause)


@pytest.mark.parametrize("place", ["local", "s3"])
def test_one_service_holds_a_job_until_it_falls_silent(request, store, upload, later, place):
    store = store if place == "local" else open_store(request.getfixturevalue("s3_url"))
    first, second = Jobs(store, Settings()), Jobs(store, Settings())
    job = first.submit(upload, CHOICES)
    assert first.claim() == (job, 0)
    assert second.claim() is None
    later(31)
    assert second.status(job).state == "queued"
    assert second.claim() == (job, 1)
    assert (first.is_mine(job, 0), second.is_mine(job, 1)) == (False, True)
    first.cancel(job)
    assert not second.is_mine(job, 1)
    assert not second.end(job, "done")


def test_restarts_cost_a_job_nothing_but_crashes_end_it(store, upload):
    jobs = Jobs(store, Settings())
    job = jobs.submit(upload, CHOICES)
    for state in ["paused"] * 5 + ["crashed"] * MOST_CRASHES:
        jobs.mark(*jobs.claim(), state)
    assert jobs.claim() is None
    assert "stopped unexpectedly" in jobs.status(job).error
    assert not store.exists(f"jobs/{job}/upload")


def test_the_queue_is_bounded_and_ended_jobs_expire(store, upload, later):
    jobs = Jobs(store, Settings(queued_jobs=2, kept_results=3))
    old, waiting = jobs.submit(upload, CHOICES), jobs.submit(upload, CHOICES)
    with pytest.raises(QueueFullError, match="2 jobs"):
        jobs.submit(upload, CHOICES)
    jobs.cancel(old)
    jobs.cancel(jobs.submit(upload, CHOICES))
    with pytest.raises(QueueFullError, match="3 results"):
        jobs.submit(upload, CHOICES)
    jobs.expire()
    assert jobs.status(old).state == "cancelled"
    later(24 * 3600 + 1)
    jobs.expire()
    assert store.names("jobs") == [waiting]
    with pytest.raises(NotFoundError, match="kept for 24 hours"):
        jobs.status(old)
