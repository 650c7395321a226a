"""Writes docs/reference.md from the commands' options and the functions' docstrings."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import cellfrac
from cellfrac.cli.main import app

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"


def commands(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield path, command
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def option_row(option: Any) -> str:
    is_argument = option.param_type_name == "argument"
    names = option.name.upper() if is_argument else ", ".join([*option.opts, *option.secondary_opts])
    usage = names if is_argument or not option.metavar else f"{names} {option.metavar}"
    shown = not option.required and option.default not in (None, False, "", ())
    default = " Required." if option.required else f" Default: {option.default}." if shown else ""
    return "| `{}` | {} |".format(
        *(text.replace("|", r"\|") for text in (usage, f"{option.help or ''}{default}".strip()))
    )


def function_entry(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in signature.parameters.values()]
    call = signature.replace(parameters=bare, return_annotation=inspect.Signature.empty)
    return f"### `{name}`\n\n`cellfrac.{name}{call}`\n\n{inspect.getdoc(function) or ''}".strip()


def page() -> str:
    parts = ["# Command and function reference", "`python scripts/write_reference.py` writes this page.", "## Commands"]
    for path, command in commands(typer.main.get_command(app), "cellfrac"):
        rows = ["| Option | Meaning |", "|---|---|", *map(option_row, command.params)]
        parts += [f"### `{path}`", inspect.cleandoc(command.help), "\n".join(rows)]
    parts += [
        "## Functions",
        "Faults in the input raise `cellfrac.InputError`. [Plots](plots.md) covers `cellfrac.pl`.",
    ]
    public = {name: getattr(cellfrac, name) for name in sorted(cellfrac.__all__)}
    parts += [function_entry(name, value) for name, value in public.items() if inspect.isfunction(value)]
    parts += ["## Classes"]
    parts += [f"### `{name}`\n\n{inspect.getdoc(value)}" for name, value in public.items() if inspect.isclass(value)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
