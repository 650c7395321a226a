"""Provenance, in the words that the reports use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cellfrac
from cellfrac.phrases import counted, listed
from cellfrac.report import pages

NOUNS = {"bulk": "sample", "spots": "spot", "cells": "cell"}
_UNITS = {
    "counts": "read counts",
    "umi": "UMI counts",
    "cpm": "counts per million",
    "tpm": "TPM or FPKM",
    "array": "array intensities",
}
_RNA_PER_CELL = {
    "measured": "published measurements where there are any, and otherwise the cells' total counts",
    "reference": "the total counts of the reference's own cells",
}
_TOLD_APART = {"mixtures", "reference", "rna_per_cell", "citation", "inseparable", "terms", "image", "image_scale"}


def noun_of(provenance: Mapping[str, Any]) -> str:
    return NOUNS.get(provenance.get("mixtures", {}).get("kind"), "sample")


def titled(title: str, provenance: Mapping[str, Any]) -> str:
    name = provenance.get("mixtures", {}).get("name")
    return f"{title}: {name}" if name else title


def _data(provenance: Mapping[str, Any]) -> str:
    read = provenance.get("mixtures", {})
    genes = read.get("genes") and counted(read["genes"], "gene")
    return ", ".join(filter(None, [read.get("species"), genes, _UNITS.get(read.get("units"))]))


def _reference(provenance: Mapping[str, Any]) -> str:
    if not (reference := provenance.get("reference")):
        return ""
    held = f"{reference['cells']:,} cells" if reference.get("cells") else "mean profiles"
    return f"{held} of {counted(len(reference['types']), 'type')} from {listed(reference['studies'], 20)}"


def _rna_per_cell(provenance: Mapping[str, Any]) -> str:
    source = str(provenance.get("rna_per_cell") or "")
    return _RNA_PER_CELL.get(source, source)


def inputs_section(provenance: Mapping[str, Any], notes: Sequence[str], count: int) -> pages.Section:
    pairs = {
        "Input": ", ".join(filter(None, [counted(count, noun_of(provenance)), _data(provenance)])),
        "Reference": _reference(provenance),
        "RNA per cell": _rna_per_cell(provenance),
    }
    for key, value in provenance.items():
        if key not in (*_TOLD_APART, "cellfrac_version") and isinstance(value, str | int | float):
            pairs[key.replace("_", " ").capitalize()] = pages.number(value) if isinstance(value, float) else str(value)
    unrecorded = "The fractions were read from a table, which does not record how they were made."
    blocks = [pages.facts(pairs), pages.bullets(notes), None if provenance else unrecorded]
    return pages.Section("What was read and assumed", blocks)


def method_sentences(provenance: Mapping[str, Any], subject: str) -> str:
    """How `subject`, such as "Cell-type fractions of 12 samples", was estimated."""
    if not provenance:
        return f"{subject} were read from a table."
    data = f" ({_data(provenance)})" if _data(provenance) else ""
    text = f"{subject}{data} were estimated with cellfrac {provenance.get('cellfrac_version', cellfrac.__version__)}"
    if (method := provenance.get("method")) not in (None, "cellfrac"):
        text += f", method {method}"
    if (citation := provenance.get("citation")) and citation != "cellfrac":
        text += f" ({citation.rstrip('.')})"
    if model := provenance.get("model"):
        text += f", using the model {model}"
    if _reference(provenance):
        text += f", against a reference of {_reference(provenance)}"
    if _rna_per_cell(provenance):
        text += f". Shares of RNA were converted to shares of cells using {_rna_per_cell(provenance)}"
    return text + "."
