"""Rewrites a JSON Schema as a tree with no references and only some keywords. That only ever loosens it."""

from typing import Any
from urllib.parse import unquote

from acp_agent.loop.messages import Json

MAX_INLINED_REFERENCES = 200
INVALID = (TypeError, AttributeError, LookupError, ValueError, RecursionError)  # from rewriting what is no schema

COMBINATORS = ("allOf", "anyOf", "oneOf")
SCHEMAS = {"items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else", "prefixItems"}
SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas"}
SHAPE = {"type", "properties", "required", "additionalProperties", "description", "title"}
EVERYWHERE = SHAPE | {"items", "prefixItems", "enum", "format", "minimum", "maximum", "minItems", "maxItems", "anyOf"}
_BOUNDS = {"minLength", "maxLength", "exclusiveMinimum", "exclusiveMaximum", "minProperties", "maxProperties"}
_VALUES = {"const", "default", "examples", "pattern", "multipleOf", "uniqueItems"}
STANDARD = EVERYWHERE.union(SCHEMAS, SCHEMA_MAPS, COMBINATORS, _BOUNDS, _VALUES)


class Rewriter:
    def __init__(self, root: Json, keywords: set[str]) -> None:
        self._root = root
        self._keywords = keywords
        self._inlined = 0

    def rewrite(self, schema: Any, trail: tuple[str, ...] = ("#",)) -> Json:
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
        if key in SCHEMA_MAPS:
            return {name: self.rewrite(inner, trail) for name, inner in value.items()}
        if key in (*COMBINATORS, "prefixItems"):
            return [self.rewrite(inner, trail) for inner in value]
        if key in SCHEMAS and not (key == "additionalProperties" and isinstance(value, bool)):
            return self.rewrite(value, trail)
        return value

    def _follow(self, reference: str, trail: tuple[str, ...]) -> Json:
        """A reference that recurs, or points outside the schema, becomes "anything"."""
        self._inlined += 1
        if reference in trail or not reference.startswith("#/") or self._inlined > MAX_INLINED_REFERENCES:
            return {}
        target: Any = self._root
        for step in unquote(reference[2:]).split("/"):
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        return target if isinstance(target, dict) else {}


def _modernise(schema: Json) -> Json:
    """Convert OpenAPI and older drafts to the current one, and add the keywords that vendors require."""
    schema = dict(schema)
    types = types_of(schema.get("type", []))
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


def types_of(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value]


def _merge_all(schema: Json) -> Json:
    """Merge the branches of `allOf`. Usually it wraps a single reference to give it a description."""
    if any("properties" in branch for branch in schema["allOf"]):
        return flatten(schema)
    return {key: value for part in (*schema["allOf"], schema) for key, value in part.items()}


def flatten(schema: Json) -> Json:
    """Merge the branches of a combination into one object: all their properties, and what all of them require."""
    flat = {key: value for key, value in schema.items() if key not in COMBINATORS}
    properties = dict(flat.get("properties", {}))
    required = list(flat.get("required", []))
    for combinator in COMBINATORS:
        branches = [flatten(branch) for branch in schema.get(combinator, [])]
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
