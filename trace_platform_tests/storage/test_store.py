"""The store's retries, bulk deletes and credentials, against servers on this machine."""

import json
import os
import threading
from contextlib import closing
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from trace_platform.bench.proxy.faults import Fault
from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.storage.credentials import store_options
from trace_platform.storage.store import Store
from trace_platform.telemetry.profile import workload
from trace_platform_tests.maintenance.lakes import SPANS, fill, run


class Cloud(ThreadingHTTPServer):
    """Gives the queued answers, then 200. Any POST gets an access token, as from Google's STS."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.seen = [], []


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.answer(b"")

    def do_POST(self):
        self.answer(b'{"access_token": "exchanged", "expires_in": 3600}')

    def answer(self, body):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.headers["Authorization"], sent))
        status = 200
        if self.server.answers:
            status, code = self.server.answers.pop(0)
            body = f"<Error><Code>{code}</Code></Error>".encode()
        self.send_response(status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    """Every endpoint, those for a machine's own credentials too, leads to this server."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    with Cloud() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL"):
            monkeypatch.setenv(name, server.url)
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, server.url.removeprefix("http://"))
        for name in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "AWS_ALLOW_HTTP"):
            monkeypatch.setenv(name, "true")
        monkeypatch.setenv("HOME", str(tmp_path))
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/credentials").write_text(profile("default") + profile("work"))
        yield server
        server.shutdown()


def profile(name, key=None, secret="secret"):
    return f"[{name}]\naws_access_key_id = {key or name}\naws_secret_access_key = {secret}\n"


def put(url="s3://bucket/lake", timeout=30):
    with closing(Store(url, timedelta(seconds=timeout))) as store:
        store.put("table/key", b"data")


def test_a_request_timeout_is_retried_a_few_times_and_another_400_is_not(cloud):
    cloud.answers = [(400, "RequestTimeout")] * 2
    put()
    assert [body for _, body in cloud.seen] == [b"data"] * 3
    for code, left in (("RequestTimeout", 1), ("InvalidArgument", 5)):
        cloud.answers = [(400, code)] * 6
        with pytest.raises(UnavailableError, match=code):
            put()
        assert len(cloud.answers) == left


@pytest.mark.parametrize("answer", [(503, "SlowDown"), (429, "TooManyRequests")])
def test_only_maintenance_waits_out_throttling(cloud, answer):
    cloud.answers = [answer] * 11
    with pytest.raises(UnavailableError, match=answer[1]):
        put()
    with workload("maintenance"):
        put()
    assert len(cloud.seen) == 12


def test_maintenance_gives_up_in_the_end(cloud):
    cloud.answers = [(503, "SlowDown")] * 1000
    with workload("maintenance"), pytest.raises(UnavailableError, match="SlowDown"):
        put(timeout=0.2)


def test_a_throttled_compaction_finishes(on_s3, lake, proxy):
    fill(lake, 2)
    proxy.inject(Fault("error", "PUT", r"\.parquet", count=6))
    assert run(lake, "compact").files_after == 1


def test_deletes_go_a_thousand_to_a_request_and_are_observed(bucket, proxy):
    keys, observed = [f"table/{n}" for n in range(1002)], []
    with closing(Store(bucket)) as store:
        for key in (keys[0], keys[-1], "table/kept"):
            store.put(key, b"data")
        store.observers.append(observed.append)
        store.delete(keys)
        assert [request.operation for request in observed] == ["delete"] * 2
        assert proxy.counts().delete == 2
        assert [each.key for each in store.list("table")] == ["table/kept"]


@pytest.mark.parametrize(
    ("variables", "key", "region"),
    [
        ({}, "default", "us-east-1"),
        ({"AWS_PROFILE": "work"}, "work", "eu-north-1"),
        ({"AWS_PROFILE": "work", "AWS_REGION": "eu-west-3"}, "work", "eu-west-3"),
        ({"AWS_PROFILE": "program"}, "printed", "us-east-1"),
        ({"AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "secret"}, "own", "us-east-1"),
    ],
)
def test_requests_are_signed_as_the_aws_profile_says(
    cloud, tmp_path, monkeypatch, variables, key, region
):
    printed = {"Version": 1, "AccessKeyId": "printed", "SecretAccessKey": "secret"}
    (tmp_path / ".aws/config").write_text(
        "[profile work]\nregion = eu-north-1\n"
        f"[profile program]\ncredential_process = echo '{json.dumps(printed)}'\n"
    )
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    put()
    [(authorization, _)] = cloud.seen
    assert f"Credential={key}/" in authorization
    assert f"/{region}/s3/" in authorization


def test_a_profiles_endpoint_is_used_unless_a_variable_names_one(cloud, tmp_path, monkeypatch):
    (tmp_path / ".aws/config").write_text(f"[default]\nendpoint_url = {cloud.url}/profile\n")
    assert "endpoint" not in store_options("s3://bucket")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert store_options("s3://bucket")["endpoint"] == f"{cloud.url}/profile"


def test_a_profile_that_does_not_exist_is_named(cloud, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "wrok")
    with pytest.raises(InvalidInputError, match=r"'wrok'.*ProfileNotFound"):
        put()


def test_a_lake_is_written_and_checkpointed_with_a_profile_alone(
    on_s3, connect, proxy, tmp_path, monkeypatch
):
    keys = [os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    (tmp_path / "credentials").write_text(profile("work", *keys))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
        monkeypatch.setenv(name, proxy.endpoint)
    lake = connect().lake
    fill(lake, 1)
    assert run(lake, "checkpoint").details["checkpoint_version"] == 1
    assert lake.store.find(f"{SPANS}/_delta_log/_last_checkpoint")


@pytest.fixture
def external_account(cloud, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("from the cluster")
    pool = "projects/1/locations/global/workloadIdentityPools/pool/providers/cluster"
    account = {
        "type": "external_account",
        "audience": f"//iam.googleapis.com/{pool}",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.url}/v1/token",
        "credential_source": {"file": str(tmp_path / "token")},
    }
    file = tmp_path / "account.json"
    file.write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    return file


def test_an_external_account_is_exchanged_for_a_token_once(cloud, external_account):
    with closing(Store("gs://bucket/lake")) as store:
        store.put("table/first", b"data")
        store.put("table/second", b"data")
    (_, exchange), *puts = cloud.seen
    assert parse_qs(exchange.decode())["subject_token"] == ["from the cluster"]
    assert puts == [("Bearer exchanged", b"data")] * 2


def test_a_refused_exchange_and_a_broken_account_are_named(cloud, external_account):
    cloud.answers = [(400, "invalid_grant")]
    with pytest.raises(UnavailableError, match="invalid_grant"):
        put("gs://bucket/lake")
    external_account.write_text('{"type": "external_account"')
    with pytest.raises(InvalidInputError, match=r"account\.json holds no usable"):
        put("gs://bucket/lake")
