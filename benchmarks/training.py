"""Whether the input pipeline keeps ahead of training, and steps of the paper's full network (which needs 8 GB)."""

from __future__ import annotations

import tempfile
from collections import deque
from dataclasses import replace
from itertools import islice

import numpy as np
from measure import parser, timed

from cellfrac.api.mix import mix
from cellfrac.model import devices
from cellfrac.model.feed import Feed
from cellfrac.model.presets import PRESETS
from cellfrac.model.scaling import fit_scaling
from cellfrac.model.training import Trainer
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import open_store

CASES = {
    "tiny": (1024, 300),
    "small": (2048, 150),
    "unicell-small": (28_867, 15),
    "unicell": (28_867, 2),
}  # genes, steps


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("presets", nargs="*", default=list(CASES))
    options = arguments.parse_args()
    study = read_dataset(options.data / "data/cells/pbmc_10x3k2016.h5ad", label_key="cell_type")
    for name in options.presets:
        preset, (genes, steps) = replace(PRESETS[name], epochs=1000), CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            mixtures = mix(4096, output=f"{scratch}/mixtures", studies=[study], recipe=preset.recipe, genes=genes)
            scaling = fit_scaling(
                preset.scaling, mixtures.arrays()["levels"], mixtures.read("train-00000.tfrecord", 200)[0]
            )
            feed = Feed(mixtures, preset, scaling, preset.batch, 0)
            trainer = Trainer(feed, devices.choose_strategy("auto"), "float32", open_store(scratch), name)
            batches, fed = iter(feed.batches(preset.epochs)), max(steps, 64)
            next(batches)
            with timed() as feeding:
                deque(islice(batches, fed), maxlen=0)
            batches = trainer.batches()
            trainer.step(batches, preset.learning_rate)
            with timed() as training:
                losses = [trainer.step(batches, preset.learning_rate) for _ in range(steps)]
        supply, demand = fed * preset.batch / feeding.wall, steps * preset.batch / training.wall
        by_cpu = training.cpu / steps / (feeding.cpu / fed)
        print(f"{name}, {trainer.network.count_params():,} parameters, loss {np.mean(losses):.4f}: {training}")
        print(f"  feeds {supply:,.0f} mixtures a second and trains on {demand:,.0f}", end=": ")
        print(f"{supply / demand:.1f} times by the clock, {by_cpu:.1f} by CPU", flush=True)


if __name__ == "__main__":
    main()
