"""Draw the README's picture: the default method against counted cells, in the real blood cohorts.

python scripts/readme_picture.py [--data ../shared]
"""

from __future__ import annotations

import argparse
import io
import json
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from cellfrac.api.deconvolve import deconvolve
from cellfrac.api.evaluate import align_with_truth
from cellfrac.report import canvas
from cellfrac.report.plots.accuracy import draw_agreement

PICTURE = Path(__file__).parents[1] / "docs/images/accuracy.png"
COHORTS = {
    "blood_finotello": "Finotello 2019, RNA-seq",
    "blood_hoek": "Hoek 2015, RNA-seq",
    "blood_newman2019": "Newman 2019, RNA-seq",
    "blood_sdy420": "SDY420, array",
}


def solve(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The estimate and the truth of a benchmark case, over the types that were measured."""
    case = json.loads((folder / "case.json").read_text())
    options = {name: case[name] for name in ("label_key", "units", "rna_per_cell")}
    result = deconvolve(folder / case["mixtures"], reference=[folder / name for name in case["reference"]], **options)
    truth, estimate, _ = align_with_truth(result, folder / "truth.tsv")
    return estimate, truth


@canvas.styled
def draw(cohorts: dict[str, tuple[pd.DataFrame, pd.DataFrame]]) -> Figure:
    figure, axes = canvas.panels(len(cohorts), height=2.55)
    keys = {}
    for ax, (title, (estimate, truth)) in zip(axes, cohorts.items(), strict=True):
        draw_agreement(ax, estimate, truth)
        ax.set_title(title, fontsize=8.5)
        ax.set_xlabel("Counted by cytometry")
        keys |= dict(zip(truth.columns, ax.collections, strict=True))
    axes[0].set_ylabel("Estimated by cellfrac")
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=len(keys), markerscale=1.4, handletextpad=0.2)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared"))
    cases = parser.parse_args().data / "benchmark"
    figure = draw({title: solve(cases / name) for name, title in COHORTS.items()})
    PICTURE.parent.mkdir(exist_ok=True)
    picture = Image.open(io.BytesIO(canvas.encode(figure, "png", dpi=170)))
    picture.convert("RGB").quantize(255).save(PICTURE, optimize=True)
    print(f"Wrote {PICTURE}, {PICTURE.stat().st_size / 1000:.0f} kB.")


if __name__ == "__main__":
    main()
