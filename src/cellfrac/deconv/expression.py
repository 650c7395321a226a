"""Expression by cell type in each sample, given the fractions."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.compute import unmixing
from cellfrac.deconv import rna_content
from cellfrac.deconv.foreign_tables import usable_shares
from cellfrac.deconv.phenotype import find, rows_by_name
from cellfrac.deconv.result import UNKNOWN, Result
from cellfrac.errors import InputError, LimitError
from cellfrac.phrases import counted, listed
from cellfrac.progress import track
from cellfrac.storage import labels
from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.dataset import BLOCK_VALUES, Dataset, Matrix, dense
from cellfrac.storage.genes import match_genes
from cellfrac.storage.outputs import check_output_file
from cellfrac.storage.tables import write_table
from cellfrac.storage.units import molecule_factors

if TYPE_CHECKING:
    from anndata import AnnData

    from cellfrac.deconv.reference import Reference

FORMAT_VERSION = 1
SUFFIXES = (".h5ad", ".parquet", ".tsv", ".csv")
MOST_VALUES = 1_000_000_000
MOST_LEARNED_SAMPLES = 1000
FEWEST_GENES = 20
ABSENT = 0.001  # a type with a smaller share of the RNA shows nothing of its own expression
_USUAL_READS = 2e7  # for units that have lost the depth
_GENES_AT_ONCE = 500


@dataclass(frozen=True, repr=False)
class Expression:
    """`expression["beta"]` is that type's table of samples by genes; `values` is types by samples by genes.

    Values are per million of the type's RNA, and empty where the type is absent. With `counts`, they are the
    type's part of the sample's own values. `rna_fractions` are the shares of RNA that they rest on.
    """

    values: np.ndarray
    types: pd.Index
    genes: pd.Index
    rna_fractions: pd.DataFrame
    counts: bool = False
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def samples(self) -> pd.Index:
        return self.rna_fractions.index

    def __getitem__(self, cell_type: str) -> pd.DataFrame:
        place = self.types.get_loc(find(cell_type, self.types, "type"))
        return pd.DataFrame(self.values[place], self.samples, self.genes)

    def gene(self, name: str) -> pd.DataFrame:
        """One gene's table of samples by types."""
        place = self.genes.get_loc(find(name, self.genes, "gene"))
        return pd.DataFrame(self.values[:, :, place].T, self.samples, self.types)

    def to_frame(self) -> pd.DataFrame:
        """A row for each type and gene, and a column a sample."""
        index = pd.MultiIndex.from_product([self.types, self.genes], names=["cell_type", "gene"])
        return pd.DataFrame(self.values.transpose(0, 2, 1).reshape(len(index), -1), index, self.samples.rename(None))

    def to_anndata(self) -> AnnData:
        """A row for each type and sample, as pseudobulks are kept; `obs` has `sample`, `cell_type`, `rna_fraction`."""
        from anndata import AnnData

        obs = pd.MultiIndex.from_product([self.types, self.samples], names=["cell_type", "sample"]).to_frame(False)
        obs = (
            obs.astype(str).astype("category").assign(rna_fraction=self.rna_fractions[self.types].T.to_numpy().ravel())
        )
        facts = {"cellfrac": stamp("expression", FORMAT_VERSION), "counts": self.counts, "notes": self.notes}
        return AnnData(
            self.values.reshape(len(obs), -1),
            obs=obs.set_axis(obs.index.astype(str)),
            var=pd.DataFrame(index=self.genes),
            uns={"cellfrac": json.dumps(facts | {"provenance": self.provenance})},
        )

    def write(self, path: str | Path) -> Path:
        """Write `to_anndata()` as .h5ad, or `to_frame()` as .parquet, .tsv or .csv."""
        check_output_file(path, SUFFIXES)
        suffix = Path(path).suffix.lower()
        with atomic_path(path) as draft:
            if suffix == ".h5ad":
                self.to_anndata().write_h5ad(draft)
            elif suffix == ".parquet":
                self.to_frame().rename(columns=str).to_parquet(draft)
            else:
                write_table(self.to_frame(), draft)
        return Path(path)

    def describe(self) -> str:
        sizes = zip(self.values.shape, ("type", "sample", "gene"), strict=True)
        scale = "as parts of the samples' own values" if self.counts else "per million of each type's RNA"
        return f"{' by '.join(counted(*size) for size in sizes)}, {scale}"

    def __repr__(self) -> str:
        return f"cellfrac expression: {self.describe()}"


@dataclass(frozen=True)
class _Scale:
    """Puts rows of the mixtures on the kernel's scale: shared genes by samples, per million molecules."""

    columns: np.ndarray
    factors: np.ndarray
    has_depth: bool

    def __call__(self, block: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, what one of the file's units became, and what one read is worth."""
        molecules = dense(block[:, self.columns]).T * self.factors[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            per_million = np.where(molecules.min(0) >= 0, 1e6 / molecules.sum(0), np.nan).astype(np.float32)
            unit = self.factors[:, None] * per_million
            return molecules * per_million, unit, unit if self.has_depth else np.full_like(unit, 1e6 / _USUAL_READS)


def estimate(
    mixtures: Dataset,
    reference: Reference,
    result: Result,
    *,
    rna_per_cell: Any,
    types: Sequence[str],
    genes: Sequence[str],
    counts: bool,
) -> Expression:
    """`reference` is of the mixtures' species. `types` and `genes` only choose what is kept."""
    notes: list[str] = []
    shares = _rna_shares(result, reference, rna_per_cell, mixtures, notes)
    columns = match_genes(reference.genes, reference.species, mixtures, minimum=FEWEST_GENES)
    names = mixtures.genes[columns[columns >= 0]]
    factors = molecule_factors(mixtures.genes, mixtures.species, mixtures.units)[columns[columns >= 0]]
    scale = _Scale(columns[columns >= 0], factors, mixtures.units in ("counts", "umi"))
    notes.append(f"Expression is given for the {counted(len(names), 'gene')} that the reference has too.")

    kept_types = pd.Index([find(name, shares.columns, "type") for name in types] or shares.columns).unique()
    kept_genes = _positions(genes, names)
    shape = (len(kept_types), len(mixtures), len(kept_genes))
    if np.prod(shape, dtype=float) > MOST_VALUES:
        raise LimitError(
            f"{shape[0]:,} types by {shape[1]:,} samples by {shape[2]:,} genes is over the limit of {MOST_VALUES:,} "
            "values. Choose fewer with --types or --genes."
        )
    profiles = _profiles(reference, shares.columns, columns >= 0)[kept_genes]
    levels = _learn(mixtures, shares.to_numpy(), profiles, scale, kept_genes)

    values = np.empty(shape, np.float32)
    places = shares.columns.get_indexer(kept_types)
    size = max(1, min(mixtures.block_rows, BLOCK_VALUES // profiles.size))
    for rows, block in track(mixtures.blocks(size), "Splitting expression", -(-len(mixtures) // size)):
        observed, unit, count = (table[kept_genes] for table in scale(block))
        weights = shares.to_numpy(np.float32)[rows]
        with np.errstate(invalid="ignore"):
            split = unmixing.split(observed, weights, levels, count)[places]
            weights = weights.T[places, None, :]
            split *= weights / unit if counts else np.where(weights < ABSENT, np.nan, 1).astype(np.float32)
        values[:, rows] = split.transpose(0, 2, 1)
    return Expression(values, kept_types, names[kept_genes], shares, counts, tuple(notes), result.provenance)


def _positions(wanted: Sequence[str], genes: pd.Index) -> np.ndarray:
    if not wanted:
        return np.arange(len(genes))
    places = rows_by_name(pd.Index(wanted), genes)
    if (places < 0).any():
        raise InputError(
            f"Not among the genes that samples and reference share: {listed(np.array(wanted)[places < 0])}."
        )
    return pd.unique(places)


def _rna_shares(
    result: Result, reference: Reference, rna_per_cell: Any, mixtures: Dataset, notes: list[str]
) -> pd.DataFrame:
    """Each sample's shares of RNA, under the reference's names for the types; empty where it has no fractions."""
    samples = mixtures.obs.index.rename("sample")
    fractions = result.fractions
    if not fractions.index.equals(samples) and fractions.index.has_duplicates:
        raise InputError(
            f"Sample names repeat in the fractions: {listed(fractions.index[fractions.index.duplicated()])}."
        )
    rows = np.arange(len(samples)) if fractions.index.equals(samples) else rows_by_name(samples, fractions.index)
    if (rows < 0).any():
        raise InputError(
            f"The fractions have no row for {listed(samples[rows < 0], 5)}. They have {listed(fractions.index, 3)}."
        )
    cells = usable_shares(fractions.iloc[rows].set_axis(samples), notes)
    unknown = cells.pop(UNKNOWN).to_numpy() if UNKNOWN in cells else None
    names = [_reference_type(name, reference) for name in cells]
    if rna_per_cell is None and result.rna_fractions.notna().to_numpy().any():
        rna = result.rna_fractions.iloc[rows].set_axis(samples)
    else:
        sizes = rna_content.cell_sizes(reference, rna_content.default_choice(rna_per_cell, mixtures.kind))
        rna = cells * pd.Series(sizes, reference.types)[names].to_numpy()
    rna = rna.T.groupby(np.array(names, dtype=object), sort=False).sum(min_count=1).T
    rna = rna.div(rna.sum(axis=1), axis=0)
    return rna if unknown is None else rna.mul(1 - unknown, axis=0).assign(**{UNKNOWN: unknown})


def _reference_type(name: str, reference: Reference) -> str:
    if name in reference.terms:
        return name
    same = [known for known, term in reference.terms.items() if term and term == labels.term_of(str(name))]
    return same[0] if len(same) == 1 else str(find(name, reference.types, "type in the reference named"))


def _profiles(reference: Reference, types: pd.Index, shared: np.ndarray) -> np.ndarray:
    """Genes by types, per million. What the reference does not know starts as the mean of what it does."""
    profiles = pd.DataFrame(reference.mean_profiles()[shared], columns=reference.types).reindex(columns=types)
    profiles *= 1e6 / profiles.sum()
    profiles = profiles.mask(profiles.isna(), profiles.mean(axis=1), axis=0).fillna(0)
    return profiles.to_numpy(float) + 0.1


def _learn(
    mixtures: Dataset, shares: np.ndarray, profiles: np.ndarray, scale: _Scale, genes: np.ndarray
) -> unmixing.Levels:
    rows = np.flatnonzero(np.isfinite(shares).all(1))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_LEARNED_SAMPLES])
    observed, _, count = (table[genes] for table in scale(mixtures.take(rows).rows()))
    sound = np.isfinite(observed).all(0)
    if not sound.any():
        raise InputError("No sample has both fractions and expression of the reference's genes.")
    blocks = [slice(start, start + _GENES_AT_ONCE) for start in range(0, len(genes), _GENES_AT_ONCE)]
    parts = [
        unmixing.learn(observed[block, sound].astype(float), shares[rows[sound]], profiles[block], count[block, sound])
        for block in track(blocks, "Learning each type's expression")
    ]
    means, variances = np.vstack([part.means for part in parts]), np.vstack([part.variances for part in parts])
    return unmixing.Levels(means.astype(np.float32), variances.astype(np.float32))
