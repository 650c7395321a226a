"""UniCell's spherical variational autoencoder. Importing this module loads TensorFlow."""

from __future__ import annotations

import math

import keras
import numpy as np
import tensorflow as tf
from scipy.sparse import csr_matrix

from cellfrac.compute.toolkit import Toolkit
from cellfrac.progress import track

DIMENSIONS = 30
COMPONENTS = 64
CELLS_FOR_AXES = 8000
HIDDEN_UNITS = 128
DECODER_GAIN = math.sqrt(DIMENSIONS)  # a unit vector's entries are small, and Adam's steps are not scaled to them
BATCH_CELLS = 128
EPOCHS = 4
FEWEST_STEPS, MOST_STEPS = 100, 1000
LEARNING_RATE = 3e-3
INPUT_DROPOUT = 0.2


def draw_power_spherical(direction: tf.Tensor, concentration: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """One point a row, of density proportional to (1 + direction . x) ^ concentration (De Cao and Aziz 2020)."""
    rows, dimensions = tf.shape(direction)[0], direction.shape[1]
    seeds = tf.random.split(seed, 3)
    half = (dimensions - 1) / 2
    towards = tf.random.stateless_gamma([rows], seeds[0], half + concentration)
    away = tf.random.stateless_gamma([rows], seeds[1], half)
    cosine = (towards - away) / (towards + away)
    sine = 2 * tf.sqrt(towards * away) / (towards + away)
    noise = tf.random.stateless_normal([rows, dimensions], seeds[2])
    tangent = tf.math.l2_normalize(noise - tf.reduce_sum(noise * direction, 1, keepdims=True) * direction, 1)
    return cosine[:, None] * direction + sine[:, None] * tangent


def divergence_from_uniform(concentration: tf.Tensor, dimensions: int) -> tf.Tensor:
    """The Kullback-Leibler divergence of a power spherical distribution from the uniform one."""
    half = (dimensions - 1) / 2
    alpha = half + concentration
    return (
        concentration * (tf.math.digamma(alpha) - tf.math.digamma(alpha + half))
        + tf.math.lgamma(alpha + half)
        - tf.math.lgamma(alpha)
        + (math.lgamma(half) - math.lgamma(2 * half))
    )


class SphericalAutoencoder:
    """Places cells on a sphere, from which their expression can be drawn again.

    `logged` is cells by genes, log-normalised; `studies` gives each cell's row in `measured`, which marks the genes
    of each study. The encoder reads principal components and starts as the first 30 of them, so that it learns in a
    few hundred steps. The decoder has a level for each study and gene, so the sphere need not hold what sets studies
    apart.
    """

    def __init__(self, logged: csr_matrix, studies: np.ndarray, measured: np.ndarray, toolkit: Toolkit) -> None:
        self.logged, self.studies, self.measured = logged, studies, measured.astype(np.float32)
        self.rng = np.random.default_rng(toolkit.seed)
        counted = np.maximum(np.bincount(studies, minlength=len(measured)) @ measured, 1)
        self.centre = (np.asarray(logged.sum(0)).ravel() / counted).astype(np.float32)
        self.axes = self._principal_axes(toolkit)

        starts = {
            "shortcut": np.eye(COMPONENTS, DIMENSIONS + 1),
            "hidden": self.rng.normal(0, COMPONENTS**-0.5, (COMPONENTS, HIDDEN_UNITS)),
            "hidden_bias": np.zeros(HIDDEN_UNITS),
            "output": np.zeros((HIDDEN_UNITS, DIMENSIONS + 1)),
            "output_bias": np.zeros(DIMENSIONS + 1),
            "decoder": 2 * self.axes[:, :DIMENSIONS].T,
            "study_levels": np.tile(np.log(self.centre + 1e-3), (len(measured), 1)),
        }
        self.device = f"/{toolkit.device.upper()}:0"
        with tf.device(self.device):
            self.weights = {name: keras.Variable(start, dtype="float32", name=name) for name, start in starts.items()}

    def _principal_axes(self, toolkit: Toolkit) -> np.ndarray:
        rows = self.rng.permutation(len(self.studies))[:CELLS_FOR_AXES]
        centred = (self.logged[rows].toarray() - self.centre) * self.measured[self.studies[rows]]
        axes = toolkit.principal_axes(toolkit.arrays.asarray(centred), min(COMPONENTS, min(centred.shape) - 1))
        return np.pad(axes, [(0, 0), (0, COMPONENTS - axes.shape[1])])

    def _encode(self, logged: tf.Tensor, seen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Directions and concentrations. A gene that is not seen stands at its mean."""
        weights = self.weights
        components = 4 * tf.math.l2_normalize(tf.matmul((logged - self.centre) * seen, self.axes), 1)
        hidden = tf.nn.relu(components @ weights["hidden"] + weights["hidden_bias"])
        output = components @ weights["shortcut"] + hidden @ weights["output"] + weights["output_bias"]
        return tf.math.l2_normalize(output[:, :-1], 1), 300 * tf.nn.softplus(output[:, -1]) + 1

    def loss(self, logged: tf.Tensor, studies: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The negative evidence lower bound, with a multinomial likelihood over the genes that were measured."""
        seeds = tf.random.split(seed, 2)
        membership = tf.one_hot(studies, len(self.measured))
        measured = membership @ self.measured
        kept = tf.cast(tf.random.stateless_uniform(tf.shape(logged), seeds[0]) > INPUT_DROPOUT, tf.float32)
        direction, concentration = self._encode(logged, measured * kept)
        point = draw_power_spherical(direction, concentration, seeds[1])
        levels = point @ (self.weights["decoder"] * DECODER_GAIN) + membership @ self.weights["study_levels"]
        misfit = -tf.reduce_sum(logged * tf.nn.log_softmax(levels - 30 * (1 - measured)), 1)
        return tf.reduce_mean(misfit + divergence_from_uniform(concentration, DIMENSIONS))

    def train(self) -> SphericalAutoencoder:
        with tf.device(self.device):
            self._descend()
        return self

    def _descend(self) -> None:
        steps = int(np.clip(EPOCHS * len(self.studies) / BATCH_CELLS, FEWEST_STEPS, MOST_STEPS))
        weights = list(self.weights.values())
        optimiser = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(LEARNING_RATE, steps))
        optimiser.build(weights)

        def descend(logged: tf.Tensor, studies: tf.Tensor, seed: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                loss = self.loss(logged, studies, seed)
            optimiser.apply(tape.gradient(loss, weights), weights)

        def batch() -> list[tf.Tensor]:
            rows = self.rng.integers(len(self.studies), size=BATCH_CELLS)
            parts = (self.logged[rows].toarray(), self.studies[rows], self.rng.integers(2**31, size=2))
            return [tf.constant(part) for part in parts]

        step = tf.function(descend, autograph=False).get_concrete_function(*batch())
        for _ in track(range(steps), "Training the autoencoder"):
            step(*batch())

    def embed(self, logged: csr_matrix, studies: np.ndarray) -> np.ndarray:
        """Each cell's mean direction: a unit vector."""
        parts = [slice(start, start + 2048) for start in range(0, len(studies), 2048)]
        with tf.device(self.device):
            return np.concatenate(
                [self._encode(logged[part].toarray(), self.measured[studies[part]])[0] for part in parts]
            )
