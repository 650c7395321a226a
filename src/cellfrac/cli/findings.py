"""The commands `compare`, `expression` and `report`."""

from pathlib import Path
from typing import Annotated

import typer

from cellfrac.cli import options
from cellfrac.cli.terminal import note, note_written, say

app = typer.Typer()

FractionsArgument = Annotated[str, typer.Argument(help="What `deconvolve` wrote, or any tool's table of fractions.")]


@app.command()
def compare(
    fractions: FractionsArgument,
    phenotype: Annotated[str, typer.Argument(help="A table with a row a sample, or an h5ad with such columns.")],
    by: Annotated[str, typer.Option(metavar="COLUMN", help="Words are compared as groups; numbers give a trend.")],
    covariates: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to adjust for.")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="OUT", help=".tsv or .csv")] = None,
    report: options.ReportOption = None,
    order: Annotated[str, typer.Option(metavar="A,B,C", help="Test for a trend over these stages.")] = "",
    groups: Annotated[bool, typer.Option("--groups", help="Read numbers as the names of groups.")] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="GROUP", help="Compare with this group. Default: a control, else the first.")
    ] = None,
    drop_poor_fits: Annotated[bool, typer.Option("--drop-poor-fits", help="Leave out poorly fitted samples.")] = False,
    correction: Annotated[str, typer.Option(metavar="bh|bonferroni", help="For the number of tests.")] = "bh",
    floor: Annotated[float, typer.Option(help="The smallest share that is told from zero.")] = 0.001,
) -> None:
    """Test which cell types differ between groups or follow a trend."""
    from cellfrac.api.compare import compare
    from cellfrac.api.report import check_report_path, write_report
    from cellfrac.deconv.result_files import output_paths
    from cellfrac.storage.atomic import refuse_overwriting_inputs
    from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file

    check_output_file(output, TABLE_SUFFIXES)
    check_report_path(report)
    refuse_overwriting_inputs([output, report], [*output_paths(fractions), phenotype])
    comparison = compare(
        fractions,
        phenotype,
        by=by,
        covariates=",".join(covariates or ()),
        order=order,
        groups=groups,
        baseline=baseline,
        drop_poor_fits=drop_poor_fits,
        correction=correction,
        floor=floor,
    )
    if output:
        comparison.write(output)
    if report:
        write_report(comparison, report)
    say(comparison.summary())
    note_written(output, report)


@app.command()
def expression(
    mixtures: Annotated[list[str], typer.Argument(help="The samples, as for `deconvolve`.")],
    reference: options.ReferencesOption,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT", help=".h5ad, .parquet, .tsv or .csv")],
    fractions: Annotated[
        str | None, typer.Option(metavar="FILE", help="Known or estimated shares of cells. Default: estimate them.")
    ] = None,
    label_key: options.LabelKeyOption = None,
    types: Annotated[str | None, typer.Option(metavar="A,B", help="Write only these types.")] = None,
    genes: Annotated[str | None, typer.Option(metavar="A,B", help="Write only these genes.")] = None,
    counts: Annotated[
        bool, typer.Option("--counts", help="Split each sample's own values among the types, not per million.")
    ] = False,
    units: options.UnitsOption = None,
    rna_per_cell: options.RnaPerCellOption = None,
    gene_map: options.GeneMapOption = None,
    label_map: options.LabelMapOption = None,
    metadata: options.MetadataOption = None,
    store: options.StoreOption = None,
) -> None:
    """Estimate each cell type's expression in each sample."""
    from cellfrac.api.expression import expression
    from cellfrac.deconv.expression import SUFFIXES
    from cellfrac.deconv.result_files import output_paths
    from cellfrac.storage.atomic import refuse_overwriting_inputs
    from cellfrac.storage.outputs import check_output_file

    check_output_file(output, SUFFIXES)
    given = output_paths(fractions) if fractions else []
    refuse_overwriting_inputs(
        [output], [*mixtures, *(reference or ()), *given, rna_per_cell, gene_map, label_map, metadata]
    )
    answer = expression(
        mixtures if len(mixtures) > 1 else mixtures[0],
        reference=reference,
        fractions=fractions,
        types=types,
        genes=genes,
        counts=counts,
        label_key=label_key,
        units=units,
        rna_per_cell=rna_per_cell,
        gene_map=gene_map,
        label_map=label_map,
        metadata=metadata,
        store=store,
    )
    answer.write(output)
    note(f"Wrote {output}: {answer.describe()}.")


@app.command()
def report(
    fractions: FractionsArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.html", help="Where to write.")],
) -> None:
    """Write the report of fractions that were estimated earlier."""
    from cellfrac.api.report import write_report

    note(f"Wrote {write_report(fractions, output)}.")
