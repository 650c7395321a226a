"""Real servers on loopback, each a process group that the test ends."""

import atexit
import functools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pandas as pd


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=300):
    """The condition's first true value. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(0.2)
    raise TimeoutError


@contextmanager
def running(*words, **environment):
    """`python -m WORDS`. Its output goes to the test's."""
    line = [sys.executable, "-m", *map(str, words)]
    with subprocess.Popen(line, env={**os.environ, **environment}, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@functools.cache
def prefect_url():
    """One Prefect server for all the tests of this process, since it is slow to start."""
    port, stack = free_port(), ExitStack()
    atexit.register(stack.close)
    words = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    server = stack.enter_context(
        running(
            *words,
            PREFECT_HOME=stack.enter_context(tempfile.TemporaryDirectory()),
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
            PREFECT_SERVER_LOGGING_LEVEL="CRITICAL",
            DO_NOT_TRACK="1",
        )
    )
    url = f"http://127.0.0.1:{port}/api"
    until(lambda: server.poll() is not None or httpx.get(f"{url}/health").is_success)
    assert server.poll() is None
    return url


def flow_runs(flow):
    found = httpx.post(f"{prefect_url()}/flow_runs/filter", json={"flows": {"name": {"any_": [flow]}}}, timeout=60)
    return found.raise_for_status().json()


def as_table(mixtures):
    """Genes by samples, as users keep them."""
    return pd.DataFrame(mixtures.rows().T, mixtures.genes.rename("gene"), mixtures.obs.index)
