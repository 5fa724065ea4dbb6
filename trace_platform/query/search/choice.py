"""Which query answers a search, as the route and the command take it."""

from collections.abc import Callable
from functools import partial

from trace_platform.errors import InvalidInputError
from trace_platform.query.model import Query
from trace_platform.query.search.order import Sort
from trace_platform.query.search.traces import Search
from trace_platform.query.traceql.search import TraceQLSearch


def search_for(
    q: str, spans_per_set: int, sort: Sort, *, by_span_time: bool
) -> Callable[..., Query]:
    """Makes the query from the arguments that searches with and without TraceQL share."""
    if not q.strip():
        return partial(Search, sort=sort, by_span_time=by_span_time)
    if sort != "newest":
        raise InvalidInputError(
            "A TraceQL search gives the newest traces first. To find long ones, add a test such as "
            "{ trace:duration > 5s }."
        )
    return partial(TraceQLSearch, q=q, spans_per_set=spans_per_set, overlapping=by_span_time)
