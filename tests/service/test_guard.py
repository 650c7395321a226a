import socket

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from cellfrac.errors import InputError
from cellfrac.service import app, guard

TOKEN = "a-token-for-the-tests"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "lab.example", "localhost.example"])
def test_other_addresses_need_a_token(host, monkeypatch):
    monkeypatch.delenv("CELLFRAC_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it was about to listen"))
    with pytest.raises(InputError, match="needs a token"):
        app.serve(host=host)
    for weak in ("", "secret"):
        with pytest.raises(InputError, match="at least 16"):
            app.serve(host=host, token=weak)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Choose another"):
        app.serve(port=taken.getsockname()[1])


def test_the_token_guards_all_but_the_page_and_health(serve):
    client = serve(token=TOKEN)
    for path in ("/v1/references", "/metrics"):
        assert client.get(path).status_code == 401
        assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}x"}).status_code == 401
        assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}", "Host": "lab.example"}).status_code == 200
    assert client.post("/v1/jobs", files={"file": b"a"}).status_code == 401
    assert [client.get(path).status_code for path in ("/", "/page.js", "/health")] == [200] * 3
    assert client.get("/openapi.json").json()["paths"]["/v1/jobs"]["post"]["security"]


def test_with_no_token_other_sites_pages_are_refused(serve):
    client = serve()
    own = str(client.base_url)
    for headers, status in [
        ({"Origin": own}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert client.get("/v1/references", headers=headers).status_code == status, headers


def test_uploads_are_bounded_with_or_without_a_stated_length(serve):
    client = serve(upload_bytes=10_000)
    request = client.build_request("POST", "/v1/jobs", files={"file": b"0" * 20_000})
    body, kind = request.read(), {"Content-Type": request.headers["Content-Type"]}
    assert "0.01 MB" in client.send(request).json()["detail"]
    assert client.post("/v1/jobs", content=iter([body]), headers=kind).status_code == 413


def test_a_stalled_upload_holds_its_place_only_for_a_while(serve, monkeypatch):
    monkeypatch.setattr(guard, "STALL_SECONDS", 2)
    client = serve(requests_at_once=1)
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as stalled:
        stalled.sendall(
            b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\nExpect: 100-continue\r\n"
            b"Content-Type: multipart/form-data; boundary=x\r\n\r\n"
        )
        assert b"100 Continue" in stalled.recv(100)
        assert client.post("/v1/jobs", files={"file": b"a"}).status_code == 429
        assert b"408" in stalled.recv(100)
    assert client.post("/v1/jobs", files={"file": b"a"}).status_code == 202


def test_schemathesis_finds_no_server_error(serve, table):
    client = serve()
    schema = schemathesis.openapi.from_url(f"{client.base_url}/openapi.json")
    upload = {"files": {"file": ("a.csv", table.to_csv())}, "data": {"reference": "made-up", "keep": True}}
    job = client.post("/v1/deconvolve", **upload).json()["job"]
    operations = [found.ok() for found in schema.get_all_operations()]
    assert len(operations) == 12
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])
        if not operation.body and not operation.path_parameters:
            cases = operation.as_strategy()

        @settings(max_examples=25 if operation.body else 6, suppress_health_check=list(HealthCheck))
        @given(cases, st.booleans())
        def call(case, with_real_job):
            if with_real_job and "job" in (case.path_parameters or ()):
                case.path_parameters["job"] = job
            case.call_and_validate(checks=checks, timeout=120)

        call()
