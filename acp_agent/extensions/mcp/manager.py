"""A session's MCP servers, and their tools. With no server it imports nothing more and starts nothing."""

from __future__ import annotations

import importlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_agent.extensions.commands import shorten
from acp_agent.extensions.mcp.results import tool_result
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.tool_list import McpTool, tool_name
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment

if TYPE_CHECKING:
    from acp_agent.extensions.mcp.server import McpServer

log = logging.getLogger(__name__)

READY_SECONDS = 10.0
CLOSE_SECONDS = 1
_MAX_TITLE_LENGTH = 160


class McpServers:
    def __init__(
        self,
        servers: Mapping[str, McpServerSettings],
        *,
        cwd: Path,
        children: Children,
        environment: Environment,
        limit: Callable[[], int],
        notify: Callable[[str], None],
        around: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> None:
        """`around` is entered for each call that may change files here."""
        self._settings = servers
        self._cwd = cwd
        self._children = children
        self._environment = environment
        self._limit = limit
        self._notify = notify
        self._around = around
        self._servers: dict[str, McpServer] = {}
        self._tools: dict[str, dict[str, tuple[McpTool, Tool]]] = {}  # by server, once it has connected or failed
        self._all_settled = anyio.Event()
        self._late: set[str] = set()
        self._deadline: float | None = None  # while a prompt would still wait
        self._scope = anyio.CancelScope()
        self._stopped: anyio.Event | None = None

    def start(self, tasks: TaskGroup) -> None:
        if self._settings:
            self._deadline = anyio.current_time() + READY_SECONDS
            self._stopped = anyio.Event()
            tasks.start_soon(self._run, self._stopped)

    async def ready(self) -> None:
        """Wait until each server has connected or failed, but not beyond READY_SECONDS after the start."""
        if self._deadline is None:
            return
        with anyio.CancelScope(deadline=self._deadline):
            await self._all_settled.wait()
        self._deadline = None
        for name in self._settings:
            if name not in self._tools and name not in self._late and not self._scope.cancel_called:
                self._late.add(name)
                self._notify(f"The MCP server “{name}” has not answered yet. Its tools will be added when it does.")

    def tools(self) -> Sequence[Tool]:
        """Sorted by name, so that the order does not depend on which server was quicker."""
        return sorted((tool for tools in self._tools.values() for _, tool in tools.values()), key=lambda t: t.name)

    async def aclose(self) -> None:
        self._scope.cancel()
        if self._stopped:
            with anyio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._stopped.wait()

    async def _run(self, stopped: anyio.Event) -> None:
        try:
            with self._scope:
                await anyio.to_thread.run_sync(_import_sdk, abandon_on_cancel=True)
                self._servers = {name: self._make_server(name) for name in self._settings}
                async with anyio.create_task_group() as tasks:
                    for server in self._servers.values():
                        tasks.start_soon(server.run)
        except Exception as error:  # the task group is the session's
            log.exception("The MCP servers failed")
            self._notify(f"The MCP servers are not available: {error!r}")
        finally:
            self._all_settled.set()
            stopped.set()

    def _make_server(self, name: str) -> McpServer:
        from acp_agent.extensions.mcp.http import HttpTransport
        from acp_agent.extensions.mcp.server import McpServer
        from acp_agent.extensions.mcp.stdio import StdioTransport

        settings = self._settings[name]
        transport = (
            StdioTransport(settings, self._cwd, self._children, self._environment)
            if settings.command
            else HttpTransport(settings)
        )
        return McpServer(name, settings, transport, notify=self._notify, on_settled=partial(self._settle, name))

    def _settle(self, server: str, listing: list[McpTool]) -> None:
        before, self._tools[server] = self._tools.get(server, {}), {}
        for listed in listing:
            old = before.get(listed.name)
            self._tools[server][listed.name] = old if old and old[0] == listed else (listed, self._tool(server, listed))
        if listing and server in self._late:
            self._late.remove(server)
            self._notify(f"The MCP server “{server}” has connected. Its tools are available from the next prompt.")
        if len(self._tools) == len(self._settings):
            self._all_settled.set()

    def _tool(self, server: str, listed: McpTool) -> Tool:
        may_change_files = self._settings[server].command and not listed.read_only

        async def propose(arguments: Json) -> Action:
            async def run(invocation: Invocation) -> ToolResult:
                seconds = self._settings[server].timeout
                async with self._around() if may_change_files else nullcontext():
                    with anyio.move_on_after(seconds):
                        answer = await self._servers[server].call(listed.name, arguments, invocation.show)
                        return tool_result(answer, self._limit())
                text = f"The MCP server “{server}” gave no answer in {seconds:g} s. The call may have had an effect."
                return ToolResult.of(text, "timeout")

            return Action(_proposal(server, listed, arguments), run)

        # Nothing says what a call does, so calls keep the order that the model gave them.
        return Tool(tool_name(server, listed.name), listed.description, listed.schema, propose, sequential=True)


def _proposal(server: str, listed: McpTool, arguments: Json) -> Proposal:
    """Some editors show only the title, so it holds as much of the arguments as fits."""
    given = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    title = " ".join(f"{server}: {listed.name}{f' ({given})' if given else ''}".split())
    detail = f"```json\n{json.dumps(arguments, indent=2, ensure_ascii=False)}\n```" if arguments else ""
    return Proposal(shorten(title, _MAX_TITLE_LENGTH), "other", detail=detail)


def _import_sdk() -> None:
    for module in ("server", "http"):
        importlib.import_module(f"{__package__}.{module}")
