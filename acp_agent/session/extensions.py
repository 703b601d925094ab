"""Wires what the user and the project bring: instructions, skills, commands, plugins, MCP and language servers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_agent.extensions.agents import CustomAgent, find_agents
from acp_agent.extensions.commands import CustomCommand, FileGuards, find_commands, find_skills, skill_tool
from acp_agent.extensions.folders import ExtensionFolders, Unused
from acp_agent.extensions.hooks.sources import ShellHook, find_hooks
from acp_agent.extensions.instructions import InstructionNotes, Instructions, load_instructions
from acp_agent.extensions.lsp.manager import EditErrors, LanguageServers
from acp_agent.extensions.mcp.manager import McpServers
from acp_agent.extensions.mcp.sources import gather_servers
from acp_agent.loop.hooks import Hooks, SomeHooks
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool
from acp_agent.plugins.discovery import Source, find_plugins
from acp_agent.session.conversation import Conversation
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.tool_names import BUILT_IN_TOOLS
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.roots import real_path

if TYPE_CHECKING:
    from acp_agent.extensions.hooks.policy import ShellHooks
    from acp_agent.plugins.host import Plugins
    from acp_agent.plugins.plugin import PluginCommand


class Extensions:
    def __init__(self, conversation: Conversation, workspace: SessionWorkspace) -> None:
        self._session = session = conversation.session
        self._conversation = conversation
        self._workspace = workspace
        config_dir = session.home.config_dir
        self.mcp = McpServers(workspace, config_dir, conversation.frontend.elicitor, conversation.warn)
        user_home = workspace.keyless_environ.get("HOME") or workspace.keyless_environ.get("USERPROFILE")
        home = Path(user_home) if user_home else None
        hides = workspace.policy.hides
        self.folders = ExtensionFolders(
            session.spec.cwd, config_dir, home=home, environ=session.environ, trusted=workspace.trusted, is_denied=hides
        )
        self.instructions = Instructions()
        self.skills: list[CustomCommand] = []
        self.commands: list[CustomCommand] = []
        self.agents: list[CustomAgent] = []
        self.plugin_commands: list[PluginCommand] = []
        self.plugin_tools: list[Tool] = []
        self.shell_hooks: ShellHooks | None = None
        self._found_hooks: list[ShellHook] = []
        self._plugins: Plugins | None = None
        lsp = session.settings.lsp
        self._language_servers = LanguageServers(lsp, workspace, session.tasks, conversation.emit, session.spec.editor)

    async def start(self, reserved: set[str]) -> None:
        """`reserved` has the names of the built-in commands."""
        plugins = await in_thread(self._discover, reserved)
        skill_folders = [skill.path.parent for skill in self.skills]
        self._workspace.readable += [*skill_folders, *map(real_path, skill_folders)]
        self.mcp.start(self._session.tasks)
        if self._found_hooks or self._hooks_in_files() or any(agent.hooks for agent in self.agents):
            from acp_agent.extensions.hooks.policy import ShellHooks

            source = "resume" if self._conversation.context.messages else "startup"
            show = self._conversation.show
            self.shell_hooks = ShellHooks(self._found_hooks, self._workspace, self._session.id, show, source)
            self._conversation.listeners.append(self.shell_hooks.on_event)
        if plugins:
            from acp_agent.plugins.host import Plugins  # most sessions have none

            session, workspace, conversation = self._session, self._workspace, self._conversation
            self._plugins = Plugins(session.settings.plugins, workspace.track_changes, conversation.notify)
            await self._plugins.load(plugins, session.spec.cwd, workspace.keyless_environ)
            self._plugins.start(session.tasks, tools=set(BUILT_IN_TOOLS), commands=set(reserved))
            for name, stream in self._plugins.providers.items():
                session.providers.register(name, stream)
            conversation.listeners.append(self._plugins.on_event)
            self.plugin_commands, self.plugin_tools = self._plugins.commands, self._plugins.tools
            taken = {command.name for command in self.plugin_commands}
            for lost in (command for command in self.commands if command.name in taken):
                conversation.warn(Unused(f"Not using {lost.path} as /{lost.name}: a plugin's command has that name."))

    def begin_prompt(self, *, resumes: bool) -> None:
        """A run that `resumes` may have begun in another process, so what its skills imposed comes from the store."""
        if not resumes:
            self._conversation.update_state(disallowed=[])
            if self.shell_hooks:
                self.shell_hooks.begin_prompt()
        state = self._conversation.state
        hooks = (hook for hook in self._hooks_in_files() if str(hook.source) in state.hook_files)
        self._workspace.policy.begin_prompt()
        self.impose(FileGuards(tuple(state.disallowed), tuple(hooks)))

    def impose(self, guards: FileGuards) -> None:
        """A skill's disallowed tools hold until the next prompt, and its hooks for the rest of the session."""
        state = self._conversation.state
        disallowed = sorted({*state.disallowed, *guards.disallowed})
        hook_files = sorted({*state.hook_files, *(str(hook.source) for hook in guards.hooks)})
        self._conversation.update_state(disallowed=disallowed, hook_files=hook_files)
        self._workspace.policy.forbid(guards.disallowed)
        if self.shell_hooks:
            self.shell_hooks.hooks += [hook for hook in guards.hooks if hook not in self.shell_hooks.hooks]

    def _hooks_in_files(self) -> list[ShellHook]:
        return [hook for each in (*self.commands, *self.skills) for hook in each.guards.hooks]

    def reload_instructions(self) -> list[str]:
        """Read them anew, and return the problems that are new. Blocks on the disk."""
        known = self.instructions.problems
        self.instructions = load_instructions(self.folders)
        return [problem for problem in self.instructions.problems if problem not in known]

    async def optional_tools(self) -> list[Tool]:
        """The built-in tools that are offered only where they have something to work with."""
        tools = [skill_tool(self.skills, self.impose)] if any(skill.for_model for skill in self.skills) else []
        if await self._language_servers.can_answer():
            from acp_agent.extensions.lsp.tool import lsp_tool

            tools.append(lsp_tool(self._language_servers))
        return tools

    async def foreign_tools(self) -> list[Tool]:
        """The tools whose declared kind is not trusted: those of plugins and of MCP servers."""
        # The `tools` setting names each tool to offer, so it leaves nothing to search for.
        of_servers = await self.mcp.prepare(may_index=self._session.settings.tools is None)
        tools = []
        self._workspace.foreign_tools.update(tool.name for tool in (*self.plugin_tools, *self.mcp.tools(), *of_servers))
        for tool in (*self.plugin_tools, *of_servers):
            if self._session.providers.accepts_schema(self._session.model, tool.parameters):
                tools.append(tool)
            else:
                self._conversation.warn_once(f"Left out the tool {tool.name}: this provider cannot take its schema.")
        return tools

    def policies(self) -> list[Hooks]:
        """Plugins come before the language servers, which then see a file as a formatter left it."""
        instructions = InstructionNotes(self.instructions, self.folders, self._workspace.roots)
        shell_hooks = [self.shell_hooks.policy()] if self.shell_hooks else []
        return [instructions, *self.user_hooks(), *shell_hooks, EditErrors(self._language_servers)]

    def subagent_policies(self, caller: Json, own: Sequence[ShellHook] = ()) -> list[Hooks]:
        """The user's hooks keep control of what a sub-agent sees and does, but not of when it stops."""
        names = ("transform_context", "convert_to_llm", "get_api_key", "before_tool_call", "after_tool_call")
        user_hooks = [SomeHooks(hooks, *names) for hooks in self.user_hooks()]
        shell_hooks = [self.shell_hooks.policy(caller, own)] if self.shell_hooks else []
        return [InstructionNotes(self.instructions, self.folders, self._workspace.roots), *user_hooks, *shell_hooks]

    def user_hooks(self) -> list[Hooks]:
        """The hooks of an embedding program and of plugins, for one run."""
        session, plugins = self._session, self._plugins
        of_plugins = plugins.policies(session.settings.max_turns, session.providers.check) if plugins else ()
        return [*session.spec.hooks, *of_plugins]

    async def aclose(self) -> None:
        async with anyio.create_task_group() as closing:
            closing.start_soon(self._language_servers.aclose)
            closing.start_soon(self.mcp.aclose)
            if self._plugins:
                closing.start_soon(self._plugins.aclose)

    def _discover(self, reserved: set[str]) -> list[Source]:
        session = self._session
        self.skills, bad_skills = find_skills(self.folders)
        self.commands, bad_commands = find_commands(self.folders, self.skills, reserved)
        self.agents, bad_agents = find_agents(self.folders)
        self.mcp.found = gather_servers(self.folders, session.settings.mcp, session.spec.mcp_servers, session.environ)
        plugins, bad_plugins = find_plugins(self.folders, session.settings.plugins.disabled)
        self._found_hooks, bad_hooks = find_hooks(self.folders)
        bad_servers = self.mcp.found.problems
        self._conversation.warn(*bad_hooks, *bad_skills, *bad_commands, *bad_agents, *bad_plugins, *bad_servers)
        return plugins
