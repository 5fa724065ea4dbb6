import re
from datetime import timedelta
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Query
from fastapi.testclient import TestClient
from google.rpc.status_pb2 import Status
from pydantic import BaseModel

from trace_platform import times
from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.server.access import SESSION_COOKIE, Tokens, needed_scope
from trace_platform.server.listening import listening_address
from trace_platform.server.parameters import FREE_FORM, refuse_unknown_parameters
from trace_platform.server.problems import handle_errors
from trace_platform.settings import load_settings
from trace_platform_tests.server.sending import stored_rows
from trace_platform_tests.spans import PROTOBUF, payload, post, span, trace_id

INGEST, READ, ADMIN = (f"{scope}-0123456789abcdef" for scope in ("ingest", "read", "admin"))
TOKENS = {"ingest_tokens": INGEST, "read_tokens": f"{'o' * 16}, {READ}", "admin_tokens": ADMIN}
A = trace_id("a")
TRACE = f"/v1/traces/{A}"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def send(client, headers):
    return client.post("/v1/traces", content=payload([span(A)]), headers=PROTOBUF | headers)


@pytest.mark.parametrize(
    ("scope", "actions"),
    [
        (None, ["GET /", "GET /static/a.js", "GET /readyz", "GET /docs", "POST /v1/session"]),
        ("read", ["GET /new", "GET /metrics", "GET /staticky", "GET /healthz\n", "POST /v1/sql"]),
        ("read", ["GET /api/traces", "GET /v1/session/x"]),
        ("ingest", ["POST /v1/traces", "POST /api/v2/spans", "PUT /v1/eval-scenarios/a"]),
        ("ingest", ["POST /v1/datasets/a.b.c/rows", "POST /v1/dispatch/ack"]),
        ("admin", ["POST /new", "POST /static/a", "PUT /v1/datasets/a", "DELETE /v1/traces"]),
        ("admin", ["DELETE /v1/eval-scenarios/a", "DELETE /v1/datasets/a/rows", "PATCH /v1/sql"]),
        ("admin", ["POST /v1/eval-scenarios/a", "POST /v1/dispatch/a/ack"]),
    ],
)
def test_each_request_needs_its_scope(scope, actions):
    assert {action: needed_scope(action) for action in actions} == dict.fromkeys(actions, scope)


def test_every_route_but_the_open_ones_refuses_a_caller_with_no_token(serve):
    client = serve(**TOKENS)
    answered = set()
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            response = client.request(method, re.sub(r"{.*?}", "x", path))
            if response.status_code == 401:
                assert response.headers["WWW-Authenticate"] == "Bearer"
            else:
                answered.add(path)
    assert answered - {"/"} == {"/healthz", "/readyz", "/v1/session"}


def test_a_token_has_only_its_own_scope(serve, caplog):
    client = serve(**TOKENS)
    refused = [send(client, headers) for headers in ({}, bearer(READ[:-1]), bearer(READ))]
    assert [response.status_code for response in refused] == [401, 401, 403]
    assert [Status.FromString(response.content).code for response in refused] == [16, 16, 7]
    assert stored_rows(client) == 0
    for token, statuses in {
        INGEST: [200, 403, 403],
        ADMIN: [200, 200, 404],
        READ: [403, 200, 403],
        "unknown-0123456789abcdef": [401, 401, 401],
    }.items():
        headers = bearer(token)
        responses = [
            send(client, headers),
            client.get(TRACE, headers=headers),
            client.post("/v1/added-later", headers=headers),
        ]
        assert [response.status_code for response in responses] == statuses
        assert "0123456789" not in "".join(response.text for response in responses) + caplog.text
    assert client.get(TRACE, headers={"Authorization": b"Bearer \xff"}).status_code == 401
    assert client.get(TRACE, headers={"Authorization": f"bearer  {READ}"}).status_code == 200


def test_a_sign_in_lets_the_pages_read_until_it_ends(serve):
    client, other = serve(**TOKENS), serve(**TOKENS)
    send(client, bearer(INGEST))
    assert client.get("/v1/session").json() == {"required": True, "signed_in": False, "scopes": []}
    for body, status in [({"token": "no"}, 401), ({"token": INGEST}, 403), ([READ], 400)]:
        response = client.post("/v1/session", json=body)
        assert (response.status_code, READ in response.text) == (status, False)
    assert client.post("/v1/session", json={"token": "x" * 5000}).status_code == 413

    cookie = client.post("/v1/session", json={"token": ADMIN}).headers["Set-Cookie"]
    assert ADMIN not in cookie
    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    assert client.get("/v1/session").json()["scopes"] == ["read"]
    assert client.get(TRACE).status_code == 200
    assert other.get("/metrics", headers={"Cookie": cookie.split(";")[0]}).status_code == 200
    assert client.get(TRACE, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert send(client, {}).status_code == 403

    assert not client.delete("/v1/session").json()["signed_in"]
    assert SESSION_COOKIE not in client.cookies
    assert client.get(TRACE).status_code == 401


def sign_in(client):
    """The headers of a browser that has signed in."""
    cookie = client.post("/v1/session", json={"token": READ}).headers["Set-Cookie"]
    client.cookies.clear()
    return {"Cookie": cookie.split(";")[0]}


def test_signing_out_ends_that_session_alone_on_every_server(serve):
    client, other = serve(**TOKENS), serve(**TOKENS)
    leaving, staying = sign_in(client), sign_in(client)
    assert other.get("/v1/services", headers=leaving).status_code == 200
    assert client.delete("/v1/session", headers=leaving).status_code == 200
    for server in (client, other):
        assert server.get("/v1/services", headers=leaving).status_code == 401
        assert server.post("/v1/sql", json={}, headers=leaving).status_code == 401
        assert not server.get("/v1/session", headers=leaving).json()["signed_in"]
        assert server.get("/v1/services", headers=staying).status_code == 200


def test_without_postgres_tokens_work_and_sessions_wait(serve, monkeypatch):
    client = serve(**TOKENS)
    send(client, bearer(INGEST))
    browser = sign_in(client)

    def down():
        raise UnavailableError("Postgres is unavailable: no route to db.internal")

    with monkeypatch.context() as patch:
        patch.setattr(client.platform.lake.database, "connection", down)
        assert client.get(TRACE, headers=bearer(READ)).status_code == 200
        for response in (
            client.get(TRACE, headers=browser),
            client.delete("/v1/session", headers=browser),
            client.post("/v1/session", json={"token": READ}),
        ):
            assert response.status_code == 503
            assert "needs Postgres" in response.text
            assert "db.internal" not in response.text
            assert "Set-Cookie" not in response.headers
    assert client.get(TRACE, headers=browser).status_code == 200


def test_answers_that_need_a_token_are_not_stored_by_caches(serve):
    client = serve(**TOKENS)
    send(client, bearer(INGEST))
    for path in (TRACE, f"/api/traces/{A}", "/v1/services", "/metrics", "/v1/nothing"):
        for headers in (bearer(READ), {}):
            assert client.get(path, headers=headers).headers["Cache-Control"] == "no-store"
    assert client.get("/static/js/main.js").headers.get("Cache-Control") != "no-store"


def test_a_session_ends_at_its_expiry_and_with_its_token():
    now = times.now()
    settings = load_settings(**TOKENS)
    session = Tokens(settings, lambda: now).new_session(READ)
    assert Tokens(settings, lambda: now + timedelta(days=6)).has_signed(session)
    assert not Tokens(settings, lambda: now + timedelta(days=7)).has_signed(session)
    assert not Tokens(settings).has_signed(f"9{session}")
    assert not Tokens(settings).has_signed(Tokens(settings).new_session(INGEST))
    assert not Tokens(load_settings(admin_tokens=ADMIN)).has_signed(session)


def test_a_weak_token_is_refused_without_being_shown(monkeypatch):
    monkeypatch.setenv("TRACE_PLATFORM_READ_TOKENS", f"{READ},hunter2")
    with pytest.raises(InvalidInputError, match="READ_TOKENS, item 2: a token is 16") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)
    assert READ not in repr(load_settings(**TOKENS))


def test_listening_beyond_loopback_takes_tokens_or_the_flag():
    assert listening_address(load_settings(), "localhost") == "127.0.0.1"
    assert listening_address(load_settings(), "127.0.0.2") == "127.0.0.2"
    with pytest.raises(InvalidInputError, match="--allow-anonymous"):
        listening_address(load_settings(), "0.0.0.0")
    for settings in (load_settings(allow_anonymous=True), load_settings(read_tokens=READ)):
        assert listening_address(settings, "0.0.0.0") == "0.0.0.0"


def test_with_no_tokens_another_origins_page_can_neither_read_nor_write(client):
    port = client.base_url.port
    rebound = {"Host": f"other.test:{port}", "Origin": f"http://other.test:{port}"}
    for headers in [
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        rebound,
        rebound | {"Sec-Fetch-Site": "same-origin"},
    ]:
        zipkin = client.post("/api/v2/spans", json=[{"traceId": A, "id": "1"}], headers=headers)
        preflight = client.options("/v1/traces", headers=headers)
        for response in (
            send(client, headers),
            zipkin,
            preflight,
            client.get(TRACE, headers=headers),
        ):
            assert response.status_code == 403, headers
            assert "access-control-allow-origin" not in response.headers
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80"):
        assert "ALLOWED_HOSTS" in client.get(TRACE, headers={"Host": host}).json()["detail"]
    assert stored_rows(client) == 0


def test_our_own_pages_links_senders_and_listed_names_get_in(serve):
    client = serve(allowed_hosts="Traces", allowed_origins="https://app.test/")
    assert send(client, {"Host": "any-name:4318"}).status_code == 200
    assert send(client, {"Origin": str(client.base_url)}).status_code == 200
    assert client.get("/healthz", headers={"Host": "any-name"}).status_code == 200
    for headers in [
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "none"},
        *({"Host": host} for host in ("localhost:1", "[::1]:1", "[::1]", "TRACES.:4318")),
    ]:
        assert client.get(TRACE, headers=headers).status_code == 200, headers
    app = {"Origin": "https://app.test", "Sec-Fetch-Site": "cross-site"}
    preflight = client.options(
        "/v1/traces", headers=app | {"Access-Control-Request-Method": "POST"}
    )
    for response in (preflight, send(client, app)):
        assert response.status_code == 200
        assert response.headers["Access-Control-Allow-Origin"] == "https://app.test"


def test_a_server_with_one_role_refuses_the_others_work(serve):
    ingest, query = serve(server_role="ingest"), serve(server_role="query")
    assert "SERVER_ROLE is query" in Status.FromString(post(query, [span(A)]).content).message
    assert post(ingest, [span(A)]).status_code == 200
    assert "SERVER_ROLE is ingest" in ingest.get(TRACE).json()["detail"]
    query.platform.lake.catalog.catch_up(30)
    assert (query.get(TRACE).status_code, stored_rows(query)) == (200, 1)
    assert ingest.get("/metrics").status_code == ingest.get("/healthz").status_code == 200


def test_the_api_reference_loads_nothing_from_outside(client):
    page = client.get("/docs").text
    assert "://" not in page
    files = re.findall(r'(?:src|href)="(.*?)"', page)
    assert [client.get(path).status_code for path in files] == [200] * 3


def test_an_unknown_parameter_is_refused_by_name(client):
    detail = client.get(TRACE, params={"explian": "true"}).json()["detail"]
    assert "no parameter 'explian'. Did you mean 'explain'?" in detail
    assert client.get(TRACE, params={"explain": "true", "deep": "1"}).status_code == 404
    assert client.post("/v1/traces?tenant=a", headers=PROTOBUF).status_code == 200


def test_models_aliases_and_dependencies_all_declare_parameters():
    class Window(BaseModel):
        start: str = ""

    def paging(size: Annotated[int, Query(alias="page-size")] = 1):
        pass

    router, app = APIRouter(), FastAPI()

    @router.get("/v1/strict/{name}", dependencies=[Depends(paging)])
    @router.get("/v1/free/{name}", openapi_extra=FREE_FORM)
    def route(name: str, window: Annotated[Window, Query()]):
        pass

    handle_errors(app)
    app.include_router(router, dependencies=[Depends(refuse_unknown_parameters)])
    client = TestClient(app)
    assert client.get("/v1/strict/a?start=1&page-size=2").status_code == 200
    assert client.get("/v1/strict/a?name=b").json()["detail"].endswith("takes page-size, start.")
    assert client.get("/v1/free/a?anything=1").status_code == 200
