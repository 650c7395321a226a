"""The network and its losses, in Keras."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf


def build_network(
    genes: int, widths: Sequence[int], *, softmax: bool = False, precision: str = "float32", seed: int = 0
) -> keras.Model:
    """`widths` ends with the number of types. The last layer is always float32."""
    layers = [keras.Input((genes,))]
    for number, width in enumerate(widths):
        last = number == len(widths) - 1
        layers.append(
            keras.layers.Dense(
                width,
                activation=("softmax" if softmax else None) if last else "elu",
                kernel_initializer=keras.initializers.GlorotUniform(seed=(seed * 100 + number) % 2**31),
                dtype="float32" if last else precision,
            )
        )
    return keras.Sequential(layers)


def resolve_labels(shares: tf.Tensor, predicted: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Shares by label as shares by type. A broad label's share goes to the types below it that are still unexplained.

    `targets` is labels by types: what each label may be.
    """
    exact = tf.cast(tf.reduce_sum(targets, axis=1) == 1, shares.dtype)
    known = (shares * exact) @ targets
    surplus = tf.stop_gradient(tf.maximum(predicted - known, 0) + 1e-3 * predicted + 1e-12)
    room = tf.matmul(surplus, targets, transpose_b=True)
    return known + surplus * (tf.math.divide_no_nan(shares * (1 - exact), room) @ targets)


def losses(kind: str, logits: tf.Tensor, shares: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """One loss a mixture. Cross-entropy is given as the divergence, which is 0 for a perfect answer."""
    predicted = tf.nn.softmax(logits)
    truth = resolve_labels(shares, predicted, targets)
    if kind == "cross_entropy":
        return tf.reduce_sum(tf.math.xlogy(truth, truth) - truth * tf.nn.log_softmax(logits), axis=1)
    present = tf.cast(truth > 0, truth.dtype)
    return tf.math.divide_no_nan(
        tf.reduce_sum(present * (predicted - truth) ** 2, axis=1), tf.reduce_sum(present, axis=1)
    )
