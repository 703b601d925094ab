import random
import re

import pytest

from acp_agent.extensions.mcp.tool_list import MAX_SCHEMA_BYTES, parse_tool_list, tool_name


def test_names_are_legal_and_distinct():
    generator = random.Random(1)

    def name():
        return "".join(generator.choices(["a", "_", "__", ".", " ", "é", "long" * 9], k=generator.randint(1, 4)))

    pairs = {(name(), name()) for _ in range(20_000)}
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs) and all(re.fullmatch(r"mcp__[A-Za-z0-9_-]{1,59}", each) for each in names)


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
        (nested(600), "nested too deeply"),
    ],
)
def test_a_bad_schema_costs_only_its_tool(schema, reason):
    tools, (problem,) = parse_tool_list([{"name": "bad", "inputSchema": schema}, {"name": "good"}, {"name": "good"}])
    assert [tool.name for tool in tools] == ["good"] and "`bad`" in problem and reason in problem


def test_references_and_patterns_of_other_dialects_are_no_obstacle():
    word = {"type": "string", "pattern": r"^\p{L}+$"}
    schema = {"properties": {"pattern": {"$ref": "#/$defs/word"}, "b": {"pattern": "^b"}}, "$defs": {"word": word}}
    (tool,), problems = parse_tool_list([{"name": "t", "inputSchema": schema}])
    assert not problems and tool.schema == {**schema, "type": "object", "$defs": {"word": {"type": "string"}}}
