"""TISCH: labelled, log-normalised tumour studies. It has no listing, so datasets are asked for by id."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator

from cellfrac.storage.archives.entry import Entry, Filters, RemoteFile, aliases_in
from cellfrac.storage.archives.http import Http, base_url
from cellfrac.storage.corpus.tables import digest_of

log = logging.getLogger(__name__)


def search(http: Http, filters: Filters) -> Iterator[Entry]:
    ids = [name for name in filters.accession if re.fullmatch(r"[A-Za-z]+_[\w-]+", name)]
    if not ids:
        log.info("TISCH has no listing; name its datasets with --accession, such as PAAD_GSE154778.")
    for name in ids:
        files, versions = [], []
        for file in (f"{name}_expression.h5", f"{name}_CellMetainfo_table.tsv"):
            url = f"{base_url('tisch')}/static/data/{name}/{file}"
            headers = http.headers(url)
            files.append(RemoteFile(file, url, int(headers.get("Content-Length", 0)) or None))
            versions.append([headers.get(header) for header in ("Content-Length", "ETag", "Last-Modified")])
        yield Entry(
            "tisch",
            name,
            digest_of(versions)[:12],
            title=name.replace("_", " "),
            organisms=("mouse" if "mouse" in name.lower() else "human",),
            diseases=() if name.startswith("PBMC") else (f"cancer ({name.split('_')[0]})",),
            aliases=aliases_in(name.replace("EMTAB", "E-MTAB-")),
            files=tuple(files),
            columns={"label": ("Celltype (major-lineage)",), "donor": ("Patient", "Sample")},
        )
