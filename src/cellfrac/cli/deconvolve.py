"""The commands `deconvolve`, `reference` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from cellfrac.cli import corpus, options
from cellfrac.cli.terminal import note, note_written, say, show_result, show_table

app = typer.Typer()
reference_app = typer.Typer(help="Build and inspect references.", no_args_is_help=True)
app.add_typer(reference_app, name="reference")


@app.command()
def deconvolve(
    mixtures: Annotated[list[str], typer.Argument(help="A table, an h5ad, a slide's folder, or one-sample files.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT", help=".tsv, .csv, .parquet, .h5ad or .zarr")],
    reference: options.ReferencesOption = None,
    label_key: options.LabelKeyOption = None,
    model: options.ModelOption = None,
    method: options.MethodOption = None,
    units: options.UnitsOption = None,
    rna_per_cell: options.RnaPerCellOption = None,
    types: options.TypesOption = None,
    report: options.ReportOption = None,
    kind: Annotated[
        str | None, typer.Option(metavar="bulk|spots|cells", help="What the mixtures are. Default: found from them.")
    ] = None,
    species: Annotated[str | None, typer.Option(metavar="human|mouse", help="Default: found from the genes.")] = None,
    layer: Annotated[str | None, typer.Option(help="The AnnData layer that holds the mixtures' counts.")] = None,
    gene_map: options.GeneMapOption = None,
    donor_key: options.DonorKeyOption = None,
    label_map: options.LabelMapOption = None,
    metadata: options.MetadataOption = None,
    reference_units: Annotated[str | None, typer.Option(help="As --units, for the reference's files.")] = None,
    neighbours: Annotated[bool, typer.Option("--neighbours", help="Let each spot borrow from those nearby.")] = False,
    transform: Annotated[str | None, typer.Option(help="For the classic methods: see `cellfrac methods`.")] = None,
    normalise: Annotated[str | None, typer.Option(help="For the classic methods: see `cellfrac methods`.")] = None,
    features: Annotated[
        str | None, typer.Option(metavar="both|embeddings|features", help="For the method select.")
    ] = None,
    store: options.StoreOption = None,
    device: options.DeviceOption = "auto",
    seed: options.SeedOption = 0,
) -> None:
    """Estimate the cell types in samples, spots or cells."""
    from cellfrac.api.deconvolve import deconvolve
    from cellfrac.deconv.result_files import check_output, output_paths
    from cellfrac.storage.atomic import refuse_overwriting_inputs

    check_output(output)
    if report:
        from cellfrac.api.report import check_report_path, write_report

        check_report_path(report)
    refuse_overwriting_inputs(
        [*output_paths(output), report], [*mixtures, *(reference or ()), gene_map, label_map, metadata, rna_per_cell]
    )
    result = deconvolve(
        mixtures if len(mixtures) > 1 else mixtures[0],
        reference=reference,
        label_key=label_key,
        model=model,
        method=method,
        units=units,
        rna_per_cell=rna_per_cell,
        types=types,
        kind=kind,
        species=species,
        layer=layer,
        gene_map=gene_map,
        donor_key=donor_key,
        label_map=label_map,
        metadata=metadata,
        reference_units=reference_units,
        neighbours=neighbours,
        transform=transform,
        normalise=normalise,
        features=features,
        store=store,
        device=device,
        seed=seed,
    )
    result.write(output)
    if report:
        write_report(result, report)
    show_result(result)
    note_written(output, report)


@reference_app.command("build")
def build(
    sources: Annotated[
        list[str] | None, typer.Argument(help="Labelled cells or mean profiles. Default: the store's corpus.")
    ] = None,
    output: Annotated[str | None, typer.Option("-o", "--output", metavar="NAME.zarr", help="Where to write.")] = None,
    name: Annotated[str | None, typer.Option(help="Keep it in the store under this name.")] = None,
    label_key: options.LabelKeyOption = None,
    optimise: Annotated[bool, typer.Option("--optimise", help="Keep self-consistent cells, as SCCAF-D does.")] = False,
    donor_key: options.DonorKeyOption = None,
    label_map: options.LabelMapOption = None,
    metadata: options.MetadataOption = None,
    units: options.UnitsOption = None,
    tissue: corpus.TissueOption = None,
    type_: corpus.TypeOption = None,
    species: corpus.SpeciesOption = None,
    origin: corpus.OriginOption = None,
    disease: corpus.DiseaseOption = None,
    study: corpus.StudyOption = None,
    approved: corpus.ApprovedOption = False,
    snapshot: corpus.SnapshotOption = None,
    store: options.StoreOption = None,
    device: options.DeviceOption = "auto",
    seed: options.SeedOption = 0,
) -> None:
    """Join studies into a reference that opens at once."""
    from cellfrac.api.reference import build_reference

    if not output and not name:
        raise typer.BadParameter("Give -o NAME.zarr, or --name to keep the reference in the store.")
    query = None
    if any(terms := (tissue, type_, species, origin, disease, study)) or approved:
        from cellfrac.storage.corpus import Query

        query = Query.of(*terms, approved=approved)
    reference = build_reference(
        sources or (),
        query=query,
        snapshot=snapshot,
        output=output,
        name=name,
        label_key=label_key,
        optimise=optimise,
        units=units,
        donor_key=donor_key,
        label_map=label_map,
        metadata=metadata,
        store=store,
        device=device,
        seed=seed,
    )
    show_table(reference.label_table(), index=False)
    note(f"Wrote {output or name}: {len(reference.terms)} types, {len(reference.genes):,} genes.")


@reference_app.command("show")
def show(
    reference: Annotated[str, typer.Argument(help="A built reference, or its name in the store.")],
    store: options.StoreOption = None,
) -> None:
    """Show a reference's types, and the labels that each study gave them."""
    from cellfrac.api.reference import load_reference

    show_table(load_reference(reference, store=store, with_cells=False).label_table(), index=False)


@reference_app.command("list")
def list_stored(store: options.StoreOption = None) -> None:
    """List the references in the store."""
    from cellfrac.api.reference import list_references

    say("\n".join(list_references(store=store)) or "The store holds no reference.")


@app.command()
def evaluate(
    estimate: Annotated[str, typer.Argument(help="A result, or any table of samples by types.")],
    truth: Annotated[str, typer.Argument(help="The known fractions, samples by types.")],
    by_type: Annotated[bool, typer.Option("--by-type", help="Give a row for each type.")] = False,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Also write the table.")] = None,
) -> None:
    """Score fractions against known ones, beside a constant guess."""
    from cellfrac.api.evaluate import evaluate
    from cellfrac.storage.atomic import refuse_overwriting_inputs
    from cellfrac.storage.outputs import TABLE_SUFFIXES, check_output_file
    from cellfrac.storage.tables import write_table

    check_output_file(output, TABLE_SUFFIXES)
    refuse_overwriting_inputs([output], [estimate, truth])
    scores = evaluate(estimate, truth, by_type=by_type)
    if output:
        write_table(scores, output)
    show_table(scores)
