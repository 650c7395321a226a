"""`cellfrac mix`, `train` and `models`."""

from typing import Annotated

import typer

from cellfrac.cli import corpus
from cellfrac.cli.options import DeviceOption, LabelMapOption, SchedulerOption, SeedOption, StoreOption
from cellfrac.cli.terminal import fail, say, show_table

app = typer.Typer()
models = typer.Typer(help="List, inspect and promote trained models.", no_args_is_help=True)
app.add_typer(models, name="models")

ModelName = Annotated[str, typer.Argument(metavar="NAME[:VERSION]")]


@app.command()
def mix(
    count: Annotated[int, typer.Option("-n", "--count", help="How many mixtures to make.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="DIR", help="A folder or s3:// URL.")],
    recipe: Annotated[str, typer.Option(metavar="default|unicell", help="How cells become mixtures.")] = "default",
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="STUDY|none", help="Keep for validation. May be repeated. Default: what can be spared."),
    ] = None,
    keep_narrow: Annotated[bool, typer.Option("--keep-narrow", help="Also mix studies with few genes.")] = False,
    genes: Annotated[int | None, typer.Option(help="How many genes to keep. Default: the recipe's choice.")] = None,
    label_map: LabelMapOption = None,
    memory: Annotated[float, typer.Option(metavar="GB", help="Cells that each worker thread holds.")] = 0.75,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Local threads. Default: one a core, as memory allows.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace other mixtures in the folder.")] = False,
    tissue: corpus.TissueOption = None,
    cell_type: corpus.TypeOption = None,
    species: corpus.SpeciesOption = None,
    origin: corpus.OriginOption = None,
    disease: corpus.DiseaseOption = None,
    study: corpus.StudyOption = None,
    approved: corpus.ApprovedOption = False,
    snapshot: corpus.SnapshotOption = None,
    store: StoreOption = None,
    scheduler: SchedulerOption = None,
    seed: SeedOption = 0,
) -> None:
    """Make mixtures of the corpus's cells to train on. The same command resumes an interrupted run."""
    from cellfrac.api.mix import mix as make
    from cellfrac.storage.corpus import Query

    mixtures = make(
        count,
        output=output,
        recipe=recipe,
        query=Query.of(tissue, cell_type, species, origin, disease, study, approved=approved),
        snapshot=snapshot,
        hold_out=[] if hold_out == ["none"] else hold_out or None,
        keep_narrow=keep_narrow,
        genes=genes,
        label_map=label_map,
        memory=memory,
        overwrite=overwrite,
        store=store,
        scheduler=scheduler,
        workers=workers,
        seed=seed,
    )
    say(repr(mixtures))


@app.command()
def train(
    name: Annotated[str, typer.Option(help="The model's name. Each training adds a version.")],
    mixtures: Annotated[str | None, typer.Option(metavar="DIR", help="Default: mix from the corpus first.")] = None,
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="auto, tiny, small, medium, large, unicell-small or unicell.")
    ] = "auto",
    epochs: Annotated[int | None, typer.Option(min=1, help="Default: the preset's.")] = None,
    count: Annotated[int | None, typer.Option("-n", "--count", help="Mixtures to make, without --mixtures.")] = None,
    device: DeviceOption = "auto",
    precision: Annotated[
        str, typer.Option(metavar="auto|float32|mixed_bfloat16", help="Of the hidden layers.")
    ] = "auto",
    checkpoint_seconds: Annotated[float, typer.Option(min=0, help="The time between checkpoints.")] = 60,
    store: StoreOption = None,
    scheduler: SchedulerOption = None,
    seed: SeedOption = 0,
) -> None:
    """Train a model and keep it in the store. The same command resumes an interrupted run."""
    import pandas as pd

    from cellfrac.api.train import train as fit

    model = fit(
        name=name,
        mixtures=mixtures,
        preset=preset,
        epochs=epochs,
        count=count,
        device=device,
        precision=precision,
        checkpoint_seconds=checkpoint_seconds,
        store=store,
        scheduler=scheduler,
        seed=seed,
    )
    show_table(pd.DataFrame(model.card["scores"]), index=False)
    say(f"Stored {model.id}; use it with --model {name}." if model.version else "The chief worker stores the model.")


@models.command("list")
def list_(store: StoreOption = None) -> None:
    """List the starter and every version of the store's models."""
    from cellfrac.api.models import list_models

    show_table(list_models(store=store).reset_index(), index=False)


@models.command()
def show(
    name: Annotated[str | None, typer.Argument(metavar="[NAME[:VERSION]]", help="Default: the default model.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole card as JSON.")] = False,
    store: StoreOption = None,
) -> None:
    """Show a model's card: what it knows, what it was trained on, and its scores."""
    import json

    import pandas as pd

    from cellfrac.api.models import show_model

    card = show_model(name, store=store)
    if as_json:
        say(json.dumps(card, indent=1))
        return
    say(f"{card['name']}:{card['version']}, made {card['created']} from corpus snapshot {card['snapshot'] or 'none'}")
    say(
        f"Preset {card['preset']['name']}: {card['parameters']:,} parameters, {card['genes']:,} {card['species']} genes"
    )
    say(f"Trained on {card['mixtures']['count']:,} mixtures of the {card['mixtures']['recipe']['name']} recipe")
    for known, heading in ((True, "Knows (enough cells, and tested on another study)"), (False, "Has merely seen")):
        say(f"{heading}: {', '.join(n for n, facts in card['tissues'].items() if facts['known'] == known) or 'none'}")
    for part, heading in (("types", "type"), ("studies", "study")):
        table = pd.DataFrame.from_dict(card[part], orient="index").drop(columns="fingerprint", errors="ignore")
        say("")
        show_table(table.fillna("").rename_axis(heading).reset_index(), index=False)
    say("")
    show_table(pd.DataFrame(card["scores"]), index=False)


@models.command()
def promote(
    name: ModelName,
    force: Annotated[bool, typer.Option("--force", help="Skip the test on the frozen studies.")] = False,
    store: StoreOption = None,
) -> None:
    """Make a model the default, if it beats the current one on the frozen test set."""
    from cellfrac.api.models import promote_model

    outcome = promote_model(name, force=force, store=store)
    if not outcome.promoted:
        fail(f"{outcome.candidate} was not promoted: {outcome.reason}. Use --force to promote it all the same.")
        raise typer.Exit(1)
    say(f"The default model is {outcome.candidate}: {outcome.reason}.")


@models.command()
def undo(store: StoreOption = None) -> None:
    """Go back to the default model before the last promotion."""
    from cellfrac.api.models import undo_promotion

    say(f"The default model is {undo_promotion(store=store)} again.")


@models.command()
def freeze(studies: corpus.Names, store: StoreOption = None) -> None:
    """Set author-labelled studies aside as the test set for promotions. No model trains on them from then on."""
    from cellfrac.api.models import freeze_test_set

    say(f"The frozen test set is {', '.join(freeze_test_set(studies, store=store).studies)}.")
