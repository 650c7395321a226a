"""`cellfrac corpus index` and `refresh`: the commands that fill the corpus from archives."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellfrac.cli.corpus import QcOption, shortened
from cellfrac.cli.options import DeviceOption, LabelKeyOption, SchedulerOption, StoreOption
from cellfrac.cli.terminal import say, show_table

if TYPE_CHECKING:
    from cellfrac.api.refresh import Refreshed

app = typer.Typer()


def _filter(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Choosing studies")


SourcesOption = Annotated[
    list[str],
    typer.Option(
        "--source",
        metavar="ARCHIVE|FOLDER",
        help="cellxgene, atlas, ucsc, hca, geo, biostudies, tisch, all, or a folder. May be repeated.",
    ),
]
OrganismOption = Annotated[list[str] | None, _filter("--organism", "human|mouse", "Default: both.")]
StudyTissueOption = Annotated[
    list[str] | None, _filter("--tissue", "WORDS", "Studies of this tissue. May be repeated.")
]
AccessionOption = Annotated[list[str] | None, _filter("--accession", "ID", "Only this study. May be repeated.")]
SinceOption = Annotated[str | None, _filter("--since", "YYYY-MM-DD", "Published on or after this day.")]
UntilOption = Annotated[str | None, _filter("--until", "YYYY-MM-DD", "Published on or before this day.")]
MinCellsOption = Annotated[int | None, _filter("--min-cells", "COUNT", "Pass over smaller studies.")]
MaxCellsOption = Annotated[int | None, _filter("--max-cells", "COUNT", "Pass over larger studies.")]
MaxGbOption = Annotated[float | None, _filter("--max-gb", "GB", "Pass over studies whose files are larger.")]
LimitOption = Annotated[int | None, _filter("--limit", "COUNT", "Fetch at most this many studies in one run.")]
RetryOption = Annotated[bool, typer.Option("--retry", help="Try again the studies that were set aside.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show only what would be fetched, and its size.")]
TableOption = Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE.tsv", help="Also write the table.")]
PreprocessOption = Annotated[bool, typer.Option(help="Embed each new study and draw its QC page.")]
TransferOption = Annotated[bool, typer.Option(help="Give unlabelled cells labels from the other studies.")]
_FILTERS = ("organism", "tissue", "accession", "since", "until", "min_cells", "max_cells", "max_gb", "limit")


@app.command()
def index(
    context: typer.Context,
    sources: SourcesOption,
    organism: OrganismOption = None,
    tissue: StudyTissueOption = None,
    accession: AccessionOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    min_cells: MinCellsOption = None,
    max_cells: MaxCellsOption = None,
    max_gb: MaxGbOption = None,
    limit: LimitOption = None,
    retry: RetryOption = False,
    dry_run: DryRunOption = False,
    output: TableOption = None,
    store: StoreOption = None,
) -> None:
    """List the studies that archives offer, and what has become of each. Fetches none."""
    from cellfrac.api.refresh import index_archives

    _check_table(output)
    found = index_archives(sources=sources, retry=retry, store=store, **_filters_of(context))
    _show_index(found, dry_run)
    _conclude(found, output)


@app.command()
def refresh(
    context: typer.Context,
    sources: SourcesOption,
    organism: OrganismOption = None,
    tissue: StudyTissueOption = None,
    accession: AccessionOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    min_cells: MinCellsOption = None,
    max_cells: MaxCellsOption = None,
    max_gb: MaxGbOption = None,
    limit: LimitOption = None,
    retry: RetryOption = False,
    dry_run: DryRunOption = False,
    label_key: LabelKeyOption = None,
    qc: QcOption = "adaptive",
    preprocess: PreprocessOption = True,
    transfer: TransferOption = True,
    output: TableOption = None,
    device: DeviceOption = "auto",
    scheduler: SchedulerOption = None,
    store: StoreOption = None,
) -> None:
    """Fetch and store the studies that are new or changed, embed and label them, and take a snapshot."""
    from cellfrac.api import refresh as api

    _check_table(output)
    shared: dict[str, Any] = {"sources": sources, "retry": retry, "store": store, **_filters_of(context)}
    if dry_run:
        found = api.index_archives(**shared)
        _show_index(found, only_new=True)
    else:
        found = api.refresh(
            label_key=label_key,
            qc=qc,
            preprocess=preprocess,
            transfer=transfer,
            device=device,
            scheduler=scheduler,
            **shared,
        )
        say(_tally(found))
        say(f"The corpus is now snapshot {found.snapshot}." if found.snapshot else "The corpus is empty.")
    _conclude(found, output)


def _filters_of(context: typer.Context) -> dict[str, Any]:
    """The filters among a command's options."""
    return {name: context.params[name] for name in _FILTERS if name in context.params}


def _check_table(output: Path | None) -> None:
    from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file

    check_output_file(output, TABLE_SUFFIXES)


def _show_index(found: "Refreshed", only_new: bool) -> None:
    wanted = found.studies[found.studies["outcome"].isin(["new", "changed"])]
    listed = wanted if only_new else found.studies
    if len(listed):
        table = listed[["outcome", "date"]].assign(
            cells=listed["cells"].astype("string").fillna(""),
            MB=(listed["bytes"].astype(float) / 1e6).map("{:,.1f}".format, na_action="ignore"),
            title=listed["title"].map(shortened),
        )
        show_table(table.rename_axis(None))
    for study, reason in listed["reason"][listed["reason"] != ""].items():
        say(f"{study}: {reason}")
    unknown = int(wanted["bytes"].isna().sum())
    size = f"{wanted['bytes'].sum() / 1e9:,.3f} GB" + (f", not counting {unknown} of unstated size" if unknown else "")
    say(f"{_tally(found)} A refresh would fetch {len(wanted)}: {size}.")


def _tally(found: "Refreshed") -> str:
    counts = found.studies["outcome"].value_counts()
    return f"Studies found: {', '.join(f'{count} {outcome}' for outcome, count in counts.items()) or 'none'}."


def _conclude(found: "Refreshed", output: Path | None) -> None:
    from cellfrac.storage.tables import write_table

    if output:
        write_table(found.studies, output)
    found.raise_for_failures()
