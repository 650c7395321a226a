"""How far training has come, and what follows from that: the learning rate and when to stop."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from cellfrac.model.presets import Preset

WARM_UP = 0.03
# UniCell's figures: (epochs of patience, the least gain that counts).
HALVING = (5, 1e-4)
STOPPING = (4, 1.25e-5)


@dataclass
class Progress:
    step: int = 0
    loss_sum: float = 0.0  # over the steps of this epoch
    history: list[dict[str, float]] = field(default_factory=list)


def _waits(losses: list[float], patience: int, least_gain: float) -> int:
    """How often the loss went `patience` epochs without a gain."""
    best, waited, times = math.inf, 0, 0
    for loss in losses:
        best, waited = (loss, 0) if loss < best - least_gain else (best, waited + 1)
        if waited == patience:
            times, waited = times + 1, 0
    return times


def learning_rate(preset: Preset, progress: Progress, steps: int) -> float:
    if preset.schedule == "plateau":
        return preset.learning_rate / 2 ** _waits([epoch["loss"] for epoch in progress.history], *HALVING)
    done = (progress.step + 0.5) / steps
    return preset.learning_rate * min(1, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def finished(preset: Preset, progress: Progress) -> bool:
    stalled = preset.schedule == "plateau" and _waits([epoch["val_loss"] for epoch in progress.history], *STOPPING)
    return bool(stalled) or len(progress.history) >= preset.epochs
