"""Requests' parameters.

A misspelt query parameter is refused, since ignoring it would answer another question.
"""

import difflib
from collections.abc import Hashable

from fastapi import Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor

from trace_platform.errors import InvalidInputError

_FREE_FORM_KEY = "x-free-form-query"
FREE_FORM = {_FREE_FORM_KEY: True}
"""The `openapi_extra` of a route that checks its query parameters itself."""
_known: dict[Hashable, list[str]] = {}


class _PastedText(PathConvertor):
    """The rest of a path, such as a line of a log with a trace id in it. It is never empty."""

    regex = "(?s:.+)"


register_url_convertor("pasted", _PastedText())
TRACE_ID = "{trace_id:pasted}"
"""Ends the path of a route that takes a trace id."""


async def refuse_unknown_parameters(request: Request) -> None:
    route = request.scope["route"]
    if not request.scope["query_string"] or not route.path.startswith("/v1/"):
        return
    if _FREE_FORM_KEY in (route.openapi_extra or ()):
        return
    known = _declared(route)
    for name in request.query_params:
        if name not in known:
            near = difflib.get_close_matches(name[:80], known, 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            takes = ", ".join(known) or "none"
            raise InvalidInputError(
                f"There is no parameter {name[:80]!r}.{hint} This route takes {takes}."
            )


def _declared(route: APIRoute) -> list[str]:
    if (key := (route.path, route.endpoint)) not in _known:
        # The fields of a query model are not marked as Query, so the others are what is left out.
        elsewhere = params.Path | params.Header | params.Cookie
        fields = get_flat_params(route.dependant)
        _known[key] = sorted(
            {
                f.validation_alias or f.alias
                for f in fields
                if not isinstance(f.field_info, elsewhere)
            }
        )
    return _known[key]
