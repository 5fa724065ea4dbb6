"""How much one request may hold.

An empty link is two bytes on the wire and a hundred once decoded, so a limit on bytes is not
enough. Each of these is checked by counting, before what it counts is built.
"""

MAX_SPANS_PER_REQUEST = 1_000_000
MAX_PARTS_PER_REQUEST = 2_000_000
"""Resources, entity references, scopes, spans, events and links together."""
MAX_VALUES_PER_REQUEST = 4_000_000
"""Attributes, and the values within their distinct arrays and maps, together."""
MAX_EVENTS_AND_LINKS_PER_SPAN = 50_000
MAX_ATTRIBUTES_PER_OWNER = 50_000
"""Of one resource, scope, span, event or link."""
MAX_VALUES_PER_ATTRIBUTE = 250_000
"""The values of an array or a map, with those of the arrays and maps within it."""
MAX_REPAIRED_FIELDS = 1_000_000
"""The fields that are read one by one, in the parts of a protobuf request that have flaws."""
MAX_JSON_MARKS = 6_000_000
"""The objects, arrays and commas of one JSON document. 64 MiB of usual spans have 5 million."""
