"""Kill a refresh at random moments. Each time the store must verify, and the rerun must end as an unbroken run does.

The archives are the tests' own, on loopback, and misbehave in every run. It needs the `dev` extra.
"""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import parser, timed

from cellfrac.api.corpus import verify_corpus
from cellfrac.api.refresh import refresh
from cellfrac.storage.corpus import Corpus
from cellfrac.storage.store import open_store

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.loopback import standing_in
from tests.mock_archives import MockArchives


def start(archives: MockArchives, store: Path, whole: bool) -> subprocess.Popen:
    """A refresh that has got past its imports."""
    archives.site.requests.clear()
    archives.misbehave()
    line = [sys.executable, "-m", "cellfrac", "corpus", "refresh", "--source", "all", "--store", str(store)]
    line += [] if whole else ["--no-preprocess", "--no-transfer"]
    child = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while child.poll() is None and not archives.downloads():
        time.sleep(0.01)
    return child


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--kills", type=int, default=20)
    arguments.add_argument("--whole", action="store_true", help="with preprocessing and label transfer")
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    rng, kills, sound = random.Random(options.seed), 0, 0
    with standing_in() as site, tempfile.TemporaryDirectory() as scratch, timed("in all (CPU of the reruns)"):
        archives = MockArchives(site, options.data)
        child, began = start(archives, Path(scratch) / "unbroken", options.whole), time.monotonic()
        if child.wait():
            raise SystemExit("The unbroken refresh failed.")
        seconds = time.monotonic() - began
        expected = Corpus(open_store(Path(scratch) / "unbroken")).snapshot()
        while kills < options.kills:
            store, moment = Path(tempfile.mkdtemp(dir=scratch)), rng.uniform(0, seconds)
            child = start(archives, store, options.whole)
            try:
                child.wait(moment)
                continue
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
            corpus = Corpus(open_store(store))
            found = f"{len(corpus.records())} studies, {len(corpus.history.leftovers())} unfinished"
            problems = verify_corpus(store=store)
            rerun = refresh(sources="all", store=store, preprocess=options.whole, transfer=options.whole)
            problems += verify_corpus(store=store) + ["the contents differ"] * (rerun.snapshot != expected)
            kills, sound = kills + 1, sound + (not problems)
            print(f"killed at {moment:.1f} of {seconds:.1f} s, {found}: {'; '.join(problems) or 'sound'}", flush=True)
    print(f"{sound} of {kills} kills left a store that verified, and a rerun equal to the unbroken one")
    sys.exit(sound != kills)


if __name__ == "__main__":
    main()
