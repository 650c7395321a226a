"""Fractions for a cohort of any size, in chunks on Dask."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import fsspec
import pandas as pd
from dask.tokenize import tokenize
from threadpoolctl import threadpool_limits

import cellfrac
from cellfrac.api.batch_files import read_cohort
from cellfrac.api.deconvolve import pose
from cellfrac.api.report import check_report_path, write_report
from cellfrac.compute.cluster import connect
from cellfrac.deconv import registry, runner
from cellfrac.deconv.chunks import chunk_edges, solve_in_chunks
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.deconv.result import Result
from cellfrac.deconv.result_files import KIND, check_output, output_paths, read_result, write_result
from cellfrac.errors import InputError
from cellfrac.phrases import as_list
from cellfrac.storage import files
from cellfrac.storage.artefacts import artefact_kind
from cellfrac.storage.atomic import refuse_overwriting_inputs
from cellfrac.storage.checkpoints import Checkpoints, file_version
from cellfrac.storage.gene_names import read_gene_map
from cellfrac.storage.read import read_dataset, sample_files_of

log = logging.getLogger(__name__)

_READING = ("kind", "units", "species", "layer", "gene_map")
FILE_OPTIONS = ("reference", "gene_map", "label_map", "metadata", "rna_per_cell")


def batch(
    mixtures: Any,
    *,
    output: str | Path,
    export: Sequence[str | Path] = (),
    report: str | Path | None = None,
    scheduler: str | None = None,
    chunk_size: int | None = None,
    **options: Any,
) -> Result:
    """Do what `deconvolve` does for a cohort of any size, and write the result to `output` and each of `export`.

    `mixtures` may also be a folder, list or pattern of thousands of files; one that cannot be used becomes a
    failed row with its reason. Finished chunks are kept in `<output>.work` until the end, so the same call
    resumes a stopped run. The other options are those of `deconvolve`.
    """
    export = [export] if isinstance(export, str | Path) else export
    places = check_batch(mixtures, output=output, export=export, report=report, chunk_size=chunk_size, **options)
    kept = Checkpoints(output)
    reading = {name: options.pop(name, None) for name in _READING}
    if isinstance(reading["gene_map"], str | Path):
        # Workers need not see the file, and checkpoints depend on its content.
        reading["gene_map"] = read_gene_map(reading["gene_map"])
    with connect(scheduler) as client:
        if len(places) > 1:
            cohort = read_cohort(places, reading, client, kept)
            dataset, version = cohort.mixtures, cohort.version
        else:
            cohort, dataset = None, read_dataset(places[0] if places else mixtures, **reading)
            version = tokenize(reading, file_version(places[0]) if places else dataset.source)
        method, problem = pose(dataset, **options)
        solver = runner.prepare(method, problem)
        digest = _digest(version, method, problem, solver)
        if artefact_kind(output) == KIND and (result := read_result(output)).provenance.get("digest") == digest:
            log.info(f"{output} already holds the result for this input.")
        else:
            # Dask's threads already fill the cores.
            with nullcontext() if scheduler else threadpool_limits(1):
                estimates = solve_in_chunks(solver, dataset, chunk_edges(dataset, chunk_size), client, kept, digest)
            result = runner.assemble(method, problem, solver, estimates)
            result = replace(result, provenance={**result.provenance, "digest": digest})
            result = _with_bad_files(result, cohort.rows) if cohort else result
            write_result(result, output)
    for path in export:
        write_result(result, path)
    if report:
        write_report(result, report)
    kept.discard()
    for note in result.notes:
        log.info(note)
    return result


def check_batch(
    mixtures: Any,
    *,
    output: str | Path,
    export: Sequence[str | Path] = (),
    report: str | Path | None = None,
    chunk_size: int | None = None,
    **options: Any,
) -> list[str]:
    """Refuse at once what would fail later. Returns the input's files; none, if it is an object in memory."""
    if chunk_size is not None and chunk_size < 1:
        raise InputError("A chunk holds at least one sample.")
    for path in (output, *export):
        check_output(path)
    check_report_path(report)
    if options.get("method"):
        registry.get_method(options["method"])
    places = _expand(mixtures)
    written = [path for place in (output, *export) for path in output_paths(place)]
    others = [path for name in FILE_OPTIONS for path in _paths(options.get(name))]
    refuse_overwriting_inputs([*written, report], [*places, *others])
    return places


def _paths(sources: Any) -> list[str]:
    return [os.fspath(source) for source in as_list(sources) if isinstance(source, str | os.PathLike)]


def _expand(mixtures: Any) -> list[str]:
    sources = _paths(mixtures)
    if isinstance(mixtures, list | tuple) and len(sources) < len(mixtures):
        return []
    if len(sources) == 1 and "*" not in sources[0]:
        place = files.locate(sources[0])
        with files.explained(place):
            return sample_files_of(place) or [place]
    # Of several files, a missing one is a bad file like any other.
    places = []
    for source in sources:
        place = source if "://" in source else str(Path(source).expanduser().absolute())
        places += _matches(place) if "*" in place else [place]
    return places


def _matches(pattern: str) -> list[str]:
    with files.explained(pattern):
        if files.is_remote(pattern):
            found = [f"s3://{path}" for path in files.s3().glob(pattern)]
        else:
            found = fsspec.filesystem("file").glob(pattern)
    if not found:
        raise InputError(f"No file matches {pattern}.")
    return sorted(found)


def _digest(version: str, method: Method, problem: Problem, solver: Solver) -> str:
    data, reference = problem.mixtures, problem.reference
    choices: Mapping[str, Any] = {**vars(problem), "mixtures": None, "reference": None, "store": None}
    return tokenize(
        cellfrac.__version__,
        version,
        (data.obs.index, data.genes, data.units, data.kind, data.species, data.coordinates),
        reference and (reference.genes, reference.terms, reference.studies, reference.groups, reference.sums),
        (method.name, choices, solver.terms, solver.provenance),
    )


def _with_bad_files(result: Result, rows: pd.Series) -> Result:
    bad = rows[rows != ""]
    if bad.empty:
        return result
    index = rows.index.rename("sample")
    tables = {name: getattr(result, name).reindex(index) for name in ("fractions", "lower", "upper", "rna_fractions")}
    samples = result.samples.reindex(index).fillna({"status": "failed", "reason": bad})
    note = f"Set aside {len(bad):,} of the files, each as a failed row with its reason. The first: {bad.iloc[0]}"
    return replace(result, **tables, samples=samples, notes=(*result.notes, note))
