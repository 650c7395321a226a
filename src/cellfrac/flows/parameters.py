"""Users' options as a flow's parameters: checked before any server starts, and valid in any process and folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from cellfrac.phrases import as_list
from cellfrac.storage.store import StoreLike, open_store


def batch_parameters(mixtures: Any, *, output: str | Path, store: StoreLike = None, **options: Any) -> dict[str, Any]:
    from cellfrac.api.batch import FILE_OPTIONS, check_batch

    options = {name: value for name, value in options.items() if value is not None}
    check_batch(mixtures, output=output, **options)
    for name in options.keys() & {"export", "report"}:
        options[name] = _absolute(options[name])
    for name in options.keys() & set(FILE_OPTIONS):
        options[name] = _absolute(options[name], or_name=True)
    if "/" in str(options.get("model")):
        options["model"] = _absolute(options["model"])
    return {
        "mixtures": _absolute(as_list(mixtures)),
        "output": _absolute(output),
        "options": options | {"store": open_store(store).root},
    }


def retrain_parameters(*, name: str, store: StoreLike = None, **options: Any) -> dict[str, Any]:
    from cellfrac.model.presets import get_preset
    from cellfrac.model.registry import check_new_name

    get_preset(options.get("preset", "auto"), 0)
    return {"name": check_new_name(name), "store": open_store(store).root, **options}


def refresh_parameters(*, sources: Any, store: StoreLike = None, **options: Any) -> dict[str, Any]:
    from cellfrac.compute.qc import check_preset
    from cellfrac.storage.archives.entry import Filters
    from cellfrac.storage.archives.index import checked_sources

    steps = {"label_key", "qc", "retry", "preprocess", "transfer", "device", "scheduler"}
    filters = {name: options.pop(name) for name in options.keys() - steps}
    Filters.of(**filters)
    check_preset(options.get("qc", "adaptive"))
    sources = [str(source) for source in checked_sources(sources)]
    return {"sources": sources, "filters": filters, "store": open_store(store).root, **options}


def _absolute(place: Any, *, or_name: bool = False) -> Any:
    """With `or_name`, text that is no existing path is a name in the store, and stays."""
    if isinstance(place, list | tuple):
        return [_absolute(one, or_name=or_name) for one in place]
    if not isinstance(place, str | os.PathLike) or "://" in str(place):
        return place
    path = Path(place).expanduser()
    return str(place) if or_name and not path.exists() else str(path.absolute())
