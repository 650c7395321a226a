import base64
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from cellfrac.api.compare import compare
from cellfrac.api.report import write_report
from cellfrac.deconv.result_files import read_result
from cellfrac.errors import InputError
from tests.report import examples


class Page(HTMLParser):
    """A report as a browser parses it. It must run nothing and fetch nothing."""

    def __init__(self, path):
        super().__init__()
        self.text, self.pictures = "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attrs):
        assert tag != "script"
        for name, value in attrs:
            assert not name.startswith("on")
            assert name not in ("src", "href") or value.startswith(("data:", "#"))
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(dict(attrs)["src"].partition(",")[2]))
            self.pictures.append([part.text for part in svg.iterfind(".//{*}text")])


def test_a_report_says_what_was_read_found_and_doubted(tmp_path):
    result = examples.result(5, examples.BLOOD[:3], inseparable=[["CD4 T", "CD8 T"]])
    page = Page(write_report(result, tmp_path / "r.html"))
    for words in (
        f"CD4 T ({result.fractions['CD4 T'].mean():.1%})",
        "cannot tell CD4 T and CD8 T apart",
        "s0poor fit41% is unexplained",
        "s1failedno counts",
        "Read as counts.",
    ):
        assert words in page.text
    methods = page.text.rpartition("Methods")[2]
    assert all(words in methods for words in ("dwls (Tsoucas et al. 2019)", "5,678 cells of 3 types from atlas"))
    assert {"s4", "CD8 T"} <= set(page.pictures[0])


def test_hostile_names_stay_text(tmp_path):
    names = [*examples.HOSTILE, "样本"]
    result = examples.result(8, names[:2], names)
    page = Page(write_report(replace(result, notes=(names[-2],)), tmp_path / "r.html"))
    assert all(name in page.text for name in names)
    assert {*names[:4], "样本"} <= set(page.pictures[0])
    phenotype = pd.DataFrame({names[0]: names[1:3] * 4}, names)
    page = Page(write_report(compare(result, phenotype, by=names[0]), tmp_path / "c.html"))
    assert f"Cell-type fractions by {names[0]}" in page.text
    assert "two-sided Wilcoxon rank-sum tests" in page.text


def test_a_report_of_twenty_thousand_samples_stays_small(tmp_path):
    result = examples.result(20_000, [f"type {number}" for number in range(60)])
    result.samples.iloc[5:3005, :2] = [["poor_fit", f"{row % 50 + 40}% is unexplained"] for row in range(3000)]
    path = write_report(result, tmp_path / "r.html")
    assert path.stat().st_size < 500_000
    assert "poor fit3,00141% is unexplained" in Page(path).text


def test_a_slide_gets_maps_even_if_its_image_has_gone(tmp_path):
    places = np.indices((4, 4)).reshape(2, -1).T
    result = examples.result(16, examples.BLOOD[:2], coordinates=places, image=str(tmp_path / "gone.png"))
    largest, panels = Page(write_report(result, tmp_path / "r.html")).pictures
    assert {"CD4 T", "CD8 T"} <= set(panels)
    assert any(text.startswith("CD4 T") for text in largest)


def test_a_report_does_not_vouch_for_what_it_does_not_know(tmp_path):
    table = examples.result(4).fractions
    assert "no figures of fit" in Page(write_report(table.dropna(), tmp_path / "r.html")).text
    assert "No sample could be solved" in Page(write_report(read_result(table * np.nan), tmp_path / "r.html")).text


def test_another_tools_percentages_are_reported_as_shares(tmp_path):
    table = pd.DataFrame({"B": [20, 40], "NK": [80, 60], "P-value": 0.5}, ["u", "v"])
    assert "are NK (70.0%) and B (30.0%)." in Page(write_report(table, tmp_path / "r.html")).text


def test_annotations_and_explanations_have_reports(tmp_path):
    page = Page(write_report(examples.annotation(), tmp_path / "a.html"))
    assert "B3033.3%0.90" in page.text
    assert "too few genes1" in page.text
    assert "CD8 Tallmarks CD8 T" in Page(write_report(examples.explanation(), tmp_path / "e.html")).text


def test_a_report_replaces_only_a_page(tmp_path):
    (data := tmp_path / "data.tsv").write_text("precious")
    with pytest.raises(InputError, match=r"\.html"):
        write_report(examples.result(), data)
    assert data.read_text() == "precious"
