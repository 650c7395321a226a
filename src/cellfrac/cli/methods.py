"""`cellfrac methods`."""

from typing import Annotated

import typer

from cellfrac.cli.terminal import say

app = typer.Typer()


@app.command()
def methods(
    citations: Annotated[bool, typer.Option("--citations", help="Give each method's source.")] = False,
) -> None:
    """List the values of --method, --normalise and --transform."""
    from cellfrac.api.methods import list_methods, list_scalings

    table = list_methods()
    width = max(map(len, table.index)) + 2
    say("--method")
    for name, needs, summary, citation in table.itertuples():
        say(f"  {name:{width}}{summary.rstrip('.')}")
        say(f"  {'':{width}}Needs {needs}." + (f" {citation}" if citations else ""))
    for option, rows in list_scalings().groupby("option"):
        say(f"\n--{option}")
        for name, summary in rows[["name", "summary"]].to_numpy():
            say(f"  {name:{width}}{summary}")
