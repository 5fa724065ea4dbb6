"""Cloud credentials that obstore cannot read by itself, fetched through the clouds' libraries.

obstore finds keys in the environment, service accounts, web identities and a machine's own role.
The libraries are slow to import, so they are loaded only for what is left.
"""

import json
import logging
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

from trace_platform.errors import InvalidInputError

_AWS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}
_AWS_LIFETIME = timedelta(minutes=10)
"""boto3 hands out no temporary key that has less left to live."""
_GOOGLE_KEYS = ("GOOGLE_SERVICE_ACCOUNT", "SERVICE_ACCOUNT", "GOOGLE_BEARER_TOKEN")
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def store_options(url: str) -> dict[str, Any]:
    """Further arguments for obstore's `from_url`. Empty where it needs no help."""
    if url.startswith("s3://"):
        return _aws_options()
    if url.startswith("gs://"):
        return _google_options()
    return {}


def _aws_options() -> dict[str, Any]:
    """A profile: its keys, role, single sign-on or credential process, its region and endpoint."""
    profile = os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    files = (os.environ.get(name) or default for name, default in _AWS_FILES.items())
    has_files = any(os.path.isfile(os.path.expanduser(file)) for file in files)
    unsigned = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true")
    if os.environ.get("AWS_ACCESS_KEY_ID") or unsigned or not (profile or has_files):
        return {}

    import botocore.session
    from botocore.exceptions import BotoCoreError, ClientError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = botocore.session.Session()
        if not profile and session.get_credentials() is None:
            return {}
        provider = Boto3CredentialProvider(session, ttl=_AWS_LIFETIME)
        configured = session.get_scoped_config()
    except (BotoCoreError, ClientError, ValueError) as error:
        # A parser's message could quote a key.
        raise InvalidInputError(
            f"The AWS profile {profile or 'default'!r} gives no credentials "
            f"({type(error).__name__}). Check AWS_PROFILE, and the files that define it."
        ) from None
    options: dict[str, Any] = {"credential_provider": provider}
    if "region" in configured and not _any_set("AWS_REGION", "AWS_DEFAULT_REGION"):
        options["region"] = configured["region"]
    if "endpoint_url" in configured and not _any_set("AWS_ENDPOINT"):
        options["endpoint"] = configured["endpoint_url"]
    return options


def _google_options() -> dict[str, Any]:
    """Workload identity federation (`external_account`), and impersonated accounts."""
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    file = Path(named or Path(gcloud, "application_default_credentials.json"))
    if _any_set(*_GOOGLE_KEYS) or not (named or os.path.isfile(file)):
        return {}

    import google.auth
    from google.auth.credentials import with_scopes_if_required
    from google.auth.exceptions import GoogleAuthError
    from obstore.auth.google import GoogleCredentialProvider

    logging.getLogger("google.auth._default").setLevel(logging.ERROR)  # It would miss a project.
    try:
        if json.loads(file.read_bytes())["type"] in ("service_account", "authorized_user"):
            return {}
        # Given scopes at once, it would also ask Google for a project's name, which is not needed.
        credentials, _ = google.auth.default()
        credentials = with_scopes_if_required(credentials, [_GOOGLE_SCOPE])  # type: ignore[no-untyped-call]
    except (GoogleAuthError, OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidInputError(
            f"{file} holds no usable Google credentials ({type(error).__name__})."
        ) from None
    return {"credential_provider": GoogleCredentialProvider(credentials)}


def _any_set(*prefixes: str) -> bool:
    return any(value and name.startswith(prefixes) for name, value in os.environ.items())
