import json

from typer.testing import CliRunner

from cellfrac.api.corpus import add_studies
from cellfrac.cli.main import app
from tests import synthetic

TRUTH = synthetic.profiles(genes=400)


def run(*words, code=0):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


def test_from_a_corpus_to_a_promoted_model_and_back(tmp_path):
    add_studies([synthetic.study(TRUTH, f"s{number}", cells=40, seed=number) for number in range(3)])
    made = run("mix", "-n", 600, "--study", "s1", "--study", "s2", "--hold-out", "none", "-o", tmp_path / "mixtures")
    assert "600 mixtures of 4 types" in made
    assert "from 2 studies" in made
    assert "Stored mine:1" in run("train", "--mixtures", tmp_path / "mixtures", "--name", "mine", "--epochs", 10)
    assert "mine:1" in run("models", "promote", "mine")
    assert "Has merely seen: tissue of s1" in run("models", "show")
    assert list(json.loads(run("models", "show", "mine", "--json"))["studies"]) == ["s1", "s2"]

    assert "s0" in run("models", "freeze", "s0")
    assert "Stored mine:2" in run("train", "--name", "mine", "-n", 20, "--epochs", 1, "--preset", "unicell-small")
    run("models", "promote", "mine", code=1)
    assert "starter:1 again" in run("models", "undo")
    assert [line.split()[0] for line in run("models", "list").splitlines()] == [
        "model",
        "starter:1",
        "mine:1",
        "mine:2",
    ]
