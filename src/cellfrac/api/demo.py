"""The demo's data and its folder of results. flows/demo.py runs it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cellfrac.deconv.result import Result
from cellfrac.deconv.result_files import output_paths
from cellfrac.errors import InputError
from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.store import open_store

CELLS = Path(__file__).parent / "demo_data" / "cells"
SAMPLES = CELLS.parent / "finotello2019_pbmc.tsv.gz"
SOURCES = ("reference", "model")
_STAMP = "demo.json"


@dataclass(frozen=True)
class DemoFolder:
    path: Path

    @property
    def store(self) -> Path:
        return self.path / "store"

    @property
    def picture(self) -> Path:
        return self.path / "fractions.png"

    def table(self, source: str) -> Path:
        return self.path / f"{source}.tsv"

    def report(self, source: str) -> Path:
        return self.path / f"{source}.html"


def claim_folder(output: str | Path) -> DemoFolder:
    """A folder in which the demo overwrites nothing but its own earlier results."""
    if "://" in str(output):
        raise InputError("The demo writes to a local folder.")
    place = open_store(output)
    folder = DemoFolder(Path(place.root))
    if not place.exists(_STAMP):
        tables = [path for source in SOURCES for path in output_paths(folder.table(source))]
        for path in (folder.store, folder.picture, *tables, *map(folder.report, SOURCES)):
            if path.exists():
                raise InputError(f"{path} exists and is not the demo's. Choose another folder with -o.")
        place.write_json(_STAMP, stamp("demo", 1))
    return folder


def side_by_side(results: dict[str, Result]) -> pd.DataFrame:
    """Each sample's fractions from each source, one under the other."""
    table = pd.concat({source: result.fractions for source, result in results.items()}, names=["source"])
    return table.swaplevel().sort_index(level=0, sort_remaining=False)


def draw(results: dict[str, Result], path: Path) -> None:
    from cellfrac.report import canvas, plots

    table = side_by_side(results).fillna(0.0)
    samples = table.index.get_level_values("sample")
    figure = plots.composition(
        table.set_axis([f"{sample}, {source}" for sample, source in table.index]), groups=samples
    )
    with atomic_path(path) as draft:
        draft.write_bytes(canvas.encode(figure, "png"))
