"""Networks of several sizes, each with the way it is trained."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from cellfrac.errors import InputError


@dataclass(frozen=True)
class Preset:
    name: str
    layers: tuple[int, ...]
    mixtures: int  # to make, when none are given
    epochs: int
    recipe: str = "default"
    scaling: Literal["relative", "unicell"] = "relative"
    noise: float = 0.0
    dropout: float = 0.3
    loss: Literal["cross_entropy", "sparse_mse"] = "cross_entropy"
    learning_rate: float = 1e-3
    weight_decay: float = 1.0
    schedule: Literal["cosine", "plateau"] = "cosine"  # plateau also stops early
    batch: int = 256


_UNICELL = Preset(
    "unicell",
    layers=(8192, 4096, 2048, 1024),
    mixtures=10_000_000,
    epochs=50,
    recipe="unicell",
    scaling="unicell",
    noise=0.05,
    dropout=0.2,
    loss="sparse_mse",
    learning_rate=1e-4,
    weight_decay=0.0,
    schedule="plateau",
)
PRESETS = {
    preset.name: preset
    for preset in (
        Preset("tiny", layers=(64, 64), mixtures=16_000, epochs=6, learning_rate=2e-3, batch=128),
        Preset("small", layers=(256, 128), mixtures=60_000, epochs=4),
        Preset("medium", (1024, 512, 512, 256), mixtures=1_000_000, epochs=8, learning_rate=5e-4, weight_decay=0.2),
        Preset(
            "large", (4096, 2048, 1024, 1024), mixtures=10_000_000, epochs=10, learning_rate=2e-4, weight_decay=0.05
        ),
        replace(_UNICELL, name="unicell-small", layers=(256, 128, 128, 64), mixtures=20_000, epochs=15),
        _UNICELL,
    )
}


def get_preset(preset: str | Preset, cells: int) -> Preset:
    """`auto` is the size that suits a corpus of this many cells."""
    if isinstance(preset, Preset):
        return preset
    name = preset.lower()
    if name == "auto":
        name = "tiny" if cells < 5000 else "small" if cells < 1_000_000 else "medium" if cells < 10_000_000 else "large"
    if name not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from: auto, {', '.join(PRESETS)}.")
    return PRESETS[name]
