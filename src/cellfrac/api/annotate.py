"""Labels for single cells or their clusters."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellfrac.api.deconvolve import split_types
from cellfrac.api.groups import column_of
from cellfrac.api.reference import load_reference
from cellfrac.api.report import check_report_path, write_report
from cellfrac.deconv import annotation_files, cell_classifier, labelling
from cellfrac.deconv.annotation import Annotation
from cellfrac.deconv.contract import Problem
from cellfrac.deconv.reference_build import in_species
from cellfrac.deconv.runner import grouping, problem_facts
from cellfrac.errors import InputError
from cellfrac.model.registry import load_model
from cellfrac.phrases import as_list
from cellfrac.storage.atomic import refuse_overwriting_inputs
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import StoreLike

log = logging.getLogger(__name__)

MAX_NEIGHBOURS = 200
MAX_ROUNDS = 100


def annotate(
    cells: Any,
    *,
    reference: Any = None,
    model: str | None = None,
    types: Any = None,
    clusters: str | pd.Series | None = None,
    neighbours: int = 0,
    rounds: int = 1,
    min_confidence: float = 0.5,
    output: str | Path | None = None,
    report: str | Path | None = None,
    key_added: str = "cellfrac",
    label_key: str | None = None,
    label_map: Any = None,
    metadata: Any = None,
    units: str | None = None,
    layer: str | None = None,
    gene_map: Any = None,
    store: StoreLike = None,
    seed: int = 0,
) -> Annotation:
    """Give each cell a type and its probability, by a trained model or, with `reference`, by labelled cells.

    A cell that is unlike every known type, or whose best type is less likely than `min_confidence`, is "unassigned".
    `types` reports the named types, each with all below it. `clusters`, a column of the cells or of `metadata`, or a
    Series, gives each cluster one label. `neighbours` averages each cell with that many others, `rounds` times.
    `label_key` and `label_map` describe the reference. `output` is a table, or an .h5ad copy of the input with the
    labels added. The input never changes: `add_to` of the answer puts the labels in an AnnData.
    """
    references = as_list(reference)
    if references and model is not None:
        raise InputError("Cells are labelled by a model or by a reference; give --model or -r, not both.")
    if not (0 <= min_confidence <= 1 and 0 <= neighbours <= MAX_NEIGHBOURS and 1 <= rounds <= MAX_ROUNDS):
        raise InputError(
            f"--min-confidence is from 0 to 1, --neighbours from 0 to {MAX_NEIGHBOURS}, "
            f"and --rounds from 1 to {MAX_ROUNDS}."
        )
    check_report_path(report)
    if output is not None:
        annotation_files.check_output(output, key_added)
    inputs = [getattr(cells, "filename", cells), *references, label_map, metadata, gene_map]
    refuse_overwriting_inputs([output, report], [source for source in inputs if isinstance(source, str | Path)])

    data = read_dataset(cells, kind="cells", units=units, layer=layer, gene_map=gene_map, metadata=metadata)
    groups = None if clusters is None else column_of(data, clusters, "--clusters")
    if references:
        known = in_species(
            load_reference(references, label_key=label_key, label_map=label_map, store=store, seed=seed), data.species
        )
        classifier = cell_classifier.from_reference(known, data, seed)
        notes, provenance = (
            [*known.notes],
            problem_facts(Problem(data, known, seed=seed)) | {"method": "logistic regression"},
        )
    else:
        network = load_model(model, store)
        classifier = cell_classifier.from_model(network, data)
        notes, provenance = [], problem_facts(Problem(data, seed=seed)) | {"model": network.id}
    if classifier.judge is None:
        notes.append("Too few genes were measured to tell a cell of an unknown type, so each gets its nearest.")
    wanted = split_types(types)
    terms, membership = (
        grouping(classifier.terms, wanted) if wanted else (classifier.terms, np.eye(len(classifier.terms)))
    )

    coordinates = annotation_files.own_embedding(cells, len(data))
    coordinates = data.coordinates if coordinates is None else coordinates
    needs_layout = report is not None and coordinates is None
    calls = labelling.classify(classifier, data, with_points=needs_layout or neighbours > 0, seed=seed)
    values = labelling.smoothed(calls, neighbours, rounds, seed) if neighbours else calls.probabilities
    probabilities = pd.DataFrame(values @ np.float32(membership), data.obs.index, list(terms), copy=False)
    if groups is None:
        table = labelling.label_cells(probabilities, calls.reasons, min_confidence)
    else:
        table = labelling.label_clusters(probabilities, calls.reasons, groups, min_confidence)
    annotation = Annotation(
        table,
        probabilities,
        labelling.layout(calls.points, seed) if needs_layout else coordinates,
        (*data.notes, *notes),
        provenance | {"terms": terms, "neighbours": neighbours, "min_confidence": min_confidence},
    )
    for note in annotation.notes:
        log.info(note)
    if output is not None:
        annotation_files.write_annotation(annotation, cells, data, output, key_added)
    if report is not None:
        write_report(annotation, report)
    return annotation
