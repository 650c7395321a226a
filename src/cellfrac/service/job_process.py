"""One job, in a process group of its own: `python -m cellfrac.service.job_process STORE JOB SETTINGS`."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from cellfrac import progress
from cellfrac.errors import CellfracError, LimitError
from cellfrac.flows.batch import batch_flow
from cellfrac.flows.server import prefect_server
from cellfrac.service.jobs import Jobs
from cellfrac.service.settings import MEGABYTE, Settings
from cellfrac.service.shelf import Shelf, public
from cellfrac.service.uploads import unpacks_past
from cellfrac.storage.store import open_store

SECONDS_BETWEEN_REPORTS = 0.5


def run_job(jobs: Jobs, job: str) -> None:
    settings, shelf = jobs.settings, Shelf(jobs.store)
    name, choices = jobs.request(job)
    upload = jobs.upload_url(job, name)

    def report(items: Iterable[Any], stage: str, total: int | None) -> Iterator[Any]:
        reported = 0.0
        for done, item in enumerate(items):
            if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                jobs.store.write_json(f"jobs/{job}/progress.json", {"stage": stage, "done": done, "total": total})
                reported = time.monotonic()
            yield item

    try:
        if unpacks_past(upload, settings.unpacked_bytes):
            raise LimitError(f"{name} unpacks to over {settings.unpacked_bytes / MEGABYTE:g} MB. Use `cellfrac batch`.")
        order = shelf.order(choices)
        options = shelf.options(order) | {"store": jobs.store.root, "scheduler": settings.scheduler}
        with prefect_server(settings.prefect_url), progress.shown_by(report):
            batch_flow([upload], jobs.result_url(job), options)
            jobs.end(job, "done", made_by=order.made_by)
    except CellfracError as error:
        jobs.end(job, "failed", error=public(str(error).replace(upload, name), jobs.store))


def _die_with_service() -> None:
    """The service holds the other end of standard input, which closes however the service ends."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_service, daemon=True).start()
    root, job_id, given = sys.argv[1:]
    run_job(Jobs(open_store(root), Settings(**json.loads(given))), job_id)
