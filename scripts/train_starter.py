"""Train the bundled starter model on the human studies of the shared data folder.

python scripts/train_starter.py --data ../shared

The tables below are model-labelled: they regroup the authors' labels into the starter's types.
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellfrac.api.corpus import add_studies
from cellfrac.api.mix import mix
from cellfrac.api.train import train
from cellfrac.cli.terminal import showing_progress
from cellfrac.model import registry
from cellfrac.model.trained import write_model
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.dataset import Dataset, dense
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import open_store

TISSUES = {
    "blood": "pbmc_10x3k2016 pbmc_10x4k2017 pbmc_hao2021 pbmc_kang2018 pbmc_newman2019 pbmc_zheng2017 "
    "pbmc_ding2020_celseq2 neutrophils_rnasieve2021",
    "pancreatic islet": "pancreas_baron2016 pancreas_baron2016_donors24 pancreas_segerstolpe2016",
    "brain": "brain_darmanis2015",
    "lymphoid tissue": "lymphoid_kleshchevnikov2022",
    "breast tumour": "breasttumour_wu2021",
    "head and neck tumour": "headnecktumour_puram2017",
    "lung tumour": "lungtumour_kim2020 lungtumour_zilionis2019",
    "oligodendroglioma": "oligodendroglioma_tirosh2016",
    "pancreatic tumour": "pancreastumour_moncada2020",
    "lung cancer cell lines": "celllines_tian2019",
}
HELD_OUT = ["pbmc_newman2019", "pbmc_ding2020_celseq2", "pancreas_segerstolpe2016"]
SORTED_BY_PROTEIN = ["pbmc_zheng2017", "pbmc_hao2021"]
BY_CD8B = "CD8B-positive cells of a CD4 cluster"

# Type -> the authors' labels, separated by bars. Labels that are not listed are left out.
LABELS = {
    "B": "B|B cell|B cells|B-cells|B lymphocytes|CD19+ B|tB cells|bB cells",
    "plasma cell": "Plasma cells|Plasmablasts|tPlasma cells|B_Plasma",
    "CD4 T": "Naive CD4 T|Memory CD4 T|CD4 T cells|CD4 T cell|CD4+ T cell|CD4T|T_CD4|T cells CD4 conv|Tregs|"
    "reg. T cell|CD4+ T Helper2|CD4+/CD45RO+ Memory|CD4+/CD25 T Reg|CD4+/CD45RA+/CD25- Naive T",
    "CD8 T": "CD8 T|CD8 T cells|CD8 T cell|CD8T|T_CD8|T cells CD8|Cytotoxic T cell|CD8+ Cytotoxic T|"
    f"CD8+/CD45RA+ Naive Cytotoxic|{BY_CD8B}",
    "T cell": "T-cells|T lymphocytes|tT cells|bT cells",
    "NK": "NK|NK cells|CD56+ NK|bNK cells|tNK cells",
    "classical monocyte": "CD14+ Mono|CD14+ Monocytes|CD14+ monocyte|CD14+ Monocyte",
    "non-classical monocyte": "FCGR3A+ Mono|FCGR3A+ Monocytes|CD16+ monocyte",
    "monocyte": "Monocyte|Monocytes|bMonocytes",
    "conventional dendritic cell": "DC|mDC|mDCs A|mDCs B|Dendritic|Dendritic cells|Dendritic Cells",
    "plasmacytoid dendritic cell": "pDC|pDCs|tpDC",
    "macrophage": "macrophage|Macrophage|Macrophages|Macrophages A|Macrophages B|Myeloid|Myeloid cells|tMoMacDC|"
    "microglia|Microglia/Macrophage",
    "neutrophil": "Neutrophil|bNeutrophils|tNeutrophils",
    "mast cell": "mast|Mast|Mast cells|tMast cells",
    "platelet": "Platelet|Megakaryocytes|Megakaryocyte",
    "hematopoietic precursor cell": "CD34+",
    "pancreatic alpha cell": "alpha",
    "pancreatic beta cell": "beta",
    "pancreatic delta cell": "delta",
    "pancreatic PP cell": "gamma",
    "pancreatic acinar cell": "acinar|Acinar cells",
    "pancreatic ductal cell": "ductal|Ductal - CRISP3 high/centroacinar like|Ductal - terminal ductal like|"
    "Ductal - MHC Class II|Ductal - APOL1 high/hypoxic",
    "pancreatic stellate cell": "quiescent_stellate|activated_stellate",
    "endothelial cell": "endothelial|Endothelial|Endothelial cells|Endo",
    "tumour stroma": "CAFs|Fibroblast|Fibroblasts",
    "mural cell": "PVL|VSMC|Smooth muscle cells",
    "neuron": "neurons|fetal_quiescent",
    "astrocyte": "astrocytes",
    "oligodendrocyte": "oligodendrocytes|Oligodendrocytes (non-malignant)",
    "oligodendrocyte precursor cell": "OPC",
    "malignant cell": "Cancer Epithelial|Epithelial cells|Cancer clone A|Cancer clone B|malignant_93|malignant_97|"
    "malignant_MGH53|malignant_MGH36|" + "|".join(f"Patient{number}-specific" for number in range(1, 8)),
    **{line: line for line in ("A549", "H838", "H1975", "H2228", "HCC827")},
}
LABEL_MAP = {label: name for name, labels in LABELS.items() for label in labels.split("|")}


def relabel(study: Dataset) -> pd.Series:
    """Clustering puts naive CD8 T cells among the CD4 ones; CD8B, which CD4 T cells lack, picks them out."""
    labels = study.obs["label"].astype(object).where(study.obs["label"].isin(LABEL_MAP))
    if study.name in SORTED_BY_PROTEIN + HELD_OUT or "CD8B" not in study.genes or study.units != "umi":
        return labels
    cd8b = np.concatenate([dense(block[:, [study.genes.get_loc("CD8B")]])[:, 0] for _, block in study.blocks()])
    return labels.mask((labels.map(LABEL_MAP) == "CD4 T") & (cd8b > 0), BY_CD8B)


def build_corpus(data: Path, store: str | Path) -> None:
    present = Corpus(open_store(store)).records()
    for tissue, names in TISSUES.items():
        for name in (name for name in names.split() if name not in present):
            study = read_dataset(data / "data" / "cells" / f"{name}.h5ad", kind="cells", label_key="cell_type")
            add_studies([replace(study, obs=study.obs.assign(label=relabel(study)))], tissue=tissue, store=store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared"))
    parser.add_argument("--store", help="Keep the corpus and the model here. Default: a temporary folder.")
    parser.add_argument("--mixtures", type=int, default=140_000)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    with showing_progress(), tempfile.TemporaryDirectory() as scratch:
        store = options.store or f"{scratch}/store"
        build_corpus(options.data, store)
        choices = {"hold_out": HELD_OUT, "keep_narrow": True, "label_map": LABEL_MAP, "genes": 2048}
        mixtures = mix(options.mixtures, output=f"{scratch}/mixtures", store=store, **choices)
        model = train(name="bundled", mixtures=mixtures, preset="small", epochs=options.epochs, store=store)
    card = model.card | {"name": registry.STARTER, "version": 1}
    write_model(replace(model, card=card), registry.PACKAGE, registry.STARTER, compact=True)
    print(pd.DataFrame(card["scores"]).to_string(index=False))


if __name__ == "__main__":
    main()
