"""A lake on Azure Blob Storage, as Microsoft's emulator plays it."""

import base64
import hmac
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path

import httpx
import pytest

from trace_platform.maintenance.runner import TaskOptions, run_tasks
from trace_platform.runtime import open_platform
from trace_platform.settings import load_settings
from trace_platform_tests.maintenance.lakes import NO_GRACE, SPANS, assert_holds, files, fill
from trace_platform_tests.processes import eventually, free_port, http_client
from trace_platform_tests.spans import DAY, NOON

_INSTALLED = Path(__file__).parents[2] / ".tools/azurite/node_modules/.bin"
AZURITE = shutil.which("azurite-blob") or shutil.which("azurite-blob", path=_INSTALLED)
pytestmark = pytest.mark.skipif(not AZURITE, reason="needs azurite, from npm")


def make_container(port, key):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    signed = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed += ["/tests/tests/lake", "restype:container"]
    signature = base64.b64encode(hmac.digest(key, "\n".join(signed).encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey tests:{signature}"
    with http_client(port) as client, suppress(httpx.TransportError):
        return client.put("/tests/lake?restype=container", headers=headers).raise_for_status()


@pytest.fixture
def on_azure(configure, monkeypatch, tmp_path):
    port, key = free_port(), os.urandom(32)
    secret = base64.b64encode(key).decode()
    command = [AZURITE, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", tmp_path]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"tests:{secret}")
    monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AZURE_STORAGE_USE_EMULATOR", "true")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "tests")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", secret)
    monkeypatch.setenv("AZURE_ALLOW_HTTP", "true")
    configure(lake_url="az://lake/traces")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: make_container(port, key))
            yield
        finally:
            process.kill()


def test_rival_writers_and_every_task_lose_nothing(on_azure, connect):
    lake = connect(**NO_GRACE).lake
    lake.store.require_conditional_put()

    def write(day):
        with open_platform(load_settings()) as platform:
            return fill(platform.lake, start=NOON + day * DAY)

    with ThreadPoolExecutor(4) as pool:
        sent = {trace: spans for some in pool.map(write, range(4)) for trace, spans in some.items()}
    assert lake.catalog.handle(SPANS).refresh("maintenance").file_count == 20

    list(run_tasks(lake, "all", options=TaskOptions(thorough=True)))

    assert lake.catalog.handle(SPANS).log.last_checkpoint()
    stored = {each.key for each in lake.store.list(SPANS) if "_delta_log" not in each.key}
    assert stored == {file.key for file in files(lake)}
    assert len(stored) == 4
    assert_holds(connect().lake, sent)
