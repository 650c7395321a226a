"""What each part of the default recipe is worth: small networks trained without it, tested on other studies.

pbmc_10x3k2016 and pbmc_zheng2017 stay out of training, so mix_pbmc3k is a fair test too.
"""

from __future__ import annotations

import runpy
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
from cases import all_cases
from measure import parser, timed
from starter import real_blood, score

from cellfrac.api.mix import mix
from cellfrac.api.train import train
from cellfrac.compute.mixing.recipe import RECIPES
from cellfrac.model.presets import PRESETS
from cellfrac.storage.corpus import Corpus, Query
from cellfrac.storage.store import open_store

STARTER = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "train_starter.py"))
HELD_OUT = ["pbmc_10x3k2016", "pbmc_zheng2017", "pbmc_ding2020_celseq2", "pancreas_segerstolpe2016"]
DEFAULT, TINY = RECIPES["default"], PRESETS["tiny"]
PAPER = replace(PRESETS["unicell-small"], layers=TINY.layers, learning_rate=TINY.learning_rate, batch=TINY.batch)
VARIANTS = {
    "default": (DEFAULT, TINY),
    "paper": (replace(RECIPES["unicell"], markers=True), PAPER),
    "paper-mixtures": (replace(RECIPES["unicell"], markers=True), TINY),
    "paper-network": (DEFAULT, PAPER),
    "no-counts": (replace(DEFAULT, normalise_cells=True, size_spread=0), TINY),
    "no-donor-or-tissue": (replace(DEFAULT, one_donor=0, strangers=1), TINY),
    "no-platform": (replace(DEFAULT, platform_spread=0, tilt_spread=0, state_spread=0), TINY),
    "no-background": (replace(DEFAULT, background=0, arrays=0, ambient=0), TINY),
    "no-missing-genes": (replace(DEFAULT, missing=0), TINY),
    "no-cells-or-depth": (replace(DEFAULT, spots=0, single_cells=0, shallow=0), TINY),
}


def measure(variant: str, data: Path, store: str, count: int) -> dict[str, float]:
    recipe, preset = VARIANTS[variant]
    studies = Corpus(open_store(store)).select(Query(tissue=("blood", "islet")))
    # The paper's recipe cannot fill a study's gaps, so a narrow panel would cost its mixtures most of their genes.
    choices = {"hold_out": HELD_OUT, "label_map": STARTER["LABEL_MAP"], "genes": 1024, "keep_narrow": False}
    with tempfile.TemporaryDirectory() as scratch:
        mixtures = mix(count, output=scratch, recipe=recipe, studies=studies, store=store, **choices)
        model = train(name=variant, mixtures=mixtures, preset=preset, epochs=TINY.epochs, store=store)
    held_out, real = pd.DataFrame(model.card["scores"]), real_blood(data, model.id, store).loc["mean"]
    return {
        "held_out_rmse": held_out["rmse"].mean(),
        "held_out_ccc": held_out["type_ccc"].mean(),
        "mix_pbmc3k_ccc": score(all_cases(data)["mix_pbmc3k"], model.id, store)["type_ccc"],
        "real_rmse": real["rmse"],
        "real_type_r": real["type_r"],
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--store", help="Keep the corpus and the models here. Default: a temporary folder.")
    arguments.add_argument("--mixtures", type=int, default=16_000)
    arguments.add_argument("variants", nargs="*", default=list(VARIANTS))
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder, timed("All variants"):
        kept = options.store or folder
        STARTER["build_corpus"](options.data, kept)
        rows = {name: measure(name, options.data, kept, options.mixtures) for name in options.variants}
        print(pd.DataFrame(rows).T.round(3).to_string())
