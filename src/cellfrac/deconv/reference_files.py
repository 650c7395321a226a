"""References as Zarr artefacts."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from cellfrac.deconv.reference import Reference
from cellfrac.storage.artefacts import open_artefact, write_artefact

KIND = "reference"
FORMAT_VERSION = 1


def write_reference(reference: Reference, location: str | Path) -> None:
    arrays = {"genes": reference.genes.to_numpy(object), "measured": reference.measured, "sums": reference.sums}
    if reference.cells is not None:
        arrays |= {f"cells_{part}": getattr(reference.cells, part) for part in ("data", "indices", "indptr")}
        arrays["cell_groups"] = np.asarray(reference.cell_groups)
    facts = {
        "species": reference.species,
        "terms": list(reference.terms.items()),
        "studies": reference.studies.to_dict("split"),
        "groups": reference.groups.to_dict("list"),
        "notes": reference.notes,
        "provenance": reference.provenance,
    }
    write_artefact(location, KIND, FORMAT_VERSION, arrays, facts)


def read_reference(location: str | Path, *, with_cells: bool = True) -> Reference:
    """The sampled cells are most of the bytes, and the default method needs none."""
    group = open_artefact(location, KIND, FORMAT_VERSION)
    facts = group.attrs
    genes = pd.Index(group["genes"][:].tolist())
    cells = cell_groups = None
    if with_cells and "cell_groups" in group:
        from scipy.sparse import csr_matrix

        cell_groups = group["cell_groups"][:]
        parts = tuple(group[f"cells_{part}"][:] for part in ("data", "indices", "indptr"))
        cells = csr_matrix(parts, shape=(len(cell_groups), len(genes)))
    return Reference(
        genes=genes,
        species=facts["species"],
        terms=dict(facts["terms"]),
        studies=pd.DataFrame(**facts["studies"]),
        measured=group["measured"][:],
        groups=pd.DataFrame(facts["groups"]),
        sums=group["sums"][:],
        cells=cells,
        cell_groups=cell_groups,
        notes=tuple(facts["notes"]),
        provenance=facts["provenance"],
    )
