"""Telling from files' names which are matrices, which lists and tables go with them, and which are of no use."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from cellfrac.errors import InputError
from cellfrac.storage.archives.entry import RemoteFile
from cellfrac.storage.files import plain_name, stem


def _word(choices: str) -> str:
    return rf"(?<![a-z])({choices})(?![a-z])"


_TEXT = r".*\.(tsv|csv|txt|tab)$"
_OTHER_ASSAY = _word("(sc|sn)?atac(seq)?|adt|hto|vdj|tcr|bcr|bulk|(un)?spliced")
_NO_CELLS = _word("fragments|peaks?|contigs?|clonotypes?|readme|filelist|idf|umap|tsne|pca|markers?|degs?|md5(sum)?")
_OF_CELLS = _word("labels?|design|sdrf|clusters?|idents?")
_VALUES = "count|matrix|expr|umi|tpm|fpkm"
# The first pattern that a name holds gives its role.
_ROLES = (
    ("samples", r"series_matrix\.txt$"),
    ("container", r"^(?!\.|.*atac).*\.(h5ad|loom)$"),
    ("unused", rf"^\.|{_OTHER_ASSAY}|{_NO_CELLS}{_TEXT}|molecule_info|metrics_summary|feature_ref|tissue_positions"),
    ("bundle", r"\.(tar|tgz)$"),
    ("matrix market", r"\.mtx(\.txt)?$"),
    ("container", r"\.(h5|hdf5)$"),
    ("features", r"\.mtx_rows$|(features?|genes?|gene_?(names|ids|info|annotations?)|rownames)\.(tsv|csv|txt)$"),
    ("barcodes", r"\.mtx_cols$|(barcodes?|cell_?(names|ids)|colnames)\.(tsv|csv|txt)$"),
    ("metadata", rf"(meta(data|info|(?![a-z]))|annot|pheno|cell.?type|cell.?info|{_OF_CELLS}){_TEXT}"),
    ("barcodes", rf"{_word('barcodes')}{_TEXT}"),
    ("features", rf"{_word('features|genes')}{_TEXT}"),
    ("table", _TEXT),
)
_NORMALISED = re.compile(_word("norm(ali[sz]ed)?|lognorm|log|log1p|tpm|fpkm|rpkm|cpm|scaled?|imputed|integrated"))
_UNFILTERED = re.compile(r"raw_(feature|gene)_bc|unfiltered")
_KINDS = (_UNFILTERED, _NORMALISED)
_ROLE_WORDS = re.compile(
    _word(
        "matri(x|ces)|mtx|rows|cols|features?|genes?|barcodes?|cell_?(names|ids)|bc|(un)?filtered|raw|counts?|umis?|outs"
        "|expr(ession)?|sparse|data|meta(data)?|annotations?|h5ad|h5|hdf5|loom|tsv|csv|txt|tab|gz|bz2|xz|zip|tar|tgz"
    )
    + f"|{_NORMALISED.pattern}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sample:
    """One matrix, with its lists of genes and cells if it is in Matrix Market form."""

    matrix: str
    features: tuple[str, ...] = ()
    barcodes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        if role_of(self.matrix) != "matrix market" and "/" not in self.matrix:
            return stem(self.matrix)
        return "_".join(dict.fromkeys(_tokens(self.matrix)))

    @property
    def files(self) -> tuple[str, ...]:
        return (self.matrix, *self.features, *self.barcodes)

    def lists(self) -> dict[str, str]:
        """Its one list of features and one of barcodes."""
        found = {"features": self.features, "barcodes": self.barcodes}
        for role, names in found.items():
            if len(names) != 1:
                cause = f"could go with {' or '.join(names[:3])}" if names else f"has no list of {role}"
                raise InputError(f"{self.matrix} {cause}.")
        return {role: names[0] for role, names in found.items()}


@lru_cache(maxsize=2**16)
def role_of(name: str) -> str:
    plain = plain_name(name).lower()
    role = next((role for role, pattern in _ROLES if re.search(pattern, plain)), None)
    if role != "unused" and name.lower().endswith(".zip"):
        return "bundle"
    folders = str(PurePosixPath(name).parent).lower()
    return "unused" if re.search(rf"{_OTHER_ASSAY}|__macosx|(^|/)(analysis/|\.\w)", folders) else role or "unused"


def sample_accession(name: str) -> str | None:
    return found[0] if (found := re.search(r"GSM\d+", name)) else None


def similarity(one: str, other: str) -> float:
    """How alike two names are, words for the files' roles aside; -1 if they are of different GEO samples."""
    if len({sample_accession(one), sample_accession(other)} - {None}) == 2:
        return -1
    ours, theirs = _key(one), _key(other)
    return len(ours & theirs) / len(ours | theirs) if ours | theirs else 1


def closest(name: str, candidates: Iterable[str]) -> tuple[str, ...]:
    """The candidates most like `name`. Those in its folder, and of its own kind of output, win a tie."""

    def closeness(other: str) -> tuple[float, bool, bool]:
        same_output = all(bool(kind.search(name.lower())) == bool(kind.search(other.lower())) for kind in _KINDS)
        return similarity(name, other), PurePosixPath(name).parent == PurePosixPath(other).parent, same_output

    scores = {other: closeness(other) for other in candidates}
    best = max(scores.values(), default=(-1,))
    return tuple(other for other, score in scores.items() if score == best and score[0] >= 0)


def samples_among(names: Iterable[str], *, one_study: bool = True) -> list[Sample]:
    """The matrices to read. Authors deposit the same cells in several forms, and each must count once."""
    names = sorted(names)
    by_role = {role: [name for name in names if role_of(name) == role] for role, _ in _ROLES}
    if not by_role["matrix market"]:
        lists = by_role["features"] + by_role["barcodes"]
        by_role["table"] += [name for name in lists if re.search(_VALUES, name.lower())]
    matrices = by_role["container"] + by_role["matrix market"]
    if one_study:
        matrices = _one_level(_counts_first(matrices or by_role["table"]), bool(by_role["metadata"]))
    else:
        matrices += by_role["table"]
    forms: dict[frozenset[str], list[str]] = {}
    for name in matrices:
        forms.setdefault(_key(name) if one_study else frozenset([name]), []).append(name)
    chosen = sorted(min(same, key=_preference) for same in forms.values())
    return [
        Sample(name, closest(name, by_role["features"]), closest(name, by_role["barcodes"]))
        if role_of(name) == "matrix market"
        else Sample(name)
        for name in chosen
    ]


def needed_files(files: Iterable[RemoteFile]) -> tuple[RemoteFile, ...]:
    """The files worth fetching; none if there is no matrix or bundle among them."""
    by_name = {file.name: file for file in files}
    needed = {name for sample in samples_among(by_name) for name in sample.files}
    needed |= {name for name in by_name if role_of(name) == "bundle"}
    needed |= {name for name in by_name if needed and role_of(name) == "metadata"}
    return tuple(by_name[name] for name in sorted(needed))


def _counts_first(matrices: list[str]) -> list[str]:
    return [name for name in matrices if ".h5ad" in name or not _NORMALISED.search(name.lower())] or matrices


def _one_level(matrices: list[str], has_metadata: bool) -> list[str]:
    """A series' merged matrix repeats its samples' own. It is the better one where labels may go with it."""
    of_samples = [name for name in matrices if sample_accession(name)]
    merged = [name for name in matrices if not sample_accession(name)]
    if merged and (has_metadata or any(".h5ad" in name for name in merged)):
        return merged
    return of_samples or merged


def _preference(name: str) -> tuple[bool, ...]:
    text = name.lower()
    is_raw = re.search(_word("raw"), text) is not None
    return (
        ".h5ad" not in text,
        bool(_UNFILTERED.search(text)),
        bool(_NORMALISED.search(text)),
        is_raw,
        ".h5" not in text,
    )


def _tokens(name: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", _ROLE_WORDS.sub(" ", name))


@lru_cache(maxsize=2**16)
def _key(name: str) -> frozenset[str]:
    # Numbered by their order, so that "1_2" differs from "2_1".
    tokens = [token.lower() for token in _tokens(name)]
    numbers = [token for token in tokens if token.isdigit()]
    return frozenset([*tokens, "-".join(numbers)] if len(numbers) > 1 else tokens)
