"""A real S3 server on loopback, for benchmarks and tests: MinIO if installed, else moto's."""

import http.client
import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from trace_platform.errors import UnavailableError

HOST = "127.0.0.1"
REGION = "us-east-1"
_CHECKOUT_TOOLS = Path(__file__).parents[2] / ".tools" / "minio" / "bin"
_START_TIMEOUT_SECONDS = 90
_START_ATTEMPTS = 3
# Runs a command, and ends its process group when standard input closes, as it does if we die.
TETHER = ("/bin/sh", "-c", 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@"', "sh")

Implementation = Literal["minio", "moto"]


@dataclass(frozen=True)
class S3Server:
    """Tells clients how to reach an S3 server on loopback, and signs requests to it."""

    implementation: Implementation
    port: int
    credentials: Credentials

    @property
    def endpoint(self) -> str:
        return f"http://{HOST}:{self.port}"

    def environment(self) -> dict[str, str]:
        """The AWS_* variables that point a client here, and at nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.credentials.access_key,
            "AWS_SECRET_ACCESS_KEY": self.credentials.secret_key,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def make_bucket(self, name: str) -> str:
        """Create a bucket unless it exists, and return its `s3://` URL."""
        status, body = self._call("PUT", f"/{name}")
        if status != 200 and b"BucketAlreadyOwnedByYou" not in body:
            raise UnavailableError(f"Bucket {name!r} could not be made: {status} {body!r}")
        return f"s3://{name}"

    def sizes(self, bucket: str) -> dict[str, int]:
        """The size of every object in a bucket, by its key."""
        sizes: dict[str, int] = {}
        while True:
            after = quote(max(sizes, default=""), safe="")
            status, body = self._call("GET", f"/{bucket}?list-type=2&start-after={after}")
            if status != 200:
                raise UnavailableError(f"Bucket {bucket!r} could not be listed: {status} {body!r}")
            if not (objects := ElementTree.fromstring(body).findall("{*}Contents")):
                return sizes
            for each in objects:
                sizes[each.findtext("{*}Key", "")] = int(each.findtext("{*}Size", "0"))

    def read(self, bucket: str, key: str) -> bytes | None:
        status, body = self._call("GET", f"/{bucket}/{quote(key)}")
        return body if status == 200 else None

    def is_ready(self) -> bool:
        with suppress(OSError, http.client.HTTPException):
            return self._call("GET", "/")[0] == 200
        return False

    def signed_headers(
        self, method: str, target: str, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """The given headers and those of AWS's signature. `target` is already URL-encoded."""
        request = AWSRequest(method, self.endpoint + target, headers, body)
        S3SigV4Auth(self.credentials, "s3", REGION).add_auth(request)
        return dict(request.headers)

    def _call(self, method: str, target: str) -> tuple[int, bytes]:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request(method, target, headers=self.signed_headers(method, target))
            response = connection.getresponse()
            return response.status, response.read()


def find_minio() -> str | None:
    return shutil.which("minio") or shutil.which("minio", path=_CHECKOUT_TOOLS)


@contextmanager
def run_s3_server(folder: Path, implementation: Implementation | None = None) -> Iterator[S3Server]:
    """Run a server for the length of the block.

    MinIO keeps its objects in `folder`, where a later run finds them. moto keeps them in memory.
    """
    implementation = implementation or ("minio" if find_minio() else "moto")
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "server.log"
    # Another process can take the port between our choosing it and the server's binding it.
    for _ in range(_START_ATTEMPTS):
        credentials = Credentials("trace-platform", secrets.token_hex(16))
        server = S3Server(implementation, free_port(), credentials)
        with (
            log.open("wb") as output,
            subprocess.Popen(
                [*TETHER, *_command(server, folder)],
                env=_server_environment(credentials),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as process,
        ):
            deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                if server.is_ready():
                    yield server
                    return
                time.sleep(0.05)
    said = log.read_text(errors="replace")[-1000:]
    raise UnavailableError(f"{implementation} did not start. {log} ends:\n{said}")


def _command(server: S3Server, folder: Path) -> list[str]:
    if server.implementation == "minio" and (minio := find_minio()):
        options = ["--quiet", "--address", f"{HOST}:{server.port}"]
        options += ["--certs-dir", str(folder / "certs")]
        return [minio, "server", *options, str(folder / "objects")]
    if server.implementation == "moto" and importlib.util.find_spec("moto"):
        return [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(server.port)]
    raise UnavailableError(
        "No S3 server was found. Put MinIO on PATH (conda-forge's minio-server), or install this "
        "project's `bench` extra for moto's."
    )


def _server_environment(credentials: Credentials) -> dict[str, str]:
    foreign = ("AWS_", "MINIO_", "MOTO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "MINIO_ROOT_USER": credentials.access_key,
        "MINIO_ROOT_PASSWORD": credentials.secret_key,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])
