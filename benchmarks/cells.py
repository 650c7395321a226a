"""`annotate` and `explain`: their speed, labels on studies that were left out, and cells of unknown types."""

from __future__ import annotations

import runpy
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from left_out import left_out_model, model_parser
from measure import command

from cellfrac.api.annotate import annotate
from cellfrac.api.explain import explain
from cellfrac.api.reference import load_reference
from cellfrac.deconv.annotation import UNASSIGNED
from cellfrac.model.registry import load_model
from cellfrac.storage import labels
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.read import read_dataset

LABEL_MAP = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "train_starter.py"))["LABEL_MAP"]
BLOOD = ["pbmc_10x3k2016", "pbmc_zheng2017", "pbmc_newman2019", "pbmc_ding2020_celseq2"]
ISLETS = ["pancreas_segerstolpe2016"]
# Study -> labels of cells that are neither of blood nor of islets.
STRANGERS = {
    "brain_darmanis2015": "neurons|astrocytes|oligodendrocytes|OPC|fetal",
    "celllines_tian2019": ".",
    "breasttumour_wu2021": "Epithelial",
    "pbmc_zheng2017": "CD34",
}


@cache
def study(data: Path, name: str) -> Dataset:
    return read_dataset(data / f"data/cells/{name}.h5ad", label_key="cell_type")


def agreement(cells: Dataset, **options: Any) -> dict[str, float]:
    """Over the cells whose type is on hand. A label is right if it is the authors', or lies below it."""
    annotation = annotate(cells, **options)
    terms, given = annotation.provenance["terms"], annotation.cells["label"].astype(object)
    truth = cells.obs["label"].map(LABEL_MAP)
    fits = {
        name: [kind for kind, term in terms.items() if term and labels.covers(labels.term_of(name), term)]
        for name in truth.dropna().unique()
    }
    scored = truth.map(lambda name: bool(fits.get(name)))
    right = np.mean([label in fits[name] for label, name in zip(given[scored], truth[scored], strict=True)])
    left = (given[scored] == UNASSIGNED).mean()
    return {"cells": scored.sum(), "right": right, "wrong": 1 - right - left, "unassigned": left}


def accuracy(data: Path, model: str) -> None:
    def reference(*names: str) -> dict[str, Any]:
        return {"reference": load_reference([study(data, name) for name in names], label_map=LABEL_MAP)}

    ways = {
        "starter": ({"model": "starter"}, BLOOD + ISLETS),
        "left-out model": ({"model": model}, BLOOD + ISLETS),
        "blood reference": (reference("pbmc_10x4k2017", "pbmc_kang2018"), BLOOD),
        "islet reference": (reference("pancreas_baron2016"), ISLETS),
    }
    known, unknown = {}, {}
    for way, (options, names) in ways.items():
        seen = load_model(options["model"]).card["studies"] if "model" in options else ()
        for name in (name for name in names if name not in seen):
            smoothed = agreement(study(data, name), neighbours=15, **options)["right"]
            known[way, name] = agreement(study(data, name), **options) | {"right with 15 neighbours": smoothed}
        for name in (name for name in STRANGERS if name not in seen):
            cells = study(data, name)
            cells = cells.take(np.flatnonzero(cells.obs["label"].astype(str).str.contains(STRANGERS[name])))
            unknown.setdefault(way, {})[name] = (annotate(cells, **options).cells["label"] == UNASSIGNED).mean()
    print(pd.DataFrame(known).T.round(3).to_string())
    print("Share unassigned, of cells of unknown types:", pd.DataFrame(unknown).round(2).to_string(), sep="\n")


def attributions(data: Path) -> None:
    asked = {"pbmc_10x3k2016": {"B": "B", "CD14+ Mono": "monocyte"}, "pancreas_baron2016": {"beta": "beta cell"}}
    for name, types in asked.items():
        found = explain(study(data, name), groupby="label", types=types, model="starter")
        gaps = found.attributions.sum(axis=1) - (found.outputs["fraction"] - found.outputs["baseline"])
        print(found, f"The sums miss the change in output by at most {gaps.abs().max():.1e}.", sep="\n")


def speed(data: Path) -> None:
    file = data / "data/cells/pbmc_10x3k2016.h5ad"
    with tempfile.TemporaryDirectory() as folder:
        out, report, large = (f"{folder}/{name}" for name in ("out.h5ad", "report.html", "large.h5ad"))
        print("annotate, 2,638 cells:", command("annotate", file, "-o", out))
        print("  with a report:", command("annotate", file, "-o", out, "--report", report))
        print("  by a reference:", command("annotate", file, "-o", out, "-r", file.with_name("pbmc_10x4k2017.h5ad")))
        print("explain, 283 cells:", command("explain", file, "--groupby", "cell_type", "--per-group", 34))
        anndata.concat([anndata.read_h5ad(file)] * 40, index_unique="-").write_h5ad(large)
        print("annotate, 105,520 cells:", command("annotate", large, "-o", out))


if __name__ == "__main__":
    arguments = model_parser(__doc__)
    arguments.add_argument("parts", nargs="*", default=["speed", "attributions", "accuracy"])
    options = arguments.parse_args()
    if "speed" in options.parts:
        speed(options.data)
    if "attributions" in options.parts:
        attributions(options.data)
    if "accuracy" in options.parts:
        with left_out_model(options) as left_out:
            accuracy(options.data, left_out)
