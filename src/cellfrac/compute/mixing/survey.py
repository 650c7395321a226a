"""What a sample of the corpus says of each label: its mean profile, its RNA per cell, and the genes that mark it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellfrac.compute.groups import level_for
from cellfrac.compute.mixing.catalogue import Catalogue
from cellfrac.compute.mixing.recipe import WHOLE_TRANSCRIPTOME
from cellfrac.progress import track
from cellfrac.storage import genes
from cellfrac.storage.dataset import Species

SURVEYED_CELLS = 30_000
HALF_WEIGHT_CELLS = 100
LEAST_FOLD = 1.7
MOST_UNKNOWN = 0.2  # the share of types in which a marker may never have been measured
MARKER_FLOOR = 1e-5  # a share of RNA below which a gene counts as silent
# Genes whose level follows the protocol, the red cells left in a sample, or the donor's sex.
UNRELIABLE = r"(?i)(MT-|MTRNR|RP[LS]\d+[AXYL]?\d?$|RPLP\d$|RPSA\d?$|HB[ABDGM](\d|-.*)?$|IG[HKL][VCAGMDE]|MALAT1$|XIST$)"


@dataclass(frozen=True)
class Survey:
    genes: pd.Index
    profiles: np.ndarray  # labels by genes: shares of RNA; NaN where no study of the label measured the gene
    totals: np.ndarray  # RNA per cell of each label, relative
    detected: np.ndarray  # the share of cells in which each gene is found


def evidence(cells: np.ndarray | int) -> np.ndarray:
    """A group's weight. It levels off, so that a large study does not drown the others."""
    return np.divide(cells, cells + HALF_WEIGHT_CELLS)


def take_survey(catalogue: Catalogue, seed: int) -> Survey:
    names = _most_measured(catalogue)
    rng = np.random.default_rng(seed)
    sizes = catalogue.column("cells")
    quota = max(32, int(level_for(sizes, SURVEYED_CELLS)))
    sums = np.zeros((len(catalogue.terms), len(names)), dtype=np.float32)
    weights, detected = np.zeros_like(sums), np.zeros(len(names))
    totals = np.zeros(len(sizes))
    columns = [names.get_indexer(study.genes) for study in catalogue.studies]
    # Widest first: a study that lacks genes is then scaled to the share of RNA that its genes hold.
    by_width = sorted(range(len(sizes)), key=lambda g: -len(columns[catalogue.groups[g].study]))
    for position in track(by_width, "Surveying"):
        group = catalogue.groups[position]
        study, listed = catalogue.studies[group.study], columns[group.study] >= 0
        own, rows = columns[group.study][listed], group.sample(quota, rng)
        profile = np.zeros(len(listed))
        for block in study.read(rows):
            profile += np.ones(block.shape[0], dtype=np.float32) @ block * study.factors
            detected[own] += np.bincount(block.indices, minlength=len(listed))[listed]
        so_far = sums[group.label] / np.maximum(weights[group.label], 1e-9)
        covered = so_far[own].sum() / so_far.sum() if so_far[own].any() else 1.0
        totals[position] = profile.sum() / len(rows) / covered
        sums[group.label, own] += evidence(len(rows)) * covered * profile[listed] / max(profile.sum(), 1e-9)
        weights[group.label, own] += evidence(len(rows))
    profiles = np.divide(sums, weights, out=np.full_like(sums, np.nan), where=weights > 0)
    return Survey(names, profiles, _rna_per_cell(catalogue, totals), detected / np.minimum(sizes, quota).sum())


def _most_measured(catalogue: Catalogue) -> pd.Index:
    studies_with = pd.Series(np.concatenate([study.genes for study in catalogue.studies])).value_counts().sort_index()
    coding = studies_with.index.isin(genes.protein_coding(catalogue.species))
    best = np.lexsort((-studies_with.to_numpy(), ~coding))[:WHOLE_TRANSCRIPTOME]
    return studies_with.index[np.sort(best)]


def _rna_per_cell(catalogue: Catalogue, totals: np.ndarray) -> np.ndarray:
    """Fits log total = study's depth + label's size. Labels with no UMI counts get the typical size."""
    study, label = catalogue.column("study"), catalogue.column("label")
    usable = np.array([s.counts_molecules for s in catalogue.studies])[study] & (totals > 0)
    weight, logs = evidence(catalogue.column("cells")) * usable, np.log(np.maximum(totals, 1e-9))
    size = np.zeros(len(catalogue.terms))
    certainty = np.bincount(label, weight, len(size)) + 0.005
    for _ in range(200):
        depth = np.bincount(study, weight * (logs - size[label])) / (np.bincount(study, weight) + 1e-9)
        size = np.bincount(label, weight * (logs - depth[study]), len(size)) / certainty
    return np.exp(size)


def reliable_genes(names: pd.Index, species: Species) -> np.ndarray:
    """Genes that bulk and single-cell protocols both measure well. Lists with few known symbols are taken on trust."""
    coding = names.isin(genes.protein_coding(species))
    return (coding | (coding.mean() < 0.2)) & ~np.asarray(names.str.match(UNRELIABLE))


def filled(profiles: np.ndarray) -> np.ndarray:
    """A gene that no study of a label measured is taken to be at its median level in the others."""
    return np.where(np.isnan(profiles), np.ma.median(np.ma.masked_invalid(profiles), axis=0).filled(0), profiles)


def choose_markers(catalogue: Catalogue, survey: Survey, types: np.ndarray, count: int) -> np.ndarray:
    """Positions of the genes that best tell each of `types` from the others in its tissues.

    Types take turns, and those with more cells, whose profiles are surer, take more turns.
    """
    cells = pd.DataFrame(catalogue.cell_counts()[:, types]).groupby([s.tissue for s in catalogue.studies]).sum()
    eligible = np.flatnonzero(reliable_genes(survey.genes, catalogue.species))
    unknown = np.isnan(survey.profiles[np.ix_(types, eligible)]).mean(0)
    eligible = eligible[unknown <= max(MOST_UNKNOWN, np.sort(unknown)[:count][-1])]
    levels = survey.profiles[np.ix_(types, eligible)]
    rival_levels = filled(levels) + MARKER_FLOOR
    turn = 1e9 - survey.detected[eligible]  # if markers run out, the genes found in most cells follow
    for counts in cells.to_numpy():
        present = np.flatnonzero(counts)
        well_known = np.flatnonzero(counts >= 20)
        field = well_known if len(well_known) > 2 else np.arange(len(types))
        for own in present:
            for ranking in _rankings(np.nan_to_num(levels[own]) + MARKER_FLOOR, rival_levels[field[field != own]]):
                turn[ranking] = np.minimum(turn[ranking], np.arange(1, len(ranking) + 1) / np.sqrt(counts[own]))
    return np.sort(eligible[np.argsort(turn, kind="stable")[:count]])


def _rankings(level: np.ndarray, rivals: np.ndarray) -> Iterator[np.ndarray]:
    """A type's genes, best first: against all its rivals, and against the two most like it."""
    ratios = np.log(level / rivals)
    above_most = np.log(level / rivals.mean(0))
    for ratio in (ratios.min(0), *ratios[np.argsort(np.abs(ratios).mean(1), kind="stable")[:2]]):
        score = ratio + np.minimum(above_most, ratio)
        yield np.argsort(-score, kind="stable")[: max(1, np.count_nonzero(ratio > np.log(LEAST_FOLD)))]
