"""The corpus refresh."""

from __future__ import annotations

from typing import Any

from cellfrac.api.refresh import Refreshed, find_new, finish, take_in
from cellfrac.flows.steps import job_flow, step
from cellfrac.storage.archives.entry import Filters


@job_flow("refresh")
def refresh_flow(
    sources: list[str],
    filters: dict[str, Any] | None = None,
    label_key: str | None = None,
    qc: str = "adaptive",
    retry: bool = False,
    preprocess: bool = True,
    transfer: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
    store: str | None = None,
) -> Refreshed:
    """Store the studies that are new or changed, embed and label them, and take a snapshot.

    The options and `filters` are those of `cellfrac.refresh`. The run fails, after doing all that it can, if an
    archive or a file could not be reached.
    """
    plan = step(find_new)(sources, Filters.of(**filters or {}), retry=retry, store=store)
    done = [step(take_in, job.name)(job, label_key=label_key, qc=qc, store=store) for job in plan.jobs]
    refreshed = step(finish)(
        plan, done, preprocess=preprocess, transfer=transfer, device=device, scheduler=scheduler, store=store
    )
    refreshed.raise_for_failures()
    return refreshed
