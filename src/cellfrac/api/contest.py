"""Methods side by side on a Dask cluster. One that fails, or kills its worker, costs only its own scores."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellfrac.api.evaluate import evaluate, score_fractions
from cellfrac.deconv import registry, runner
from cellfrac.deconv.classic.scaling import NORMALISATIONS, TRANSFORMS
from cellfrac.deconv.contract import Method, Problem
from cellfrac.deconv.designs import Case
from cellfrac.deconv.reference import Reference
from cellfrac.errors import CellfracError, InputError
from cellfrac.progress import track

if TYPE_CHECKING:
    from distributed import Client, Future

# The default, and the six that the SCCAF-D paper kept after its first round.
USUAL_METHODS = (registry.REFERENCE_DEFAULT, "dwls", "epidish", "fardeep", "music", "nnls", "rlr")


@dataclass(frozen=True)
class Entrant:
    """A method, with the fields of its problems that were chosen for it."""

    name: str
    method: Method
    options: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    scores: dict[str, Any]
    by_type: pd.DataFrame | None = None


Trial = tuple[Entrant, Case, Reference | None]


def choose_entrants(methods: str | Sequence[str | Method] | None, **options: Any) -> list[Entrant]:
    """From names such as `dwls+tmm`, the word `all`, or `Method` objects of the caller's own."""
    given = methods.split(",") if isinstance(methods, str) else USUAL_METHODS if methods is None else methods
    entrants = []
    for method in given:
        if isinstance(method, Method):
            entrants.append(Entrant(method.name, method, options))
        elif method.strip().lower() == "all":
            entrants += [Entrant(each.name, each, options) for each in registry.all_methods()]
        elif method.strip():
            entrants.append(_variant(method.strip().lower(), options))
    if not entrants:
        raise InputError("--methods names no method. See `cellfrac methods`.")
    return list({entrant.name: entrant for entrant in entrants}.values())


def _variant(text: str, options: dict[str, Any]) -> Entrant:
    name, *steps = (word.strip() for word in text.split("+"))
    method, chosen = registry.get_method(name), {}
    for step in steps:
        option = "features" if "features" in method.options else "normalise" if step in NORMALISATIONS else "transform"
        if option in chosen or option not in method.options or (option == "transform" and step not in TRANSFORMS):
            raise InputError(
                f"{step!r} cannot follow {method.name} in {text!r}. A classic method takes one normalisation and one "
                "transform, which `cellfrac methods` lists; select takes one feature mode."
            )
        chosen[option] = step
    return Entrant("+".join([method.name, *steps]), method, options | chosen)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, CellfracError) else f"{type(error).__name__}: {error}"


def constant_guess(case: Case, types: Sequence[str]) -> Outcome:
    """The scores of the truth's own mean. It also finds, before any method runs, a truth that does not fit."""
    even = pd.DataFrame(1.0, case.mixtures.obs.index, list(types))
    return Outcome(evaluate(even, case.truth).loc["constant: true mean"].to_dict())


def attempt(entrant: Entrant, case: Case, reference: Reference | None) -> Outcome:
    problem = Problem(case.mixtures, reference, **entrant.options)
    # On sums of cells, the classic methods run as published; the others are told that no measurement applies.
    if "rna_per_cell" in entrant.method.options and (
        case.design == "real" or "transform" not in entrant.method.options
    ):
        problem = replace(problem, rna_per_cell=case.rna_per_cell)
    start = time.perf_counter()
    try:
        result = runner.solve(entrant.method, problem)
        seconds = time.perf_counter() - start
        failed = result.samples["status"] == "failed"
        if failed.all():
            return Outcome({"error": f"No sample was solved: {result.samples['reason'].iloc[0]}."})
        scores = score_fractions(result, case.truth) | {"failed_samples": int(failed.sum()), "seconds": seconds}
        return Outcome(scores, evaluate(result, case.truth, by_type=True))
    except Exception as error:  # noqa: BLE001 (whatever a method raises is a finding of the benchmark)
        return Outcome({"error": describe(error)})


def run_trials(client: Client, trials: Sequence[Trial], description: str) -> list[Outcome]:
    """All trials at once. A worker that dies takes bystanders with it, so each lost trial runs again alone."""
    with _without_notes():
        outcomes = [_outcome(future) for future in track(_submit(client, trials), description)]
        return [
            outcome or _outcome(_submit(client, [trial])[0]) or Outcome({"error": "Its Dask worker died."})
            for outcome, trial in zip(outcomes, trials, strict=True)
        ]


@contextmanager
def _without_notes() -> Iterator[None]:
    """Local workers are threads, and each trial would repeat what was said of its case."""
    logger = logging.getLogger("cellfrac")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def _submit(client: Client, trials: Sequence[Trial]) -> list[Future]:
    client.wait_for_workers(1)
    large = {id(part): part for _, *parts in trials for part in parts}
    sent = dict(zip(large, client.scatter(list(large.values()), hash=False), strict=True))
    return [
        client.submit(attempt, entrant, sent[id(case)], sent[id(reference)], pure=False)
        for entrant, case, reference in trials
    ]


def _outcome(future: Future) -> Outcome | None:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    try:
        return future.result()
    except (CancelledError, KilledWorker):
        return None
