"""A session's MCP servers: their tools, and what the model is told of them. The SDK loads in a thread, if at all."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_agent.extensions.host import Elicitor, Workspace
from acp_agent.extensions.mcp.sources import FoundMcpServers
from acp_agent.extensions.mcp.tool_index import ToolIndex
from acp_agent.loop.tools import Tool
from acp_agent.prompts import prompt
from acp_agent.workspace.files.reader import in_thread

if TYPE_CHECKING:
    from acp_agent.extensions.mcp.server import McpServer

log = logging.getLogger(__name__)

READY_SECONDS = 10.0
CLOSE_SECONDS = 1


class McpServers:
    def __init__(
        self, workspace: Workspace, config_dir: Path, elicitor: Elicitor | None, warn: Callable[[str], None]
    ) -> None:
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

    def start(self, tasks: TaskGroup, limit: Callable[[], int]) -> None:
        """`limit` gives the most bytes that a result may have right now."""
        if self.found.servers:
            self.limit, self._index = limit, ToolIndex(limit)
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
        self.texts = [
            prompt("mcp/instructions", server=name, text=server.listing.instructions)
            for name, server in sorted(self.servers.items())
            if server.listing.instructions
        ] + [self._index.text] * bool(self.index_tools)
        return () if self.index_tools else tools

    def tools(self) -> list[Tool]:
        """Sorted by name, so that the order does not depend on which server was quicker."""
        return sorted((tool for each in self.servers.values() for tool in each.tools), key=lambda it: it.name)

    def names(self, tools: Sequence[Tool]) -> list[str]:
        """The names of these tools, and of those behind the index."""
        return [tool.name for tool in (*tools, *(self.tools() if self.index_tools else ()))]

    def select(self, tools: Sequence[Tool], offers: Callable[[str], bool], limit: Callable[[], int]) -> list[Tool]:
        """Those of the session's tools that a sub-agent gets. The session's index would reach all the MCP tools."""
        index_names = {tool.name for tool in self.index_tools}
        indexed = [tool for tool in self.tools() if index_names and offers(tool.name)]
        others = [tool for tool in tools if offers(tool.name) and tool.name not in index_names]
        return [*others, *(ToolIndex(limit).update(indexed) or indexed)]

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
