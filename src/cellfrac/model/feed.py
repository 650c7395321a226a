"""The tf.data pipeline. A step's batch and its noise follow from the seed alone, however many devices share it."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from cellfrac.compute.mixing import records
from cellfrac.compute.mixing.folder import Mixtures
from cellfrac.model.presets import Preset
from cellfrac.model.scaling import Scaling

OPS = SimpleNamespace(
    sum=tf.reduce_sum,
    mean=tf.reduce_mean,
    min=tf.reduce_min,
    max=tf.reduce_max,
    log=tf.math.log,
    log1p=tf.math.log1p,
    sqrt=tf.sqrt,
)
SHUFFLED_BYTES = 64_000_000
OPEN_SHARDS = 8


@dataclass(frozen=True)
class Feed:
    mixtures: Mixtures
    preset: Preset
    scaling: Scaling
    batch: int
    seed: int

    @property
    def steps_an_epoch(self) -> int:
        return self.mixtures.manifest["count"] // self.batch

    def batches(
        self, epochs: int, first_step: int = 0, part: int = 0, parts: int = 1, devices: int = 1
    ) -> tf.data.Dataset:
        """(expression, shares) for each of a worker's `devices` in turn; it decodes only its part of a batch."""
        first_epoch, skipped = divmod(first_step, self.steps_an_epoch)
        share = self.batch // parts
        batches = tf.data.Dataset.range(first_epoch, epochs).flat_map(self._epoch).skip(skipped)
        decoded = batches.map(lambda batch: self._decode(batch[part * share : (part + 1) * share]))
        return (decoded.rebatch(share // devices, drop_remainder=True) if devices > 1 else decoded).prefetch(
            2 * devices
        )

    def _epoch(self, epoch: tf.Tensor) -> tf.data.Dataset:
        files = tf.constant([self.mixtures.place.url(file) for file in self.mixtures.manifest["shards"]])
        order = tf.argsort(tf.random.stateless_uniform(tf.shape(files), seed=[self.seed, epoch]))
        shards = tf.data.Dataset.from_tensor_slices(tf.gather(files, order))
        stream = shards.interleave(lambda file: tf.data.TFRecordDataset(file, buffer_size=1 << 20), OPEN_SHARDS, 8)
        held = SHUFFLED_BYTES // records.record_size(*self.mixtures.shape)
        stream = stream.shuffle(held, seed=self.seed * 1000 + epoch + 1, reshuffle_each_iteration=False)
        return stream.batch(self.batch, drop_remainder=True)

    def _decode(self, batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        text = tf.io.FixedLenFeature([], tf.string)
        found = tf.io.parse_example(batch, {records.EXPRESSION: text, records.SHARES: text})
        genes, labels = self.mixtures.shape
        expression = tf.io.decode_raw(found[records.EXPRESSION], tf.float16)
        shares = tf.io.decode_raw(found[records.SHARES], tf.float32)
        return tf.ensure_shape(expression, [batch.shape[0], genes]), tf.ensure_shape(shares, [batch.shape[0], labels])

    def inputs(self, expression: tf.Tensor) -> tf.Tensor:
        values = tf.cast(expression, tf.float32)
        missing = tf.math.is_nan(values)
        return self.scaling(tf.where(missing, 0.0, values), 1 - tf.cast(missing, tf.float32), OPS)

    def corrupt(self, inputs: tf.Tensor, step: tf.Tensor, replica: tf.Tensor) -> tf.Tensor:
        """The paper's noise and dropout. Each device takes its rows of the whole batch's draw."""
        rows, genes = tf.shape(inputs)[0], inputs.shape[1]
        shape, start = [self.batch, genes], [tf.cast(replica, tf.int32) * rows, 0]
        if self.preset.noise:
            noise = tf.random.stateless_normal(shape, seed=[2 * self.seed, step], stddev=self.preset.noise)
            inputs += tf.slice(noise, start, [rows, genes])
        if self.preset.dropout:
            luck = tf.slice(tf.random.stateless_uniform(shape, seed=[2 * self.seed + 1, step]), start, [rows, genes])
            inputs *= tf.cast(luck >= self.preset.dropout, tf.float32) / np.float32(1 - self.preset.dropout)
        return inputs
