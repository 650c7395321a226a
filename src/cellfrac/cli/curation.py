"""`cellfrac corpus`: preprocessing, label transfer and a curator's corrections."""

from pathlib import Path
from typing import Annotated

import typer

from cellfrac.cli.options import DeviceOption, SchedulerOption, SeedOption, StoreOption
from cellfrac.cli.terminal import say, show_table

app = typer.Typer()

Study = Annotated[str, typer.Argument(metavar="STUDY")]
Studies = Annotated[list[str] | None, typer.Argument(metavar="[STUDY]...", help="Default: all that are not excluded.")]


@app.command()
def preprocess(
    studies: Studies = None,
    device: DeviceOption = "auto",
    scheduler: SchedulerOption = None,
    seed: SeedOption = 0,
    store: StoreOption = None,
) -> None:
    """Give each new or changed study PCA, Harmony, Leiden clusters, UMAPs and a QC page."""
    from cellfrac.api.preprocess import preprocess

    done = preprocess(store=store, studies=studies, device=device, scheduler=scheduler, seed=seed)
    for study, outcome, page, reason in done.itertuples():
        say(f"{study}: {outcome}. {page or reason}")
    if done.empty:
        say("The corpus has no study. Add some with `cellfrac corpus add`.")


@app.command()
def page(
    study: Study,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.html")],
    store: StoreOption = None,
) -> None:
    """Save a preprocessed study's QC page."""
    from cellfrac.api.preprocess import save_qc_page

    say(f"Wrote {save_qc_page(study, output=output, store=store)}.")


@app.command()
def label(
    studies: Studies = None, device: DeviceOption = "auto", seed: SeedOption = 0, store: StoreOption = None
) -> None:
    """Label the cells that have no label, from those that have. Authors' labels are never overwritten."""
    from cellfrac.api.curation import transfer_labels

    done = transfer_labels(store=store, studies=studies, device=device, seed=seed)
    if done.empty:
        say("No cell lacks a label.")
    else:
        show_table(done.reset_index(), index=False)


@app.command()
def export_labels(
    study: Study,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.tsv")],
    clusters: Annotated[
        bool, typer.Option("--clusters", help="A row for each cluster of the label transfer, with its markers.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Write a study's labels for a curator to correct."""
    from cellfrac.api.curation import export_labels

    export_labels(study, output=output, clusters=clusters, store=store)
    say(f"Wrote {output}. Correct its column `label`, then run `cellfrac corpus import-labels {study} {output}`.")


@app.command()
def import_labels(
    study: Study, table: Annotated[Path, typer.Argument(metavar="FILE")], store: StoreOption = None
) -> None:
    """Take a curator's corrections. The authors' labels are kept beside them."""
    from cellfrac.api.curation import import_labels

    changed = import_labels(study, table, store=store)
    say(f"Changed the labels of {len(changed):,} cells.")
    if len(changed):
        show_table(changed.value_counts().rename("cells").reset_index(), index=False, max_rows=40)
