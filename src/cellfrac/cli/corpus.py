"""`cellfrac corpus`: the commands that keep the cell store."""

from pathlib import Path
from typing import Annotated

import typer

from cellfrac.cli.options import DonorKeyOption, LabelKeyOption, MetadataOption, StoreOption, UnitsOption
from cellfrac.cli.terminal import fail, say, show_table

app = typer.Typer()


def _query_option(flag: str, metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(flag, metavar=metavar, help=f"{text} May be repeated.", rich_help_panel="Choosing cells")


TissueOption = Annotated[list[str] | None, _query_option("--tissue", "WORDS", "Cells of this tissue.")]
TypeOption = Annotated[list[str] | None, _query_option("--type", "NAME", "Cells of this type, or of one below it.")]
SpeciesOption = Annotated[list[str] | None, _query_option("--species", "human|mouse", "Cells of this species.")]
OriginOption = Annotated[
    list[str] | None, _query_option("--origin", "primary|cancer|cell-line", "Cells of this origin.")
]
DiseaseOption = Annotated[list[str] | None, _query_option("--disease", "WORDS", "Cells from this disease.")]
StudyOption = Annotated[list[str] | None, _query_option("--study", "NAME", "Cells of this study.")]
ApprovedOption = Annotated[
    bool, typer.Option("--approved", help="Only studies that a curator approved.", rich_help_panel="Choosing cells")
]
SnapshotOption = Annotated[
    str | None, typer.Option("--snapshot", metavar="NAME", help="The corpus as it was at this snapshot.")
]
QcOption = Annotated[
    str, typer.Option("--qc", metavar="adaptive|unicell|sccaf-d|none", help="The limits that cells must keep.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Drop a snapshot even if a model pins it.")]
Names = Annotated[list[str], typer.Argument(metavar="STUDY...")]


@app.command()
def add(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="A file or folder of cells for each study.")],
    label_key: LabelKeyOption = None,
    donor_key: DonorKeyOption = None,
    metadata: MetadataOption = None,
    layer: Annotated[str | None, typer.Option(help="The layer that holds the counts.")] = None,
    units: UnitsOption = None,
    species: Annotated[str | None, typer.Option(metavar="human|mouse", help="Default: found from the genes.")] = None,
    name: Annotated[str | None, typer.Option(help="The study's name. Default: the file's.")] = None,
    tissue: Annotated[str | None, typer.Option(help="Default: what the file says.")] = None,
    disease: Annotated[str | None, typer.Option(help="Default: what the file says.")] = None,
    origin: Annotated[
        str | None, typer.Option(metavar="primary|cancer|cell-line", help="Default: found from tissue and disease.")
    ] = None,
    platform: Annotated[str | None, typer.Option(help="Default: what the file says.")] = None,
    licence: Annotated[str | None, typer.Option(help="Default: what the file says.")] = None,
    qc: QcOption = "adaptive",
    replace: Annotated[bool, typer.Option("--replace", help="Take the place of a study of the same name.")] = False,
    store: StoreOption = None,
) -> None:
    """Add single-cell studies. QC marks cells and deletes none; adding a study twice changes nothing."""
    from cellfrac.api.corpus import add_studies

    add_studies(
        files,
        label_key=label_key,
        donor_key=donor_key,
        metadata=metadata,
        layer=layer,
        units=units,
        species=species,
        name=name,
        tissue=tissue,
        disease=disease,
        origin=origin,
        platform=platform,
        licence=licence,
        qc=qc,
        replace_existing=replace,
        store=store,
    )


@app.command("list")
def list_(
    tissue: TissueOption = None,
    type_: TypeOption = None,
    species: SpeciesOption = None,
    origin: OriginOption = None,
    disease: DiseaseOption = None,
    study: StudyOption = None,
    approved: ApprovedOption = False,
    snapshot: SnapshotOption = None,
    store: StoreOption = None,
) -> None:
    """List the studies, or those in which a query finds cells."""
    from cellfrac.api.corpus import list_studies
    from cellfrac.storage.corpus import Query

    query = Query.of(tissue, type_, species, origin, disease, study, approved=approved)
    table = list_studies(query, snapshot=snapshot, store=store)
    if table.empty:
        say("The corpus is empty; fill it with `cellfrac corpus add`." if query == Query() else f"No cells: {query}.")
        return
    show_table(table.rename_axis(None).map(shortened))
    say(f"{len(table)} studies, {table['cells'].sum():,} cells")


@app.command()
def show(
    name: Annotated[str, typer.Argument(metavar="STUDY")], snapshot: SnapshotOption = None, store: StoreOption = None
) -> None:
    """Show a study's facts, QC limits and labels."""
    from cellfrac.api.corpus import show_study

    facts = show_study(name, snapshot=snapshot, store=store)
    types, qc, notes = facts.pop("types"), facts.pop("qc"), facts.pop("notes")
    facts |= {"qc": qc["preset"], "qc limits": qc["limits"], "qc failed": qc["failed"]}
    for fact, value in [*facts.items(), *(("note", note) for note in notes)]:
        if text := _as_text(value):
            say(f"{fact:<11}{text}")
    say("")
    show_table(types.rename_axis(None))


@app.command()
def export(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.h5ad")],
    tissue: TissueOption = None,
    type_: TypeOption = None,
    species: SpeciesOption = None,
    origin: OriginOption = None,
    disease: DiseaseOption = None,
    study: StudyOption = None,
    approved: ApprovedOption = False,
    genes: Annotated[
        str, typer.Option(metavar="shared|all", help="The genes that every study measured, or that any did.")
    ] = "shared",
    snapshot: SnapshotOption = None,
    store: StoreOption = None,
) -> None:
    """Write the matching cells that pass QC as one AnnData file."""
    from cellfrac.api.corpus import export_cells
    from cellfrac.storage.corpus import Query

    query = Query.of(tissue, type_, species, origin, disease, study, approved=approved)
    export_cells(output, query, genes=genes, snapshot=snapshot, store=store)


@app.command()
def verify(
    quick: Annotated[bool, typer.Option("--quick", help="Check the tables, but read no cell's values.")] = False,
    store: StoreOption = None,
) -> None:
    """Check every study of the corpus and its snapshots against its checksums."""
    from cellfrac.api.corpus import verify_corpus

    problems = verify_corpus(quick=quick, store=store)
    for problem in problems:
        fail(problem)
    if problems:
        raise typer.Exit(1)
    say("The corpus is sound.")


@app.command()
def remove(
    names: Names,
    purge: Annotated[bool, typer.Option("--purge", help="Also drop the snapshots that hold these studies.")] = False,
    force: ForceOption = False,
    store: StoreOption = None,
) -> None:
    """Take studies out of the corpus. Snapshots keep their copy."""
    from cellfrac.api.corpus import remove_studies

    snapshots = ", ".join(remove_studies(names, purge=purge, force=force, store=store))
    say(f"Removed {', '.join(names)}.")
    if snapshots:
        say(f"Dropped snapshots: {snapshots}." if purge else f"Snapshots keep a copy, until --purge: {snapshots}.")


@app.command()
def approve(names: Names, store: StoreOption = None) -> None:
    """Mark studies as checked, or let excluded ones back in."""
    from cellfrac.api.corpus import approve_studies

    approve_studies(names, store=store)
    say(f"Approved {', '.join(names)}.")


@app.command()
def exclude(
    names: Names, reason: Annotated[str, typer.Option(help="Why, for the record.")] = "", store: StoreOption = None
) -> None:
    """Keep studies out of references and training, without deleting them."""
    from cellfrac.api.corpus import exclude_studies

    exclude_studies(names, reason=reason, store=store)
    say(f"Excluded {', '.join(names)}.")


@app.command()
def snapshots(
    take: Annotated[bool, typer.Option("--take", help="First take a snapshot of the corpus as it is.")] = False,
    drop: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Forget this snapshot.")] = None,
    force: ForceOption = False,
    store: StoreOption = None,
) -> None:
    """List, take or drop snapshots."""
    from cellfrac.api.corpus import drop_snapshots, list_snapshots, take_snapshot

    if drop:
        drop_snapshots(drop, force=force, store=store)
    if take:
        say(f"The corpus is now snapshot {take_snapshot(store=store)}.")
    table = list_snapshots(store=store)
    if table.empty:
        say("The corpus has no snapshots.")
    else:
        show_table(table.reset_index(), index=False)


def shortened(value: object) -> object:
    return f"{value[:29]}..." if isinstance(value, str) and len(value) > 32 else value


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_as_text(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return " ".join(map(str, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)
