"""Chooses the tools that a session offers its model, and fixes the request's prefix with them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acp_agent.config.misspellings import tool_meant
from acp_agent.loop.tools import Tool
from acp_agent.session.system_prompt import settle_prefix
from acp_agent.tools.ask_user import ask_user_tool
from acp_agent.tools.task import task_tool

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime


class ToolSet:
    def __init__(self, runtime: Runtime) -> None:
        self.offered: list[Tool] | None = None  # None until the prefix is settled
        self._runtime = runtime
        self._own: list[Tool] = []

    async def settle(self) -> None:
        runtime = self._runtime
        self._own = self._own or await self._own_tools()
        foreign = await runtime.addons.foreign_tools()
        runtime.bench.foreign_tools.update(tool.name for tool in foreign)
        wanted = runtime.session.settings.tools
        tools = [tool for tool in (*self._own, *foreign) if wanted is None or tool.name in wanted]
        if tools == self.offered:
            return
        names = {tool.name for tool in tools}
        # A near miss was reported when the session opened.
        if missing := [name for name in wanted or () if name not in names and not tool_meant(name)]:
            runtime.thread.warn(f"The `tools` setting names tools that are not on offer: {', '.join(missing)}.")
        shell = runtime.bench.shell_path
        await settle_prefix(runtime.session, runtime.thread, tools, shell, runtime.addons.prompt_sections)
        self.offered = tools

    async def _own_tools(self) -> list[Tool]:
        runtime = self._runtime
        cap, asker = runtime.models.compactor.result_bytes, runtime.frontend.asker
        return [
            *runtime.bench.tools(cap),
            task_tool(runtime.forks.answer),
            *([ask_user_tool(asker)] if asker else []),
            *await runtime.addons.own_tools(cap),
        ]
