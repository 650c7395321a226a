"""Making mixtures to train on."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cellfrac.compute.mixing.folder import Mixtures, check_output, write_mixtures
from cellfrac.compute.mixing.plan import make_plan
from cellfrac.compute.mixing.recipe import WHOLE_TRANSCRIPTOME, Recipe, get_recipe
from cellfrac.errors import InputError, LimitError
from cellfrac.model.promotion import frozen_set
from cellfrac.storage.corpus import Corpus, Query
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.store import StoreLike, open_store

log = logging.getLogger(__name__)

MOST_MIXTURES = 1_000_000_000
FEWEST_GENES = 50


def mix(
    count: int,
    *,
    output: str | Path,
    recipe: str | Recipe = "default",
    studies: Sequence[Dataset] | None = None,
    query: Query | None = None,
    snapshot: str | None = None,
    hold_out: Sequence[str] | None = None,
    keep_narrow: bool = False,
    genes: int | None = None,
    label_map: Any = None,
    memory: float = 0.75,
    overwrite: bool = False,
    store: StoreLike = None,
    scheduler: str | None = None,
    workers: int | None = None,
    seed: int = 0,
) -> Mixtures:
    """Write `count` pseudobulk mixtures to the folder or s3:// URL `output`, as sharded TFRecords with a manifest.

    Cells come from the store's corpus, narrowed by `query` and `snapshot`, or from `studies`. The studies in
    `hold_out` give only validation mixtures; by default, those that training can spare. `memory` is the GB of cells
    that each worker thread holds. The same call resumes an interrupted run, and gives the same shards with any
    number of workers.
    """
    if not 1 <= count <= MOST_MIXTURES:
        raise LimitError(f"The number of mixtures must be from 1 to {MOST_MIXTURES:,}, not {count:,}.")
    if genes is not None and not FEWEST_GENES <= genes <= WHOLE_TRANSCRIPTOME:
        raise LimitError(f"The number of genes must be from {FEWEST_GENES} to {WHOLE_TRANSCRIPTOME:,}, not {genes:,}.")
    if not 0 < memory < float("inf"):
        raise InputError(f"The memory for each worker is a positive number of GB, not {memory}.")
    recipe, place = get_recipe(recipe), check_output(output)
    if studies is None:
        corpus = Corpus(open_store(store))
        snapshot = snapshot or (corpus.snapshot() if corpus.records() else None)
        studies = _select(corpus, query or Query(), snapshot)
    labelled = [study for study in studies if study.obs["label"].notna().any()]
    if not labelled:
        raise InputError("There are no labelled cells to mix. Add studies with `cellfrac corpus add`.")
    plan = make_plan(
        labelled,
        count,
        recipe,
        genes=genes,
        hold_out=hold_out,
        keep_narrow=keep_narrow,
        label_map=label_map,
        memory=memory * 1e9,
        seed=seed,
    )
    plan = replace(plan, facts={"snapshot": snapshot} | plan.facts)
    return write_mixtures(
        plan, place, scheduler=scheduler, workers=workers or _threads_that_fit(memory), overwrite=overwrite
    )


def _threads_that_fit(memory: float) -> int:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, int(MEMORY_LIMIT / 2 / (memory * 1e9))))


def _select(corpus: Corpus, query: Query, snapshot: str | None) -> list[Dataset]:
    """The matching studies, but for the frozen test set under any name."""
    frozen = frozen_set(corpus.store)
    records = corpus.records(snapshot=snapshot)
    chosen = []
    for study in corpus.select(query, snapshot=snapshot):
        fingerprint = records[study.name].fingerprint
        if frozen and (study.name in frozen.studies or fingerprint in frozen.studies.values()):
            log.info(f"{study.name} is in the frozen test set, and stays out.")
        else:
            chosen.append(replace(study, info=study.info | {"fingerprint": fingerprint}))
    return chosen
