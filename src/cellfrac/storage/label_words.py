"""Cell-type labels reduced to plain words, so that spellings of one name compare equal."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

_GREEK = {
    ord(unicodedata.lookup(f"greek small letter {name}")): f" {name} "
    for name in ("alpha", "beta", "gamma", "delta", "epsilon")
}
_FILLERS = {"cell", "the", "of"}
_SPELLINGS = {
    "mono": "monocyte",
    "endothelium": "endothelial",
    "epithelium": "epithelial",
    "mesothelium": "mesothelial",
    "astro": "astrocyte",
    "oligo": "oligodendrocyte",
    "fibro": "fibroblast",
    "macro": "macrophage",
    "tumour": "tumor",
    "haematopoietic": "hematopoietic",
    "fcgr3a": "cd16",
    "mem": "memory",
    "reg": "regulatory",
    "treg": "t regulatory",
    "nk": "natural killer",
    "nkt": "natural killer t",
    "dc": "dendritic",
    "mueller": "muller",
    "hi": "high",
    "lo": "low",
}
_NOT_PLURAL = ("ss", "us", "is", "pancreas", "langerhans", "lens")


@lru_cache(maxsize=65536)
def words_of(label: str) -> tuple[str, ...]:
    """Lower-case singular words, in order. A positive marker is bare (`cd4`) and a negative one ends in `-`."""
    text = unicodedata.normalize("NFKD", label).lower().translate(_GREEK).replace("\N{MINUS SIGN}", "-")
    text = "".join(letter for letter in text if not unicodedata.combining(letter))
    text = re.sub(r"(?<=\d)(?:[ _-]?neg(?:ative)?\b|-(?=cd\d))|(?<=\w\w)-(?=$|[\s/,_)])", "~ ", text)
    text = text.replace("++", " bright ")
    text = re.sub(r"(?<=\d)[ _-]?pos(?:itive)?\b", " ", text)
    text = re.sub(r"(?<![a-z0-9])(cd[48])(?=t)|(?<![a-z0-9])(t|b|nk)(?=cell)", r"\1\2 ", text)
    text = re.sub(r"([a-z]{6,})(\d+)\b", r"\1 \2", text)
    words: list[str] = []
    for word in re.findall(r"[^\W_]+~?", text):
        plural = word.endswith("s") and len(word) > 2 and not word.endswith(_NOT_PLURAL)
        single = word[:-1] if plural else word.replace("~", "-")
        words += [part for part in _SPELLINGS.get(single, single).split() if part not in _FILLERS]
    if {"t", "b"} & set(words):
        words = [word for word in words if word != "lymphocyte"]
    return tuple(words)


def phrase_of(label: str) -> str:
    """The label's words in alphabetical order: "T cells CD8" and "CD8+ T-cell" give the same phrase."""
    return " ".join(sorted(set(words_of(label))))
