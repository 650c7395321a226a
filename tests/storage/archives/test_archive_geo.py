"""GEO's client against recorded replies."""

import json
from contextlib import closing

import pytest

from cellfrac.storage.archives import geo
from cellfrac.storage.archives.entry import Filters
from cellfrac.storage.archives.http import ArchiveError, Http


@pytest.fixture
def recorded(shared):
    return lambda name: (shared / "data/archive-replies" / name).read_bytes()


def search(**filters):
    with closing(Http()) as http:
        return list(geo.search(http, Filters.of(**filters)))


def page(ids, count=None, start=0):
    return {"esearchresult": {"count": str(count or len(ids)), "retstart": str(start), "idlist": ids}}


def test_no_hits_is_no_error_and_the_filters_and_key_are_sent(site, recorded, monkeypatch):
    monkeypatch.setenv("NCBI_API_KEY", "made-up")
    site.routes["/eutils/esearch.fcgi"] = recorded("eutils_esearch_no_hits.xml")
    assert search(organism="mouse", tissue='lung" OR all', since="2024", until="2024/6/1") == []
    (request,) = site.requests
    assert (request.method, request.query["api_key"]) == ("POST", "made-up")
    for part in ('("Mus musculus"[ORGN])', '("lung  OR all")', "2024/01/01:2024/06/01[PDAT]"):
        assert part in request.query["term"]


def test_pages_that_stop_short_of_the_count_are_an_error(site, recorded):
    site.faults["/eutils/esearch.fcgi"] = [page(list("123456"), 2651), page([], 2651, 6)]
    site.routes["/eutils/esearch.fcgi"] = recorded("eutils_esearch_page2.xml")
    with pytest.raises(ArchiveError, match="only 12 of 2,651"):
        search()
    assert [request.query["retstart"] for request in site.requests] == ["0", "6", "6", "12"]


def test_an_error_sent_as_200_is_reported_in_its_own_words(site, recorded):
    site.routes |= {"/eutils/esearch.fcgi": page(["1"]), "/eutils/esummary.fcgi": recorded("eutils_esummary_error.xml")}
    with pytest.raises(ArchiveError, match="Neither query_key nor id"):
        search()


@pytest.mark.parametrize("name", ["geo_esummary.json", "geo_esummary_gds_a.xml", "geo_esummary_gds_b.xml"])
def test_recorded_series_of_other_assays_are_passed_over(site, recorded, name):
    site.routes |= {"/eutils/esearch.fcgi": page(["1"]), "/eutils/esummary.fcgi": recorded(name)}
    expected = recorded(name).count(geo.SEQUENCING.encode())
    assert len(search()) == expected


def test_summaries_are_read_alike_as_json_and_xml(site, recorded):
    as_json = json.loads(recorded("geo_esummary.json"))
    as_json["result"]["200144858"]["gdstype"] = geo.SEQUENCING
    as_xml = recorded("geo_esummary_gds_a.xml").replace(b"Expression profiling by array", geo.SEQUENCING.encode())
    site.routes["/eutils/esearch.fcgi"], site.faults["/eutils/esummary.fcgi"] = page(["1"]), [as_json, as_xml]
    for entry, expected in zip(
        (search()[0], search()[0]),
        [("GSE144858", "2020-11-18", "GSM4299247"), ("GSE4595", "2007-03-26", "GSM102829")],
        strict=True,
    ):
        assert (entry.accession, entry.date, entry.organisms) == (*expected[:2], ("Homo sapiens",))
        assert expected[2] in entry.samples
