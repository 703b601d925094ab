"""Wires what the user and the project bring: instructions, skills, commands, plugins, MCP and language servers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_agent.extensions.commands import CustomCommand, find_commands
from acp_agent.extensions.folders import ExtensionFolders
from acp_agent.extensions.instructions import FolderInstructions, load_instructions
from acp_agent.extensions.lsp.edit_errors import EditErrors
from acp_agent.extensions.lsp.manager import LanguageServers
from acp_agent.extensions.lsp.tool import lsp_tool
from acp_agent.extensions.mcp.manager import McpServers
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.sources import gather_servers
from acp_agent.extensions.skills import Skill, find_skills, skill_commands, skill_tool, skills_section
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.tools import Tool
from acp_agent.plugins.discovery import Source, find_plugins
from acp_agent.plugins.subagent_hooks import SubagentHooks
from acp_agent.session.commands.registry import SlashCommand
from acp_agent.session.conversation import Conversation
from acp_agent.session.session import Session
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.tools.names import BUILT_IN_TOOLS

if TYPE_CHECKING:
    from acp_agent.plugins.host import Plugins


class Extensions:
    def __init__(self, session: Session, thread: Conversation, bench: SessionWorkspace, tasks: TaskGroup) -> None:
        self._session = session
        self._thread = thread
        self._bench = bench
        self._tasks = tasks
        user_home = bench.keyless_environ.get("HOME") or bench.keyless_environ.get("USERPROFILE")
        self.places = ExtensionFolders(
            session.place.cwd,
            session.host.home.config_dir,
            home=Path(user_home) if user_home else None,
            trusted=session.config.trusted,
        )
        self.problems: list[str] = []
        self.commands: list[CustomCommand] = []
        self.plugin_commands: list[SlashCommand] = []
        self.embedder_tools: list[Tool] = []
        self.embedder_hooks: list[Hooks] = []
        self._plugins: Plugins | None = None
        self._skills: list[Skill] = []
        self._hub: McpServers | None = None
        self._left_out: set[str] = set()
        self._language_servers = LanguageServers(
            session.settings.lsp,
            bench.roots,
            bench.files,
            bench.children,
            bench.environment,
            trusted=session.config.trusted,
            notify=thread.emit,
            tasks=tasks,
            hidden=bench.gatekeeper.hides,
        )

    async def start(self, reserved_commands: set[str], cap: Callable[[str], int]) -> None:
        servers, plugins = await anyio.to_thread.run_sync(self._discover, reserved_commands, abandon_on_cancel=True)
        self._bench.readable += [skill.folder for skill in self._skills]
        self._hub = McpServers(
            servers,
            cwd=self.places.cwd,
            children=self._bench.children,
            environment=self._bench.environment,
            limit=partial(cap, "mcp"),
            notify=self._thread.warn,
            around=self._bench.command_running,
        )
        self._hub.start(self._tasks)
        if plugins:
            from acp_agent.plugins.host import Plugins  # most sessions have none

            self._plugins = Plugins(self._session, self._thread, self._bench.command_running)
            self.problems += await self._plugins.start(
                plugins, self._tasks, self._bench.keyless_environ, tools=BUILT_IN_TOOLS, commands=reserved_commands
            )
            self.plugin_commands = self._plugins.commands

    @property
    def plugin_tools(self) -> list[Tool]:
        return self._plugins.tools if self._plugins else []

    async def prompt_sections(self) -> list[str]:
        instructions = await anyio.to_thread.run_sync(load_instructions, self.places, abandon_on_cancel=True)
        for problem in instructions.problems:
            self._thread.warn(problem)
        return [instructions.text, skills_section(self._skills)]

    async def own_tools(self, cap: Callable[[str], int]) -> list[Tool]:
        """The built-in tools that are offered only where they have something to work with, and an embedder's."""
        tools = [skill_tool(self._skills, partial(cap, "skill"))] if skills_section(self._skills) else []
        if await self._language_servers.available():
            tools.append(lsp_tool(self._language_servers, partial(cap, "lsp")))
        return [*tools, *self.embedder_tools]

    async def foreign_tools(self) -> list[Tool]:
        """The tools whose declared kind is not trusted: those of plugins and of MCP servers."""
        assert self._hub is not None
        await self._hub.ready()
        tools = []
        for tool in (*self.plugin_tools, *self._hub.tools()):
            if self._session.providers.accepts_schema(self._session.model, tool.parameters):
                tools.append(tool)
            elif tool.name not in self._left_out:
                self._left_out.add(tool.name)
                self._thread.warn(f"Left out the tool {tool.name}: this provider cannot take its schema.")
        return tools

    def policies(self) -> list[Hooks]:
        """Plugins come before the language servers, which then see a file as a formatter left it."""
        instructions = FolderInstructions(self.places, self._bench.roots)
        return [instructions, *self._outsiders(), EditErrors(self._language_servers)]

    def subagent_policies(self) -> list[Hooks]:
        """What must hold in a fork too. It goes after the guards, so that it sees final names."""
        return [FolderInstructions(self.places, self._bench.roots), *map(SubagentHooks, self._outsiders())]

    async def aclose(self) -> None:
        async with anyio.create_task_group() as closing:
            closing.start_soon(self._language_servers.aclose)
            if self._hub:
                closing.start_soon(self._hub.aclose)
            if self._plugins:
                closing.start_soon(self._plugins.aclose)

    def _outsiders(self) -> list[Hooks]:
        return [*self.embedder_hooks, *(self._plugins.policies() if self._plugins else ())]

    def _discover(self, reserved: set[str]) -> tuple[dict[str, McpServerSettings], list[Source]]:
        session = self._session
        self._skills, bad_skills = find_skills(self.places)
        self.commands, bad_commands = find_commands(
            self.places, of_skills=skill_commands(self._skills), reserved=reserved
        )
        servers, bad_servers = gather_servers(
            self.places, session.settings.mcp, session.place.mcp_servers, session.host.environ
        )
        plugins, bad_plugins = find_plugins(self.places, session.settings.plugins.disabled)
        self.problems += [*bad_skills, *bad_commands, *bad_servers, *bad_plugins]
        return servers, plugins
