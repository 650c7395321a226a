"""One training loop for one device, a machine's GPUs, or several machines."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from dataclasses import asdict
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from cellfrac.compute.mixing import hierarchy
from cellfrac.errors import CellfracError, InputError
from cellfrac.model import devices, schedule
from cellfrac.model.feed import Feed
from cellfrac.model.network import build_network, losses
from cellfrac.model.trained import Layers
from cellfrac.progress import track
from cellfrac.storage.arrays import read_arrays, write_arrays
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.store import Store

log = logging.getLogger(__name__)

KIND, FORMAT_VERSION = "checkpoint", 1


class Trainer:
    """Every worker must see `store`: the chief writes checkpoints there, and all read them to resume."""

    def __init__(self, feed: Feed, strategy: tf.distribute.Strategy, precision: str, store: Store, name: str) -> None:
        self.feed, self.strategy, self.store, self.preset = feed, strategy, store, feed.preset
        mixtures = feed.mixtures
        run = json.dumps([mixtures.manifest["digest"], asdict(feed.preset), feed.batch, feed.seed])
        self.run = f"training/{name}/{hashlib.sha256(run.encode()).hexdigest()[:12]}"
        self.checkpoint = f"{self.run}/checkpoint.npz"
        self.targets = tf.constant(hierarchy.targets(mixtures.manifest["labels"], mixtures.terms), tf.float32)
        self.progress = schedule.Progress()
        with strategy.scope():
            widths = [*feed.preset.layers, len(mixtures.terms)]
            self.network = build_network(mixtures.shape[0], widths, precision=precision, seed=feed.seed)
            self.optimiser = keras.optimizers.Adam(
                feed.preset.learning_rate, weight_decay=feed.preset.weight_decay or None
            )
            self.optimiser.build(self.network.trainable_variables)
        self._variables = [*self.network.variables, *self.optimiser.variables]

    def fit(self, logs: Path, checkpoint_seconds: float) -> Layers:
        """Train to the end, from the last checkpoint of the same run if there is one."""
        self._restore()
        progress, steps = self.progress, self.feed.steps_an_epoch
        chief = devices.is_chief(self.strategy)
        writer = tf.summary.create_file_writer(str(logs)) if chief else tf.summary.create_noop_writer()
        batches = self.batches()
        saved = time.monotonic()
        while not schedule.finished(self.preset, progress):
            epoch = len(progress.history) + 1
            for _ in track(range(progress.step, epoch * steps), f"Epoch {epoch} of {self.preset.epochs}"):
                rate = schedule.learning_rate(self.preset, progress, steps * self.preset.epochs)
                progress.loss_sum += self.step(batches, rate)
                if progress.step == epoch * steps:
                    self._end_epoch(rate, writer)
                if chief and time.monotonic() - saved >= checkpoint_seconds:
                    self._save()
                    saved = time.monotonic()
        writer.close()
        weights = self.network.get_weights()
        return list(zip(weights[::2], weights[1::2], strict=True))

    def batches(self) -> tf.distribute.DistributedIterator:
        def own_part(context: tf.distribute.InputContext) -> tf.data.Dataset:
            part, parts = context.input_pipeline_id, context.num_input_pipelines
            local = context.num_replicas_in_sync // parts
            return self.feed.batches(self.preset.epochs, self.progress.step, part, parts, local)

        return iter(self.strategy.distribute_datasets_from_function(own_part))

    def step(self, batches: tf.distribute.DistributedIterator, rate: float) -> float:
        try:
            loss = float(self._step(batches, tf.constant(self.progress.step, tf.int64), tf.constant(rate, tf.float32)))
        except tf.errors.DataLossError as error:
            raise InputError(
                f"A shard in {self.feed.mixtures.place.root} is damaged. Delete its shards and mix again."
            ) from error
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise CellfracError("Another worker was lost. Start all workers again to resume.") from error
        if not np.isfinite(loss):
            raise CellfracError(f"Training diverged at step {self.progress.step}. Try a smaller preset, or float32.")
        self.progress.step += 1
        return loss

    @tf.function(autograph=False)
    def _step(self, batches: tf.distribute.DistributedIterator, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        def on_replica(expression: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            inputs = self.feed.corrupt(self.feed.inputs(expression), step, replica)
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(losses(self.preset.loss, self.network(inputs), shares, self.targets))
                loss /= self.feed.batch
            variables = self.network.trainable_variables
            self.optimiser.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            return loss

        self.optimiser.learning_rate = rate
        return self.strategy.reduce("SUM", self.strategy.run(on_replica, args=next(batches)), axis=None)

    def _end_epoch(self, rate: float, writer: tf.summary.SummaryWriter) -> None:
        progress = self.progress
        figures = {
            "loss": progress.loss_sum / self.feed.steps_an_epoch,
            "val_loss": self._validate(),
            "learning_rate": rate,
        }
        progress.history.append({"epoch": len(progress.history) + 1} | figures)
        progress.loss_sum = 0.0
        with writer.as_default(step=len(progress.history)):
            for name, value in figures.items():
                tf.summary.scalar(name, value)
        writer.flush()
        log.info(f"Epoch {len(progress.history)}: loss {figures['loss']:.4f}, validation {figures['val_loss']:.4f}")

    def _validate(self) -> float:
        """Each worker scores all the test shards, which are small, so that all take the same decisions."""
        mixtures, found = self.feed.mixtures, []
        for test in mixtures.manifest["tests"]:
            expression, shares = mixtures.read(test["file"])
            logits = self.network(self.feed.inputs(expression))
            found.append(np.mean(losses(self.preset.loss, logits, tf.constant(shares), self.targets)))
        return float(np.mean(found))

    def _save(self) -> None:
        facts = json.dumps(stamp(KIND, FORMAT_VERSION) | {"progress": asdict(self.progress)})
        arrays = {f"variable_{number}": variable.numpy() for number, variable in enumerate(self._variables)}
        write_arrays(self.store, self.checkpoint, arrays | {"facts": np.array(facts)})

    def _restore(self) -> None:
        if not self.store.exists(self.checkpoint):
            return
        arrays = read_arrays(self.store, self.checkpoint)
        facts = json.loads(arrays["facts"].item())
        check_stamp(facts, KIND, FORMAT_VERSION, self.store.url(self.checkpoint))
        for number, variable in enumerate(self._variables):
            variable.assign(arrays[f"variable_{number}"])
        self.progress = schedule.Progress(**facts["progress"])
        log.info(f"Resuming from the checkpoint at step {self.progress.step}.")
