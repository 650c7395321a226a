"""Dask clusters: the user's own, or a local one that needs no set-up."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cellfrac.errors import InputError

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

CONNECT_SECONDS = 20
_QUIET = {
    "silence_logs": logging.CRITICAL,
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}
_LOCAL_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # One process holds scheduler and worker, so a silent worker is busy, never dead.
    "distributed.scheduler.worker-ttl": None,
}


@contextmanager
def connect(scheduler: str | None = None, *, workers: int | None = None, gpu: bool = False) -> Iterator[Client]:
    """A client of the cluster at `scheduler`, or of a local one with a worker a core (or a GPU)."""
    from distributed import Client

    if scheduler:
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        with client:
            if not client.nthreads():
                logging.getLogger(__name__).info(f"The cluster at {scheduler} has no workers yet; waiting for some.")
            yield client
        return
    with _silence(), _local_cluster(workers, gpu) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@contextmanager
def _silence() -> Iterator[None]:
    """Dask's own switch quiets only its own handler, and not one that Prefect or a script has put on the root."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client", "distributed.worker")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _local_cluster(workers: int | None, gpu: bool) -> LocalCluster:
    if gpu:
        from dask_cuda import LocalCUDACluster

        return LocalCUDACluster(n_workers=workers, host="127.0.0.1", **_QUIET)

    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster
    from distributed.comm.inproc import global_manager

    # Dask would look for the machine's outside address, warn where there is none, and open an HTTP port on it.
    global_manager._ip = global_manager._ip or "127.0.0.1"
    # Threads, not processes: the kernels release the GIL, a script needs no __main__ guard, and no port takes
    # tasks from the machine's other users.
    with dask.config.set(_LOCAL_SETTINGS):
        return LocalCluster(
            n_workers=1, threads_per_worker=workers or CPU_COUNT, processes=False, memory_limit=0, **_QUIET
        )
