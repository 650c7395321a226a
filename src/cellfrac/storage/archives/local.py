"""A folder of one's own: each subfolder is a study, and so is each matrix that lies loose in it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from cellfrac.storage.archives.entry import Entry, RemoteFile
from cellfrac.storage.archives.pairing import role_of, samples_among, similarity
from cellfrac.storage.corpus.tables import digest_of
from cellfrac.storage.files import stem


def search(folder: Path) -> Iterator[Entry]:
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    loose = [path.name for path in visible if path.is_file()]
    tables = [name for name in loose if role_of(name) == "metadata"]
    samples = samples_among(loose, one_study=False)
    for sample in samples:
        own = [
            name
            for name in tables
            if similarity(name, sample.matrix) >= max(similarity(name, other.matrix) for other in samples)
        ]
        yield _entry(folder, sample.name or folder.name, [folder / name for name in (*sample.files, *own)])
    for path in visible:
        if path.is_dir() and not (path / "corpus" / "log").is_dir():
            inside = sorted(file for file in path.rglob("*") if file.is_file())
            yield _entry(folder, stem(path.name), inside)
        elif role_of(path.name) == "bundle":
            yield _entry(folder, stem(path.name.replace(".tar", "").removesuffix(".tgz")), [path])


def _entry(folder: Path, title: str, paths: list[Path]) -> Entry:
    facts = {path: path.stat() for path in paths}
    files = (RemoteFile(str(path.relative_to(folder)), str(path), facts[path].st_size) for path in paths)
    changed = max((one.st_mtime for one in facts.values()), default=0)
    return Entry(
        "local",
        str(folder / title),
        digest_of([(path.name, one.st_size, one.st_mtime_ns) for path, one in facts.items()])[:12],
        title=title,
        date=datetime.fromtimestamp(changed, UTC).date().isoformat(),
        files=tuple(files),
    )
