"""Dask clusters: the user's own, or a local one that needs no set-up."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cellfrac.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def connect(scheduler: str | None = None, *, workers: int | None = None, gpu: bool = False) -> Iterator[Client]:
    """A client of the cluster at `scheduler`, or of a local one with a worker a core (or a GPU)."""
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    if scheduler:
        try:
            client = Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        with client:
            yield client
        return
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    if gpu:
        from dask_cuda import LocalCUDACluster

        cluster = LocalCUDACluster(n_workers=workers, **quiet)
    else:
        # Threads, not processes: the kernels release the GIL, and a script needs no __main__ guard.
        cluster = LocalCluster(
            n_workers=1, threads_per_worker=workers or CPU_COUNT, processes=False, memory_limit=0, **quiet
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client
