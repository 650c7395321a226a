"""The share of real studies' cells that pass each QC preset, and of the worst-hit label of at least 10 cells."""

from __future__ import annotations

import pandas as pd
from measure import parser, timed
from scipy.sparse import csr_matrix

from cellfrac.compute import qc
from cellfrac.storage.read import read_dataset


def main() -> None:
    rows = {}
    with timed("in all"):
        for path in sorted((parser(__doc__).parse_args().data / "data/cells").glob("*.h5ad")):
            study = read_dataset(path, kind="cells")
            mitochondrial, labels = qc.is_mitochondrial(study.genes), study.obs["label"]
            figures = qc.join_figures(qc.cell_figures(csr_matrix(block), mitochondrial) for _, block in study.blocks())
            facts = {"measured_genes": len(study.genes), "is_counts": study.units in ("counts", "umi")}
            rows[study.name] = row = {}
            for preset in ("adaptive", "unicell", "sccaf-d"):
                passes = pd.Series(qc.judge(figures, pd.factorize(labels)[0], preset=preset, **facts)[0] == 0)
                by_label = passes.groupby(labels.to_numpy()).agg(["mean", "size"])
                row[preset, "cells"], row[preset, "label"] = passes.mean(), by_label.query("size >= 10")["mean"].min()
        table = pd.DataFrame(rows).T
        table = pd.concat([table, table.agg(["median", "min"])])
        print(table.to_string(float_format="{:.0%}".format))


if __name__ == "__main__":
    main()
