"""A type's colour, which depends on its name alone, so that it is the same in every picture and process."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable

# Okabe and Ito's seven and two of Paul Tol's. Each further colour is the farthest from all before it, in CIELAB,
# for the worst of normal, protan, deutan and tritan vision.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332288", "#882255", "#553300"),
    *("#99dd77", "#00eeff", "#999955", "#336633", "#772277", "#8899ff", "#885588", "#ffbbaa", "#665500", "#ee7788"),
)
LIGHT_GREY = "#c4c4c4"
DARK_GREY = "#6b6b6b"
# By first word: what is left over, and the statuses of a fit.
_NOT_TYPES = {"other": DARK_GREY, "poor": COLOURS[1], "failed": COLOURS[8]}
_NOT_TYPES |= dict.fromkeys(("unknown", "unassigned", "ok"), LIGHT_GREY)

# Common types have a set colour, chosen so that those of one tissue differ. The rest get one by a hash.
_COMMON = (
    "cd4 t, t cd4, cd4 positive alpha beta t, beta, type b pancreatic, neuron",
    "monocyte, cd14 monocyte, classical monocyte, myeloid, acinar, astrocyte",
    "nk, natural killer, delta, pancreatic d, oligodendrocyte",
    "b, gamma, pp, microglia, microglial",
    "cd8 t, t cd8, cd8 positive alpha beta t, cytotoxic t, ductal, opc, oligodendrocyte precursor",
    "neutrophil, granulocyte, alpha, pancreatic a, interneuron, inhibitory neuron",
    "cd16 monocyte, non classical monocyte, epsilon, hepatocyte, keratinocyte, cardiomyocyte",
    "dc, dendritic, mdc, cdc, conventional dendritic, excitatory neuron",
    "endothelial",
    "fibroblast, stellate, caf, stromal",
    "epithelial, cholangiocyte, eosinophil",
    "pericyte, schwann",
    "macrophage, kupffer",
    "smooth muscle, basophil",
    "plasma, plasmablast",
    "t, treg, regulatory t",
    "pdc, plasmacytoid dendritic",
    "platelet, megakaryocyte, adipocyte",
    "mast",
    "erythrocyte, erythroid, rbc, cancer, malignant, tumour, tumor",
)
_FILLER = {"cell", "lymphocyte"}


def _words(name: str) -> list[str]:
    singular = (re.sub(r"(?<=\w\w)s$", "", word) for word in re.findall(r"[^\W\d_]+|\d+", name.casefold()))
    return [word for word in singular if word not in _FILLER]


_PLACES = {tuple(_words(name)): place for place, names in enumerate(_COMMON) for name in names.split(",")}


def _place(words: tuple[str, ...]) -> int:
    if words in _PLACES:
        return _PLACES[words]
    if words[:1] == ("pancreatic",):
        return _place(words[1:])
    # Members of a series ("cluster 7", "clone B") take successive colours, so they never collide.
    last = words[-1] if words else ""
    if last.isdecimal() or len(last) == 1:
        stem = tuple(word for word in words[:-1] if word not in ("type", "cluster", "clone"))
        step = int(last[-9:]) if last.isdecimal() else ord(last) - ord("a")
        return (_PLACES.get(stem, _hashed(stem)) + step) % len(COLOURS)
    return _hashed(words)


def _hashed(words: tuple[str, ...]) -> int:
    return zlib.crc32(" ".join(words).encode()) % len(COLOURS)


def colour_of(name: object) -> str:
    """The colour of a cell type, as "#rrggbb". Letter case, plurals, punctuation and the word "cell" do not matter."""
    words = tuple(_words(str(name)))
    return _NOT_TYPES.get(" ".join(words[:1])) or COLOURS[_place(words)]


def palette(names: Iterable[object]) -> dict[object, str]:
    """Each type's colour, for the `palette` of scanpy's and seaborn's plots."""
    return {name: colour_of(name) for name in names}


def repeats(names: Iterable[object]) -> list[int]:
    """For each name, how many before it have its colour. Pictures tell those apart by hatching or marker."""
    seen: Counter[str] = Counter()
    counts = []
    for colour in map(colour_of, names):
        counts.append(seen[colour])
        seen[colour] += 1
    return counts
