"""Many calls of one function on a Dask cluster, a few at a time."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from cellfrac.errors import CellfracError

if TYPE_CHECKING:
    from distributed import Client, Future

Key = TypeVar("Key")
T = TypeVar("T")
RETRIES = 2


def share(client: Client, value: Any) -> Future:
    """Send `value` once for many tasks. Unlike scattered data, it outlives the workers that hold it."""
    import cloudpickle

    return _submit(client, cloudpickle.loads, cloudpickle.dumps(value))


def as_finished(
    client: Client, function: Callable[..., T], calls: Iterable[tuple[Key, tuple[Any, ...]]]
) -> Iterator[tuple[Key, T]]:
    """Each call's key and result. `calls` is drawn on only as workers come free, so it may hold large arguments."""
    from distributed import KilledWorker, as_completed

    waiting, running = iter(calls), as_completed(loop=client.loop)
    keys: dict[str, Key] = {}

    def top_up() -> None:
        # Counted anew each time, since workers join and leave.
        room = 2 * max(1, sum(client.nthreads().values())) - len(keys)
        for key, arguments in islice(waiting, max(0, room)):
            future = _submit(client, function, *arguments)
            keys[future.key] = key
            running.add(future)

    top_up()
    for future in running:
        try:
            result = future.result()
        except KilledWorker as error:
            raise CellfracError(
                "One piece of the work killed several Dask workers in turn, most likely for want of memory. "
                "Give the workers more, or make the pieces smaller (--chunk-size for batch, --memory for mix)."
            ) from error
        yield keys.pop(future.key), result
        future.release()
        top_up()


def _submit(client: Client, function: Callable[..., Any], *arguments: Any) -> Future:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, *arguments, pure=False, retries=RETRIES)
