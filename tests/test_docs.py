"""The guides' commands run as written, and every other command in the docs is one that exists."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer

import cellfrac
from cellfrac.cli.main import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILES = {
    "islets.tsv.gz": "cohorts/fadista2014/expression.tsv.gz",
    "donors.tsv": "cohorts/fadista2014/phenotype.tsv",
    "baron.h5ad": "cells/pancreas_baron2016.h5ad",
    "spots.h5ad": "spatial/pdac_moncada2020/spots.h5ad",
    "tumour_cells.h5ad": "spatial/pdac_moncada2020/reference.h5ad",
    "pbmc.h5ad": "cells/pbmc_10x3k2016.h5ad",
    "pbmc2.h5ad": "cells/pbmc_10x4k2017.h5ad",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cellfrac ")]


@pytest.fixture
def follow(shared, command, tmp_path, monkeypatch):
    """Run a page's `sh` blocks in a folder that has the files which it names."""
    for name, source in FILES.items():
        (tmp_path / name).symlink_to(shared / "data" / source)
    monkeypatch.chdir(tmp_path)
    return lambda page: [command(*words) for words in commands("".join(blocks(ROOT / page, "sh")))]


def test_the_guide_for_analysts(follow):
    follow("docs/guide-analyst.md")
    beta = pd.read_csv("changes.tsv", sep="\t", index_col="cell_type").loc["beta"]
    assert beta["rho"] < 0
    assert beta["q_value"] < 0.05
    cancer = cellfrac.read_result("slide.h5ad").fractions.filter(like="Cancer").sum(axis=1)
    names = {}
    exec(*blocks(ROOT / "docs/guide-analyst.md", "python"), names)
    assert cancer.groupby(names["spots"].obs["region"], observed=True).mean().idxmax() == "Cancer"
    assert all(Path(page).stat().st_size for page in ("changes.html", "slide.html", "regions.html", "labels.html"))


def test_the_guide_for_platform_engineers(follow):
    assert "pbmc2" in follow("docs/guide-platform.md")[-1].stdout


def test_the_guide_for_facilities(follow):
    follow("docs/guide-facility.md")
    direct = cellfrac.deconvolve("islets.tsv.gz", reference="pancreas").fractions
    pd.testing.assert_frame_equal(cellfrac.read_result("cohort.tsv").fractions, direct, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_options_and_links_exist(page):
    for words in commands("".join(blocks(page, r"\w*"))):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known | {"--help"}
    for name in re.findall(r"(?<![\w/.-])cellfrac\.(\w+)\(", page.read_text()):
        assert name in cellfrac.__all__
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_the_reference_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/write_reference.py"
