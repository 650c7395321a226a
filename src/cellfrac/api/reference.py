"""Build references, and open them from wherever they are."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from cellfrac.deconv import reference_build
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.reference_files import KIND, read_reference, write_reference
from cellfrac.errors import InputError
from cellfrac.phrases import as_list
from cellfrac.storage.artefacts import artefact_kind, check_replaceable
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.read import read_dataset
from cellfrac.storage.store import StoreLike, checked_name, open_store

log = logging.getLogger(__name__)


def stored_reference_url(name: str, store: StoreLike = None) -> str:
    return open_store(store).url(f"references/{checked_name(name, 'reference')}.zarr")


def list_references(*, store: StoreLike = None) -> list[str]:
    """The names of the references kept in the store."""
    names = [name.removesuffix(".zarr") for name in open_store(store).names("references")]
    return [name for name in names if artefact_kind(stored_reference_url(name, store)) == KIND]


def load_reference(
    sources: Any,
    *,
    label_key: str | None = None,
    donor_key: str | None = None,
    label_map: Any = None,
    metadata: Any = None,
    units: str | None = None,
    optimise: bool = False,
    with_cells: bool = True,
    store: StoreLike = None,
    device: str = "auto",
    seed: int = 0,
) -> Reference:
    """One reference from one source or a list of them.

    A source is labelled cells, a table of mean profiles (genes by types), a built reference, or the name of one
    in the store. `units` are found unless given. `optimise` applies to cells: a built reference is taken as it is.
    """
    built: list[Reference] = []
    studies: list[Dataset] = []
    for source in as_list(sources):
        if isinstance(source, Reference):
            built.append(source)
        elif location := _built_location(source, store):
            built.append(read_reference(location, with_cells=with_cells))
        else:
            studies.append(_read_study(source, label_key, donor_key=donor_key, metadata=metadata, units=units))
    if not studies and len(built) == 1 and label_map is None:
        return built[0]
    if studies and optimise:
        from cellfrac.deconv.optimise import optimised_reference

        fresh = optimised_reference(studies, label_map=label_map, device=device, seed=seed)
    elif studies:
        fresh = reference_build.build_reference(studies, label_map=label_map, seed=seed)
    if studies:
        others = {study.info.get("other_units") for study in studies}
        if not optimise and len(others) == 1 and None not in others:
            fresh = replace(fresh, provenance=fresh.provenance | {"other_units": others.pop()})
        built.append(replace(fresh, notes=(*(note for study in studies for note in study.notes), *fresh.notes)))
    return built[0] if studies and len(built) == 1 else reference_build.join_references(built, label_map=label_map)


def _built_location(source: Any, store: StoreLike) -> str | None:
    if not isinstance(source, str | Path):
        return None
    if "://" in str(source) or Path(source).exists():
        return str(source) if artefact_kind(source) == KIND else None
    return stored_reference_url(str(source), store) if str(source) in list_references(store=store) else None


def _read_study(source: Any, label_key: str | None, **options: Any) -> Dataset:
    study = read_dataset(source, label_key=label_key, require_labels=True, **options)
    if study.kind == "spots":
        study = read_dataset(source, kind="cells", require_labels=True, **options)
    # --units describes the mixtures, so the reader's hint does not hold here.
    return replace(study, notes=tuple(note.replace(" (--units overrides)", "") for note in study.notes))


def build_reference(
    sources: Any = (),
    *,
    output: str | Path | None = None,
    name: str | None = None,
    query: Any = None,
    snapshot: str | None = None,
    store: StoreLike = None,
    **options: Any,
) -> Reference:
    """Build a reference from `sources`, from the store's cells that match `query`, or from both.

    It is written to `output`, a .zarr path, and kept in the store as `name`, where these are given. Other
    options are those of `load_reference`.
    """
    places = [place for place in (output, name and stored_reference_url(name, store)) if place]
    for place in places:
        if not str(place).lower().endswith(".zarr"):
            raise InputError(f"A reference's name ends in .zarr, which {place} does not.")
        check_replaceable(place, KIND)
    sources = as_list(sources)
    if query is not None or snapshot or not sources:
        from cellfrac.storage.corpus import Corpus, Query

        matching = Corpus(open_store(store)).select(query or Query(), snapshot=snapshot)
        if not matching:
            raise InputError("No study in the store matches. Name files, or add studies with `cellfrac corpus add`.")
        sources += matching
    reference = load_reference(sources, store=store, **options)
    for note in reference.notes:
        log.info(note)
    for place in places:
        write_reference(reference, place)
    return reference
