"""The choice between CPU and GPU."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from cellfrac.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
MOST_THREADS = 8  # each holds a block in memory, and more gain little under the GIL


@cache
def gpu_count() -> int:
    if find_spec("cupy") is None:
        return 0
    cupy = import_module("cupy")
    return cupy.cuda.runtime.getDeviceCount() if cupy.cuda.is_available() else 0


def check_device(device: str) -> None:
    if device not in ("auto", "cpu", "gpu"):
        raise InputError(f"The device is auto, cpu or gpu, not {device!r}.")


def uses_gpu(device: str) -> bool:
    check_device(device)
    if device == "gpu" and not gpu_count():
        raise InputError("No GPU was found. Install cellfrac's gpu extra on a CUDA machine, or use --device cpu.")
    return device != "cpu" and gpu_count() > 0


def array_module(device: str) -> ModuleType:
    """NumPy or CuPy."""
    return import_module("cupy") if uses_gpu(device) else np


def module_of(array: Any) -> ModuleType:
    return np if isinstance(array, np.ndarray) else import_module("cupy")


def to_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


@cache
def _thread_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def on_all_cores(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map` with a thread a core and BLAS held to one. Off the main thread, the cores are already shared out."""
    if len(items) < 2 or threading.current_thread() is not threading.main_thread():
        yield from map(work, items)
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with _thread_controller().limit(limits=1), ThreadPoolExecutor(min(cores, MOST_THREADS)) as pool:
        yield from pool.map(work, items)
