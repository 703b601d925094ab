"""What a plugin's `setup` is handed. This is public API."""

import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from acp_agent.loop.events import LoopEvent
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import UserMessage
from acp_agent.loop.model import StreamFunction
from acp_agent.loop.tools import Tool

Listener: TypeAlias = Callable[[LoopEvent], Awaitable[None] | None]
CommandFunction: TypeAlias = Callable[[str], Awaitable[str | UserMessage | None] | str | UserMessage | None]
GateFunction: TypeAlias = Callable[[Run], Awaitable[str | None] | str | None]

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider takes as a tool's name


class PluginCommand(NamedTuple):
    name: str
    description: str
    function: Callable[[str], Any]  # a CommandFunction, which the session gets in a form that is always async
    hint: str


class Additions:
    def __init__(self) -> None:
        self.hooks: list[Hooks] = []
        self.listeners: list[Listener] = []
        self.tools: list[Tool] = []
        self.commands: list[PluginCommand] = []
        self.gates: list[tuple[GateFunction, int]] = []
        self.providers: dict[str, StreamFunction] = {}
        self.is_open = True


class Plugin:
    """One plugin in one session. The `add_` methods work only while `setup` runs."""

    def __init__(self, cwd: Path, environ: Mapping[str, str], added: Additions, notify: Callable[[str], None]) -> None:
        self.cwd = cwd
        self.environ = dict(environ)  # for the processes that it starts: it holds no model key
        self._additions = added
        self._notify = notify

    def add_hooks(self, hooks: Hooks) -> None:
        """Join every run. A hook that fails is reported and skipped; a failing `before_tool_call` blocks its call."""
        if not isinstance(hooks, Hooks):
            raise TypeError("add_hooks takes an instance of a subclass of Hooks")
        self._open().hooks.append(hooks)

    def add_listener(self, listener: Listener) -> None:
        """Call it with every event, in order. The run does not wait for it, and its first failure is reported."""
        self._open().listeners.append(listener)

    def add_tool(self, tool: Tool) -> None:
        """Offer a tool. Its calls ask permission whatever its kind, and what it raises becomes its result."""
        check_tool(tool)
        self._open().tools.append(tool)

    def add_command(self, name: str, description: str, function: CommandFunction, *, hint: str = "") -> None:
        """`function` gets the text after `/name`, and returns text for the user or a UserMessage for the model."""
        if not isinstance(description, str) or not isinstance(hint, str):
            raise TypeError("a command's description and hint are strings")
        self._open().commands.append(PluginCommand(_valid_name(name), description, function, hint))

    def add_gate(self, gate: GateFunction, *, rounds: int = 1) -> None:
        """Asked when the model tries to stop. Text sends it back to work, at most `rounds` times in a run."""
        self._open().gates.append((gate, int(rounds)))

    def add_provider(self, name: str, stream: StreamFunction) -> None:
        """Serve the models `name/...`."""
        self._open().providers[_valid_name(name)] = stream

    def notify(self, text: str) -> None:
        """Show the user a notice. Works at any time, from any thread."""
        self._notify(str(text))

    def _open(self) -> Additions:
        if not self._additions.is_open:
            raise RuntimeError("a plugin can add things only while its setup runs")
        return self._additions


def check_tool(tool: Tool) -> None:
    """Raise TypeError or ValueError for a tool that would fail every request."""
    from jsonschema import Draft202012Validator, SchemaError, validators  # slow to import

    if not isinstance(tool, Tool):
        raise TypeError("a tool is made with Tool.from_function")
    _valid_name(tool.name)
    if not isinstance(tool.parameters, dict) or tool.parameters.get("type") != "object":
        raise ValueError(f'the parameters of {tool.name} must be a JSON Schema with "type": "object"')
    try:
        validators.validator_for(tool.parameters, Draft202012Validator).check_schema(tool.parameters)
    except SchemaError as error:
        raise ValueError(f"the parameters of {tool.name} are no JSON Schema: {error.message}") from None


def _valid_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"the name {name!r} must have up to 64 letters, digits, _ and -, and start with a letter")
    return name
