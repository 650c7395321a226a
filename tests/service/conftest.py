import socket
import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn

from cellfrac.api.reference import build_reference
from cellfrac.service.app import create_app
from cellfrac.service.job_runner import JobRunner
from cellfrac.service.settings import Settings
from cellfrac.storage.store import open_store
from tests import synthetic
from tests.servers import as_table, until


@pytest.fixture
def store(tmp_path):
    """A store with one reference, `made-up`."""
    store = open_store(tmp_path / "store")
    build_reference([synthetic.study(synthetic.profiles(), cells=30)], name="made-up", store=store)
    return store


@pytest.fixture(scope="session")
def table():
    return as_table(synthetic.mixtures(synthetic.profiles(), samples=3)[0])


@pytest.fixture
def serve(store, monkeypatch):
    """Starts the service on loopback in a thread, and gives a client. Its jobs stay in the queue."""
    monkeypatch.setattr(JobRunner, "run", lambda _: None)

    def start(**settings):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(create_app(store, Settings(**settings)), log_level="warning", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        until(lambda: server.started)
        return stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=120))

    with ExitStack() as stack:
        yield start
