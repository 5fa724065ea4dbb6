"""A JSON Schema, such as a Pydantic model's, as Arrow columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from trace_platform.errors import InvalidInputError
from trace_platform.tables.dataset_columns import JSON_MARK, MAX_DEPTH, MAX_FIELDS
from trace_platform.tables.declaration import TIMESTAMP

Node = Mapping[str, Any]

_SCALARS = {
    "string": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
}
_FORMATS = {
    ("string", "date-time"): TIMESTAMP,
    ("string", "date"): pa.date32(),
    ("string", "byte"): pa.binary(),
    ("string", "base64"): pa.binary(),
    ("integer", "int32"): pa.int32(),
}
_TYPES_OF_VALUES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_TYPES_OF_VALUES |= {type(None): "null", list: "array", dict: "object"}
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("$ref", "description", "format"), str),
    **dict.fromkeys(("required", "enum", "allOf", "anyOf", "oneOf"), list),
    "properties": dict,
    "type": (str, list),
}
_MOST_HOPS = 32


def columns_of(document: Node) -> pa.Schema:
    """Only types and `required` carry over. A value with no one type is kept as JSON text."""
    root = _Converter(document).field("", document, "", 0, required=True)
    if not pa.types.is_struct(root.type):
        raise InvalidInputError('The JSON Schema must describe an object with "properties".')
    return pa.schema(list(root.type))


@dataclass
class _Converter:
    document: Node
    visits: int = 0
    """References can make a small document stand for a vast schema."""

    def field(self, name: str, node: Any, path: str, depth: int, *, required: bool) -> pa.Field:
        if depth > MAX_DEPTH:
            raise _fault(path, f"nests more than {MAX_DEPTH} levels deep, or contains itself")
        choices = self._choices(node, path, 0)
        real = [choice for choice in choices if choice.get("type") != "null"]
        nullable = len(real) < len(choices) or any(c.get("nullable") is True for c in real)
        kinds = [self._type(choice, path, depth) for choice in real]
        if set(kinds) == {pa.int64(), pa.float64()}:
            kinds = [pa.float64()]
        metadata = {}
        if comment := next((c["description"] for c in choices if "description" in c), None):
            metadata[b"comment"] = comment.encode(errors="replace")
        if len(set(kinds)) == 1 and kinds[0] is not None:
            return pa.field(name, kinds[0], nullable or not required, metadata)
        nullable |= not required or any("type" not in choice for choice in real)
        return pa.field(name, pa.string(), nullable, metadata | {JSON_MARK: b"text"})

    def _choices(self, node: Any, path: str, hops: int) -> list[Node]:
        """The alternatives that a node allows, each with at most one `type` and no references."""
        self.visits += 1
        if self.visits > 20 * MAX_FIELDS or hops > _MOST_HOPS:
            raise _fault(path, "is too large, or refers to itself")
        node = _checked({} if node is True else node, path)

        def instead(keyword: str, parts: list[Any]) -> list[Node]:
            rest = {key: value for key, value in node.items() if key != keyword}
            return [
                choice
                for part in parts
                for inner in self._choices(part, path, hops + 1)
                for choice in self._choices(_merged(inner, rest), path, hops + 1)
            ]

        if "$ref" in node:
            return instead("$ref", [self._target(node["$ref"], path)])
        if parts := node.get("allOf"):
            node = {**node, "allOf": parts[1:]}
            return instead("", parts[:1])
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                return instead(keyword, node[keyword])
        kinds = node.get("type") or _implied_types(node)
        return [{**node, "type": k} for k in ([kinds] if isinstance(kinds, str) else kinds)] or [
            node
        ]

    def _target(self, reference: str, path: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            raise _fault(path, "has a $ref to another document; only #/… is followed")
        node: Any = self.document
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if not isinstance(node, dict) or key not in node:
                raise _fault(path, f"refers to {reference[:200]!r}, which is not there")
            node = node[key]
        return node

    def _type(self, node: Node, path: str, depth: int) -> pa.DataType | None:
        """None where only JSON text can hold the values."""
        match node.get("type"):
            case None:
                return None
            case "object" if node.get("properties"):
                required, prefix = node.get("required", ()), f"{path}." if path else ""
                return pa.struct(
                    self.field(name, child, prefix + name, depth + 1, required=name in required)
                    for name, child in node["properties"].items()
                )
            case "object":
                values = self._element(node.get("additionalProperties"), "value", path, depth)
                return None if values is None else pa.map_(pa.string(), values)
            case "array":
                items = None if "prefixItems" in node else node.get("items")
                element = self._element(items, "element", path, depth)
                return None if element is None else pa.list_(element)
            case str(kind) if kind in _SCALARS:
                return _FORMATS.get((kind, node.get("format", "")), _SCALARS[kind])
            case other:
                raise _fault(path, f"has the unknown type {str(other)[:60]!r}")

    def _element(self, node: Any, name: str, path: str, depth: int) -> pa.Field | None:
        if not isinstance(node, dict):
            return None
        field = self.field(name, node, path, depth + 1, required=False)
        return None if JSON_MARK in (field.metadata or {}) else field


def _checked(node: Any, path: str) -> Node:
    if not isinstance(node, dict):
        raise _fault(path, "must be an object")
    for keyword, shape in _SHAPES.items():
        if keyword in node and not isinstance(node[keyword], shape):
            raise _fault(path, f'has a malformed "{keyword}"')
    return node


def _merged(inner: Node, outer: Node) -> Node:
    merged = {**inner, **outer}
    if inner.get("type") == "null":
        return {**merged, "type": "null"}
    if "properties" in merged:
        merged["properties"] = {**inner.get("properties", {}), **outer.get("properties", {})}
        merged["required"] = [*inner.get("required", ()), *outer.get("required", ())]
    return merged


def _implied_types(node: Node) -> list[str]:
    if "properties" in node:
        return ["object"]
    values = [node["const"]] if "const" in node else node.get("enum", ())
    return sorted({_TYPES_OF_VALUES[type(value)] for value in values})


def _fault(path: str, cause: str) -> InvalidInputError:
    return InvalidInputError(f"The JSON Schema{f' of {path[:200]!r}' if path else ''} {cause}.")
