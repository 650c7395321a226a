"""Each gene's level in each type of each sample, given the types' shares of RNA.

A gene's level in a sample is the sum over types of share times level, plus noise. A type's level has a mean and a
variance over the cohort. The reference gives their priors, with heavy tails, so that the cohort can show that one
type departs from it: the gene then rises, or scatters, with that type's share.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

MOST_ROUNDS = 40
SETTLED = 0.03  # a gene is done when a round changes none of its variances by more than this share
REFERENCE_ERROR = 0.3  # how far a type's mean usually is from the reference's, as a share of it
SAMPLE_SPREAD = 0.3  # how far a type's level in one sample usually is from its mean, as a share of it
NOISE = 0.05  # of measurement, besides counting
LEAK = 0.05  # how far a type that lacks a gene may have it after all, as a share of the gene's mean level
MEAN_FREEDOM = 2.0  # of Student's t
SPREAD_FREEDOM = 2.0


@dataclass(frozen=True)
class Levels:
    """Genes by types."""

    means: np.ndarray
    variances: np.ndarray


def _noise(expected: np.ndarray, count: np.ndarray) -> np.ndarray:
    return (NOISE * expected) ** 2 + count * (expected + count)


def learn(observed: np.ndarray, shares: np.ndarray, profiles: np.ndarray, count: np.ndarray) -> Levels:
    """Fit the cohort. `observed` and `count` (one read's worth) are genes by samples, `profiles` genes by types."""
    level = np.maximum(observed.mean(1, keepdims=True), count.mean(1, keepdims=True) / len(shares))
    values, count = observed / level, count / level
    # Scaling the reference to the cohort's level takes out the platform's effect on the gene.
    prior = profiles / (profiles @ shares.mean(0))[:, None]
    pairs = (shares[:, :, None] * shares[:, None, :]).reshape(len(shares), -1)
    state = np.stack([prior, (REFERENCE_ERROR * prior) ** 2 + LEAK**2, (SAMPLE_SPREAD * prior) ** 2 + LEAK**2])
    moving = np.arange(len(prior))
    for _ in range(MOST_ROUNDS):
        before = state[:, moving]
        state[:, moving] = after = _improve(values[moving], count[moving], prior[moving], shares, pairs, before)
        moving = moving[np.abs(after[1:] / before[1:] - 1).max((0, 2)) > SETTLED]
        if not moving.size:
            break
    return Levels(state[0] * level, state[2] * level**2)


def _improve(
    values: np.ndarray, count: np.ndarray, prior: np.ndarray, shares: np.ndarray, pairs: np.ndarray, state: np.ndarray
) -> np.ndarray:
    """One round. `state` is the means, the variances of their priors, and the variances between samples."""
    means, doubts, variances = state
    genes, types = prior.shape
    squares, diagonal = shares**2, np.arange(types)
    weights = 1 / (variances @ squares.T + _noise(means @ shares.T, count))

    # The means are a scale, 1 give or take 1, times the reference, plus each type's own departure.
    pull = prior / doubts
    firmness = (prior * pull).sum(1, keepdims=True) + 1
    precision = (weights @ pairs).reshape(genes, types, types) - pull[:, :, None] * (pull / firmness)[:, None, :]
    precision[:, diagonal, diagonal] += 1 / doubts
    covariance = np.linalg.inv(precision)
    means = np.einsum("gij,gj->gi", covariance, (weights * values) @ shares + pull / firmness)
    scaled = prior * np.maximum(((means * pull).sum(1, keepdims=True) + 1) / firmness, 0.01)
    means = np.maximum(means, 0.05 * scaled)

    departures = (means - scaled) ** 2 + np.minimum(covariance[:, diagonal, diagonal], doubts)
    doubts = (MEAN_FREEDOM * ((REFERENCE_ERROR * scaled) ** 2 + LEAK**2) + departures) / (MEAN_FREEDOM + 1)

    usual = (SAMPLE_SPREAD * means) ** 2 + LEAK**2
    seen = (weights * (values - means @ shares.T)) ** 2 @ squares + SPREAD_FREEDOM * usual / variances**2
    foreseen = weights @ squares + SPREAD_FREEDOM / variances
    return np.stack([means, doubts, variances * seen / foreseen])


def split(observed: np.ndarray, shares: np.ndarray, levels: Levels, count: np.ndarray) -> np.ndarray:
    """Types by genes by samples. Weighted by the shares, the types' levels sum to what was observed."""
    expected = levels.means @ shares.T
    surprise = (observed - expected) / (levels.variances @ (shares**2).T + _noise(expected, count))
    means, variances = levels.means.T[:, :, None], levels.variances.T[:, :, None]
    estimates = variances * shares.T[:, None, :]
    estimates *= surprise
    estimates += means
    np.maximum(estimates, 0.05 * means, out=estimates)
    estimates *= observed / np.einsum("kgs,sk->gs", estimates, shares)
    return estimates
