"""Which method to trust for a tissue: methods side by side, on mixtures whose fractions are known."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.api import benchmark_plan, contest
from cellfrac.api.benchmark_plan import Plan, Round
from cellfrac.api.contest import Entrant, Outcome
from cellfrac.api.deconvolve import read_rna_per_cell
from cellfrac.api.reference import load_reference
from cellfrac.compute.cluster import connect
from cellfrac.deconv.contract import Method
from cellfrac.deconv.designs import Case
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.scoreboard import CONSTANT, SCORES, Benchmark
from cellfrac.errors import CellfracError, InputError
from cellfrac.model.registry import load_model
from cellfrac.phrases import as_list, split_names
from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path, refuse_overwriting_inputs
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import StoreLike
from cellfrac.storage.tables import read_table, write_table

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FILES = ("ranking.tsv", "scores.tsv", "by_type.tsv", "heat_map.png", "benchmark.json")


def benchmark(
    data: Any,
    *,
    reference: Any = None,
    truth: Any = None,
    design: str | Sequence[str] | None = None,
    methods: str | Sequence[str | Method] | None = None,
    each_reference: bool = False,
    samples: int = 200,
    cells: int = 10_000,
    levels: Sequence[float] | None = None,
    grid: float | None = None,
    coordinates: str | Sequence[str] | None = None,
    label_key: str | None = None,
    donor_key: str | None = None,
    label_map: Any = None,
    units: str | None = None,
    rna_per_cell: Any = None,
    model: str | None = None,
    output: str | Path | None = None,
    store: StoreLike = None,
    scheduler: str | None = None,
    seed: int = 0,
) -> Benchmark:
    """Score `methods` side by side, beside a constant guess, and write tables and a heat map in the folder `output`.

    `data` is one or more labelled single-cell studies or, with `truth`, real samples. `design` is one or more of
    "self", "cross", "cells", "types", "dropout", "grid" and "real". A simulated case has `samples` sums of `cells`
    cells; `levels` are those of a sweep, and `grid` is the side of a square. `each_reference` also tries each study
    of the reference alone. A method is a name, a name with its options such as "dwls+tmm", "all", or a `Method`.
    """
    sources, references = as_list(data), as_list(reference)
    if not sources:
        raise InputError("Name at least one study, or real samples with their --truth.")
    if output is not None:
        _check_folder(Path(output), [*sources, *references, truth, label_map])
    benchmark_plan.refuse_repeats([*sources, *references])
    designs = benchmark_plan.choose_designs(
        _words(design), has_truth=truth is not None, has_grid=grid is not None, has_others=len(sources + references) > 1
    )
    plan = Plan(designs, references, each_reference, samples, cells, levels, grid, label_map, seed)
    entrants = contest.choose_entrants(methods, model=model, store=store, seed=seed)
    network = load_model(model, store) if any("model" in entrant.method.needs for entrant in entrants) else None
    if model is not None and network is None:
        raise InputError("--model is for the methods base and select; name one of them with --methods.")
    notes = []
    if truth is not None:
        if not references:
            raise InputError("Real samples need a reference: give one with -r.")
        mixtures = read_dataset(sources if len(sources) > 1 else sources[0], units=units)
        known = truth if isinstance(truth, pd.DataFrame) else read_table(truth)
        rounds = list(plan.real_rounds(mixtures, known, read_rna_per_cell(rna_per_cell)))
    elif rna_per_cell is not None:
        raise InputError("--rna-per-cell is for real samples. Sums of cells hold the RNA that their cells do.")
    else:
        studies = [
            read_dataset(s, kind="cells", require_labels=True, label_key=label_key, donor_key=donor_key, units=units)
            for s in sources
        ]
        studies = [replace(s, name=name) for s, name in zip(studies, benchmark_plan.named_apart(studies), strict=True)]
        if coordinates:
            studies = [benchmark_plan.placed(study, _words(coordinates)) for study in studies]
        rounds = list(plan.simulated_rounds(studies))
        if network and (seen := [study.name for study in studies if study.name in network.card["studies"]]):
            notes.append(f"The model {network.id} trained on {', '.join(seen)}, which flatters base and select there.")
    load = partial(
        load_reference, label_key=label_key, donor_key=donor_key, label_map=label_map, store=store, seed=seed
    )
    with connect(scheduler) as client:
        found = _tabulate(played for each in rounds for played in _play(client, each, entrants, load))
    settings = {"designs": designs, "samples": samples, "cells": cells, "seed": seed}
    settings |= {"data": benchmark_plan.named_apart(sources), "reference": benchmark_plan.named_apart(references)}
    found = replace(found, notes=tuple(notes), provenance=settings)
    for note in found.notes:
        log.info(note)
    if output is not None:
        _write(found, Path(output))
    return found


def _words(text: str | Sequence[str] | None) -> list[str]:
    return split_names(",".join(as_list(text)))


def _play(
    client: Client, turn: Round, entrants: list[Entrant], load: Callable[..., Reference]
) -> Iterator[tuple[Case, str, Outcome]]:
    reference = load(turn.sources)
    cases = [replace(case, name=case.name + turn.suffix) for case in turn.cases(reference)]
    for case in cases:
        yield case, CONSTANT, contest.constant_guess(case, reference.types)
    trials: list[contest.Trial] = []
    for entrant in entrants:
        try:
            own = load(turn.sources, optimise=True) if entrant.method.name == "sccaf-d" else reference
        except Exception as error:  # noqa: BLE001 (the optimised reference is part of that method)
            yield from ((case, entrant.name, Outcome({"error": contest.describe(error)})) for case in cases)
        else:
            trials += [(entrant, case, own if entrant.method.uses_reference else None) for case in cases]
    description = cases[0].name if len(cases) == 1 else f"{len(cases)} cases of {cases[0].mixtures.name}"
    for (entrant, case, _), outcome in zip(trials, contest.run_trials(client, trials, description), strict=True):
        yield case, entrant.name, outcome


def _tabulate(played: Iterable[tuple[Case, str, Outcome]]) -> Benchmark:
    rows, by_type = [], {}
    for case, method, outcome in played:
        rows.append({"design": case.design, "case": case.name, "method": method, **outcome.scores})
        if outcome.by_type is not None:
            by_type[case.name, method] = outcome.by_type
    columns = ["design", "case", "method", *SCORES, "coverage", "failed_samples", "seconds", "error"]
    scores = pd.DataFrame(rows, columns=columns).astype({"error": object})
    if not by_type:
        raise CellfracError("\n".join(["No method finished.", *Benchmark(scores, pd.DataFrame()).failures]))
    scores = scores.iloc[np.argsort(pd.factorize(scores["case"])[0], kind="stable")].reset_index(drop=True)
    return Benchmark(scores, pd.concat(by_type, names=["case", "method"]).reset_index())


def _check_folder(folder: Path, inputs: list[Any]) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; -o names the folder for the benchmark's tables and heat map.")
    refuse_overwriting_inputs([folder / name for name in FILES], [s for s in inputs if isinstance(s, str | Path)])


def _write(found: Benchmark, folder: Path) -> None:
    from cellfrac.report import canvas, plots

    table = found.table("rmse")
    figure = plots.heat_map(
        table, cluster=False, most_columns=table.shape[1], title="Error, best first (blank: failed)", label="RMSE"
    )
    facts = {"cellfrac": stamp("benchmark", FORMAT_VERSION), "notes": found.notes, "provenance": found.provenance}
    with ExitStack() as stack:
        ranking, scores, by_type, picture, record = (stack.enter_context(atomic_path(folder / name)) for name in FILES)
        write_table(found.ranking, ranking)
        write_table(found.scores, scores, index=False)
        write_table(found.by_type, by_type, index=False)
        picture.write_bytes(canvas.encode(figure, "png"))
        record.write_text(json.dumps(facts, indent=1), encoding="utf-8")
