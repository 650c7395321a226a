"""Every single-step command on a small input and on one about twenty times as large, as a Markdown table.

The inputs are a breast tumour's cells and sums of them, which no command was tuned on.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from measure import command, parser

SIZES = {"small": (1_500, 20), "large": (30_000, 400)}  # cells, samples
COMMANDS = (
    "reference build cells.h5ad -o ref.zarr",
    "reference build cells.h5ad --optimise -o best.zarr",
    "deconvolve bulk.tsv -r ref.zarr -o out.tsv",
    "deconvolve bulk.tsv -r ref.zarr --method dwls -o dwls.tsv",
    "deconvolve bulk.tsv -r ref.zarr --method select -o select.tsv",
    "deconvolve bulk.tsv -o base.tsv",
    "evaluate out.tsv truth.tsv",
    "compare out.tsv groups.tsv --by group -o changes.tsv",
    "report out.tsv -o report.html",
    "expression bulk.tsv -r ref.zarr -o by_type.h5ad",
    "annotate cells.h5ad -o labels.tsv",
    "explain bulk.tsv -o genes.tsv",
    "benchmark cells.h5ad --methods cellfrac,nnls -n 50 -o ranking",
    "corpus add cells.h5ad",
    "corpus list",
    "corpus verify",
    "corpus export -o export.h5ad",
    "mix -n 4000 -o mixtures",
    "train --mixtures mixtures --preset tiny --epochs 2 --name tumour",
    "models list",
)


def write_inputs(study: anndata.AnnData, cells: int, samples: int) -> None:
    rng = np.random.default_rng(0)
    drawn = study[rng.integers(study.n_obs, size=cells)].copy()
    drawn.X.data = np.float32(rng.binomial(drawn.X.data.astype(int), 0.9))
    drawn.X.eliminate_zeros()
    drawn.obs_names = [f"cell{number}" for number in range(cells)]
    drawn.write_h5ad("cells.h5ad")
    means = study.to_df().groupby(study.obs["cell_type"], observed=True).mean()
    names = [f"sample{number}" for number in range(samples)]
    truth = pd.DataFrame(rng.dirichlet(np.ones(len(means)), samples), names, means.index)
    truth.to_csv("truth.tsv", sep="\t")
    pd.DataFrame(rng.poisson(1000 * truth @ means).T, means.columns, names).to_csv("bulk.tsv", sep="\t")
    pd.DataFrame({"group": rng.choice(["control", "case"], samples)}, names).to_csv("groups.tsv", sep="\t")


if __name__ == "__main__":
    tumour = anndata.read_h5ad(parser(__doc__).parse_args().data / "data/cells/breasttumour_wu2021.h5ad")
    costs: dict[str, list[str]] = {line: [] for line in COMMANDS}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            os.environ["CELLFRAC_STORE"] = str(Path(scratch) / "store")
            write_inputs(tumour, *size)
            for line in COMMANDS:
                cost = command(*line.split())
                costs[line].append(f"{cost.wall:.1f} s, {cost.gigabytes:.1f} GB")
    print(f"| Command | {' | '.join(SIZES)} |\n|---|---|---|")
    for line, figures in costs.items():
        print(f"| `{line}` | {' | '.join(figures)} |")
