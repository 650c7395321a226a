"""Join the labels of studies that spell types differently and name them at different depths."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import pandas as pd

from cellfrac.errors import InputError
from cellfrac.storage import ontology
from cellfrac.storage.label_map import apply_label_map
from cellfrac.storage.label_terms import Reading, is_no_label, read_labels, term_of, terms_of
from cellfrac.storage.label_words import words_of

__all__ = ["covers", "group_types", "harmonise", "is_no_label", "term_of", "terms_of"]

# A broad label that shares its study with finer ones is "the rest of them" from this share of their cells up,
# and a stray below the second.
REMAINDER_SHARE = 0.2
STRAY_SHARE = 0.05
# Fewer cells than this under a broad label do not cost other studies their finer types.
FEWEST_TO_COARSEN = 10

_T_CELL, _MONOCYTE, _DENDRITIC, _MYELOID = "CL:0000084", "CL:0000576", "CL:0000451", ("CL:0000763", "CL:0000766")
_NEURON, _ENDOCRINE = "CL:0000540", "CL:0000163"
_PRECURSORS = ("CL:0011026", "CL:0011115")
# Terms that the ontology keeps apart and single-cell studies use for the same cells.
_SAME_CELLS = {
    "CL:0001054": "CL:0000860",  # CD14-positive and classical monocytes
    "CL:0002057": "CL:0000860",
    "CL:0002396": "CL:0000875",  # CD16-positive and non-classical monocytes
    "CL:0000815": "CL:0000792",  # regulatory T cells, and CD4-positive ones
}


def covers(broad: str, fine: str) -> bool:
    """Whether cells of the term `fine` are among those that a study would label `broad`."""
    broad, fine = _SAME_CELLS.get(broad, broad), _SAME_CELLS.get(fine, fine)
    if broad in _MYELOID and ontology.falls_under(fine, _DENDRITIC):
        return True
    if broad in _PRECURSORS and ontology.falls_under(fine, _MONOCYTE):
        return False
    # The ontology files neuroendocrine cells, islet delta cells among them, under neuron; studies do not.
    if ontology.falls_under(fine, _ENDOCRINE) and ontology.falls_under(_NEURON, broad):
        return ontology.falls_under(_ENDOCRINE, broad)
    return ontology.falls_under(fine, broad)


@dataclass(eq=False)
class _Group:
    """One study's labels that have one term, or else one spelling. `cells` is None where counts were not given."""

    study: str
    term: str | None
    spellings: dict[tuple[str, ...], list[str]]
    whole: set[tuple[str, ...]]
    cells: int | None

    def lies_under(self, other: _Group) -> bool:
        return bool(self.term and other.term and covers(other.term, self.term))

    def lies_below(self, other: _Group) -> bool:
        return self.lies_under(other) and not other.lies_under(self)


def harmonise(
    labels_by_study: Mapping[str, Iterable[str]],
    *,
    label_map: Any = None,
    tissues: Mapping[str, str | None] | None = None,
) -> pd.DataFrame:
    """One row for each study and label: its `term`, and the reported `type` with its `type_term`.

    A study gives its distinct labels, a label for each cell, or a mapping of labels to numbers of cells. Numbers
    let a few cells under a broad label be told from a real group. `type` is missing for labels that are left out.
    `label_map`, a mapping or a table, says what to read a label as.
    """
    counts = {study: _count(labels) for study, labels in labels_by_study.items()}
    read_as = apply_label_map(counts, label_map)
    cells: dict[str, Counter[str]] = {study: Counter() for study in counts}
    for (study, label), name in read_as.items():
        cells[study][name] += counts[study][label]
    readings = _shared({study: read_labels(cells[study], (tissues or {}).get(study)) for study in counts})
    groups, terms = [], {}
    for study, labels in counts.items():
        terms[study] = {name: reading.term for name, reading in readings[study].items() if reading}
        groups += _groups(study, cells[study], readings[study], counted=max(labels.values(), default=0) > 1)
    types = _name_types(_join(groups))
    rows = [
        (study, label, terms[study].get(name), *types.get((study, name), (None, None)))
        for (study, label), name in read_as.items()
    ]
    return pd.DataFrame(rows, columns=["study", "label", "term", "type", "type_term"], dtype=object)


def _shared(readings: dict[str, dict[str, Reading | None]]) -> dict[str, dict[str, Reading | None]]:
    """A word that one study's context leaves open takes the one meaning that the others give it."""
    meanings: dict[tuple[str, ...], set[Reading]] = {}
    for label, reading in (pair for study in readings.values() for pair in study.items()):
        meanings.setdefault(words_of(label), set()).update([reading] if reading else [])
    agreed = {words: found.pop() for words, found in meanings.items() if len(found) == 1}
    return {
        study: {label: reading or agreed.get(words_of(label)) for label, reading in labels.items()}
        for study, labels in readings.items()
    }


def _count(labels: Iterable[str]) -> dict[str, int]:
    return {label: int(cells) for label, cells in Counter(labels).items() if not pd.isna(label)}


def _groups(
    study: str, cells: Mapping[str, int], readings: Mapping[str, Reading | None], *, counted: bool
) -> list[_Group]:
    groups: dict[Any, _Group] = {}
    for label, reading in readings.items():
        if is_no_label(label):
            continue
        term = reading.term if reading else None
        spelling = words_of(label)
        key = _SAME_CELLS.get(term, term) if term else spelling
        group = groups.setdefault(key, _Group(study, term, {}, set(), 0 if counted else None))
        group.spellings.setdefault(spelling, []).append(label)
        if not reading or reading.whole:
            group.whole.add(spelling)
        if group.cells is not None:
            group.cells += cells[label]
    return list(groups.values())


def _join(groups: list[_Group]) -> list[list[_Group]]:
    """Sets of groups that must be reported as one. Groups that are left out are in none."""
    own: dict[str, list[_Group]] = {}
    for group in groups:
        own.setdefault(group.study, []).append(group)
    sets = {group: [group] for group in groups}

    def merge(one: _Group, other: _Group) -> None:
        if sets[one] is not sets[other]:
            merged = sets[one] + sets[other]
            sets.update(dict.fromkeys(merged, merged))

    # Studies repeat each other's terms, so each kind of group is compared once.
    kinds: dict[Any, list[_Group]] = {}
    for group in groups:
        kinds.setdefault(
            _SAME_CELLS.get(group.term, group.term) if group.term else next(iter(group.spellings)), []
        ).append(group)
    for same in kinds.values():
        for group in same[1:]:
            merge(same[0], group)
    firsts = [same[0] for same in kinds.values()]
    strays = []
    for same in kinds.values():
        below = [other for other in firsts if other.lies_below(same[0])]
        absorbed = set()
        for group in same:
            finer = [other for other in own[group.study] if other.lies_below(group)]
            if below and _stands_for_the_rest(group, finer, alone=len(own[group.study]) == 1):
                absorbed.add(group)
                for other in below:
                    if not any(other.lies_under(kept) or kept.lies_under(other) for kept in finer):
                        merge(group, other)
        if below and not absorbed:
            strays.append((same, below))
    for one, other in _crossing(list(kinds.values())):
        merge(one, other)
    left_out = set()
    for same, below in strays:
        swallowed = len(sets[same[0]]) > len(same)
        if not swallowed and _is_left_out(same, below, own):
            left_out.update(same)
    return list({id(sets[group]): sets[group] for group in groups if group not in left_out}.values())


def _share(group: _Group, finer: list[_Group]) -> float | None:
    return None if group.cells is None else group.cells / max(1, group.cells + sum(other.cells or 0 for other in finer))


def _stands_for_the_rest(group: _Group, finer: list[_Group], *, alone: bool) -> bool:
    """Whether the label holds all cells of its term that the study's own `finer` labels do not."""
    if alone or (group.cells is not None and group.cells < FEWEST_TO_COARSEN):
        return False
    if not finer:
        return True
    share = _share(group, finer)
    return bool(group.whole) and (len(finer) == 1 if share is None else share >= REMAINDER_SHARE)


def _is_left_out(same: list[_Group], below: list[_Group], own: Mapping[str, list[_Group]]) -> bool:
    """Whether a broad label that coarsens nothing would only be a blend of reported types."""
    for group in same:
        finer = [other for other in own[group.study] if other.lies_below(group)]
        foreign = [other for other in below if not any(other.lies_under(kept) for kept in finer)]
        share = _share(group, finer)
        few = len(own) > 1 if share is None else share < STRAY_SHARE
        if not ((foreign and (group.whole or not finer)) or (group.whole and len(finer) > 1 and few)):
            return False
    return True


def _crossing(kinds: list[list[_Group]]) -> list[tuple[_Group, _Group]]:
    """Studies that divide T cells in different ways: "naive T" in one overlaps "CD4 T" in another."""
    t_cells = [same for same in kinds if same[0].term and _T_CELL in ontology.ancestors(same[0].term)]
    lineage = [same for same in t_cells if same[0].term in ("CL:0000624", "CL:0000625")]
    states = [same for same in t_cells if same[0].term in ("CL:0000898", "CL:0000813", "CL:0000911")]
    with_lineage = {group.study for same in lineage for group in same}
    return [
        (state[0], other[0])
        for state in states
        if any(group.study not in with_lineage for group in state)
        for other in lineage
    ]


def _name_types(sets: list[list[_Group]]) -> dict[tuple[str, str], tuple[str, str | None]]:
    """The type and its term, by study and label."""
    types = {}
    names: dict[str, int] = {}
    for number, (members, term, candidates) in enumerate(part for joined in sets for part in _parts(joined)):
        name = _type_name(candidates, term)
        if names.setdefault(name, number) != number:
            name = f"{name} ({members[0][0]})"
        types.update(dict.fromkeys(members, (name, term)))
    return types


def _parts(joined: list[_Group]) -> list[tuple[list[tuple[str, str]], str | None, list[str]]]:
    """The reported types of one set: their studies' labels, term, and the labels that could name them."""
    terms = [group.term for group in joined if group.term]
    top = next((term for term in terms if all(covers(term, other) for other in terms)), None)
    term = top or (ontology.common_ancestor(terms) if terms else None)
    at_top = [group for group in joined if not term or (group.term and covers(group.term, term))]
    if len(at_top) == len(joined) and len({frozenset(group.spellings) for group in joined}) == 1:
        parts = [
            [(group.study, label) for group in joined for label in group.spellings[key]] for key in joined[0].spellings
        ]
        return [(part, term, [label for _, label in part]) for part in parts]
    members = [(group.study, label) for group in joined for labels in group.spellings.values() for label in labels]
    return [(members, term, [label for group in at_top for key in group.whole for label in group.spellings[key]])]


def _type_name(labels: list[str], term: str | None) -> str:
    """The users' commonest spelling if theirs differ only in form ("B", "B cells"), else the ontology's name."""
    labels = [label for label in labels if not (term and label.strip().upper().startswith(("CL:", "CL_")))]
    if labels and (not term or len({frozenset(words_of(label)) for label in labels}) == 1):
        return Counter(labels).most_common(1)[0][0]
    return ontology.name_of(term or "")


def group_types(terms: Mapping[str, str | None], wanted: Sequence[str]) -> dict[str, str]:
    """For each type, the narrowest wanted name that it falls under, or "other"."""
    spelled = {words_of(name): term for name, term in terms.items()}
    in_context = terms_of([*terms, *wanted])
    wanted_terms = {name: spelled.get(words_of(name)) or in_context[name] for name in wanted}
    # A name such as "Macrophages A" stands for that type alone, not for all of its term.
    readings = read_labels([*terms, *wanted])
    broad = {
        name: term for name, term in wanted_terms.items() if term and not ((part := readings[name]) and not part.whole)
    }
    groups = {}
    for name, term in terms.items():
        namesake = next((other for other in wanted if words_of(other) == words_of(name)), None)
        above = [other for other in broad if term and covers(broad[other], term)]
        narrowest = max(
            above, key=lambda other: sum(covers(broad[one], broad[other]) for one in above), default="other"
        )
        groups[name] = namesake or narrowest
    for name in wanted:
        if name not in groups.values() and name != "other":
            raise InputError(_nothing_under(name, wanted_terms[name], terms))
    return groups


def _nothing_under(name: str, term: str | None, terms: Mapping[str, str | None]) -> str:
    coarser = [other for other, above in terms.items() if term and above and covers(above, term)]
    if coarser:
        return f"Cannot report {name!r}: the types on hand only go down to {coarser[0]!r}."
    close = get_close_matches(name, list(terms), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"No type falls under {name!r}.{hint} The types are: {', '.join(terms)}."
