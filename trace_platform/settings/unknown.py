"""Finding variables that look like settings but are none, such as a misspelt one."""

import difflib
import re
from collections.abc import Collection, Iterable

# The client's variables, and those that Kubernetes makes for a service named trace-platform[-*].
_NOT_SETTINGS = re.compile(
    r"URL|TOKEN|(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)"
)


def unknown_names(names: Collection[str], known: Iterable[str]) -> dict[str, str | None]:
    """Each name that nothing reads, with any setting that is near it. All lack the prefix."""
    settings = {name.upper() for name in known}
    # Kubernetes also makes <service>_PORT, which by itself is someone's attempt to set a port.
    ports = {name.replace("SERVICE_HOST", "PORT") for name in names if "SERVICE_HOST" in name}
    return {
        name: next(iter(difflib.get_close_matches(name.upper(), settings, 1, cutoff=0.7)), None)
        for name in sorted(names)
        if name.upper() not in settings | ports and not _NOT_SETTINGS.fullmatch(name)
    }
