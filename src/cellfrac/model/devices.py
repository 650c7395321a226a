"""The devices that train: a machine's GPUs or CPU, or the machines that TF_CONFIG lists."""

from __future__ import annotations

import os
from functools import cache

import tensorflow as tf

from cellfrac.compute.backend import check_device
from cellfrac.errors import InputError

PRECISIONS = ("auto", "float32", "mixed_bfloat16")


@cache
def choose_strategy(device: str) -> tf.distribute.Strategy:
    """Cached, since a process can join its fellow workers only once."""
    check_device(device)
    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    if device == "gpu" and not has_gpu:
        raise InputError(
            "TensorFlow found no GPU. Install cellfrac's gpu extra on a CUDA machine, or use --device cpu."
        )
    if os.environ.get("TF_CONFIG"):
        if device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        return tf.distribute.MultiWorkerMirroredStrategy()
    return tf.distribute.MirroredStrategy(
        tf.config.list_logical_devices("GPU" if has_gpu and device != "cpu" else "CPU")
    )


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return strategy.extended.should_checkpoint


def choose_precision(precision: str, strategy: tf.distribute.Strategy) -> str:
    """bfloat16 has float32's range, so it needs no loss scaling. GPUs run it natively from compute capability 8."""
    if precision not in PRECISIONS:
        raise InputError(f"The precision is one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision != "auto":
        return precision
    if "GPU" not in strategy.extended.worker_devices[0]:
        return "float32"
    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return "mixed_bfloat16" if all(gpu.get("compute_capability", (0, 0))[0] >= 8 for gpu in details) else "float32"
