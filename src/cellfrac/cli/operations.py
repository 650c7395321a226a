"""The commands `demo`, `batch`, `retrain`, `serve` and `schedule`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from cellfrac.cli import deconvolve, refresh, training
from cellfrac.cli.options import SchedulerOption, StoreOption
from cellfrac.cli.terminal import note, note_written, say, show_result, show_table

app = typer.Typer()
schedule_app = typer.Typer(help="Run a flow on a cron schedule, through a Prefect server.", no_args_is_help=True)
app.add_typer(schedule_app, name="schedule")

Command = Callable[..., None]
PrefectOption = Annotated[
    str | None,
    typer.Option("--prefect", metavar="URL", help="The Prefect server to report to. Default: PREFECT_API_URL."),
]


def _with_options_of(*others: Command, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the options of others too. They arrive in its `**given`."""

    def extend(command: Command) -> Command:
        parameters = {
            name: parameter.replace(kind=parameter.KEYWORD_ONLY)
            for source in (*others, command)
            for name, parameter in inspect.signature(source).parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD and name not in without
        }
        command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        return command

    return extend


@_with_options_of(deconvolve.deconvolve)
def _batch_options(
    mixtures: Annotated[list[str], typer.Argument(help="One matrix; or files, a folder or a quoted pattern of them.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT.zarr", help="A path or an s3:// URL.")],
    export: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also write .tsv, .csv, .parquet or .h5ad. May be repeated."),
    ] = None,
    chunk_size: Annotated[
        int | None, typer.Option(min=1, help="Samples in a chunk. Default: to suit the file.")
    ] = None,
    scheduler: SchedulerOption = None,
) -> None: ...


@_with_options_of(training.train, without=("mixtures", "precision", "checkpoint_seconds"))
def _retrain_options(
    count: Annotated[int | None, typer.Option("-n", "--count", min=1, help="Mixtures. Default: the preset's.")] = None,
) -> None: ...


def _timing_options(
    cron: Annotated[str, typer.Option(metavar="'M H D M W'", help="When to run, such as '0 3 1 * *' for monthly.")],
    timezone: Annotated[str, typer.Option(metavar="NAME", help="The cron line's time zone.")] = "UTC",
    now: Annotated[bool, typer.Option("--now", help="Also run once at the start.")] = False,
    deployment: Annotated[str | None, typer.Option(metavar="NAME", help="The schedule's name in Prefect.")] = None,
    prefect_url: PrefectOption = None,
) -> None: ...


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Where to put all that it makes.")
    ] = Path("cellfrac-demo"),
) -> None:
    """Run the whole chain on small real data: corpus, training, and fractions for bulk samples."""
    from cellfrac.flows.demo import demo

    fractions = demo(output)
    say("")
    show_table(fractions.T.rename_axis(columns=[None, None]))
    note(f"\nOpen {output / 'fractions.png'}, and the reports {output / 'reference.html'} and {output / 'model.html'}.")
    note(f"For the web page, run: cellfrac serve --store {output / 'store'}")


@app.command()
@_with_options_of(_batch_options)
def batch(
    prefect_url: PrefectOption = None,
    no_prefect: Annotated[bool, typer.Option("--no-prefect", help="Do the same work with no Prefect server.")] = False,
    **given: Any,
) -> None:
    """Deconvolve a cohort of any size, in chunks on Dask. The same command resumes an interrupted run."""
    from cellfrac.api.batch import batch
    from cellfrac.flows.parameters import batch_parameters

    checked = batch_parameters(**given)
    if no_prefect:
        result = batch(checked["mixtures"], output=checked["output"], **checked["options"])
    else:
        from cellfrac.flows.batch import batch_flow
        from cellfrac.flows.server import prefect_server

        with prefect_server(prefect_url):
            result = batch_flow(**checked)
    show_result(result)
    note_written(given["output"], *(given["export"] or ()), given["report"])


@app.command()
@_with_options_of(_retrain_options)
def retrain(prefect_url: PrefectOption = None, **given: Any) -> None:
    """Mix from the corpus, train, and promote the new model if it beats the default one."""
    from cellfrac.flows.parameters import retrain_parameters

    checked = retrain_parameters(**given)

    from cellfrac.flows.retrain import retrain_flow
    from cellfrac.flows.server import prefect_server

    with prefect_server(prefect_url):
        verdict = retrain_flow(**checked)
    say(f"Trained {verdict.candidate}. It was {'' if verdict.promoted else 'not '}promoted: {verdict.reason}.")


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    token_file: Annotated[
        Path | None, typer.Option(help="Holds the token that callers must send. Default: CELLFRAC_TOKEN.")
    ] = None,
    max_upload_mb: Annotated[int, typer.Option(min=1, help="Larger uploads are refused.")] = 2000,
    max_jobs: Annotated[int, typer.Option(min=1, help="The most jobs that may be queued or running.")] = 20,
    keep_hours: Annotated[float, typer.Option(min=0.01, max=1e6, help="How long results are kept.")] = 24,
    store: StoreOption = None,
    scheduler: SchedulerOption = None,
    prefect_url: PrefectOption = None,
) -> None:
    """Serve the store's models and references over HTTP, with a web page."""
    from cellfrac.service.app import serve
    from cellfrac.service.settings import MEGABYTE

    serve(
        store=store,
        host=host,
        port=port,
        token=token_file.read_text(errors="replace").strip() if token_file else None,
        upload_bytes=max_upload_mb * MEGABYTE,
        queued_jobs=max_jobs,
        keep_seconds=keep_hours * 3600,
        scheduler=scheduler,
        prefect_url=prefect_url,
    )


def _schedule(job: str, given: dict[str, Any]) -> None:
    from cellfrac.flows.schedule import schedule

    schedule(job, **given)


@schedule_app.command("refresh")
@_with_options_of(_timing_options, refresh.refresh, without=("context", "dry_run", "output"))
def schedule_refresh(**given: Any) -> None:
    """Fetch, store, embed and label the studies that are new, on a schedule."""
    _schedule("refresh", given)


@schedule_app.command("retrain")
@_with_options_of(_timing_options, _retrain_options)
def schedule_retrain(**given: Any) -> None:
    """Retrain on a schedule. A new model becomes the default only if it is better."""
    _schedule("retrain", given)


@schedule_app.command("batch")
@_with_options_of(_timing_options, _batch_options)
def schedule_batch(**given: Any) -> None:
    """Deconvolve a cohort on a schedule. A folder or pattern is listed anew each time."""
    _schedule("batch", given)
