"""Puts a tool's names and JSON Schema in a form that providers take.

A schema may only be loosened: calls are validated against the original.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from acp_agent.loop import schemas
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool
from acp_agent.providers.settings import Api
from acp_agent.shortening import short_hash

MAX_JSON_DEPTH = 64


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


def safe_name(name: str) -> str:
    stem = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    return name if stem == name and len(name) <= 64 else f"{stem[:54]}_{short_hash(name, 9)}"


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
    rewriter = schemas.Rewriter(schema, schemas.EVERYWHERE if api == "gemini" else schemas.STANDARD)
    try:
        top = schemas.flatten(rewriter.rewrite(schema))
    except schemas.INVALID:
        return None
    if "object" not in schemas.types_of(top.get("type", "object")) or not is_plain_json(top):
        return None
    return {key: value for key, value in top.items() if key in schemas.SHAPE} | {"type": "object"}


def describe_odd_properties(schema: Json) -> Any:
    """Move the properties whose names Claude refuses, at any depth of an adapted schema, into a description."""

    def move(inner: Json) -> Json:
        properties = inner["properties"] if isinstance(inner.get("properties"), dict) else {}
        if odd := {name: properties.pop(name) for name in list(properties) if safe_argument(name) != name}:
            inner["description"] = f"{inner.get('description', '')} More properties: {json.dumps(odd)}".lstrip()
            inner.pop("additionalProperties", None)
        return inner

    return json.loads(json.dumps(schema), object_hook=move)  # a copy, with each of its objects passed through `move`
