"""Turns what a server lists into names and schemas that a model can be given."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from acp_agent.loop.messages import Json

MAX_NAME_LENGTH = 64  # the lowest limit among the providers
MAX_DESCRIPTION_LENGTH = 4096
MAX_SCHEMA_BYTES = 64 * 1024
_SERVER_LENGTH = 20  # how much of the server's name a shortened name keeps


@dataclass(frozen=True, slots=True)
class McpTool:
    name: str  # as the server names it
    description: str
    schema: Json
    read_only: bool = False  # only the server's claim, so no permission depends on it


def tool_name(server: str, tool: str) -> str:
    """Depends on nothing but the two names, so that a rule or a grant never passes to another tool."""
    plain = f"mcp__{server}__{tool}"
    sanitized = _sanitize(plain)
    if sanitized == plain and len(plain) <= MAX_NAME_LENGTH and "__" not in f"_{server}_":
        return plain
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    length = MAX_NAME_LENGTH - len(digest) - 1
    if len(sanitized) > length:
        sanitized = _sanitize(f"mcp__{server[:_SERVER_LENGTH]}__{tool}")[:length]
    return f"{sanitized}_{digest}"


def parse_tool_list(entries: list[Any]) -> tuple[list[McpTool], list[str]]:
    """The usable tools, and why each other one is not. Slow enough to belong in a thread."""
    tools: dict[str, McpTool] = {}
    problems = []
    for entry in entries:
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or not name:
            problems.append("a tool is left out: it has no name")
            continue
        try:
            schema = _validated_schema(entry.get("inputSchema") or {})
        except (ValueError, RecursionError) as error:
            problems.append(f"the tool `{name}` is left out: its schema {_schema_error(error)}")
            continue
        description = (_text(entry.get("description")) or _text(entry.get("title")) or name)[:MAX_DESCRIPTION_LENGTH]
        hints = entry.get("annotations")
        read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
        tools.setdefault(name, McpTool(name, description, schema, read_only))
    return list(tools.values()), problems


def _sanitize(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def _schema_error(error: Exception) -> str:
    return "is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _validated_schema(given: Any) -> Json:
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError("does not describe an object")
    if len(text := json.dumps(given)) > MAX_SCHEMA_BYTES:
        raise ValueError(f"is larger than {MAX_SCHEMA_BYTES // 1024} KB")
    schema: Json = {"type": "object", "properties": {}} | json.loads(text)
    for part in _objects(schema):
        # JavaScript has syntax that Python lacks, such as \p{L}. The server checks its arguments anyway.
        if isinstance(part.get("pattern"), str) and not _compiles(part["pattern"]):
            del part["pattern"]
    try:
        known = isinstance(schema.get("$schema", ""), str)
        dialect = validators.validator_for(schema, Draft202012Validator) if known else Draft202012Validator
        dialect.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is not valid JSON Schema at {error.json_path}") from error
    _check_references(schema)
    return schema


def _check_references(schema: Json) -> None:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry[Any]().resolver_with_root(Resource.from_contents(schema, DRAFT202012))
    for part in _objects(schema):
        if isinstance(reference := part.get("$ref"), str):
            try:
                resolver.lookup(reference)
            except (Unresolvable, ValueError, TypeError) as error:
                raise ValueError(f"refers to {reference}, which it does not contain") from error


def _objects(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True
