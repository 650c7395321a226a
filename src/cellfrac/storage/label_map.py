"""Users' own tables of what to read each label as."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from itertools import product
from typing import Any

import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage.label_words import words_of
from cellfrac.storage.tables import read_table

log = logging.getLogger(__name__)


def apply_label_map(counts: Mapping[str, Mapping[str, int]], label_map: Any) -> dict[tuple[str, str], str]:
    """What to read each label as, by study and label. A label that the map does not list stays itself."""
    rules = _read_label_map(label_map)
    read_as, used = {}, set()
    for study, labels in counts.items():
        for label in labels:
            rule = next((key for key in product((study, ""), [words_of(str(label))]) if key in rules), None)
            read_as[study, label] = str(label) if rule is None else rules[rule]
            used.add(rule)
    if rules and not used - {None}:
        known = ", ".join(dict.fromkeys(str(label) for labels in counts.values() for label in labels))
        log.info("The label map changed nothing: it lists none of these labels: %s.", known[:300])
    return read_as


def _read_label_map(label_map: Any) -> dict[tuple[str, tuple[str, ...]], str]:
    """What to read each label as, by study ("" for any) and spelling."""
    if label_map is None:
        return {}
    if isinstance(label_map, Mapping | pd.Series):
        table = pd.DataFrame(list(label_map.items()), columns=["label", "type"])
    else:
        table = read_table(label_map, index=False, text=True, header_words=("label", "type", "study", "term", "to"))
    table = table.fillna("").astype(str).rename(columns=lambda name: str(name).lower())
    rest = [name for name in table.columns if name != "study"]
    if len(rest) < 2:
        raise InputError("A label map has two columns: the label, and the type to read it as.")
    source = "label" if "label" in rest else rest[0]
    target = next(name for name in ("type", *rest) if name in rest and name != source)
    rules: dict[tuple[str, tuple[str, ...]], str] = {}
    for study, label, name in zip(table.get("study", [""] * len(table)), table[source], table[target], strict=True):
        if rules.setdefault((study, words_of(label)), name.strip()) != name.strip():
            raise InputError(f"The label map reads {label!r} as both {rules[study, words_of(label)]!r} and {name!r}.")
    return rules
