"""All that is settled before any mixture is made: studies, types, genes and shards."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.compute.mixing import hierarchy
from cellfrac.compute.mixing.catalogue import Catalogue, list_cells
from cellfrac.compute.mixing.mixer import Mixer
from cellfrac.compute.mixing.panel import bytes_per_cell
from cellfrac.compute.mixing.recipe import TEST_RECIPE, Recipe
from cellfrac.compute.mixing.survey import Survey, choose_markers, reliable_genes, take_survey
from cellfrac.errors import InputError
from cellfrac.storage.dataset import Dataset

log = logging.getLogger(__name__)

NARROW_GENES = 5000
TEST_MIXTURES = 300
TEST_CELLS = 20_000
SHARD_MIXTURES = (2500, 25_000)


@dataclass(frozen=True)
class Shard:
    file: str
    mixer: Mixer
    count: int
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """`facts` become the manifest, and `arrays` what a model needs to know of its types."""

    shards: list[Shard]
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]


def make_plan(
    datasets: Sequence[Dataset],
    count: int,
    recipe: Recipe,
    *,
    genes: int | None,
    hold_out: Sequence[str] | None,
    keep_narrow: bool,
    label_map: Any,
    memory: float,
    seed: int,
) -> Plan:
    """`memory` is in bytes, for each worker thread. With `hold_out` None, studies that can be spared are held out."""
    everything = list_cells(datasets, label_map=label_map)
    trained, held_out = _split_studies(everything, hold_out, keep_narrow)
    cells = everything.of_studies(trained).cell_counts().sum(0)
    types = hierarchy.choose_types(everything.terms, cells)
    if len(types) < 2:
        raise InputError(
            f"Mixing needs two cell types with {hierarchy.FEWEST_CELLS} labelled cells each; these studies have "
            f"{len(types)}. Add labelled studies with `cellfrac corpus add`."
        )
    usable = hierarchy.covered(everything.terms, types).sum(1) > 0
    if rare := [name for name, kept, found in zip(everything.terms, usable, cells, strict=True) if found and not kept]:
        log.info(f"Left out, with under {hierarchy.FEWEST_CELLS} cells each: {', '.join(rare)}.")
    everything = replace(everything, groups=[group for group in everything.groups if usable[group.label]])
    catalogue = everything.of_studies(trained)
    outputs = pd.Index(list(catalogue.terms)).get_indexer(list(types))

    survey = take_survey(catalogue, seed)
    columns = _choose_genes(catalogue, survey, outputs, recipe, genes)
    room = int(memory / bytes_per_cell(len(columns), survey.detected[columns].sum()))
    capacity = min(max(room, 2 * len(catalogue.terms)), max(100_000, 5 * count))
    mixer = Mixer(catalogue, survey.genes[columns], recipe, capacity, survey if recipe.by_tissue else None)
    sizes = _shard_sizes(count, min(capacity, cells.sum()))
    shards = [Shard(f"train-{n:05d}.tfrecord", mixer, size, (seed, 0, n)) for n, size in enumerate(sizes)]
    tests = _tests(everything, held_out, mixer)
    facts = {
        "count": count,
        "recipe": asdict(recipe),
        "seed": seed,
        "cells_in_memory": int(min(capacity, cells.sum())),
        "species": catalogue.species,
        "labels": catalogue.terms,
        "types": _describe_types(catalogue, types, outputs),
        "studies": _describe_studies(catalogue, datasets),
        "tissues": _describe_tissues(catalogue, types),
        "shards": {shard.file: shard.count for shard in shards},
        "tests": [facts for _, facts in tests],
        "genes": list(mixer.genes),
    }
    reliable = reliable_genes(survey.genes, catalogue.species)
    arrays = {
        "profile_genes": survey.genes[reliable].to_numpy(str),
        "profiles": survey.profiles[outputs][:, reliable],
        "totals": survey.totals[outputs],
        "levels": np.nan_to_num(survey.profiles[outputs][:, columns]).max(0),
    }
    return Plan(shards + [shard for shard, _ in tests], facts, arrays)


def narrow_studies(catalogue: Catalogue) -> list[str]:
    limit = min(NARROW_GENES, max(len(study.genes) for study in catalogue.studies) / 2)
    return [study.name for study in catalogue.studies if len(study.genes) < limit]


def spare_studies(catalogue: Catalogue, keep: Sequence[str] = ()) -> list[str]:
    """Studies that training can do without: of each tissue, the smallest whose types the others have as well."""
    counts, narrow = catalogue.cell_counts(), narrow_studies(catalogue)
    tissues = np.array([study.tissue for study in catalogue.studies])
    left = np.array([study.name not in narrow for study in catalogue.studies])
    spared: dict[str, str] = {}
    for place in np.argsort(counts.sum(1), kind="stable"):
        study, own = catalogue.studies[place], counts[place]
        others = left & (np.arange(len(left)) != place)
        elsewhere, kin = counts[others].sum(0), others & (tissues == study.tissue)
        if (
            not left[place]
            or study.name in keep
            or study.tissue in spared
            or kin.sum() < 2
            or np.count_nonzero(own) < 3
        ):
            continue
        types = hierarchy.choose_types(catalogue.terms, elsewhere)
        lost = ~hierarchy.covered(catalogue.terms, types).any(1) if types else own > 0
        if own.sum() >= 100 and own[lost].max(initial=0) < hierarchy.FEWEST_CELLS:
            spared[study.tissue], left[place] = study.name, False
    return list(spared.values())


def _split_studies(
    catalogue: Catalogue, hold_out: Sequence[str] | None, keep_narrow: bool
) -> tuple[list[str], list[str]]:
    names = [study.name for study in catalogue.studies]
    if unknown := [name for name in hold_out or () if name not in names]:
        raise InputError(f"Cannot hold out {', '.join(unknown)}: the labelled studies are {', '.join(names)}.")
    held_out = spare_studies(catalogue) if hold_out is None else list(dict.fromkeys(hold_out))
    narrow = [] if keep_narrow else [name for name in narrow_studies(catalogue) if name not in held_out]
    if narrow:
        log.info(f"Narrow gene panels serve only for validation (--keep-narrow mixes them): {', '.join(narrow)}.")
    if held_out:
        log.info(f"Held out for validation: {', '.join(held_out)}.")
    return [name for name in names if name not in held_out + narrow], held_out + narrow


def _choose_genes(
    catalogue: Catalogue, survey: Survey, outputs: np.ndarray, recipe: Recipe, count: int | None
) -> np.ndarray:
    if recipe.markers:
        return choose_markers(catalogue, survey, outputs, count or int(np.clip(64 * len(outputs), 1024, 8192)))
    return np.sort(np.argsort(-survey.detected, kind="stable")[:count])


def _shard_sizes(count: int, cells: int) -> list[int]:
    """Each shard reads its own cells, so it must be long enough to repay that. An even number suits most machines."""
    shards = -(-count // int(np.clip(max(cells // 2, count // 32), *SHARD_MIXTURES)))
    shards += shards % 2 if count >= 1000 else 0
    return np.diff(np.arange(shards + 1) * count // shards).tolist()


def _tests(everything: Catalogue, held_out: list[str], mixer: Mixer) -> list[tuple[Shard, dict[str, Any]]]:
    """A shard for each held-out study; with none, one from the training studies."""
    tests = []
    for name in held_out:
        own = everything.of_studies([name])
        if len({group.label for group in own.groups}) >= 2 and mixer.genes.isin(own.studies[0].genes).sum() >= 50:
            tests.append((own, {"study": name, "tissue": own.studies[0].tissue, "held_out": True}))
    if not tests:
        log.info("No study can be spared for validation, so the scores will flatter the model.")
        tests = [(mixer.catalogue, {"study": "the training studies", "tissue": "", "held_out": False})]
    shards = []
    for number, (own, facts) in enumerate(tests):
        tester = Mixer(own, mixer.genes, TEST_RECIPE, min(mixer.capacity, TEST_CELLS if facts["held_out"] else 5000))
        shard = Shard(f"test-{number:05d}.tfrecord", tester, TEST_MIXTURES, (0, 1))
        shards.append(
            (shard, facts | {"cells": int(own.column("cells").sum()), "file": shard.file, "count": shard.count})
        )
    return shards


def _describe_types(catalogue: Catalogue, types: dict[str, str | None], outputs: np.ndarray) -> dict[str, Any]:
    counts = catalogue.cell_counts()[:, outputs]
    origins = np.array([study.origin for study in catalogue.studies])
    return {
        name: {"term": term, "cells": int(cells.sum()), "origin": hierarchy.origin_of_type(term, origins[cells > 0])}
        for (name, term), cells in zip(types.items(), counts.T, strict=True)
    }


def _describe_studies(catalogue: Catalogue, datasets: Sequence[Dataset]) -> dict[str, Any]:
    info = {dataset.name: dataset.info for dataset in datasets}
    return {
        study.name: {"tissue": study.tissue, "cells": int(cells), "genes": len(study.genes)}
        | {key: value for key in ("licence", "fingerprint") if (value := info[study.name].get(key))}
        for study, cells in zip(catalogue.studies, catalogue.cell_counts().sum(1), strict=True)
    }


def _describe_tissues(catalogue: Catalogue, types: dict[str, str | None]) -> dict[str, Any]:
    counts = pd.DataFrame(catalogue.cell_counts()).groupby([study.tissue for study in catalogue.studies]).sum()
    may_be, names = hierarchy.targets(catalogue.terms, types), np.array(list(types))
    return {
        str(tissue): {"cells": int(cells.sum()), "types": names[may_be[cells > 0].any(0)].tolist()}
        for tissue, cells in zip(counts.index, counts.to_numpy(), strict=True)
    }
