import pytest

from cellfrac.api import models
from cellfrac.api.corpus import add_studies
from cellfrac.api.mix import mix
from cellfrac.api.retrain import retrain
from cellfrac.errors import InputError, NotFoundError
from cellfrac.model.registry import load_model
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.store import open_store
from tests import synthetic, trained

TRUTH = synthetic.profiles(genes=400)


@pytest.fixture
def store(tmp_path):
    add_studies([synthetic.study(TRUTH, f"s{n}", cells=40 + 5 * n, seed=n) for n in range(3)], store=tmp_path / "store")
    return tmp_path / "store"


def test_versions_count_up_and_never_change(tmp_path):
    first, second = trained.register(TRUTH, tmp_path), trained.register(TRUTH, tmp_path, blur=0.5)
    assert (first.id, second.id, load_model("m", tmp_path).id) == ("m:1", "m:2", "m:2")
    assert (load_model("m:1", tmp_path).layers[0][0] == first.layers[0][0]).all()
    assert load_model(tmp_path / "models/m/1").id == "m:1"
    assert models.list_models(store=tmp_path)["default"].to_dict() == {"starter:1": True, "m:1": False, "m:2": False}
    for name, message in {"n": "Choose from: starter, m", "m:3": "it has 1, 2", "./nowhere": "card.json"}.items():
        with pytest.raises(NotFoundError, match=message):
            load_model(name, tmp_path)


def test_a_half_written_version_is_not_a_model_and_a_damaged_one_is_named(tmp_path):
    trained.register(TRUTH, tmp_path)
    open_store(tmp_path).write_bytes("models/m/2/claimed", b"")
    assert load_model("m", tmp_path).version == 1
    assert trained.register(TRUTH, tmp_path).version == 3
    (tmp_path / "models/m/3/weights.npz").write_bytes(b"PK\x03\x04cut")
    with pytest.raises(InputError, match="damaged"):
        load_model("m", tmp_path)


def test_only_a_better_model_is_promoted_and_promotions_are_undone_in_turn(store):
    for name, blur in {"middling": 0.5, "poor": 0.9, "good": 0}.items():
        trained.register(TRUTH, store, name, blur=blur)
    assert "untested" in models.promote_model("middling", store=store).reason
    models.freeze_test_set(["s0"], store=store)
    assert not models.promote_model("poor", store=store).promoted
    assert load_model(None, store).name == "middling"
    assert models.promote_model("good", store=store).promoted
    assert models.promote_model("poor", force=True, store=store).promoted
    assert [models.undo_promotion(store=store) for _ in range(3)] == ["good:1", "middling:1", "starter:1"]
    with pytest.raises(InputError, match="no promotion"):
        models.undo_promotion(store=store)


def test_a_study_that_a_model_trained_on_does_not_judge_it(store):
    trained.register(TRUTH, store, "old", blur=0.5)
    trained.register(TRUTH, store, "new", studies=["s0"])
    models.promote_model("old", store=store)
    models.freeze_test_set(["s0"], store=store)
    assert "trained on each" in models.promote_model("new", store=store).reason
    models.freeze_test_set(["s0", "s1"], store=store)
    assert set(models.compare_models("new", store=store).scores["study"]) == {"s1"}


def test_frozen_studies_stay_out_of_mixtures_and_keep_their_authors_labels(store, tmp_path):
    trained.register(TRUTH, store)
    models.freeze_test_set(["s0"], store=store)
    assert list(mix(10, output=tmp_path / "m", store=store).manifest["studies"]) == ["s1", "s2"]
    before, corpus = models.compare_models("m", against="m", store=store), Corpus(open_store(store))
    corpus.set_labels("s0", corpus.study("s0").obs.assign(label="type0"), source="curator")
    assert models.compare_models("m", against="m", store=store).scores.equals(before.scores)
    assert not before.better
    with pytest.raises(InputError, match="labelled by its authors"):
        models.freeze_test_set(["s0"], store=store)


def test_retraining_freezes_a_test_set_and_promotes_only_a_gain(store):
    first = retrain(name="m", count=1500, epochs=6, store=store)
    assert (first.promoted, first.current, load_model(None, store).id) == (True, "starter:1", "m:1")
    card = models.show_model(store=store)
    assert list(card["studies"]) == ["s1", "s2"]
    assert "model m:1" in Corpus(open_store(store)).catalog.latest().snapshots[card["snapshot"]]["pins"]
    assert not retrain(name="m", count=20, epochs=1, store=store).promoted
    assert load_model(None, store).id == "m:1"
    assert not (store / "training/m/mixtures").exists()


def test_the_bundled_name_is_reserved(tmp_path):
    with pytest.raises(InputError, match="bundled"):
        trained.register(TRUTH, tmp_path, "Starter")
