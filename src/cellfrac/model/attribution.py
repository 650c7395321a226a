"""Integrated gradients (Sundararajan 2017) of a trained network, in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cellfrac.model.trained import Model, elu, softmax

STEPS = 50
TOLERANCE = 1e-3  # between the attributions' sum and the change in output
REFINEMENTS = 3


def integrated_gradients(
    model: Model,
    inputs: np.ndarray,
    baseline: np.ndarray,
    targets: np.ndarray,
    *,
    dropout: np.random.Generator | None = None,
) -> np.ndarray:
    """Rows by genes: each input's part in the change, from `baseline` (one row), of the sum of the row's `targets`.

    `targets` is rows by types, 0 or 1. With `dropout` the path is the UniCell paper's: at a share of the way, only
    that share of the genes has left the baseline. The straight path gets more steps where its sum needs them.
    """
    kernel, bias = model.layers[0]
    moved, start = inputs - baseline, baseline @ kernel + bias

    # The first layer is linear, so gradients are averaged after it and pass through it once.
    def along(rows: np.ndarray | slice, steps: int, shift: Callable[[float], np.ndarray]) -> np.ndarray:
        shares = np.linspace(0, 1, steps + 1).tolist()
        slopes = (_gradient(model, start + shift(share), targets[rows]) for share in shares)
        total = sum(slope * (0.5 if step in (0, steps) else 1) for step, slope in enumerate(slopes))
        return moved[rows] * (total / steps @ kernel.T)

    if dropout is not None:
        lots = dropout.random
        return along(
            slice(None), STEPS, lambda share: share * (moved * (lots(moved.shape, np.float32) < share)) @ kernel
        )
    change = ((model.predict(inputs) - model.predict(baseline)) * targets).sum(1)
    found, rows = np.zeros_like(moved), np.arange(len(moved))
    for refinement in range(REFINEMENTS + 1):
        found[rows] = along(rows, STEPS * 4**refinement, (moved[rows] @ kernel).__mul__)
        rows = np.flatnonzero(np.abs(found.sum(1) - change) > TOLERANCE)
        if not rows.size:
            break
    return found


def _gradient(model: Model, first: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of the targets' summed output, with respect to the first layer's values before its ELU."""
    activations = [elu(first)]
    activations += replace(model, layers=model.layers[1:]).hidden(activations[0])
    kernel, bias = model.layers[-1]
    shares = softmax(activations[-1] @ kernel + bias)
    gradient = shares * (targets - (shares * targets).sum(1, keepdims=True))
    for (kernel, _), activation in zip(model.layers[:0:-1], activations[::-1], strict=True):
        gradient = gradient @ kernel.T * (np.minimum(activation, 0) + 1)  # ELU's slope, from its value
    return gradient
