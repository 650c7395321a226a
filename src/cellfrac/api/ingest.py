"""One study's way into the corpus, whether it comes from a user's file or from an archive."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.compute import qc
from cellfrac.errors import InputError
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.corpus.catalog import Change
from cellfrac.storage.corpus.draft import Draft
from cellfrac.storage.corpus.query import checked_origin, origin_of
from cellfrac.storage.corpus.tables import as_categories
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.store import checked_name

DESCRIPTIONS = ("title", "platform", "licence", "citation", "accession")


def ingest(
    corpus: Corpus,
    dataset: Dataset,
    *,
    preset: str = "adaptive",
    stated: Mapping[str, str] | None = None,
    source: Mapping[str, Any] | None = None,
    primary_only: bool = False,
    replacing: bool = False,
    alongside: Change | None = None,
) -> tuple[str, str]:
    """Check a study's cells and store them all. Returns what `Corpus.add` does.

    `stated` facts, such as the tissue, come before the cells' own columns, which come before `dataset.info`.
    With `primary_only`, cells that their file marks as copies from another study fail QC.
    """
    checked_name(dataset.name, "study")
    if not len(dataset) or not len(dataset.genes):
        raise InputError(f"{dataset.name} holds no cells or no genes.")
    stated = stated or {}
    dataset = replace(dataset, obs=_with_authors_labels(dataset))
    facets = _facets(dataset, stated)
    mitochondrial = qc.is_mitochondrial(dataset.genes)
    with Draft(corpus.store, dataset) as draft:
        figures = qc.join_figures(qc.cell_figures(block, mitochondrial) for block in draft.blocks())
        if not figures.genes.any():
            raise InputError(f"{dataset.name} holds only zeros.")
        verdicts, limits = qc.judge(
            figures,
            draft.labels.codes,
            measured_genes=len(dataset.genes),
            is_counts=dataset.units in ("counts", "umi"),
            preset=preset,
        )
        if primary_only and "is_primary_data" in dataset.obs:
            verdicts[dataset.obs["is_primary_data"].astype(str).str.lower().eq("false").to_numpy()] = len(qc.REASONS)
        reasons = pd.Categorical.from_codes(verdicts - 1, categories=[*qc.REASONS[1:], "not primary"])
        failed = {reason: int(count) for reason, count in reasons.value_counts().items() if count}
        facts = {**dataset.info, **stated}
        draft.describe(
            {
                **facets,
                "passes_qc": verdicts == 0,
                "qc_reason": reasons,
                "total_counts": figures.total.astype(np.float32),
                "detected_genes": figures.genes.astype(np.int32),
                "mitochondrial_share": figures.mitochondrial.astype(np.float32),
            },
            info={name: str(facts[name]) for name in DESCRIPTIONS if facts.get(name)},
            qc={"preset": preset, "limits": asdict(limits), "failed": failed},
            source=dict(source or {}),
        )
        return corpus.add(draft, replacing=replacing, alongside=alongside)


def _with_authors_labels(dataset: Dataset) -> pd.DataFrame:
    """In cells exported from a corpus, the model's labels must not come back as the authors'."""
    obs = dataset.obs
    labels = obs.get("label", pd.Series(None, obs.index, object))
    if "label_source" in obs:
        labels = labels.where(obs["label_source"] != "model")
    return obs.assign(label=labels, donor=obs.get("donor", dataset.name))


def _facets(dataset: Dataset, stated: Mapping[str, str]) -> dict[str, pd.Categorical]:
    """Each cell's tissue, disease and origin."""

    def column(name: str) -> pd.Categorical:
        if name not in stated and name in dataset.obs and dataset.obs[name].notna().any():
            return as_categories(dataset.obs[name])
        return as_categories([str(stated.get(name) or dataset.info.get(name) or "")]).repeat(len(dataset))

    facets = {name: column(name) for name in ("tissue", "disease")}
    if "origin" in stated:
        return facets | {"origin": as_categories([checked_origin(stated["origin"])]).repeat(len(dataset))}
    clues = pd.DataFrame({**facets, "tissue_type": column("tissue_type"), "origin": column("origin")})
    if facets["disease"].isna().all():
        clues["title"] = column("title")
    kinds = clues.drop_duplicates()
    kinds = kinds.assign(implied=[origin_of(", ".join(map(str, row))) for row in kinds.itertuples(index=False)])
    return facets | {"origin": as_categories(clues.merge(kinds, how="left")["implied"])}
