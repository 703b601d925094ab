"""Puts a tool's names and JSON Schema in a form that providers take.

A schema may only be loosened: calls are validated against the original.
"""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool
from acp_agent.providers.settings import Api

MAX_INLINED_REFERENCES = 200
MAX_JSON_DEPTH = 64

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SCHEMAS = {"items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else", "prefixItems"}
_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas"}
_SHAPE = {"type", "properties", "required", "additionalProperties", "description", "title"}
_EVERYWHERE = _SHAPE | {"items", "prefixItems", "enum", "format", "minimum", "maximum", "minItems", "maxItems", "anyOf"}
_STANDARD = (
    _EVERYWHERE
    | _SCHEMAS
    | _SCHEMA_MAPS
    | {*_COMBINATORS, "const", "default", "examples", "pattern", "minLength", "maxLength", "multipleOf"}
    | {"exclusiveMinimum", "exclusiveMaximum", "uniqueItems", "minProperties", "maxProperties"}
)


class DeclaredTool(NamedTuple):
    """A tool as the provider is told of it."""

    name: str
    description: str
    schema: Json
    original_name: str
    original_arguments: Mapping[str, str]  # of those that had to be renamed


def declare(tool: Tool, api: Api, strict_arguments: bool) -> DeclaredTool:
    schema = adapt(tool.parameters, api) or {"type": "object", "properties": {}}
    names = {safe_argument(name): name for name in schema["properties"]}
    renamed = {safe: name for safe, name in names.items() if safe != name and strict_arguments}
    if renamed:
        schema["properties"] = {safe: schema["properties"][name] for safe, name in names.items()}
        schema["required"] = [safe_argument(name) for name in schema.get("required", ())]
    return DeclaredTool(safe_name(tool.name), tool.description or tool.name, schema, tool.name, renamed)


def digest(text: str) -> str:
    """Nine characters that stand for the text, and are a valid call id for every provider."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:9]


def safe_name(name: str) -> str:
    stem = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    return name if stem == name and len(name) <= 64 else f"{stem[:54]}_{digest(name)}"


def safe_argument(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) else safe_name(name)


def is_plain_json(value: object, depth: int = 0) -> bool:
    """False for values that a provider cannot parse, such as infinity or very deep nesting."""
    if isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
        return depth < MAX_JSON_DEPTH and all(is_plain_json(each, depth + 1) for each in inner)
    return math.isfinite(value) if isinstance(value, float) else value is None or isinstance(value, str | int)


def adapt(schema: Any, api: Api) -> Json | None:
    """A plain object at the top, with no references and no unknown keywords. None if there is no such form."""
    if not isinstance(schema, dict) or not is_plain_json(schema):
        return None
    try:
        top = _flatten(_Rewriter(schema, _EVERYWHERE if api == "gemini" else _STANDARD).rewrite(schema, ("#",)))
    except (TypeError, AttributeError, LookupError, ValueError, RecursionError):  # not a valid JSON Schema
        return None
    if "object" not in _types(top.get("type", "object")) or not is_plain_json(top):
        return None
    return {key: value for key, value in top.items() if key in _SHAPE} | {"type": "object"}


def describe_odd_properties(schema: Json) -> Any:
    """Move the properties whose names Claude refuses, at any depth of an adapted schema, into a description."""

    def move(inner: Json) -> Json:
        properties = inner["properties"] if isinstance(inner.get("properties"), dict) else {}
        if odd := {name: properties.pop(name) for name in list(properties) if safe_argument(name) != name}:
            inner["description"] = f"{inner.get('description', '')} More properties: {json.dumps(odd)}".lstrip()
            inner.pop("additionalProperties", None)
        return inner

    return json.loads(json.dumps(schema), object_hook=move)  # a copy, with each of its objects passed through `move`


class _Rewriter:
    def __init__(self, root: Json, keywords: set[str]) -> None:
        self._root = root
        self._keywords = keywords
        self._inlined = 0

    def rewrite(self, schema: Any, trail: tuple[str, ...]) -> Json:
        if isinstance(schema, bool):
            return {}
        if reference := schema.get("$ref"):
            siblings = {key: value for key, value in schema.items() if key != "$ref"}
            return self.rewrite(self._follow(reference, trail) | siblings, (*trail, reference))
        result = {key: self._value(key, value, trail) for key, value in _modernise(schema).items()}
        if "allOf" not in self._keywords and "allOf" in result:
            result = _merge_all(result)
        for strict, loose in (("oneOf", "anyOf"), ("const", "enum")):
            if strict in result and strict not in self._keywords:
                result[loose] = [result[strict]] if strict == "const" else result[strict]
        return {key: value for key, value in result.items() if key in self._keywords}

    def _value(self, key: str, value: Any, trail: tuple[str, ...]) -> Any:
        if key in _SCHEMA_MAPS:
            return {name: self.rewrite(inner, trail) for name, inner in value.items()}
        if key in (*_COMBINATORS, "prefixItems"):
            return [self.rewrite(inner, trail) for inner in value]
        if key in _SCHEMAS and not (key == "additionalProperties" and isinstance(value, bool)):
            return self.rewrite(value, trail)
        return value

    def _follow(self, reference: str, trail: tuple[str, ...]) -> Json:
        """A reference that recurs, or points outside the schema, becomes "anything"."""
        self._inlined += 1
        if reference in trail or not reference.startswith("#/") or self._inlined > MAX_INLINED_REFERENCES:
            return {}
        target: Any = self._root
        for step in reference[2:].split("/"):
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        return target if isinstance(target, dict) else {}


def _modernise(schema: Json) -> Json:
    """Convert OpenAPI and older drafts to the current one, and add the keywords that vendors require."""
    schema = dict(schema)
    types = _types(schema.get("type", []))
    if not {"object", "array", "string", "number", "integer", "boolean", "null"}.issuperset(types):
        raise ValueError("unknown type")
    if schema.get("nullable") is True and types and "null" not in types:
        schema["type"] = [*types, "null"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if "array" in types:
        schema.setdefault("items", {})
    for key, kind in (("required", list), ("description", str), ("enum", list)):
        if not isinstance(schema.get(key), kind):
            schema.pop(key, None)
    for key in ("exclusiveMinimum", "exclusiveMaximum"):
        if isinstance(schema.get(key), bool):
            del schema[key]
    return schema


def _types(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value]


def _merge_all(schema: Json) -> Json:
    """Merge the branches of `allOf`. Usually it wraps a single reference to give it a description."""
    if any("properties" in branch for branch in schema["allOf"]):
        return _flatten(schema)
    return {key: value for part in (*schema["allOf"], schema) for key, value in part.items()}


def _flatten(schema: Json) -> Json:
    """Merge the branches of a combination into one object: all their properties, and what all of them require."""
    flat = {key: value for key, value in schema.items() if key not in _COMBINATORS}
    properties = dict(flat.get("properties", {}))
    required = list(flat.get("required", []))
    for combinator in _COMBINATORS:
        branches = [_flatten(branch) for branch in schema.get(combinator, [])]
        if combinator == "allOf" and (kinds := [branch["type"] for branch in branches if "type" in branch]):
            flat.setdefault("type", kinds[0])
        for name in dict.fromkeys(name for branch in branches for name in branch["properties"]):
            found = [branch["properties"][name] for branch in branches if name in branch["properties"]]
            forms = [form for index, form in enumerate(found) if form not in found[:index]]
            properties.setdefault(name, forms[0] if len(forms) == 1 else {"anyOf": forms})
        needs = [branch.get("required", []) for branch in branches]
        required += [name for need in needs for name in need if combinator == "allOf" or all(name in n for n in needs)]
    flat["properties"] = properties
    flat["required"] = [name for name in dict.fromkeys(required) if name in properties]
    return flat if flat["required"] else {key: value for key, value in flat.items() if key != "required"}
