"""Label transfer with each blood study's labels hidden in turn, beside PCA plus nearest neighbours.

Then studies of other tissues learn from the blood studies, and should stay unlabelled but for their immune cells.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import measure
import numpy as np
import pandas as pd

from cellfrac.api.corpus import add_studies
from cellfrac.api.curation import transfer_labels
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import open_store

BLOOD = ["pbmc_10x3k2016", "pbmc_10x4k2017", "pbmc_kang2018", "pbmc_zheng2017", "pbmc_hao2021"]
OTHER_TISSUES = ["pancreas_baron2016", "brain_darmanis2015", "celllines_tian2019", "breasttumour_wu2021"]
IMMUNE = "macrophage|mast|t_cell|microglia|Myeloid|T-cells|B-cells|Plasmablasts"


def transferred(hidden: Dataset, teachers: list[Dataset]) -> pd.Series:
    """The label that each cell that passes QC is given."""
    with tempfile.TemporaryDirectory() as store:
        add_studies([*teachers, replace(hidden, obs=hidden.obs[["donor"]].assign(label=None))], store=store)
        transfer_labels(store=store, studies=hidden.name, device="cpu")
        return Corpus(open_store(store)).study(hidden.name).obs.query("passes_qc")["label"].astype(object)


def pca_and_neighbours(hidden: Dataset, teachers: list[Dataset]) -> pd.Series:
    """2,000 variable genes of those that all share, 30 components, and the vote of 30 neighbours."""
    import anndata
    import scanpy as sc
    from sklearn.neighbors import KNeighborsClassifier

    parts = [
        anndata.AnnData(study.rows(), obs=study.obs[["label"]].astype(object), var=pd.DataFrame(index=study.genes))
        for study in (hidden, *teachers)
    ]
    data = anndata.concat(parts, label="study", index_unique="-")
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data)
    sc.pp.highly_variable_genes(data, n_top_genes=2000, batch_key="study")
    sc.pp.pca(data, n_comps=30)
    known = ((data.obs["study"] != "0") & data.obs["label"].notna()).to_numpy()
    model = KNeighborsClassifier(30).fit(data.obsm["X_pca"][known], data.obs["label"][known].to_numpy(str))
    return pd.Series(model.predict(data.obsm["X_pca"][: len(hidden)]), hidden.obs.index)


def main(folder: Path) -> None:
    blood = [read_dataset(folder / f"{name}.h5ad", kind="cells", label_key="broad_type") for name in BLOOD]
    rows = {}
    for hidden in blood:
        teachers = [study for study in blood if study is not hidden]
        ours, theirs = transferred(hidden, teachers), pca_and_neighbours(hidden, teachers)
        truth = hidden.obs["label"].astype(object)[ours.index]
        typed = truth.notna()
        rows[hidden.name] = {"unlabelled": ours[typed].isna().mean()}
        for name, labels in (("cellfrac", ours), ("PCA", theirs[ours.index])):
            right = (labels == truth)[typed]
            rows[hidden.name] |= {f"{name} cells": right.mean(), f"{name} by type": right.groupby(truth).mean().mean()}
        rows[hidden.name]["other types unlabelled"] = ours[~typed].isna().mean()
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())
    for name in OTHER_TISSUES:
        study = read_dataset(folder / f"{name}.h5ad", kind="cells", label_key="cell_type")
        labels = transferred(study, blood)
        foreign = labels[~study.obs["label"].astype(str)[labels.index].str.fullmatch(IMMUNE)]
        print(f"{name}: {np.sum(foreign.isna()):,} of {len(foreign):,} cells that are not immune stay unlabelled")


if __name__ == "__main__":
    with measure.timed("In all"):
        main(measure.parser(__doc__).parse_args().data / "data/cells")
