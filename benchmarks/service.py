"""The service on loopback, with a warm reference: one-sample requests of 20,000 genes, alone and under load.

The targets are 100 ms at the 95th percentile for one client, and for 20 clients over a minute no error and no
growth in memory.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx
import numpy as np
import psutil
from cohorts import blood_samples
from measure import parser

CLIENTS = 20
LONE_REQUESTS = 200
WARM_UP_SECONDS = 5


def ask(client: httpx.Client, table: bytes, reference: str = "blood") -> float:
    """Milliseconds to an answer, or NaN for an error."""
    start = time.perf_counter()
    try:
        reply = client.post("/v1/deconvolve", data={"reference": reference}, files={"file": ("sample.tsv", table)})
    except httpx.HTTPError:
        return np.nan
    return 1000 * (time.perf_counter() - start) if reply.status_code == 200 else np.nan


def summary(times: list[float]) -> str:
    median, slow = np.nanpercentile(times, [50, 95])
    return f"{len(times):,} requests, {np.isnan(times).sum()} errors, median {median:.0f} ms, p95 {slow:.0f} ms"


def alone(url: str, server: psutil.Process, tables: list[bytes], reference: str) -> None:
    with httpx.Client(base_url=url, timeout=120) as client:
        cold = ask(client, tables[0], reference)
        cpu = sum(server.cpu_times()[:2])
        times = [ask(client, tables[turn % len(tables)], reference) for turn in range(LONE_REQUESTS)]
    each = 1000 * (sum(server.cpu_times()[:2]) - cpu) / LONE_REQUESTS
    print(f"One client, {reference or 'model'}: {summary(times)}; {each:.0f} ms CPU each; the first {cold:.0f} ms")


def under_load(url: str, server: psutil.Process, tables: list[bytes], seconds: float) -> None:
    deadline = time.monotonic() + WARM_UP_SECONDS + seconds

    def keep_asking(first: int) -> list[float]:
        times, turns = [], count(first)
        with httpx.Client(base_url=url, timeout=120) as client:
            while time.monotonic() < deadline:
                times.append(ask(client, tables[next(turns) % len(tables)]))
        return times

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients, megabytes = pool.map(keep_asking, range(CLIENTS)), []
        time.sleep(WARM_UP_SECONDS)
        while time.monotonic() < deadline:
            megabytes.append(server.memory_info().rss / 1e6)
            time.sleep(0.5)
        times = [one for client in clients for one in client]
    rate = len(times) / (seconds + WARM_UP_SECONDS)
    quarters = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(megabytes, 4))
    print(f"{CLIENTS} clients for {seconds:g} s: {summary(times)}; {rate:.0f} a second")
    print(f"Memory in each quarter of that time: {quarters} MB; peak {max(megabytes):.0f} MB")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seconds", type=float, default=60, help="Of load; 0 leaves it out.")
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as store:
        samples = blood_samples(given.data, Path(store), CLIENTS).astype(int)
        tables = [sample.to_csv(sep="\t").encode() for _, sample in samples.iterrows()]
        line = [sys.executable, "-m", "cellfrac", "serve", "--port", "0", "--store", store]
        with psutil.Popen(line, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = re.search(r"http://\S+", server.stderr.readline())[0]
                for reference in ("blood", ""):
                    alone(url, server, tables, reference)
                if given.seconds:
                    under_load(url, server, tables, given.seconds)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
