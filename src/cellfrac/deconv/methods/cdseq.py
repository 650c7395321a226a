"""CDSeq, in its quasi-unsupervised form: the reference's profiles join the cohort as pure samples."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellfrac.compute.normalise.plain import to_total
from cellfrac.compute.normalise.stabilise import evenly
from cellfrac.deconv.classic import factorise
from cellfrac.deconv.classic.answer import solver
from cellfrac.deconv.classic.inputs import align
from cellfrac.deconv.classic.markers import signature_genes
from cellfrac.deconv.contract import Method, Problem, Solver
from cellfrac.progress import track

SHARE_PRIOR = 5.0
GENE_PRIOR = 0.5
READS = 5000  # each sample is diluted to this many
SAMPLES = 100
SWEEPS = 700
BURN_IN = 200


def sample_topics(start: np.ndarray, cohort: np.ndarray, seed: int) -> np.ndarray:
    """The posterior mean of the topics (genes by types). A sweep draws the reads' topics, then both tables."""
    rng = np.random.default_rng(seed)
    reads = rng.poisson(to_total(cohort, READS))
    rows, genes = np.nonzero(reads)
    topics, shares = to_total(start.T, 1).T + 1e-12, np.ones((len(cohort), start.shape[1]))
    mean = np.zeros_like(topics)
    for sweep in track(range(SWEEPS), "Sampling topics"):
        drawn = rng.multinomial(reads[rows, genes], to_total(shares[rows] * topics[genes], 1)).T
        by_gene = np.array([np.bincount(genes, counts, len(topics)) for counts in drawn]) + GENE_PRIOR
        shares = rng.gamma(np.array([np.bincount(rows, counts, len(shares)) for counts in drawn]).T + SHARE_PRIOR)
        topics = to_total(rng.gamma(by_gene), 1).T
        mean += (sweep >= BURN_IN) * to_total(by_gene, 1).T
    return mean / (SWEEPS - BURN_IN)


def fit(topics: np.ndarray, reads_per_cell: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return factorise.divergence_amounts(topics, to_total(samples, READS), SHARE_PRIOR) / reads_per_cell


def prepare(problem: Problem) -> Solver:
    inputs = align(problem)
    inputs = inputs.scaled("counts").take(signature_genes(inputs))
    cohort = inputs.cohort("cdseq")
    cohort = np.vstack([evenly(cohort, SAMPLES), inputs.profiles.T])
    topics = factorise.named(sample_topics(inputs.profiles, cohort, problem.seed), inputs.profiles)
    return solver(inputs, partial(fit, topics, inputs.profiles.sum(0)))


METHOD = Method(
    name="cdseq",
    summary="A topic model of the cohort's reads, by Gibbs sampling; the reference names the topics",
    citation="Kang et al. 2019, PLoS Comput Biol 15:e1007510",
    needs=frozenset({"reference", "cohort"}),
    prepare=prepare,
)
