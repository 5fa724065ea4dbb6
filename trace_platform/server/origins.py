"""Keeping other sites' pages out. A browser lets any page send requests to a local server."""

import re
from collections.abc import Collection, Mapping

_NEEDS_NO_DNS = re.compile(r"\d+\.\d+\.\d+\.\d+|\[[0-9a-f:.]+\]|([\w-]+\.)*localhost|")


def from_another_origin(method: str, headers: Mapping[str, str], allowed: Collection[str]) -> bool:
    origin, site = headers.get("origin", "").lower(), headers.get("sec-fetch-site")
    if origin in allowed or site == "same-origin":
        return False
    if origin and origin.partition("://")[2] != headers.get("host", "").lower():
        return True
    # A link may be followed from anywhere, since the page that held it cannot see the answer.
    followed = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return site in ("same-site", "cross-site") and not followed


def maybe_rebound(method: str, headers: Mapping[str, str], allowed: Collection[str]) -> bool:
    """Whether this could be a page whose own DNS name was pointed at us, and so seems our own."""
    if method != "GET" and "origin" not in headers:
        return False  # Browsers give an Origin with every write, so senders may use any name.
    name = re.sub(r"\.?(:\d*)?$", "", headers.get("host", "").lower())
    return name not in allowed and not _NEEDS_NO_DNS.fullmatch(name)
