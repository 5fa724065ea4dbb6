"""The places where a span has attributes, and their columns in `trace_spans`."""

from typing import Literal

AttributeScope = Literal["span", "resource", "scope", "event", "link"]
SCOPES: tuple[AttributeScope, ...] = ("span", "resource", "scope", "event", "link")
SCOPE_COLUMNS: dict[AttributeScope, tuple[str, ...]] = {
    "span": ("attributes", "attribute_types"),
    "resource": ("resource_attributes", "resource_attribute_types"),
    "scope": ("scope_attributes", "scope_attribute_types"),
    "event": ("events",),
    "link": ("links",),
}
