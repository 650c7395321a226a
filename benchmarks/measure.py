"""What the benchmarks share: the data folder, and wall time, CPU time and peak memory."""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cost:
    wall: float = 0.0
    cpu: float = 0.0
    gigabytes: float = 0.0

    def __str__(self) -> str:
        return f"{self.wall:.2f} s wall, {self.cpu:.2f} s CPU, {self.gigabytes:.2f} GB peak"


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    return arguments


@contextmanager
def timed(label: str | None = None) -> Iterator[Cost]:
    """The cost of a block in this process, printed if it has a label. The peak is the process's so far."""
    cost, wall, cpu = Cost(), time.perf_counter(), time.process_time()
    yield cost
    cost.wall, cost.cpu = time.perf_counter() - wall, time.process_time() - cpu
    cost.gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    if label:
        print(f"{label}: {cost}", flush=True)


def run(*words: object) -> Cost:
    """The cost of a program, start-up included."""
    # A child inherits its parent's peak memory, so a small process stands between.
    done = subprocess.run([sys.executable, __file__, *map(str, words)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def command(*words: object, repeats: int = 1) -> Cost:
    """The quickest of several runs of a cellfrac command."""
    return min((run(sys.executable, "-m", "cellfrac", *words) for _ in range(repeats)), key=lambda cost: cost.wall)


if __name__ == "__main__":
    started = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)
    sys.exit(status)
