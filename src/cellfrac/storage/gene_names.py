"""From gene names as files have them to current symbols."""

from __future__ import annotations

import calendar
import re
from collections.abc import Callable
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellfrac.errors import InputError
from cellfrac.storage.dataset import Species
from cellfrac.storage.gene_table import column, name_keys, positions, rows_listing, symbol_keys
from cellfrac.storage.genes import as_text, examples
from cellfrac.storage.tables import read_table

_ENSEMBL = {"human": "ENSG", "mouse": "ENSMUSG"}
_TRANSCRIPT = r"^(ENS[A-Z]*T\d{11}|[NX][MR]-\d{6})"
_ONLY_IN_MICE = r"^(ENSMUSG|GM\d{3,}$|H2-|ZFP\d{3})|RIK$"
_MONTHS = {name.upper(): number for number, name in enumerate(calendar.month_abbr) if name}
# 1-Mar and 2-Mar are absent: each was both a MARC and a MARCH gene.
_DATE_GENES = {(9, day): f"SEPTIN{day}" for day in range(1, 15)} | {(3, day): f"MARCHF{day}" for day in range(3, 12)}
_DATE_GENES |= {(9, 15): "SELENOF", (12, 1): "DELEC1"}
_SAMPLED = 400


class Resolved(NamedTuple):
    """A name for each given one, a current symbol where `known`. Names may repeat."""

    names: pd.Index
    known: np.ndarray
    species: Species


def resolve(names: pd.Index, *, symbols: pd.Index | None = None, species: Species | None = None) -> Resolved:
    """Current symbols for `names`. `symbols`, a file's second column of names, stands in where they are unknown."""
    return _resolve(_Names(as_text(names)), None if symbols is None else _Names(as_text(symbols)), species)


class _Names:
    """Names as the key of a cache: a service, or a folder of samples, brings the same list again and again."""

    def __init__(self, text: pa.Array) -> None:
        self.text = text

    def __hash__(self) -> int:
        return hash((len(self.text), *self.text[:3].to_pylist()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Names) and self.text.equals(other.text)


@lru_cache(maxsize=8)
def _resolve(names: _Names, symbols: _Names | None, species: Species | None) -> Resolved:
    text = pc.utf8_trim(names.text, " \t\"'\N{NO-BREAK SPACE}")
    species = species or find_species(text)
    rows = _rows(text, species)
    # A version or a symbol beside it would keep two files' copies of an unlisted Ensembl id apart.
    kept = pc.replace_substring_regex(text, r"^.*?(ENS[A-Z]*G\d{11})(\D.*)?$", r"\1") if (rows < 0).any() else text
    if symbols is not None and (rows < 0).any():
        second = pc.utf8_trim_whitespace(symbols.text)
        stand_ins = _rows(second, species)
        taken = np.isin(stand_ins, rows[rows >= 0])
        blank = pc.is_in(second, pa.array(["", "nan", "NA", "None", "<NA>", "-"])).to_numpy(zero_copy_only=False)
        kept = pc.if_else((stand_ins < 0) & ~blank, second, kept)
        rows = np.where((rows < 0) & ~taken, stand_ins, rows)
    current = pc.coalesce(column(species, "symbol").take(pa.array(rows, mask=rows < 0)), kept)
    return Resolved(pd.Index(current.to_numpy(zero_copy_only=False)), rows >= 0, species)


def _sample(text: pa.Array, size: int) -> pa.Array:
    return text.take(np.unique(np.linspace(0, len(text) - 1, min(size, len(text))).astype(int)))


def _matching(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def find_species(text: pa.Array) -> Species:
    """Mouse if more names fit mice; most fit both but for their letter case, which then decides."""
    sample = _sample(text, 2000)
    mouse_only = _matching(name_keys(sample), _ONLY_IN_MICE).sum()
    if mouse_only > 0.02 * len(sample) or _matching(sample, "ENSMUS").any():
        return "mouse" if mouse_only or _matching(sample, "ENSMUS").sum() > _matching(sample, "ENSG").sum() else "human"
    if _matching(sample, "[a-z]").sum() <= 0.2 * len(sample) and mouse_only <= 0.003 * len(sample):
        return "human"

    def fit(species: Species) -> tuple[float, int]:
        exact = (positions(sample, column(species, "symbol")) >= 0).sum()
        return (_rows(sample, species, loosely=False) >= 0).sum() + 0.1 * exact, species == "human"

    return max(("human", "mouse"), key=fit)


def count_genes(names: pd.Index) -> float:
    """About how many of these are beyond doubt names of genes, for telling which way round a table is."""
    return _count_genes(_Names(as_text(names[:: max(1, len(names) // _SAMPLED)])), len(names)) if len(names) else 0


@lru_cache(maxsize=32)
def _count_genes(names: _Names, total: int) -> float:
    sample = names.text
    if _matching(sample, r"^\d{1,9}$").all():
        numbers = np.sort(sample.cast(pa.int64()).to_numpy())
        if numbers[-1] - numbers[0] < 2 * total:
            return 0
    found = _matching(name_keys(sample), rf"ENS[A-Z]*G\d{{11}}|{_TRANSCRIPT}|^ILMN-\d|\d(-[A-Z])?-AT$")
    for species in ("human", "mouse"):
        if found.mean() < 0.5:
            found = found | (_rows(sample, species, loosely=False) >= 0)
    return found.mean() * total if found.mean() >= 0.15 else 0


def _rows(text: pa.Array, species: Species, *, loosely: bool = True) -> np.ndarray:
    """Each name's row in the gene table, or -1."""
    keys = name_keys(text)
    rows = positions(keys, symbol_keys(species))

    def attempt(find: Callable[[pa.Array], np.ndarray], source: pa.Array = keys, *, only_absent: bool = False) -> None:
        open_ = np.flatnonzero(rows < 0)
        if len(open_):
            found = find(source.take(open_))
            rows[open_] = np.where(np.isin(found, rows), -1, found) if only_absent else found

    attempt(lambda rest: _by_number(rest, rf"{_ENSEMBL[species]}0*(?P<id>\d{{1,9}})(?:\D|$)", species, "ensembl"))
    if _matching(_sample(keys, _SAMPLED), r"^\d+(-0)?$").sum() > 0.5 * min(len(keys), _SAMPLED):
        attempt(lambda rest: _by_number(rest, r"^(?P<id>\d{1,9})(?:-0)?$", species, "entrez"))
        return rows if _is_entrez(keys, rows) else np.full(len(keys), -1)
    if (rows < 0).sum() > 0.7 * len(rows):
        attempt(lambda rest: _by_part(rest, species), text)
    if not loosely or (rows >= 0).sum() < 0.1 * len(rows):
        # Among names that are mostly not genes, a hit on some alias is chance.
        return rows
    attempt(lambda rest: rows_listing(rest, species, "previous"))
    attempt(lambda rest: _repaired(rest, keys, species))
    attempt(lambda rest: rows_listing(rest, species, "aliases"), only_absent=True)
    return rows


def _is_entrez(keys: pa.Array, rows: np.ndarray) -> bool:
    """Row numbers and probe numbers are digits too, and many of them are some gene's id by chance."""
    counting = pc.equal(keys[-1], str(len(keys))).as_py() or pc.equal(keys[-1], str(len(keys) - 1)).as_py()
    return not counting and (rows >= 0).mean() > 0.3


def _by_number(keys: pa.Array, pattern: str, species: Species, name: str) -> np.ndarray:
    numbers = pc.struct_field(pc.extract_regex(keys, pattern), "id").cast(pa.int32())
    return np.full(len(keys), -1) if numbers.null_count == len(keys) else rows_listing(numbers, species, name)


def _by_symbol(keys: pa.Array, species: Species) -> np.ndarray:
    rows = positions(keys, symbol_keys(species))
    return np.where(rows >= 0, rows, rows_listing(keys, species, "previous"))


def _by_part(text: pa.Array, species: Species) -> np.ndarray:
    """Compound names, such as ACTB|60, ACTB (60) and GRCh38_ACTB: the part that is a gene throughout the file."""
    parts = pc.extract_regex(text, r"^(?P<first>[^|_:;( ]+)[|_:;( ]+(?P<second>[^|;() ]+)")
    for name in ("first", "second") if parts.null_count < len(text) else ():
        keys = name_keys(pc.struct_field(parts, name))
        rows = _by_symbol(keys, species)
        if len(np.unique(rows[rows >= 0])) > max(1, 0.3 * len(text)):
            return rows
    return np.full(len(text), -1)


def _repaired(keys: pa.Array, every_key: pa.Array, species: Species) -> np.ndarray:
    """Names that Excel made dates, that R began with X, or that were numbered for being repeated."""
    bare = pc.replace_substring_regex(keys, r"^X(\d)", r"\1")
    stems = pc.replace_substring_regex(bare, r"-\d$", "")
    bare = pc.if_else(pc.is_in(stems, value_set=every_key), stems, bare)
    dated = _matching(bare, r"^(\d{1,2}[-/ ][A-Z]{3}|[A-Z]{3}[-/ ]\d|\d{1,4}[-/]\d\d?[-/]\d|[34]\d{4}$)")
    if dated.any():
        genes = [_DATE_GENES.get(_month_and_day(name)) for name in bare.filter(dated).to_pylist()]
        bare = pc.replace_with_mask(bare, pa.array(dated), pa.array(genes, pa.string()))
    return _by_symbol(bare, species)


def _month_and_day(name: str) -> tuple[int, int]:
    if name.isdigit():
        day = date(1899, 12, 30) + timedelta(int(name))
        return day.month, day.day
    parts = re.split("[-/ T]", name.replace("SEPT", "SEP").replace("OCT", "10"))
    if month := next((_MONTHS[part] for part in parts[:2] if part in _MONTHS), None):
        return month, next((int(part) for part in parts[:2] if part.isdigit()), 0)
    is_iso = len(parts[0]) == 4 and len(parts) > 2 and parts[2].isdigit()
    return (int(parts[1]), int(parts[2])) if is_iso else (0, 0)


def refuse_transcripts(resolved: Resolved, place: str) -> None:
    sample = name_keys(_sample(as_text(resolved.names), _SAMPLED))
    if _matching(sample, _TRANSCRIPT).sum() > 0.5 * len(sample):
        raise InputError(
            f"{place} lists transcripts ({examples(resolved.names, 2)}), not genes. Give --gene-map, a table of "
            "transcripts and their genes."
        )


def read_gene_map(source: Any) -> pd.DataFrame:
    if isinstance(source, dict):
        source = pd.DataFrame(list(source.items()), columns=["name", "gene"])
    words = ("gene", "symbol", "tx", "transcript", "probe", "id", "name", "from")
    table = read_table(source, index=False, text=True, header_words=words).fillna("").astype(str)
    if table.shape[1] < 2:
        raise InputError("A gene map has two columns: transcripts or probes, and their genes.")
    return table.set_axis(range(table.shape[1]), axis=1)


def apply_gene_map(names: pd.Index, table: pd.DataFrame, place: str) -> pd.Index:
    """Each name's gene, or "" where the map gives none or several. The map's columns may be in any order."""

    def unversioned(values: Any) -> pd.Index:
        text = pc.replace_substring_regex(as_text(pd.Index(values)), r"^(ENS[A-Z]*\d+|[NX][MR]_\d+)[.|].*", r"\1")
        return pd.Index(pc.ascii_upper(text).to_numpy(zero_copy_only=False))

    wanted = unversioned(names)
    keys = {number: unversioned(table[number]) for number in table}
    source = max(keys, key=lambda number: wanted.isin(keys[number]).sum())
    if not wanted.isin(keys[source]).any():
        raise InputError(
            f"The gene map lists none of the names in {place}. Those look like {examples(names)}; the map's like "
            f"{examples(pd.Index(table[source]))}."
        )

    def gene_likeness(number: int) -> float:
        values = pd.Index(table[number].unique())
        transcripts = _matching(name_keys(_sample(as_text(values), _SAMPLED)), _TRANSCRIPT).mean() > 0.5
        return -1 if transcripts else count_genes(values)

    target = max((number for number in table if number != source), key=gene_likeness)
    pairs = pd.DataFrame({"name": keys[source], "gene": table[target].to_numpy()}).drop_duplicates()
    pairs = pairs[~pairs["gene"].isin(["", "---", "NA"])].drop_duplicates("name", keep=False)
    pairs = pairs[~pairs["gene"].str.contains("///", regex=False)]
    return pd.Index(pairs.set_index("name")["gene"].reindex(wanted).fillna(""))
