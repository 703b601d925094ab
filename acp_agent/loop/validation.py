"""Validates a tool call, and words the problem so that a model can fix it."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any
from weakref import WeakKeyDictionary

from acp_agent.loop.messages import Json, ToolCall
from acp_agent.loop.tools import Tool

_MAX_PROBLEMS = 4
_MAX_QUOTE = 300
# Other agents have the model say what a call is for. Such an argument cannot change what the call should do.
LABEL = re.compile(
    "^(description|explanation|justification|instruction|reason|reasoning|purpose|title|summary|label|comment)$"
)
_ITEM_LABEL = "^(id|priority|activeForm|active_form)$"  # on the items of a list, such as todos
_validators: WeakKeyDictionary[Tool, Any] = WeakKeyDictionary()


def find_tool(tools: Sequence[Tool], name: str) -> Tool | None:
    return next((tool for tool in tools if tool.name == name), None)


def schema_errors(tool: Tool, arguments: Json) -> list[Any]:
    """jsonschema's errors for these arguments."""
    if tool not in _validators:
        from jsonschema import Draft202012Validator, validators  # slow to import
        from referencing import Registry

        dialect = validators.validator_for(tool.parameters, Draft202012Validator)
        schema = _closed(tool.parameters) if tool.strict else tool.parameters
        _validators[tool] = dialect(schema, registry=Registry())  # an empty registry fetches no $ref
    return list(_validators[tool].iter_errors(arguments))


def problem_with(call: ToolCall, tools: Sequence[Tool]) -> str | None:
    if call.error:
        return f"The provider rejected this call, so nothing ran: {call.error}. Fix the call and send it again."
    if call.cut_off:
        return "The arguments were cut off, so nothing ran. Send the call again, in smaller pieces if it was long."
    tool = find_tool(tools, call.name)
    if tool is None:
        names = [tool.name for tool in tools]
        nearest = "".join(f" The nearest is `{name}`." for name in get_close_matches(call.name, names, 1, 0.3))
        return f"There is no tool `{call.name}`.{nearest} The tools are: {', '.join(names) or 'none'}."
    if call.unparsed is not None:
        problems = ["they are not a complete JSON object"]
    else:
        problems = [_describe(error) for error in schema_errors(tool, call.arguments)[:_MAX_PROBLEMS]]
    if not problems:
        return None
    return f"Invalid arguments for `{tool.name}`: {'; '.join(problems)}. Expected: {_shape(tool.parameters)}"


def unknown_keys(error: Any) -> list[str]:
    """The keys that an `additionalProperties` error is about."""
    patterns = error.schema.get("patternProperties", ())
    extra = error.instance.keys() - error.schema.get("properties", {}).keys()
    return sorted(key for key in extra if not any(re.search(pattern, key) for pattern in patterns))


def _closed(schema: Json, labels: Sequence[str] = (LABEL.pattern,)) -> Json:
    """A copy that rejects unknown keys. The model gets the original, which is shorter and suits every provider."""
    if "items" in schema:
        return schema | {"items": _closed(schema["items"], (*labels, _ITEM_LABEL))}
    if "properties" not in schema or "additionalProperties" in schema:
        return schema
    return schema | {
        "properties": {key: _closed(each) for key, each in schema["properties"].items()},
        "patternProperties": dict.fromkeys(labels, True),
        "additionalProperties": False,
    }


def _describe(error: Any) -> str:
    message = error.message
    if error.validator == "additionalProperties":
        message = f"there is no argument {' or '.join(f'`{key}`' for key in unknown_keys(error))}"
    if len(message) > _MAX_QUOTE:  # it opens with the value, and ends with what is wrong
        message = f"{message[: _MAX_QUOTE // 2]}…{message[-_MAX_QUOTE // 2 :]}"
    field = ".".join(map(str, error.absolute_path))
    return f"`{field}`: {message}" if field else str(message)


def _shape(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(json.dumps(value) for value in schema["enum"])
    if "properties" in schema:
        required = schema.get("required", ())
        fields = (f"{key}{'' if key in required else '?'}: {_shape(sub)}" for key, sub in schema["properties"].items())
        return "{" + ", ".join(fields) + "}"
    if "items" in schema:
        return f"[{_shape(schema['items'])}]"
    return str(schema.get("type", "any"))
