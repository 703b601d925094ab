"""Makes the input schema of an MCP tool safe to validate a call against.

Calls are validated on the event loop, so a schema must not be able to take unbounded time. Regular expressions can, so
they are moved into the descriptions, where the model still reads them. The server checks its arguments in any case.
Every change here only loosens the schema.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from acp_agent.loop.messages import Json

MAX_SCHEMA_BYTES = 64 * 1024
MAX_SCHEMAS_PER_VALUE = 5_000  # references can multiply the subschemas that one value is checked against
_NOT_AS_IN_DRAFT_7 = r'"(\$|prefixItems|dependent|unevaluated|m..Contains|deprecated|contentSchema|items": \[)'
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_SAME_VALUE_MAPS = ("dependentSchemas", "dependencies")
_INNER = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_INNER_MAPS = ("properties", "$defs", "definitions")


def safe_schema(given: Any) -> Json:
    """Raises ValueError."""
    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError("its schema does not describe an object")
    try:
        if len(text := json.dumps(given)) > MAX_SCHEMA_BYTES:
            raise ValueError(f"its schema is larger than {MAX_SCHEMA_BYTES // 1024} KB")
        schema: Json = {"type": "object", "properties": {}} | json.loads(text)
        parts = _subschemas(schema)
        if any(isinstance(part.get("pattern"), str) or "patternProperties" in part for part in parts):
            for part in parts:
                _drop_patterns(part)
        costs: dict[int, int] = {}
        if max(_cost(part, schema, costs) for part in parts) > MAX_SCHEMAS_PER_VALUE:
            raise ValueError("its schema has references that loop or multiply")
        # The older draft is five times as quick to check against.
        dialect: Any = Draft202012Validator if re.search(_NOT_AS_IN_DRAFT_7, text) else Draft7Validator
        if isinstance(schema.get("$schema"), str):
            dialect = validators.validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"its schema is not valid JSON Schema at {error.json_path}") from error
    except RecursionError as error:
        raise ValueError("its schema is nested too deeply") from error
    return schema


def _subschemas(root: Json) -> list[Json]:
    found, waiting = {}, [root]
    while waiting:
        if id(part := waiting.pop()) not in found:
            found[id(part)] = part
            waiting += [*_applied_to_same_value(part, root), *_children(part, _INNER, _INNER_MAPS)]
    return list(found.values())


def _children(part: Json, keywords: tuple[str, ...], maps: tuple[str, ...]) -> Iterator[Json]:
    values = [part.get(key) for key in keywords]
    values += [value for key in maps if isinstance(part.get(key), dict) for value in part[key].values()]
    for value in values:
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict))


def _applied_to_same_value(part: Json, root: Json) -> Iterator[Json]:
    yield from _children(part, _SAME_VALUE, _SAME_VALUE_MAPS)
    for reference in map(part.get, ("$ref", "$dynamicRef", "$recursiveRef")):
        if isinstance(reference, str) and isinstance(target := _look_up(reference, root), dict):
            yield target


def _look_up(reference: str, root: Json) -> Any:
    try:
        return Registry[Any]().resolver_with_root(Resource.from_contents(root, DRAFT202012)).lookup(reference).contents
    except (Unresolvable, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"its schema refers to {reference}, which it does not contain") from error


def _drop_patterns(part: Json) -> None:
    remarks = []
    if isinstance(part.get("pattern"), str):
        remarks.append(f"Must match the regular expression {part.pop('pattern')}")
    if isinstance(keyed := part.pop("patternProperties", None), dict):
        remarks.append(f"Further keys by regular expression: {json.dumps(keyed)}")
        part.pop("additionalProperties", None)
    if remarks:
        part["description"] = "\n".join([str(part.get("description", "")), *remarks]).strip()
    # Under these keywords, a looser subschema would make the whole schema stricter.
    if isinstance(part.get("oneOf"), list):
        part.setdefault("anyOf", part.pop("oneOf"))
    for key in ("not", "if", "then", "else", "maxContains", "unevaluatedProperties"):
        part.pop(key, None)


def _cost(part: Json, root: Json, costs: dict[int, int]) -> int:
    if id(part) not in costs:
        costs[id(part)] = MAX_SCHEMAS_PER_VALUE  # what a loop back to this schema finds
        costs[id(part)] = 1 + sum(_cost(inner, root, costs) for inner in _applied_to_same_value(part, root))
    return costs[id(part)]
