"""Turns what a server lists into names and schemas that a model can be given."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from acp_agent.loop.messages import Json

NAME_LENGTH = 64  # the shortest that a provider allows
DESCRIPTION_LENGTH = 4096
SCHEMA_BYTES = 64 * 1024
_SERVER_LENGTH = 20  # of a name that must be shortened


@dataclass(frozen=True, slots=True)
class Listed:
    name: str  # the server's own
    description: str
    schema: Json
    only_looks: bool = False  # by the server's own word, so no permission rests on it


def tool_name(server: str, tool: str) -> str:
    """Depends on nothing but the two names, so that a rule or a grant never passes to another tool."""
    plain = f"mcp__{server}__{tool}"
    legal = _legal(plain)
    if legal == plain and len(plain) <= NAME_LENGTH and "__" not in f"_{server}_":
        return plain
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    room = NAME_LENGTH - len(digest) - 1
    if len(legal) > room:
        legal = _legal(f"mcp__{server[:_SERVER_LENGTH]}__{tool}")[:room]
    return f"{legal}_{digest}"


def read_listing(entries: list[Any]) -> tuple[list[Listed], list[str]]:
    """The usable tools, and why each other one is not. Slow enough to belong in a thread."""
    tools: dict[str, Listed] = {}
    problems = []
    for entry in entries:
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or not name:
            problems.append("a tool is left out: it has no name")
            continue
        try:
            schema = _usable(entry.get("inputSchema") or {})
        except (ValueError, RecursionError) as error:
            problems.append(f"the tool `{name}` is left out: its schema {_fault(error)}")
            continue
        description = (_text(entry.get("description")) or _text(entry.get("title")) or name)[:DESCRIPTION_LENGTH]
        hints = entry.get("annotations")
        only_looks = isinstance(hints, dict) and hints.get("readOnlyHint") is True
        tools.setdefault(name, Listed(name, description, schema, only_looks))
    return list(tools.values()), problems


def _legal(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def _fault(error: Exception) -> str:
    return "is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _usable(given: Any) -> Json:
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError("does not describe an object")
    if len(text := json.dumps(given)) > SCHEMA_BYTES:
        raise ValueError(f"is larger than {SCHEMA_BYTES // 1024} KB")
    schema: Json = {"type": "object", "properties": {}} | json.loads(text)
    for part in _objects(schema):
        # The server's dialect has more, such as \p{L}, and the server checks its arguments anyway.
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
                raise ValueError(f"refers to {reference}, which it does not hold") from error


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
