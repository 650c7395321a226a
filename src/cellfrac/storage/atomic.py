"""Files and folders that appear whole or not at all."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cellfrac.errors import InputError


@contextmanager
def atomic_path(target: str | Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it takes the place of `target` on success.

    A folder at `target` is replaced, so the caller first checks that it is one of ours.
    """
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / target.name
        yield draft
        if not (draft.is_dir() and target.is_dir()):
            draft.replace(target)
            return
        previous = target.rename(Path(scratch) / f"{target.name}.previous")
        try:
            draft.rename(target)
        except BaseException:
            previous.rename(target)
            raise


def refuse_overwriting_inputs(outputs: Iterable[str | Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Stop a slip of the keyboard from replacing the user's data with a result."""
    read = {Path(source).resolve() for source in inputs if source}
    for output in outputs:
        if output and Path(output).resolve() in read:
            raise InputError(f"{output} is one of the inputs; choose another name for the output.")
