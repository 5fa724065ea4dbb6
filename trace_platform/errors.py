"""The errors that reach users. Each message names the cause and, where there is one, the remedy."""


class PlatformError(Exception):
    """A failure whose message is fit to show as it is."""


class InvalidInputError(PlatformError):
    """The request or file is wrong, and sending it again will not help."""


class AccessDeniedError(PlatformError):
    """The token is missing or unknown, or lacks the scope."""


class NotFoundError(PlatformError):
    """The named thing does not exist."""


class ConflictError(PlatformError):
    """The request contradicts what is already stored."""


class TooLargeError(PlatformError):
    """The input passes a limit of size."""


class QueryLimitError(PlatformError):
    """The query would pass a cap; the message says how to narrow it."""


class UnavailableError(PlatformError):
    """The object store or Postgres did not answer. Trying again is safe."""


class OverloadedError(PlatformError):
    """This process has no room for more work at the moment. Trying again is safe."""


class IncompatibleError(PlatformError):
    """Stored data or a store that this release must not use."""
