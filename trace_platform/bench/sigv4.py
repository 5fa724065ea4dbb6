"""AWS Signature Version 4 for a request whose target and headers are already in wire form."""

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass

REGION = "us-east-1"


@dataclass(frozen=True)
class Credentials:
    access_key: str
    secret_key: str

    def authorization(self, method: str, target: str, headers: Mapping[str, str]) -> str:
        """The Authorization header that covers all of `headers`, whose names are in lower case."""
        path, _, query = target.partition("?")
        parameters = sorted(item.partition("=")[::2] for item in query.split("&") if item)
        names = sorted(headers)
        canonical = [
            method,
            path,
            "&".join(f"{name}={value}" for name, value in parameters),
            "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names),
            ";".join(names),
            headers["x-amz-content-sha256"],
        ]
        stamp = headers["x-amz-date"]
        scope = f"{stamp[:8]}/{REGION}/s3/aws4_request"
        digest = hashlib.sha256("\n".join(canonical).encode("latin-1")).hexdigest()
        signature = f"AWS4{self.secret_key}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{digest}"]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        return (
            f"AWS4-HMAC-SHA256 Credential={self.access_key}/{scope}, "
            f"SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
        )
