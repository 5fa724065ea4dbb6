"""Where a file that the Delta log names lies. The log may give a relative or an absolute URI."""

import os
import posixpath
import re
from urllib.parse import unquote

_SCHEME = re.compile(r"^[A-Za-z][\w+.-]*:(?=/)")


def resolve(table_url: str, logged: str) -> str:
    """The path below the table's folder, or else one for which `is_outside` holds."""
    path = posixpath.normpath(unquote(logged))
    if not is_outside(path):
        return path
    # Engines spell one store differently, such as s3:// and s3a://, so the scheme is left out.
    roots = [table_url] if "://" in table_url else [table_url, os.path.realpath(table_url)]
    place = _SCHEME.sub("", path).lstrip("/")
    for root in roots:
        if place.startswith(folder := _SCHEME.sub("", root).strip("/") + "/"):
            return place.removeprefix(folder)
    return unquote(logged) if is_outside(unquote(logged)) else path


def is_outside(path: str) -> bool:
    return path.startswith(("/", "../")) or bool(_SCHEME.match(path))
