"""A session's MCP servers: their tools, and what the model is told of them. The SDK loads in a thread, if at all."""

from __future__ import annotations

import logging
import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_agent.extensions.host import Elicitor, Workspace
from acp_agent.extensions.mcp.sources import FoundMcpServers
from acp_agent.json_values import to_text
from acp_agent.loop.messages import Json, ToolCall, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import as_many_as_fit, shorten
from acp_agent.tools.arguments import STRING, object_of
from acp_agent.workspace.files.reader import in_thread

if TYPE_CHECKING:
    from acp_agent.extensions.mcp.server import McpServer

log = logging.getLogger(__name__)
Warn = Callable[[str], None]

READY_SECONDS = 10.0
CLOSE_SECONDS = 1
MAX_DIRECT_BYTES = 24_000  # about 6,000 tokens in every request
MAX_DIRECT_TOOLS = 80  # with the other tools, under the 128 that some providers allow
INDEX_BYTES = 4_000
MAX_SCHEMAS_FOUND = 5

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CLOSED = {"additionalProperties": False}
_SEARCH_SCHEMA = object_of({"query": STRING}) | _CLOSED
_CALL_SCHEMA = object_of({"tool": STRING}, arguments={"type": "object", "additionalProperties": True}) | _CLOSED


class McpServers:
    def __init__(self, workspace: Workspace, config_dir: Path, elicitor: Elicitor | None, warn: Warn) -> None:
        self.workspace = workspace
        self.config_dir = config_dir
        self.elicitor = elicitor
        self.warn = warn
        self.found = FoundMcpServers()
        self.servers: dict[str, McpServer] = {}  # filled once the SDK has loaded
        self.late: set[str] = set()  # the user is told when one of these connects
        self.index_tools: Sequence[Tool] = ()  # offered in place of the servers' tools if those are too many
        self.texts: list[str] = []  # for the model: the servers' instructions, and the index
        self.on_change: Callable[[], None] = lambda: None  # called when what a server offers has changed
        self._running: anyio.TaskHandle[None] | None = None
        self._loaded = anyio.Event()
        self._index = ToolIndex()

    def start(self, tasks: TaskGroup) -> None:
        if self.found.servers:
            self._deadline = anyio.current_time() + READY_SECONDS
            self._running = tasks.start_soon(self._run)

    async def started(self) -> None:
        """Wait until each server has connected or failed, but not beyond READY_SECONDS after the start."""
        if self._running:
            with anyio.CancelScope(deadline=self._deadline):
                await self._loaded.wait()
                for server in self.servers.values():
                    await server.started()

    async def prepare(self, *, may_index: bool = True) -> Sequence[Tool]:
        """Call before each prompt. Returns the tools to offer directly, and sets `index_tools` and `texts`."""
        if not self._running:
            return ()
        await self.started()
        for name in self.found.servers:
            if name not in self.late and (name not in self.servers or self.servers[name].state == "starting"):
                self.late.add(name)
                self.warn(f"The MCP server “{name}” has not answered yet. Its tools are added when it does.")
        for server in self.servers.values():
            with anyio.move_on_after(READY_SECONDS):
                await server.prepare()
        tools = self.tools()
        self.index_tools = self._index.update(tools) if may_index else ()
        instructions = {name: server.listing.instructions for name, server in sorted(self.servers.items())}
        self.texts = [prompt("mcp/instructions", server=name, text=text) for name, text in instructions.items() if text]
        self.texts += [self._index.text] if self.index_tools else []
        return () if self.index_tools else tools

    def tools(self) -> list[Tool]:
        """Sorted by name, so that the order does not depend on which server was quicker."""
        return sorted((tool for each in self.servers.values() for tool in each.tools), key=lambda it: it.name)

    def select(self, tools: Sequence[Tool], offers: Callable[[str], bool]) -> list[Tool]:
        """Those of the session's tools that a sub-agent gets. The session's index would reach all the MCP tools."""
        index_names = {tool.name for tool in self.index_tools}
        indexed = [tool for tool in self.tools() if index_names and offers(tool.name)]
        others = [tool for tool in tools if offers(tool.name) and tool.name not in index_names]
        return [*others, *(ToolIndex().update(indexed) or indexed)]

    async def aclose(self) -> None:
        if self._running:
            self._running.cancel()
            with anyio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._running.wait()

    async def _run(self) -> None:
        try:
            await in_thread(import_module, f"{__package__}.server")
            from acp_agent.extensions.mcp.server import McpServer

            async with anyio.create_task_group() as self.tasks:
                for name in self.found.servers:
                    self.servers[name] = McpServer(name, self)
                    self.tasks.start_soon(self.servers[name].run)
                self._loaded.set()
        except Exception as error:  # the task group is the session's
            log.exception("The MCP servers failed")
            self.warn(f"The MCP servers are not available: {error!r}")
        finally:
            self._loaded.set()


class ToolIndex:
    """For more tools than a request should carry: the model gets an index, and two tools to search it and to call.

    The two never change, so loading a schema keeps the request's prefix and the provider's cache. The loop resolves
    `mcp_call` to the real tool before hooks and permissions see it, so that rules and grants stay per tool.
    """

    def __init__(self) -> None:
        self.text = ""  # for the model; empty while the tools are offered directly
        self._indexed: dict[str, Tool] = {}
        self._own_tools = [
            Tool("mcp_search", prompt("mcp/search"), _SEARCH_SCHEMA, self._propose_search, kind="think"),
            Tool("mcp_call", prompt("mcp/call"), _CALL_SCHEMA, self._refuse, sequential=True, resolve=self._resolve),
        ]

    def update(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """Returns the two tools that stand for these, or none if these are few enough to be offered directly."""
        fits = len(tools) <= MAX_DIRECT_TOOLS and sum(len(_spec(tool).encode()) for tool in tools) <= MAX_DIRECT_BYTES
        self._indexed = {} if fits else {tool.name: tool for tool in tools}
        self.text = "" if fits else prompt("mcp/index", index=_index(list(self._indexed)))
        return () if fits else self._own_tools

    def _resolve(self, call: ToolCall) -> tuple[Tool, Json] | None:
        """Some models call a tool by its own name once they have seen its schema, which works too."""
        if call.name != "mcp_call":
            return (tool, call.arguments) if (tool := self._indexed.get(call.name)) else None
        name, arguments = call.arguments.get("tool"), call.arguments.get("arguments", {})
        if call.arguments.keys() <= {"tool", "arguments"} and isinstance(name, str) and isinstance(arguments, dict):
            return (tool, arguments) if (tool := self._find(name)) else None
        return None

    def _find(self, name: str) -> Tool | None:
        """The prefix may be left out where only one server has a tool of that name."""
        matches = [tool for tool in self._indexed.values() if tool.name.endswith(f"__{name}")]
        return self._indexed.get(name) or (matches[0] if len(matches) == 1 else None)

    async def _refuse(self, arguments: Json) -> Action:
        """Reached only if the call did not resolve to a tool."""
        nearest = ", ".join(get_close_matches(arguments["tool"], self._indexed, 3, 0.4))
        hint = f" The nearest are {nearest}." if nearest else ""
        raise ToolError(f"There is no MCP tool `{arguments['tool']}`.{hint} Use `mcp_search` to find its full name.")

    async def _propose_search(self, arguments: Json) -> Action:
        async def run(invocation: Invocation) -> ToolResult:
            return ToolResult.of(self._search(arguments["query"], invocation.max_bytes))

        return Action(Proposal(f"Find MCP tools: {shorten(arguments['query'], 80)}", "think"), run)

    def _search(self, query: str, max_bytes: int) -> str:
        terms = re.findall(r"[\w-]+", query)
        named = [tool for tool in map(self._find, terms) if tool]
        is_by_name = 0 < len(named) == len(terms)
        found = list(dict.fromkeys(named)) if is_by_name else _ranked(list(self._indexed.values()), query)
        if not found:
            return "No MCP tool matches. Try other words, or a server's name to list its tools."
        specs, available = [_spec(found[0])], max_bytes - 100
        for tool in found[1 : None if is_by_name else MAX_SCHEMAS_FOUND]:
            if len("\n".join([*specs, _spec(tool)]).encode()) > available * 3 // 4:
                break
            specs.append(_spec(tool))
        if others := [tool.name for tool in found[len(specs) :]]:
            specs.append(f"Other matches: {as_many_as_fit(others, available - len(''.join(specs).encode()))}")
        return "\n".join(specs)


def _spec(tool: Tool) -> str:
    return to_text({"tool": tool.name, "description": tool.description, "arguments": tool.parameters})


def _ranked(tools: list[Tool], query: str) -> list[Tool]:
    """By SQLite's full-text search. A word in the name counts for more than one in the description."""
    if not (words := re.findall(r"[^\W_]+", _CAMEL_CASE.sub(" ", query).lower())):
        return tools
    rows = [(_CAMEL_CASE.sub(" ", tool.name), _CAMEL_CASE.sub(" ", tool.description)) for tool in tools]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE tools USING fts5(name, description, tokenize=porter)")
        db.executemany("INSERT INTO tools VALUES (?, ?)", rows)
        found = db.execute("SELECT rowid FROM tools(?) ORDER BY bm25(tools, 2, 1), rowid", [" OR ".join(words)])
        return [tools[number - 1] for (number,) in found]


def _index(names: list[str]) -> str:
    """One line for each server. The smaller servers go first, and leave what they do not need to the larger."""
    by_server: dict[str, list[str]] = {}
    for name in names:
        server, _, tool = name.removeprefix("mcp__").partition("__")
        by_server.setdefault(f"mcp__{server}__", []).append(tool)
    lines, available = [], INDEX_BYTES
    for done, (prefix, tools) in enumerate(sorted(by_server.items(), key=lambda item: len(item[1]))):
        lines.append(f"{prefix}: {as_many_as_fit(tools, available // (len(by_server) - done) - len(prefix))}")
        available -= len(lines[-1])
    return "\n".join(lines)
