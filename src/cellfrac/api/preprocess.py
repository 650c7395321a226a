"""Embed each study of the corpus, and draw its QC page."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellfrac.api.derived import EMBEDDING, cells_at, chosen_records, page_key, update_page
from cellfrac.api.report import check_report_path
from cellfrac.compute import integration
from cellfrac.compute.backend import uses_gpu
from cellfrac.compute.cluster import connect
from cellfrac.compute.groups import sample_rows
from cellfrac.compute.label_votes import marker_genes
from cellfrac.compute.tasks import as_finished
from cellfrac.compute.toolkit import Toolkit, toolkit_for
from cellfrac.errors import InputError, NotFoundError
from cellfrac.progress import track
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.corpus import Corpus, Record
from cellfrac.storage.store import Store, StoreLike, open_store

if TYPE_CHECKING:
    from anndata import AnnData

log = logging.getLogger(__name__)

FEWEST_CELLS = 10
SAMPLED_CELLS = 20_000


def preprocess(
    *,
    store: StoreLike = None,
    studies: str | Sequence[str] | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Give each new or changed study PCA, Harmony, Leiden clusters, UMAPs and a QC page.

    Studies run one after another, or side by side on the Dask cluster at `scheduler`, or a worker a GPU. Returns a row
    for each study: its `outcome` (preprocessed, unchanged or skipped) and its `page`, or the `reason` for skipping.
    """
    # A cluster's workers answer for their own GPUs.
    on_gpus = uses_gpu("auto" if scheduler and device == "gpu" else device)
    corpus = Corpus(open_store(store))
    jobs = [(corpus.store, record, device, seed) for record in chosen_records(corpus, studies)]
    if jobs and (scheduler or on_gpus):
        with connect(scheduler, gpu=on_gpus) as client:
            finished = as_finished(client, _bring_up_to_date, enumerate(jobs))
            rows = [row for _, row in sorted(track(finished, "Preprocessing", len(jobs)))]
    else:
        rows = [_bring_up_to_date(*job) for job in track(jobs, "Preprocessing")]
    return pd.DataFrame(rows, columns=["study", "outcome", "page", "reason"]).set_index("study")


def _bring_up_to_date(store: Store, record: Record, device: str, seed: int) -> tuple[str, str, str, str]:
    toolkit = toolkit_for(device, seed)
    corpus = Corpus(store)
    earlier = EMBEDDING.open(store, record)
    current = earlier is not None and earlier.attrs["seed"] == seed
    try:
        if not current:
            _embed(corpus, record, toolkit)
        update_page(corpus, record.name)
    except InputError as error:
        log.info("%s was not preprocessed: %s", record.name, error)
        return record.name, "skipped", "", str(error)
    return record.name, "unchanged" if current else "preprocessed", store.url(page_key(record.name)), ""


def _embed(corpus: Corpus, record: Record, toolkit: Toolkit) -> None:
    if record.passing < FEWEST_CELLS:
        raise InputError(f"{record.passing} cells pass QC, and an embedding needs {FEWEST_CELLS}.")
    log.info("Preprocessing %s: %s cells.", record.name, f"{record.passing:,}")
    whole = corpus.open(record)
    rows = np.flatnonzero(whole.obs["passes_qc"])
    study = cells_at(whole, rows)
    sampled = sample_rows(len(study), SAMPLED_CELLS, toolkit.seed)
    sample = cells_at(study, sampled).rows()
    blocks = [sample] if len(sampled) == len(study) else (block for _, block in study.blocks(SAMPLED_CELLS // 4))
    arrays = integration.embed_study(sample, blocks, study.obs["donor"].cat.codes.to_numpy(), toolkit)
    seen, clusters = np.unique(arrays["leiden"][sampled], return_inverse=True)
    markers = marker_genes(integration.log_normalised(sample), clusters, study.genes)
    facts = {
        "seed": toolkit.seed,
        "device": toolkit.device,
        "resolution": integration.resolution_for(len(study)),
        "markers": dict(zip(map(str, seen), markers, strict=True)),
    }
    EMBEDDING.write(corpus.store, record, {**arrays, "rows": rows}, facts)


def read_embedding(study: str, *, store: StoreLike = None) -> AnnData:
    """A preprocessed study's cells with no counts, ready for scanpy's plots.

    `obs` gains `leiden`, and `obsm` has `X_pca`, `X_pca_harmony`, `X_umap` and `X_umap_3d`.
    """
    from anndata import AnnData

    corpus = Corpus(open_store(store))
    record = corpus.record(study)
    group = EMBEDDING.open(corpus.store, record)
    if group is None:
        raise _not_preprocessed(study)
    names = {"X_pca": "pca", "X_pca_harmony": "harmony", "X_umap": "umap", "X_umap_3d": "umap_3d"}
    obs = corpus.open(record).obs.iloc[group["rows"][:]]
    obs = obs.assign(leiden=pd.Categorical(group["leiden"][:]).rename_categories(str))
    return AnnData(obs=obs, obsm={name: group[array][:] for name, array in names.items()})


def save_qc_page(study: str, *, output: str | Path, store: StoreLike = None) -> Path:
    """Copy a preprocessed study's QC page out of the store."""
    check_report_path(output)
    corpus = Corpus(open_store(store))
    if not update_page(corpus, study):
        raise _not_preprocessed(study)
    with atomic_path(output) as draft:
        draft.write_bytes(corpus.store.read_bytes(page_key(study)))
    return Path(output)


def _not_preprocessed(study: str) -> NotFoundError:
    return NotFoundError(f"{study} has not been preprocessed as it is now. Run `cellfrac corpus preprocess {study}`.")
