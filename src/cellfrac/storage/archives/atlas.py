"""EMBL-EBI's Single Cell Expression Atlas: uniformly processed counts, with labels for some studies."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import quote

from cellfrac.storage.archives.entry import Entry, Filters, RemoteFile, aliases_in
from cellfrac.storage.archives.http import Http, base_url

_LABELS = ("inferred cell type - ontology labels", "inferred cell type - authors labels", "inferred cell type")
COLUMNS = {
    "label": tuple(f"{kind}[{name}]" for name in _LABELS for kind in ("Factor Value", "Sample Characteristic")),
    "donor": ("Sample Characteristic[individual]",),
    "tissue": ("Sample Characteristic[organism part]",),
    "disease": ("Sample Characteristic[disease]",),
}


def search(http: Http, filters: Filters) -> Iterator[Entry]:
    for experiment in http.json(f"{base_url('atlas')}/json/experiments", "experiments")["experiments"]:
        accession = experiment["experimentAccession"]
        address = f"{base_url('atlas')}/experiment/{quote(accession)}/download"
        platform = ", ".join(experiment.get("technologyType") or [])
        day_first = experiment.get("loadDate") or experiment["lastUpdate"]
        yield Entry(
            "atlas",
            accession,
            experiment["lastUpdate"],
            title=experiment.get("experimentDescription") or "",
            organisms=(experiment["species"],),
            date="-".join(reversed(day_first.split("-"))),
            cells=experiment.get("numberOfAssays"),
            aliases=aliases_in(accession),
            files=(
                RemoteFile("counts.zip", f"{address}/zip?fileType=quantification-raw&accessKey="),
                RemoteFile("design.tsv", f"{address}?fileType=experiment-design&accessKey="),
            ),
            info={"platform": platform},
            # Its quantifiers share reads out among genes, so the counts are not whole and must be stated.
            units="counts" if "smart" in platform.lower() else "umi",
            columns=COLUMNS,
        )
