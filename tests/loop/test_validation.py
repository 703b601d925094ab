"""The quick check of a call's arguments agrees with jsonschema."""

from random import Random

from jsonschema import Draft202012Validator

from acp_agent.loop.tools import schema_errors
from tests.loop.toys import tool

SCALARS = ["a", "b", "", 0, 1, 7, -1, 1.0, 1.5, True, False, None]
LEAVES = [
    {"type": "string"},
    {"type": "string", "enum": ["a"]},
    {"type": "string", "minLength": 1},
    {"type": "integer"},
    {"type": "integer", "minimum": 0, "maximum": 5},
    {"type": "integer", "enum": [True]},
    {"type": "boolean"},
    {"type": ["string", "null"]},
    {"enum": [1]},
    False,
]


def schema_and_value(random, depth=2):
    """The value has the schema's shape, so that many are valid."""
    if not depth or random.random() < 0.5:
        return random.choice(LEAVES), random.choice(SCALARS)
    schema, value = schema_and_value(random, depth - 1)
    if random.random() < 0.5:
        return {"type": "array", "items": schema}, [value] * random.randrange(3)
    outer = {"type": "object", "properties": {"key": schema}, "required": random.choice([[], ["key"]])}
    return outer, random.choice([{"key": value}, {"key": value}, {}, {"other": value}])


def test_a_call_is_valid_exactly_when_jsonschema_says_so():
    random, verdicts = Random(1), set()
    for _ in range(1500):
        inner, value = schema_and_value(random)
        schema, arguments = {"type": "object", "properties": {"it": inner}}, {"it": value}
        verdicts.add(is_valid := Draft202012Validator(schema).is_valid(arguments))
        assert is_valid == (not schema_errors(tool("any", None, schema), arguments)), (schema, arguments)
    assert verdicts == {True, False}
