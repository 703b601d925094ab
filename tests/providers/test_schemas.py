import json

import pytest

from acp_agent.providers.schemas import adapt

TEXT = {"type": "string"}


def shape(required=(), **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def test_a_plain_schema_is_left_alone(api):
    schema = shape(["nullable"], nullable=TEXT, items={"type": "array", "items": TEXT}) | {
        "additionalProperties": False
    }
    assert adapt(schema, api) == schema


def test_alternatives_at_the_top_become_one_object(api):
    schema = {"anyOf": [shape(["a", "b"], a=TEXT, b=TEXT), shape(["a"], a={"type": "integer"})]}
    assert adapt(schema, api) == shape(["a"], a={"anyOf": [TEXT, {"type": "integer"}]}, b=TEXT)


def test_references_are_inlined_until_they_recur(api):
    schema = {"$ref": "#/$defs/node", "$defs": {"node": shape(name=TEXT, next={"$ref": "#/$defs/node"})}}
    assert adapt(schema, api) == shape(name=TEXT, next={})


def test_references_that_multiply_stay_small():
    layers = {str(n): shape(a={"$ref": f"#/$defs/{n + 1}"}, b={"$ref": f"#/$defs/{n + 1}"}) for n in range(25)}
    assert len(json.dumps(adapt({"$ref": "#/$defs/0", "$defs": layers | {"25": TEXT}}, "chat"))) < 20_000


def test_dialects_are_respelled():
    schema = shape(a=TEXT | {"nullable": True, "x-vendor": 1}, b={"type": "array"}, c={"oneOf": [{"const": 1}]})
    assert adapt(schema, "gemini") == shape(
        a={"type": ["string", "null"]}, b={"type": "array", "items": {}}, c={"anyOf": [{"enum": [1]}]}
    )


def test_gemini_gets_a_wrapped_reference_unwrapped():
    schema = shape(a={"allOf": [TEXT | {"enum": ["x"]}], "description": "A."})
    assert adapt(schema, "gemini") == shape(a=TEXT | {"enum": ["x"], "description": "A."})


@pytest.mark.parametrize("schema", [None, TEXT, shape(a=3), shape(a={"type": "text"}), shape(a={"$ref": "#/gone"})])
def test_what_has_no_acceptable_form(schema):
    assert adapt(schema, "chat") is None
