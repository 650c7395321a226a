"""A flow on a cron schedule."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable
from importlib import import_module
from typing import Any

import prefect
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from cellfrac.errors import InputError
from cellfrac.flows.parameters import batch_parameters, refresh_parameters, retrain_parameters
from cellfrac.flows.server import configured_url, named_server
from cellfrac.storage.store import checked_name

log = logging.getLogger(__name__)

JOBS: dict[str, Callable[..., dict[str, Any]]] = {
    "refresh": refresh_parameters,
    "retrain": retrain_parameters,
    "batch": batch_parameters,
}


def schedule(
    job: str,
    *,
    cron: str,
    timezone: str = "UTC",
    now: bool = False,
    deployment: str | None = None,
    prefect_url: str | None = None,
    **options: Any,
) -> None:
    """Run the flow `job` (refresh, retrain or batch) on a schedule, until stopped. `options` are the job's own.

    Runs happen on this machine, one at a time, and report to the Prefect server at `prefect_url` or in Prefect's
    own settings. With `now`, the first starts at once. Stopping pauses the schedule.
    """
    if job not in JOBS:
        raise InputError(f"There is no flow {job!r}. Choose from: {', '.join(JOBS)}.")
    timing, parameters = _timing(cron, timezone), JOBS[job](**options)
    if not (url := prefect_url or configured_url()):
        raise InputError(
            "A schedule needs a Prefect server. Start one with `prefect server start`, and name it with "
            "--prefect http://127.0.0.1:4200/api or PREFECT_API_URL."
        )
    flow = getattr(import_module(f"cellfrac.flows.{job}"), f"{job}_flow")
    # Two schedules of one flow must not replace each other, and a restart must find its own again.
    digest = hashlib.sha256(json.dumps([parameters, cron, timezone], sort_keys=True).encode()).hexdigest()[:8]
    name = checked_name(deployment or f"{job}-{digest}", "deployment")
    with named_server(url):
        deployed = flow.to_deployment(
            name,
            schedule=timing,
            parameters=parameters,
            concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        if now:
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(deployed.apply())
        log.info(f"Serving {flow.name}/{name} on {cron!r} ({timezone}). Ctrl-C pauses it.")
        prefect.serve(deployed, print_starting_message=False)


def _timing(cron: str, timezone: str) -> Any:
    from zoneinfo import available_timezones

    if timezone not in available_timezones():
        raise InputError(f"There is no time zone {timezone!r}. Use a name such as UTC or Europe/London.")
    try:
        return Cron(cron, timezone=timezone)
    except ValueError as error:
        raise InputError(
            f"{cron!r} is not a cron line. Quote its five fields: minute, hour, day, month and weekday, "
            "as in '0 3 1 * *'."
        ) from error
