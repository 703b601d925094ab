import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from acp_agent.extensions.mcp.listing import parse_tools, tool_name
from acp_agent.extensions.mcp.schemas import MAX_SCHEMA_BYTES, safe_schema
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


@pytest.mark.parametrize("part", [{"items": [{}]}, {"prefixItems": 1}, {"$defs": {"a": {"type": 1}}}, {"type": "x"}])
def test_a_schema_that_names_no_draft_is_held_to_the_newest(part):
    with pytest.raises(ValueError, match="not valid JSON Schema"):
        safe_schema({"properties": {"a": part}})


def test_names_stay_readable():
    assert tool_name("git", "git_status") == "mcp__git__git_status"
    assert "__weather_today_" in tool_name("a server with a very long name " * 3, "weather.today")


def nested(depth):
    return {"not": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "string"}, "not describe an object"),
        ({"required": "a"}, "not valid JSON Schema at $.required"),
        ({"$schema": 7}, "not valid JSON Schema"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "refers to #/$defs/gone"),
        ({"properties": {"a": {"$ref": "other.json"}}}, "refers to other.json"),
        ({"description": "x" * MAX_SCHEMA_BYTES}, "larger than"),
        ({"$ref": "#"}, "loop or multiply"),
        ({"$ref": "#/$defs/0", "$defs": DOUBLING}, "loop or multiply"),
        (nested(600), "nested too deeply"),
    ],
)
def test_a_bad_schema_costs_only_its_tool(schema, reason):
    tools, (problem,) = parse_tools([{"name": "bad", "inputSchema": schema}, {"name": "good"}, {"name": "good"}], ALL)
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
    assert r"\p{L}" in schema["components"]["word"]["description"] and json.dumps(schema).count('"pattern": "') == 1
    arguments = {"pattern": "é", "either": "a", "keys": {"a" * 99 + "!": 1}, "data": {"pattern": "kept"}}
    validator = Draft202012Validator(schema)
    assert validator.is_valid(arguments) and not validator.is_valid({"pattern": 1})


def test_a_tool_that_needs_tasks_is_left_out():
    entries = [{"name": name, "execution": {"taskSupport": name}} for name in ("required", "optional")]
    (tool,), (problem,) = parse_tools(entries, ALL)
    assert tool.name == "optional" and "`required` is left out" in problem


def test_settings_pick_tools_and_a_pattern_that_matches_nothing_is_reported():
    entries = [{"name": name} for name in ("get_a", "get_b", "read_resource")] + [{"name": "put", "inputSchema": 1}]
    settings = McpServerSettings(command="x", tools=["get_*", "read_*", "typo"], disabled_tools=["*_b"])
    tools, (problem,) = parse_tools(entries, settings, has_resources=True)
    assert [tool.name for tool in tools] == ["get_a", "read_resource", "read_mcp_resource"] and "`typo`" in problem
