"""From expression to a network's input, by the same code in training (TensorFlow) and in use (NumPy)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

FLOOR = 0.3  # of a typical gene's relative level: below it, differences are mostly noise
TINY = 1e-12


@dataclass(frozen=True)
class Scaling:
    """`levels` is each gene's share of RNA in its highest type, and `centre` its mean input in training."""

    kind: str
    levels: np.ndarray
    centre: np.ndarray

    def __call__(self, values: Any, measured: Any, ops: Any = np) -> Any:
        """`measured` is 1 or 0 for each value, or for each gene in a single row; unmeasured values must be 0."""
        if self.kind == "unicell":
            # The paper also z-scores each row, which the min-max step undoes exactly; so is the logarithm's base.
            logs = ops.log1p(values * (10_000 / (ops.sum(values, axis=1, keepdims=True) + TINY)))
            lowest = ops.min(logs, axis=1, keepdims=True)
            return (logs - lowest) / (ops.max(logs, axis=1, keepdims=True) - lowest + TINY)
        kept = ops.mean(measured, axis=1, keepdims=True) + TINY
        # An unmeasured gene sits at its mean, where it says nothing, and the others speak louder in its place.
        return (self.logs(values, kept, ops) - self.centre) * (measured / kept)

    def logs(self, values: Any, kept: Any, ops: Any = np) -> Any:
        relative = values / self.levels
        # Roots, not the total, which a few genes such as insulin would rule.
        depth = (ops.mean(ops.sqrt(relative), axis=1, keepdims=True) / kept) ** 2
        return ops.log(relative / (depth + TINY) + FLOOR)


def fit_scaling(kind: str, levels: np.ndarray, expression: np.ndarray) -> Scaling:
    """`expression` is a sample of the training mixtures, with NaN for unmeasured genes."""
    levels = np.maximum(levels, 1e-5).astype(np.float32)
    measured = ~np.isnan(expression)
    kept = measured.mean(1, keepdims=True, dtype=np.float32) + TINY
    logs = Scaling(kind, levels, np.zeros_like(levels)).logs(np.nan_to_num(expression), kept)
    return Scaling(kind, levels, ((logs * measured).sum(0) / np.maximum(measured.sum(0), 1)).astype(np.float32))
