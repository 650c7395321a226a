import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from cellfrac.api.mix import mix
from cellfrac.api.train import train
from cellfrac.model import schedule
from cellfrac.model.presets import PRESETS
from cellfrac.model.registry import load_model
from cellfrac.model.scaling import Scaling
from tests import synthetic

TRUTH = synthetic.profiles(genes=200)
PRESET = replace(PRESETS["tiny"], noise=0.05)
SCRIPT = """
import sys
from dataclasses import replace
import tensorflow as tf
mixtures, store, devices, seconds = sys.argv[1:]
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * int(devices))
from cellfrac.api.train import train
from cellfrac.model.presets import PRESETS
preset = replace(PRESETS["tiny"], noise=0.05)
options = dict(preset=preset, epochs=8, device="cpu", checkpoint_seconds=float(seconds))
train(name="m", mixtures=mixtures, store=store, **options)
"""


@pytest.fixture(scope="module")
def mixtures(tmp_path_factory):
    studies = [synthetic.study(TRUTH, f"s{number}", cells=40, seed=number) for number in range(3)]
    return mix(1300, output=tmp_path_factory.mktemp("mixtures"), studies=studies)


@pytest.fixture(scope="module")
def alone(mixtures, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return train(name="m", mixtures=mixtures, store=store, preset=PRESET, epochs=8, device="cpu"), store


def start(mixtures, store, devices=1, seconds=60, **env):
    words = [sys.executable, "-c", SCRIPT, mixtures.place.root, str(store), str(devices), str(seconds)]
    return subprocess.Popen(words, env=os.environ | env, stderr=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


def assert_same(one, other):
    for ours, theirs in zip(one.layers, other.layers, strict=True):
        np.testing.assert_allclose(ours[0], theirs[0], atol=2e-4)
    for ours, theirs in zip(one.card["history"], other.card["history"], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)


def test_training_learns_and_logs(alone):
    import tensorflow as tf

    model, store = alone
    assert model.card["scores"][0]["held_out"]
    assert model.card["scores"][0]["type_ccc"] > 0.7
    (events,) = store.glob("training/m/*/logs/events*")
    logged = [value for event in tf.compat.v1.train.summary_iterator(str(events)) for value in event.summary.value]
    losses = [float(tf.make_ndarray(value.tensor)) for value in logged if value.tag == "loss"]
    assert losses == pytest.approx([epoch["loss"] for epoch in model.card["history"]])
    assert not list(store.glob("training/m/*/checkpoint.npz"))


def test_two_logical_devices_give_the_result_of_one(mixtures, alone, tmp_path):
    finish(start(mixtures, tmp_path, devices=2))
    assert load_model("m", tmp_path).card["training"]["devices"] == 2
    assert_same(load_model("m", tmp_path), alone[0])


def test_two_worker_processes_give_the_result_of_one(mixtures, alone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    finish(*(start(mixtures, tmp_path, TF_CONFIG=config) for config in configs))
    model = load_model("m", tmp_path)
    assert (model.version, model.card["training"]["devices"]) == (1, 2)
    assert_same(model, alone[0])


def test_a_killed_run_resumes_to_the_same_result(mixtures, alone, tmp_path, caplog):
    with start(mixtures, tmp_path, seconds=0) as process:
        while process.poll() is None and not list(tmp_path.glob("training/m/*/checkpoint.npz")):
            time.sleep(0.05)
        time.sleep(0.1)
        process.kill()
    assert not (tmp_path / "models").exists()
    with caplog.at_level("INFO", "cellfrac"):
        resumed = train(name="m", mixtures=mixtures, store=tmp_path, preset=PRESET, epochs=8, device="cpu")
    assert "Resuming from the checkpoint" in caplog.text
    assert_same(resumed, alone[0])


def test_the_unicell_preset_has_the_papers_size_and_takes_steps(mixtures, tmp_path):
    import keras

    from cellfrac.model import devices
    from cellfrac.model.feed import Feed
    from cellfrac.model.network import build_network
    from cellfrac.model.training import Trainer
    from cellfrac.storage.store import open_store

    preset = PRESETS["unicell"]
    with keras.StatelessScope(initialize_variables=False):
        assert build_network(28_867, [*preset.layers, 840]).count_params() == pytest.approx(281_397_066, rel=1e-5)
    feed = Feed(mixtures, preset, Scaling("unicell", np.ones(1), np.ones(1)), 16, 0)
    trainer = Trainer(feed, devices.choose_strategy("cpu"), "float32", open_store(tmp_path), "m")
    before, batches = trainer.network.get_weights()[-2], trainer.batches()
    assert all(0 < trainer.step(batches, preset.learning_rate) < 1 for _ in range(2))
    assert np.abs(trainer.network.get_weights()[-2] - before).max() == pytest.approx(2e-4, rel=0.3)


def test_mixed_precision_learns_the_same(mixtures, alone, s3_url):
    model = train(name="m", mixtures=mixtures, store=s3_url, preset=PRESET, epochs=8, precision="mixed_bfloat16")
    assert model.layers[0][0].dtype == np.float32
    assert 0 < abs(model.card["history"][-1]["loss"] / alone[0].card["history"][-1]["loss"] - 1) < 0.05


def test_tensorflow_reads_the_records_and_agrees_with_numpy(mixtures, alone):
    import tensorflow as tf

    from cellfrac.model.feed import Feed

    model, file = alone[0], "train-00000.tfrecord"
    expression, shares = mixtures.read(file, 20)
    for row, record in enumerate(tf.data.TFRecordDataset(mixtures.place.url(file)).take(20)):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        np.testing.assert_array_equal(np.frombuffer(features["expression"].bytes_list.value[0], "<f2"), expression[row])
        np.testing.assert_array_equal(np.frombuffer(features["shares"].bytes_list.value[0], "<f4"), shares[row])
    inputs = model.scaling(np.nan_to_num(expression), 1 - np.isnan(expression).astype(np.float32))
    np.testing.assert_allclose(Feed(mixtures, PRESET, model.scaling, 8, 0).inputs(expression), inputs, atol=1e-4)
    np.testing.assert_allclose(model.network()(inputs), model.predict(inputs), atol=1e-5)


def test_the_papers_scaling_step_by_step():
    from scipy.stats import zscore
    from sklearn.preprocessing import minmax_scale

    counts = np.random.default_rng(0).poisson(5, (6, 50)).astype(np.float32) + np.arange(6)[:, None]
    expected = minmax_scale(zscore(np.log2(1 + 1e4 * counts / counts.sum(1, keepdims=True)), axis=1), axis=1)
    np.testing.assert_allclose(Scaling("unicell", np.ones(1), np.ones(1))(counts, None), expected, atol=1e-5)


def test_losses_by_hand():
    import tensorflow as tf

    from cellfrac.model.network import losses

    targets = tf.constant([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]], tf.float32)
    logits = tf.math.log([[0.5, 0.3, 0.2]] * 2)
    # The second mixture's broad label covers the first two types, so the prediction is right.
    shares = tf.constant([[0.6, 0.4, 0, 0], [0.4, 0, 0.2, 0.4]])
    divergence = 0.6 * np.log(0.6 / 0.5) + 0.4 * np.log(0.4 / 0.3)
    np.testing.assert_allclose(losses("sparse_mse", logits, shares, targets), [0.01, 0], atol=1e-5)
    np.testing.assert_allclose(losses("cross_entropy", logits, shares, targets), [divergence, 0], atol=1e-5)


def test_the_papers_schedule_halves_and_stops():
    def after(epochs):
        return schedule.Progress(history=[{"loss": 1 - 1e-5 * n, "val_loss": 1 - 1e-6 * n} for n in range(epochs)])

    preset = PRESETS["unicell"]
    assert [schedule.learning_rate(preset, after(n), 1) for n in (5, 6, 10)] == [1e-4, 5e-5, 5e-5]
    assert [schedule.finished(preset, after(n)) for n in (4, 5)] == [False, True]
