"""`cellfrac benchmark`."""

from pathlib import Path
from typing import Annotated

import typer

from cellfrac.cli import options
from cellfrac.cli.terminal import note, show_table

app = typer.Typer()


@app.command()
def benchmark(
    data: Annotated[list[str], typer.Argument(help="Labelled single-cell studies or, with --truth, real samples.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Where to write the tables and the heat map.")
    ] = None,
    reference: options.ReferencesOption = None,
    label_key: options.LabelKeyOption = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--methods", "--method", metavar="A,B", help="Such as nnls,dwls+tmm, or all. Default: seven."),
    ] = None,
    design: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="self, cross, cells, types, dropout, sweeps, grid or real. Default: what the data allow.",
        ),
    ] = None,
    truth: Annotated[str | None, typer.Option(metavar="FILE", help="The real samples' known fractions.")] = None,
    each_reference: Annotated[
        bool, typer.Option("--each-reference", help="Also try each study of the reference alone.")
    ] = False,
    samples: Annotated[int, typer.Option("-n", "--samples", help="Mixtures in each simulated case.")] = 200,
    cells: Annotated[int, typer.Option(help="Cells in each mixture of the self and cross designs.")] = 10_000,
    levels: Annotated[str | None, typer.Option(metavar="1,10,100", help="The levels of one sweep.")] = None,
    grid: Annotated[
        float | None, typer.Option(metavar="SIDE", help="Sum a slide's cells in squares of this side.")
    ] = None,
    coordinates: Annotated[
        str | None, typer.Option(metavar="X,Y", help="The cells' columns of coordinates. Default: obsm['spatial'].")
    ] = None,
    units: options.UnitsOption = None,
    rna_per_cell: options.RnaPerCellOption = None,
    donor_key: options.DonorKeyOption = None,
    label_map: options.LabelMapOption = None,
    model: options.ModelOption = None,
    store: options.StoreOption = None,
    scheduler: options.SchedulerOption = None,
    seed: options.SeedOption = 0,
) -> None:
    """Rank methods on your own studies, or on real samples with known fractions."""
    from cellfrac.api.benchmark import benchmark

    try:
        numbers = None if levels is None else [float(level) for level in levels.split(",")]
    except ValueError:
        raise typer.BadParameter("--levels is numbers with commas between them.") from None
    found = benchmark(
        data,
        reference=reference,
        truth=truth,
        design=design,
        methods=",".join(methods) if methods else None,
        each_reference=each_reference,
        samples=samples,
        cells=cells,
        levels=numbers,
        grid=grid,
        coordinates=coordinates,
        label_key=label_key,
        donor_key=donor_key,
        label_map=label_map,
        units=units,
        rna_per_cell=rna_per_cell,
        model=model,
        output=output,
        store=store,
        scheduler=scheduler,
        seed=seed,
    )
    show_table(found.ranking.rename_axis(None))
    for line in found.failures:
        note(line)
    if output:
        note(f"Wrote the tables and the heat map in {output}.")
