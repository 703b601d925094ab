"""What a tool is, what it is given while it runs, and whether a call of it is valid."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from math import inf
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import anyio

from acp_agent.errors import ToolError as ToolError
from acp_agent.loop.events import Emit, ToolUpdate
from acp_agent.loop.messages import Json, ToolCall, ToolResult
from acp_agent.loop.proposals import Allow, Decision, Proposal, ToolKind

DEFAULT_RESULT_BYTES = 50_000

Permit: TypeAlias = Callable[[ToolCall, Proposal], Awaitable[Decision]]

running_call = ContextVar("running_call", default="")  # the id of the call that this task is carrying out


@dataclass(frozen=True, slots=True)
class Action:
    """A proposal, and the code that carries out exactly that."""

    proposal: Proposal
    run: Callable[[Invocation], Awaitable[ToolResult]]


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool. Arguments are validated first, and what `propose` or its action raises becomes an error result."""

    name: str
    description: str
    parameters: Json  # a JSON Schema
    propose: Callable[[Json], Awaitable[Action]]  # changes nothing
    _: KW_ONLY
    kind: ToolKind = "other"
    sequential: bool = False  # a batch that holds this tool runs one call at a time
    strict: bool = False  # an argument that the schema does not name makes the call invalid, unless it is a mere label
    # For a tool that stands for others, which the model is not sent: the tool and arguments that a call means, if any.
    resolve: Callable[[ToolCall], tuple[Tool, Json] | None] | None = None

    @classmethod
    def from_function(
        cls,
        name: str,
        description: str,
        parameters: Json,
        function: Callable[[Json], Awaitable[ToolResult | str]],
        *,
        kind: ToolKind = "other",
        sequential: bool = False,
    ) -> Tool:
        """A tool with nothing to propose beyond its name and arguments."""

        async def propose(arguments: Json) -> Action:
            async def run(_: Invocation) -> ToolResult:
                result = await function(arguments)
                return ToolResult.of(result) if isinstance(result, str) else result

            return Action(Proposal(name, kind), run)

        return cls(name, description, parameters, propose, kind=kind, sequential=sequential)


class Invocation:
    """Lets a running call show its progress and ask for permission."""

    def __init__(self, call: ToolCall, emit: Emit, permit: Permit, time_limit: anyio.CancelScope | None = None) -> None:
        self.call = call
        self.emit = emit
        self.allowed = Allow()
        self.max_bytes = DEFAULT_RESULT_BYTES  # a longer result is cut in the middle, so a tool that can page should
        self.output_so_far = ""  # a tool sets it as it is cancelled, and it goes in front of the result
        self._permit = permit
        self._time_limit = time_limit or anyio.CancelScope()
        self._waiters = 0
        self._time_left = inf

    async def show(self, output: str = "", *, terminal_id: str | None = None) -> None:
        """Replace the progress that the user sees."""
        await self.emit(ToolUpdate(self.call.id, output, terminal_id))

    async def ask(self, proposal: Proposal) -> Decision:
        """Have a proposal judged; a tool does so itself only for a step that it could not foresee."""
        with self.waiting_for_person():
            return await self._permit(self.call, proposal)

    @contextmanager
    def waiting_for_person(self) -> Iterator[None]:
        """Pause the call's time limit."""
        if not self._waiters:
            self._time_left = self._time_limit.deadline - anyio.current_time()
            self._time_limit.deadline = inf
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._time_limit.deadline = anyio.current_time() + self._time_left


_MAX_PROBLEMS = 4
_MAX_QUOTE = 300
# Other agents have the model say what a call is for. Such an argument cannot change what the call should do.
_LABELS = "description|explanation|justification|instruction|reason|reasoning|purpose|title|summary|label|comment"
LABEL = re.compile(f"^({_LABELS})$")
_ITEM_LABEL = "^(id|priority|activeForm|active_form)$"  # on the items of a list, such as todos
_PLAIN_KEYWORDS = {"type", "description", "default", "enum", "minimum", "maximum", "items", "properties", "required"}
_JSON_TYPES = {dict: "object", list: "array", str: "string", int: "integer", bool: "boolean"}
_validators: WeakKeyDictionary[Tool, Any] = WeakKeyDictionary()


def find_tool(tools: Sequence[Tool], name: str) -> Tool | None:
    return next((tool for tool in tools if tool.name == name), None)


def schema_errors(tool: Tool, arguments: Json) -> list[Any]:
    """jsonschema's errors for these arguments."""
    if _plainly_fits(tool.parameters, arguments):
        return []
    if tool not in _validators:
        from jsonschema import Draft202012Validator, validators  # slow to import
        from referencing import Registry

        dialect = validators.validator_for(tool.parameters, Draft202012Validator)
        schema = _closed(tool.parameters) if tool.strict else tool.parameters
        _validators[tool] = dialect(schema, registry=Registry())  # an empty registry fetches no $ref
    return list(_validators[tool].iter_errors(arguments))


def _plainly_fits(schema: Any, value: Any) -> bool:
    """A quick yes for a valid call with a simple schema. It spares most sessions the 4 MB that jsonschema takes."""
    if not isinstance(schema, dict) or schema.keys() - _PLAIN_KEYWORDS:
        return False
    if schema.get("type") != _JSON_TYPES.get(type(value), "none of them"):
        return False
    if "enum" in schema:
        return isinstance(value, str) and value in schema["enum"]
    if isinstance(value, list):
        return all(_plainly_fits(schema.get("items"), each) for each in value)
    if isinstance(value, dict):
        properties, is_whole = schema.get("properties", {}), value.keys() >= set(schema.get("required", ()))
        return is_whole and all(_plainly_fits(properties.get(key), each) for key, each in value.items())
    return isinstance(value, str) or schema.get("minimum", value) <= value <= schema.get("maximum", value)


def problem_with(call: ToolCall, tools: Sequence[Tool]) -> str | None:
    if call.error:
        return f"The provider rejected this call, so nothing ran: {call.error}. Fix the call and send it again."
    if call.cut_off:
        return "The arguments were cut off, so nothing ran. Send the call again, in smaller pieces if it was long."
    if (tool := find_tool(tools, call.name)) is None:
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


def _closed(schema: Any, labels: Sequence[str] = (LABEL.pattern,)) -> Any:
    """A copy that rejects unknown keys. The model gets the original, which is shorter and suits every provider."""
    if isinstance(schema, bool):
        return schema
    if "items" in schema:
        return schema | {"items": _closed(schema["items"], (*labels, _ITEM_LABEL))}
    if "properties" not in schema or "additionalProperties" in schema:
        return schema
    properties = {key: _closed(each) for key, each in schema["properties"].items()}
    allowed = {"properties": properties, "patternProperties": dict.fromkeys(labels, True)}
    return schema | allowed | {"additionalProperties": False}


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
