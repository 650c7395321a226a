"""Mixtures a second, start-up and TFRecords included, from a store of 300,000 cells and from 2,100,000 cells.

The store holds 64 types, resampled from real studies. The larger corpus reads that store under seven sets of names.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from measure import command, parser, run

STUDIES = (
    "pbmc_10x3k2016 pbmc_10x4k2017 pbmc_kang2018 pbmc_zheng2017 "
    "pancreas_baron2016 breasttumour_wu2021 pancreastumour_moncada2020"
)
TYPES, CELLS = 64, 300_000
SEVENFOLD = """
import sys
from dataclasses import replace
from cellfrac.api.mix import mix
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.store import open_store
store, output, recipe, count = sys.argv[1:]
stored = Corpus(open_store(store)).select()
studies = [replace(study, name=f"{study.name}-{copy}") for copy in range(7) for study in stored]
mix(int(count), output=output, recipe=recipe, studies=studies)
"""


@dataclass(frozen=True)
class Resampled:
    cells: Any
    rows: Any

    def __getitem__(self, rows: slice) -> Any:
        return self.cells[self.rows[rows]]


def build_store(data: Path, store: Path) -> None:
    import numpy as np

    from cellfrac.api.corpus import add_studies
    from cellfrac.storage.read import read_dataset

    rng, made = np.random.default_rng(0), 0
    for name in STUDIES.split():
        study = read_dataset(data / "data" / "cells" / f"{name}.h5ad", label_key="cell_type")
        groups = list(study.obs.groupby("label", observed=True).indices.values())[: TYPES - made]
        each = -(-CELLS // TYPES)
        rows = np.concatenate([rng.choice(group, each) for group in groups])
        labels = np.repeat([f"kind{made + number}" for number in range(len(groups))], each)
        obs = study.obs[["donor"]].iloc[rows].assign(label=labels).set_axis(np.arange(len(rows)).astype(str))
        add_studies([replace(study, source=Resampled(study.rows(), rows), obs=obs)], qc="none", store=store)
        made += len(groups)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--store", type=Path, help="Keep the store here, or use the one that is there.")
    arguments.add_argument("--mixtures", type=int, default=60_000)
    arguments.add_argument("--recipes", nargs="+", default=["unicell", "default"])
    options = arguments.parse_args()
    # The store is made in another process, since a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as maker:
        store, output, count = options.store or Path(scratch) / "store", Path(scratch) / "mixtures", options.mixtures
        if not store.exists():
            maker.submit(build_store, options.data, store).result()
        for recipe in options.recipes:
            jobs = {
                "300,000": (command, "mix", "-n", count, "--recipe", recipe, "-o", output, "--store", store),
                "2,100,000": (run, sys.executable, "-c", SEVENFOLD, store, output, recipe, count),
            }
            for cells, (start, *words) in jobs.items():
                cost = start(*words)
                rates = f"{count / cost.wall:,.0f} mixtures a second, {count / cost.cpu:,.0f} a CPU second"
                print(f"{recipe} recipe, {cells} cells: {rates}; {cost}", flush=True)
                shutil.rmtree(output)


if __name__ == "__main__":
    main()
