"""CELLxGENE Discover: counts and Cell Ontology labels, one h5ad file for each dataset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cellfrac.storage.archives.entry import Entry, Filters, RemoteFile, aliases_in, distinct
from cellfrac.storage.archives.http import Http, base_url
from cellfrac.storage.corpus.query import mentions

_NOT_CELLS_RNA = ("visium", "slide-seqv2", "merfish", "scatac-seq", "atac-seq", "snmc-seq", "snmc-seq2", "snm3c-seq")


def search(http: Http, filters: Filters) -> Iterator[Entry]:
    datasets = http.json(f"{base_url('cellxgene')}/datasets", list)
    # Only collections say where the authors deposited the same data.
    deposits = {
        collection["collection_id"]: [
            link.get("link_url") for link in collection.get("links") or [] if link.get("link_type") == "RAW_DATA"
        ]
        for collection in http.json(f"{base_url('cellxgene')}/collections", list)
    }
    for dataset in datasets:
        assays = _labels(dataset, "assay")
        if dataset.get("primary_cell_count") == 0 or dataset.get("is_primary_data") == [False]:
            continue
        if any(mentions(assay, _NOT_CELLS_RNA) for assay in assays):
            continue
        assets = [asset for asset in dataset.get("assets") or [] if asset["filetype"] == "H5AD"]
        entry = Entry(
            "cellxgene",
            dataset["dataset_id"],
            dataset["dataset_version_id"],
            title=dataset.get("title") or "",
            organisms=_labels(dataset, "organism"),
            tissues=_labels(dataset, "tissue"),
            diseases=_labels(dataset, "disease"),
            date=(dataset.get("published_at") or "")[:10],
            cells=dataset.get("cell_count"),
            aliases=aliases_in(dataset.get("collection_doi"), *deposits.get(dataset.get("collection_id"), [])),
            info={"platform": ", ".join(assays), "citation": dataset.get("citation") or "", "licence": "CC BY 4.0"},
            columns={"label": ("cell_type",), "donor": ("donor_id",)},
        )
        # A size of -1 stands for unknown.
        files = (RemoteFile("cells.h5ad", one["url"], max(one.get("filesize") or 0, 0) or None) for one in assets[:1])
        yield replace(entry, files=tuple(files))


def _labels(dataset: dict[str, Any], field: str) -> tuple[str, ...]:
    return distinct(term["label"] for term in dataset.get(field) or [])
