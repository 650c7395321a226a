import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# No test may reach a real bucket or archive, a metadata address or the user's own settings.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    MPLBACKEND="Agg",
)
for service in ("CELLXGENE", "EUTILS", "GEO", "BIOSTUDIES", "ATLAS", "UCSC", "HCA", "TISCH"):
    os.environ[f"CELLFRAC_{service}_URL"] = "http://127.0.0.1:9"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the shared data folder is absent")
    return SHARED


@pytest.fixture(autouse=True)
def _own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLFRAC_STORE", str(tmp_path / "default-store"))


@pytest.fixture(scope="session")
def s3_endpoint():
    """In a process of its own: TileDB holds the GIL while it waits for a reply."""
    serve = (
        "import sys; from moto.server import ThreadedMotoServer as Server; "
        "server = Server('127.0.0.1', 0, verbose=False); server.start(); "
        "print(server.get_host_and_port()[1], flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", serve], text=True, **pipes) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.terminate()


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    """A new bucket on an S3 server on loopback."""
    import uuid

    import s3fs

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    s3fs.S3FileSystem.clear_instance_cache()
    bucket = f"test-{uuid.uuid4().hex}"
    s3fs.S3FileSystem().mkdir(bucket)
    return f"s3://{bucket}"


@pytest.fixture(scope="session")
def command():
    """Run `cellfrac` in a process of its own, as a user does."""

    def run(*words, ok=True, cwd=None):
        line = [sys.executable, "-m", "cellfrac", *map(str, words)]
        done = subprocess.run(line, capture_output=True, text=True, cwd=cwd, check=False)
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode == 0) == ok, done.stderr
        return done

    return run
