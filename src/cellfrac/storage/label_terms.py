"""From a free-text label to the Cell Ontology term that it certainly falls under."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from cellfrac.storage import ontology
from cellfrac.storage.label_words import phrase_of, words_of

SPELLINGS = Path(__file__).with_name("data") / "label_spellings.tsv"

_NO_LABEL = re.compile(
    r"(|n ?a|nan|n ?d|none|null|missing|unknown|unassigned|unlabell?ed|unannotated|unclassified|undefined|undetermined"
    r"|unidentified|not (assigned|applicable|available|determined)|excluded|filtered|removed?|low (quality|qc)|debri)"
    r"( \d+)?|(.* )?(doublet|multiplet)( .*)?"
)
# The ontology gives each of these words to one term, but authors use them for others too.
_AMBIGUOUS = frozenset(
    """alpha adipose be bladder blood bone bottle brush cap circulating collar crypt crystal cultured epidermis flask
    germ glomerular heart horizontal hypothalamus inflammatory interstitial kidney ligament muscle nerve peg pillar
    pole pore pp precursor progenitor receptor reticulum seam sheath stalk stem storage stretch tendon tip urethra
    window yolk abnormal multipotent supportive""".split()  # noqa: SIM905
)
# Words that narrow a type and never change it: "activated stellate" is still a stellate cell.
_NARROWING = frozenset(
    """activated active resting quiescent proliferating cycling dividing mature normal healthy exhausted stimulated
    naive memory effector resident tissue inflammatory hypoxic high low bright dim positive negative enriched deep
    superficial upper layer cluster clone subtype subset type class mhc ifn interferon responsive human mouse adult
    cortical cortex hippocampu hippocampus hippocampal terminal i ii iii iv v vi mf""".split()  # noqa: SIM905
)
_MARKER = re.compile(r"[a-z]*\d[a-z0-9]*-?|[ac-su-z]")
_MARKED = re.compile(r"(?<![A-Za-z0-9])([A-Z]{3,}(?=\+)|(?<=_)[A-Za-z]{2,}(?= high$))")
_JOINED = re.compile(r"&|\band\b|\bor\b|(?<=[A-Za-z]) ?/ ?(?=[A-Za-z])|\s\+\s|\bvs\b|\?")
_TISSUE_WORDS = {
    "pancreas": "pancrea|islet",
    "liver": "liver|hepat|kupffer",
    "retina": "retina",
    "brain": "brain|cerebr|hippocamp|astrocyte|oligodendrocyte",
    "stomach": "stomach|gastric|parietal",
    "blood": "blood$|pbmc|marrow",
}
_MOST_WORDS = 10


class Reading(NamedTuple):
    """A label's term. It is not `whole` if the label names only a part of the term, as "Macrophages A" does."""

    term: str
    whole: bool


def is_no_label(label: object) -> bool:
    """Whether this stands for no type at all: empty, "unknown", "NA", "doublet" and the like."""
    return not isinstance(label, str) or bool(_NO_LABEL.fullmatch(" ".join(words_of(label))))


def terms_of(labels: Iterable[str], tissue: str | None = None) -> dict[str, str | None]:
    """The terms of one study's labels. Siblings and tissue settle words such as "beta"."""
    return {label: reading.term if reading else None for label, reading in read_labels(labels, tissue).items()}


def term_of(label: str, tissue: str | None = None) -> str | None:
    """The term that a label certainly falls under, or None."""
    return terms_of([label], tissue)[label]


def read_labels(labels: Iterable[str], tissue: str | None = None) -> dict[str, Reading | None]:
    labels = list(dict.fromkeys(labels))
    contexts = _contexts(labels, tissue or "")
    readings = {label: None if is_no_label(label) else _read(label, contexts) for label in labels}
    # Some marks are told from words only by their recurrence: "mDCs A" and "mDCs B"; "tB", "tNK" and "tMast".
    for label in labels:
        if isinstance(label, str) and re.search(r".[ _-]B$", label) and f"{label[:-1]}A" in readings:
            readings[label] = readings[f"{label[:-1]}A"]
    unread = [label for label in labels if isinstance(label, str) and readings[label] is None]
    stems = {
        label: stem for label in unread if re.match("[a-z]{1,2}[A-Z]", label) and (stem := _read(label[1:], contexts))
    }
    for label, stem in stems.items():
        if sum(other[0] == label[0] for other in stems) >= 4:
            readings[label] = Reading(stem.term, whole=False)
    return readings


@cache
def _spellings() -> dict[str, dict[str, str]]:
    """Phrases and their terms, by the tissue in which they hold. Those under "" hold anywhere."""
    tables: dict[str, dict[str, str]] = {}
    for row in csv.DictReader(SPELLINGS.read_text("utf-8").splitlines(), delimiter="\t"):
        tables.setdefault(row["context"], {}).update(
            dict.fromkeys(map(phrase_of, row["spellings"].split(";")), row["term"])
        )
    return tables


def _contexts(labels: list[str], tissue: str) -> tuple[str, ...]:
    texts = [label for label in labels if isinstance(label, str)]
    phrases = {phrase_of(label) for label in texts}
    siblings = [label.lower() for label in texts] if len(texts) > 1 else []
    found = {
        context
        for context, pattern in _TISSUE_WORDS.items()
        if any(re.search(pattern, text) for text in (tissue.lower(), *siblings))
        or len(phrases & _spellings()[context].keys()) >= 3
    }
    words = {word for label in texts for word in words_of(label)}
    if {"rod", "cone"} <= words:
        found.add("retina")
    if {"alpha", "beta"} <= phrases and words & {"acinar", "ductal", "stellate", "pp", "endothelial"}:
        found.add("pancreas")
    if (
        not tissue
        and {"t", "b", "killer", "monocyte"} <= words
        and not words & {"endothelial", "epithelial", "fibroblast"}
    ):
        found.add("blood")
    return tuple(sorted(found))


def _look_up(words: Iterable[str], contexts: tuple[str, ...]) -> str | None:
    phrase = " ".join(sorted(words))
    local = {_spellings()[context][phrase] for context in contexts if phrase in _spellings()[context]}
    if local:
        return local.pop() if len(local) == 1 else None
    return _spellings()[""].get(phrase) or (None if phrase in _AMBIGUOUS else ontology.term_phrased(phrase))


@lru_cache(maxsize=65536)
def _read(label: str, contexts: tuple[str, ...]) -> Reading | None:
    label = label.strip()
    if found := re.fullmatch(r"CL[:_](\d{7})", label, re.IGNORECASE):
        term = ontology.current(f"CL:{found[1]}")
        return Reading(term, whole=True) if term else None
    words = set(words_of(label))
    named = None if words == {"alpha"} else ontology.term_named(label)
    if named:
        return Reading(named, whole=True)
    joined = bool(_JOINED.search(label.replace("_", " ")))
    term = _look_up(words, contexts)
    # "NK/T" is two types and "NKT" one, so a joined label counts only as the union that a spelling lists.
    if term and not (joined and "killer" in words) and not label.endswith("?"):
        return Reading(term, whole=True)
    if term := None if joined else _without_narrowing(label, contexts):
        return Reading(term, whole=False)
    return _by_head(label, contexts)


def _without_narrowing(label: str, contexts: tuple[str, ...]) -> str | None:
    """The narrowest term that the words name once states, markers and cluster numbers are set aside."""
    words = set(words_of(label))
    marked = {name.lower() for name in _MARKED.findall(label)}
    optional = [word for word in sorted(words) if word in _NARROWING or word in marked or _MARKER.fullmatch(word)]
    if len(optional) > _MOST_WORDS:
        return None
    core = words.difference(optional)
    if not core and not words & {"cd4", "cd8"}:
        return None
    # Numbers and letters name clusters as often as types: "DC 1" need not be the ontology's type 1.
    telling = [word for word in optional if not word.isdigit() and len(word) > 1 and not re.fullmatch("[iv]+", word)]
    subsets = (kept for size in range(len(telling) + 1) for kept in combinations(telling, size))
    found = {frozenset(kept): term for kept in subsets if (term := _look_up([*core, *kept], contexts))}
    fullest = {term for kept, term in found.items() if not any(kept < other for other in found)}
    term = ontology.common_ancestor(fullest) if fullest else None
    return term if term in found.values() else None


def _by_head(label: str, contexts: tuple[str, ...]) -> Reading | None:
    """The type before a remark, as in "Ductal - hypoxic" or "Oligodendrocytes (non-malignant)"."""
    parts = re.fullmatch(r"(.+?)(?: - |: | ?\()(.+)", label)
    head = _read(parts[1], contexts) if parts else None
    if not parts or not head or "?" in label:
        return None
    remark = _read(parts[2].rstrip(")"), contexts)
    if remark and remark.term == head.term:
        return head
    if remark and ontology.falls_under(remark.term, head.term):
        return remark
    return None if remark else Reading(head.term, whole=False)
