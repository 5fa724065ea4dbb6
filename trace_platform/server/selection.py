"""The query parameters that search and statistics share."""

from typing import Annotated

from fastapi import Depends, Query

from trace_platform.query.selection import Selection

Values = Annotated[list[str] | None, Query(description="Repeat it to allow several values.")]
Start = Annotated[str | None, Query(description="RFC 3339, a date, or like `now-1h`; inclusive.")]
End = Annotated[str | None, Query(description="Exclusive; `now` by default.")]
Duration = Annotated[str | None, Query(description="Like `250ms`; inclusive.")]


def given(values: list[str] | None) -> tuple[str, ...]:
    """A form's empty field is no filter."""
    return tuple(filter(None, values or ()))


async def _selection(
    service: Values = None,
    namespace: Values = None,
    version: Values = None,
    instance: Values = None,
    environment: Values = None,
    operation: Values = None,
    kind: Values = None,
    status: Values = None,
    entity: Values = None,
    errors: bool | None = None,
    min_duration: Duration = None,
    max_duration: Duration = None,
    where: Annotated[
        list[str] | None, Query(description='Like `http.status_code >= 500 AND NOT user ~ "bot"`.')
    ] = None,
) -> Selection:
    return Selection(
        service=given(service),
        namespace=given(namespace),
        version=given(version),
        instance=given(instance),
        environment=given(environment),
        operation=given(operation),
        kind=given(kind),
        status=given(status),
        entity=given(entity),
        errors=errors,
        min_duration=min_duration,
        max_duration=max_duration,
        where=given(where),
    )


Selected = Annotated[Selection, Depends(_selection)]
