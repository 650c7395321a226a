"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH_OR_S3_URL", help="The store. Default: CELLFRAC_STORE, else a local one."),
]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="An existing Dask cluster to work on.")
]
DeviceOption = Annotated[str, typer.Option("--device", metavar="auto|cpu|gpu", help="Where to compute.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]
LabelKeyOption = Annotated[
    str | None, typer.Option("--label-key", metavar="COLUMN", help="The cells' column of cell-type labels.")
]
DonorKeyOption = Annotated[
    str | None, typer.Option("--donor-key", metavar="COLUMN", help="The cells' column of donors.")
]
LabelMapOption = Annotated[
    Path | None, typer.Option("--label-map", help="A table of labels and the types to read them as.")
]
MetadataOption = Annotated[
    Path | None, typer.Option("--metadata", help="A table of labels by cell id, for files that hold none.")
]
GeneMapOption = Annotated[
    Path | None, typer.Option("--gene-map", help="A table of transcripts or probes and their genes.")
]
UnitsOption = Annotated[
    str | None,
    typer.Option("--units", metavar="counts|umi|tpm|fpkm|cpm|array", help="Default: found from the values."),
]
ReferencesOption = Annotated[
    list[str] | None,
    typer.Option(
        "-r",
        "--reference",
        help="Labelled cells, a table of mean profiles or a built reference. May be repeated.",
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME", help="A trained model. Default: the promoted one, else the starter."),
]
MethodOption = Annotated[str | None, typer.Option("--method", metavar="NAME", help="See `cellfrac methods`.")]
TypesOption = Annotated[
    str | None, typer.Option("--types", metavar="A,B", help="Report these types, each with all below it.")
]
RnaPerCellOption = Annotated[
    str | None,
    typer.Option(
        "--rna-per-cell",
        metavar="measured|reference|FILE",
        help="How shares of RNA become shares of cells. Default: measured for bulk, reference for spots.",
    ),
]
ReportOption = Annotated[Path | None, typer.Option("--report", metavar="FILE.html", help="Also write a report.")]
