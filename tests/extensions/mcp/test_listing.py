import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from acp_agent.extensions.mcp.listing import MAX_SCHEMA_BYTES, parse_tools, safe_schema, tool_name
from acp_agent.extensions.mcp.settings import McpServerSettings

ALL = McpServerSettings(command="x")
DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}


def test_names_are_legal_and_distinct():
    generator = random.Random(1)

    def name():
        return "".join(generator.choices(["a", "_", "__", ".", " ", "é", "long" * 9], k=generator.randint(1, 4)))

    pairs = {(name(), name()) for _ in range(20_000)}
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs) and all(re.fullmatch(r"mcp__[A-Za-z0-9_-]{1,59}", each) for each in names)


@pytest.mark.parametrize("part", [{"prefixItems": [{"minimum": "1"}]}, {"prefixItems": 1}, {"type": "x"}])
def test_a_schema_is_checked_at_every_depth(part):
    with pytest.raises(ValueError, match="not valid JSON Schema"):
        safe_schema({"properties": {"a": part}})


@pytest.mark.parametrize("reference", ["#", "#/$defs/0", "other.json"])
def test_references_that_loop_multiply_or_lead_outside_are_cut_off(reference):
    schema = safe_schema({"properties": {"a": {"$ref": reference}}, "$defs": DOUBLING})
    assert "$ref" not in json.dumps(schema) and Draft202012Validator(schema).is_valid({"a": {}})


def test_a_schema_that_is_only_a_reference_keeps_its_arguments():
    schema = safe_schema({"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"size": {"type": "integer"}}}}})
    assert schema == {"type": "object", "properties": {"size": {"type": "integer"}}}


def test_a_reference_may_be_percent_encoded():
    given = {"properties": {"a": {"$ref": "#/$defs/List%3CId%3E"}}, "$defs": {"List<Id>": {"type": "string"}}}
    assert safe_schema(given)["properties"] == {"a": {"type": "string"}}


def test_names_stay_readable():
    assert tool_name("git", "git_status") == "mcp__git__git_status"
    assert "__weather_today_" in tool_name("a server with a very long name " * 3, "weather.today")


def nested(depth):
    return {"not": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "string"}, "not describe an object"),
        ({"required": [1]}, "not valid JSON Schema at $.required"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "$defs"),
        ({"description": "x" * MAX_SCHEMA_BYTES}, "larger than"),
        ({"allOf": [{"$ref": "#/a"}] * 99, "a": {"description": "x" * 9999}}, "larger than"),
        (nested(600), "RecursionError"),
    ],
)
def test_a_bad_schema_costs_only_its_tool(schema, reason):
    entries = [{"name": "bad", "inputSchema": schema}, {"name": "good"}, {"name": "good"}]
    tools, (problem,) = parse_tools(entries, ALL, False)
    assert [tool.name for tool in tools] == ["good"] and "`bad`" in problem and reason in problem


def test_patterns_are_described_and_never_run():
    def text(pattern):
        return {"type": "string", "pattern": pattern}

    properties = {
        "pattern": {"$ref": "#/components/word"},
        "either": {"oneOf": [text("^a"), text("^b")], "not": text("^c")},
        "keys": {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False, "propertyNames": text("(b+)+$")},
        "data": {"const": {"pattern": "kept"}},
        "tree": {"items": {"$ref": "#"}},
    }
    schema = safe_schema({"properties": properties, "components": {"word": text(r"^\p{L}+$")}})
    assert r"\p{L}" in schema["properties"]["pattern"]["description"] and json.dumps(schema).count('"pattern": "') == 1
    arguments = {"pattern": "é", "either": "a", "keys": {"a" * 99 + "!": 1}, "data": {"pattern": "kept"}}
    validator = Draft202012Validator(schema)
    assert validator.is_valid(arguments) and not validator.is_valid({"pattern": 1})


def test_a_tool_that_needs_tasks_is_left_out():
    entries = [{"name": name, "execution": {"taskSupport": name}} for name in ("required", "optional")]
    (tool,), (problem,) = parse_tools(entries, ALL, False)
    assert tool.name == "optional" and "`required` is left out" in problem


def test_settings_pick_tools_and_a_pattern_that_matches_nothing_is_reported():
    entries = [{"name": name} for name in ("get_a", "get_b", "read_resource")] + [{"name": "put", "inputSchema": 1}]
    settings = McpServerSettings(command="x", tools=["get_*", "read_*", "typo"], disabled_tools=["*_b"])
    tools, (problem,) = parse_tools(entries, settings, resources=True)
    assert [tool.name for tool in tools] == ["get_a", "read_resource", "read_mcp_resource"] and "`typo`" in problem
