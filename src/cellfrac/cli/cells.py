"""`cellfrac annotate` and `cellfrac explain`."""

from pathlib import Path
from typing import Annotated

import typer

from cellfrac.cli import options
from cellfrac.cli.terminal import note, note_written, say, show_table

app = typer.Typer()

SHOWN_ROWS = 40
SHOWN_GENES = 10
LayerOption = Annotated[str | None, typer.Option("--layer", help="The AnnData layer that holds the counts.")]
ColumnsOption = Annotated[
    Path | None, typer.Option("--metadata", help="A table of further columns, such as groups, by cell or sample.")
]


@app.command()
def annotate(
    cells: Annotated[str, typer.Argument(help="Single cells: an h5ad, a 10x folder, a table.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="An .h5ad copy with the labels, or a .tsv or .csv of them.")
    ] = None,
    report: options.ReportOption = None,
    reference: options.ReferencesOption = None,
    label_key: Annotated[str | None, typer.Option(metavar="COLUMN", help="The reference's column of labels.")] = None,
    model: options.ModelOption = None,
    types: options.TypesOption = None,
    clusters: Annotated[
        str | None, typer.Option("--clusters", "--groupby", metavar="COLUMN", help="Give each cluster one label.")
    ] = None,
    neighbours: Annotated[int, typer.Option(metavar="K", help="Average each cell with its K nearest.")] = 0,
    rounds: Annotated[int, typer.Option(help="How many times to average with the neighbours.")] = 1,
    min_confidence: Annotated[float, typer.Option(help="A less likely label is left unassigned.")] = 0.5,
    key_added: Annotated[str, typer.Option(help="The start of the new columns' names.")] = "cellfrac",
    label_map: options.LabelMapOption = None,
    metadata: ColumnsOption = None,
    units: options.UnitsOption = None,
    layer: LayerOption = None,
    gene_map: options.GeneMapOption = None,
    store: options.StoreOption = None,
    seed: options.SeedOption = 0,
) -> None:
    """Label single cells or their clusters, by a model or a reference."""
    from cellfrac.api.annotate import annotate

    annotation = annotate(
        cells,
        reference=reference,
        model=model,
        types=types,
        clusters=clusters,
        neighbours=neighbours,
        rounds=rounds,
        min_confidence=min_confidence,
        output=output,
        report=report,
        key_added=key_added,
        label_key=label_key,
        label_map=label_map,
        metadata=metadata,
        units=units,
        layer=layer,
        gene_map=gene_map,
        store=store,
        seed=seed,
    )
    show_table(annotation.clusters if clusters else annotation.summary.rename_axis(None), max_rows=SHOWN_ROWS)
    for reason, count in annotation.cells["reason"].value_counts().drop("", errors="ignore").head(4).items():
        note(f"Unassigned, {reason}: {count:,}.")
    note_written(output, report)


@app.command()
def explain(
    samples: Annotated[str, typer.Argument(help="Bulk samples, spots or cells.")],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="A .tsv or .csv of the top genes, or an .h5ad of every attribution."),
    ] = None,
    report: options.ReportOption = None,
    types: Annotated[
        str | None, typer.Option(metavar="A,B", help="The types to explain, or GROUP=TYPE pairs. Default: the largest.")
    ] = None,
    groupby: Annotated[str | None, typer.Option(metavar="COLUMN", help="Explain some rows of each group.")] = None,
    per_group: Annotated[int, typer.Option(help="How many rows of each group.")] = 16,
    top: Annotated[int, typer.Option(min=1, help="Genes in the table, for each group and type.")] = 50,
    dropout: Annotated[bool, typer.Option("--dropout", help="Take the UniCell paper's path, with dropout.")] = False,
    model: options.ModelOption = None,
    metadata: ColumnsOption = None,
    units: options.UnitsOption = None,
    layer: LayerOption = None,
    gene_map: options.GeneMapOption = None,
    store: options.StoreOption = None,
    seed: options.SeedOption = 0,
) -> None:
    """Show the genes behind a model's answers."""
    from cellfrac.api.explain import explain
    from cellfrac.api.report import check_report_path, write_report
    from cellfrac.deconv.explanation import SUFFIXES
    from cellfrac.storage.atomic import refuse_overwriting_inputs
    from cellfrac.storage.outputs import check_output_file

    check_report_path(report)
    check_output_file(output, SUFFIXES)
    refuse_overwriting_inputs([output, report], [samples, metadata, gene_map])
    explanation = explain(
        samples,
        types=types,
        groupby=groupby,
        per_group=per_group,
        dropout=dropout,
        model=model,
        metadata=metadata,
        units=units,
        layer=layer,
        gene_map=gene_map,
        store=store,
        seed=seed,
    )
    if output:
        explanation.write(output, top=top)
    if report:
        write_report(explanation, report)
    leading = explanation.top_genes(SHOWN_GENES).groupby(["group", "cell_type"], sort=False)["gene"].agg(" ".join)
    for (group, name), genes in leading.head(SHOWN_ROWS).items():
        say(f"{name}{f' in {group}' if groupby else ''}: {genes}")
    note_written(output, report)
