"""Wires what the user and the project bring: instructions, skills, commands, plugins, MCP and language servers."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_agent.extensions.commands import FileGuards
from acp_agent.extensions.folders import ExtensionFolders, Unused
from acp_agent.extensions.hooks.sources import ShellHook, find_hooks
from acp_agent.extensions.instruction_notes import InstructionNotes
from acp_agent.extensions.lsp.host import LspHost
from acp_agent.extensions.lsp.manager import EditErrors, LanguageServers
from acp_agent.extensions.lsp.tool import lsp_tool
from acp_agent.extensions.mcp.host import McpHost
from acp_agent.extensions.mcp.sources import FoundMcpServers, gather_servers
from acp_agent.extensions.mcp.tool_index import ToolIndex
from acp_agent.extensions.skills import skill_tool, skills_section
from acp_agent.loop.hooks import Hooks, SomeHooks
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool
from acp_agent.plugins.discovery import Source, find_plugins
from acp_agent.prompts import prompt
from acp_agent.session.conversation import Conversation
from acp_agent.session.prompt_files import PromptFiles
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.tool_names import BUILT_IN_TOOLS

if TYPE_CHECKING:
    from acp_agent.extensions.hooks.policy import ShellHooks
    from acp_agent.extensions.mcp.manager import McpServers
    from acp_agent.plugins.host import Plugins
    from acp_agent.plugins.plugin import PluginCommand


class Extensions:
    def __init__(self, conversation: Conversation, workspace: SessionWorkspace) -> None:
        self._session = session = conversation.session
        self._conversation, self._workspace = conversation, workspace
        self.mcp = SessionMcp(conversation, workspace)
        user_home = workspace.keyless_environ.get("HOME") or workspace.keyless_environ.get("USERPROFILE")
        self.folders = ExtensionFolders(
            session.spec.cwd,
            session.home.config_dir,
            home=Path(user_home) if user_home else None,
            environ=session.environ,
            trusted=session.config.trusted,
            is_denied=workspace.policy.hides,
        )
        self.files = PromptFiles(self.folders)
        self.plugin_commands: list[PluginCommand] = []
        self.shell_hooks: ShellHooks | None = None
        self._found_hooks: list[ShellHook] = []
        self._plugins: Plugins | None = None
        host = LspHost(
            session.settings.lsp,
            workspace.roots,
            workspace.files,
            workspace.children,
            workspace.environment,
            trusted=session.config.trusted,
            notify=conversation.emit,
            tasks=session.tasks,
            hidden=workspace.policy.hides,
            read_only=lambda: session.mode == "read-only",
            editor=session.spec.editor,
        )
        self._language_servers = LanguageServers(host)

    async def start(self, reserved_commands: set[str], result_limit: Callable[[str], int]) -> None:
        plugins = await anyio.to_thread.run_sync(self._discover, reserved_commands, abandon_on_cancel=True)
        self._workspace.readable += [path for skill in self.files.skills for path in (skill.folder, skill.path.parent)]
        self.mcp.start(partial(result_limit, "mcp"))
        of_files = [guards.hooks for guards in self._file_guards]
        if self._found_hooks or any(of_files) or any(agent.hooks for agent in self.files.agents):
            self.shell_hooks = self._open_shell_hooks()
            self._conversation.listeners.append(self.shell_hooks.on_event)
        if plugins:
            from acp_agent.plugins.host import Plugins  # most sessions have none

            session, workspace, conversation = self._session, self._workspace, self._conversation
            self._plugins = Plugins(session.settings.plugins, workspace.track_changes, conversation.notify)
            await self._plugins.start(
                plugins,
                session.tasks,
                session.spec.cwd,
                workspace.keyless_environ,
                tools=BUILT_IN_TOOLS,
                commands=reserved_commands,
            )
            for name, stream in self._plugins.providers.items():
                session.providers.register(name, stream)
            conversation.listeners.append(self._plugins.on_event)
            self.plugin_commands = self._plugins.commands
            taken = {command.name for command in self.plugin_commands}
            for command in self.files.commands:
                if command.name in taken:
                    reason = f"Not using {command.path} as /{command.name}: a plugin's command has that name."
                    conversation.warn(Unused(reason))

    def begin_prompt(self, *, resumes: bool) -> None:
        """A run that `resumes` may have begun in another process, so what its skills imposed comes from the store."""
        if not resumes:
            self._conversation.update_state(disallowed=[])
            if self.shell_hooks:
                self.shell_hooks.begin_prompt()
        state = self._conversation.state
        hooks = (hook for guards in self._file_guards for hook in guards.hooks if str(hook.source) in state.hook_files)
        self._workspace.policy.begin_prompt()
        self.impose(FileGuards(tuple(state.disallowed), tuple(hooks)))

    def impose(self, guards: FileGuards) -> None:
        """A skill's disallowed tools hold until the next prompt, and its hooks for the rest of the session."""
        state = self._conversation.state
        hook_files = sorted({*state.hook_files, *(str(hook.source) for hook in guards.hooks)})
        self._conversation.update_state(
            disallowed=sorted({*state.disallowed, *guards.disallowed}), hook_files=hook_files
        )
        self._workspace.policy.forbid(guards.disallowed)
        if self.shell_hooks:
            self.shell_hooks.hooks += [hook for hook in guards.hooks if hook not in self.shell_hooks.hooks]

    @property
    def _file_guards(self) -> list[FileGuards]:
        return [it.guards for it in self.files.commands] + [it.guards for it in self.files.skills]

    @property
    def plugin_tools(self) -> list[Tool]:
        return self._plugins.tools if self._plugins else []

    async def optional_tools(self, result_limit: Callable[[str], int]) -> list[Tool]:
        """The built-in tools that are offered only where they have something to work with."""
        skills = self.files.skills
        tools = [skill_tool(skills, partial(result_limit, "skill"), self.impose)] if skills_section(skills) else []
        if await self._language_servers.can_answer():
            tools.append(lsp_tool(self._language_servers, partial(result_limit, "lsp")))
        return tools

    async def foreign_tools(self) -> list[Tool]:
        """The tools whose declared kind is not trusted: those of plugins and of MCP servers."""
        tools = []
        for tool in (*self.plugin_tools, *await self.mcp.prepare()):
            if self._session.providers.accepts_schema(self._session.model, tool.parameters):
                tools.append(tool)
            else:
                self._conversation.warn_once(f"Left out the tool {tool.name}: this provider cannot take its schema.")
        return tools

    def policies(self) -> list[Hooks]:
        """Plugins come before the language servers, which then see a file as a formatter left it."""
        instructions = InstructionNotes(self.files.instructions, self.folders, self._workspace.roots)
        shell_hooks = [self.shell_hooks.policy()] if self.shell_hooks else []
        return [instructions, *self.user_hooks(), *shell_hooks, EditErrors(self._language_servers)]

    def subagent_policies(self, caller: Json, own: Sequence[ShellHook] = ()) -> list[Hooks]:
        """The user's hooks keep control of what a sub-agent sees and does, but not of when it stops."""
        names = ("transform_context", "convert_to_llm", "get_api_key", "before_tool_call", "after_tool_call")
        user_hooks = [SomeHooks(hooks, *names) for hooks in self.user_hooks()]
        shell_hooks = [self.shell_hooks.policy(caller, own)] if self.shell_hooks else []
        return [
            InstructionNotes(self.files.instructions, self.folders, self._workspace.roots),
            *user_hooks,
            *shell_hooks,
        ]

    def user_hooks(self) -> list[Hooks]:
        """The hooks of an embedding program and of plugins, for one run."""
        session, plugins = self._session, self._plugins
        return [
            *session.spec.hooks,
            *(plugins.policies(session.settings.max_turns, session.providers.check) if plugins else ()),
        ]

    async def aclose(self) -> None:
        async with anyio.create_task_group() as closing:
            closing.start_soon(self._language_servers.aclose)
            if self.mcp.manager:
                closing.start_soon(self.mcp.manager.aclose)
            if self._plugins:
                closing.start_soon(self._plugins.aclose)

    def _open_shell_hooks(self) -> "ShellHooks":
        from acp_agent.extensions.hooks import policy, running

        session, workspace = self._session, self._workspace
        roots, trusted = workspace.roots, session.config.trusted
        runner = running.HookRunner(workspace.shell_path, roots, workspace.children, workspace.environment, trusted)
        pending_start = "resume" if self._conversation.context.messages else "startup"
        return policy.ShellHooks(
            self._found_hooks, runner, workspace, session.id, self._conversation.show, pending_start
        )

    def _discover(self, reserved: set[str]) -> list[Source]:
        session = self._session
        bad_files = self.files.discover(reserved)
        self.mcp.found = gather_servers(self.folders, session.settings.mcp, session.spec.mcp_servers, session.environ)
        plugins, bad_plugins = find_plugins(self.folders, session.settings.plugins.disabled)
        self._found_hooks, bad_hooks = find_hooks(self.folders)
        self._conversation.warn(*bad_hooks, *bad_files, *bad_plugins, *self.mcp.found.problems)
        return plugins


class SessionMcp:
    """A session's MCP servers: their tools, their instructions, and what the user is told of them."""

    def __init__(self, conversation: Conversation, workspace: SessionWorkspace) -> None:
        self.found = FoundMcpServers()
        self.manager: McpServers | None = None  # None if the session has no server
        self.index_tools: Sequence[Tool] = ()  # offered in place of the servers' tools if those are too many
        self.texts: list[str] = []  # for the model: the servers' instructions, and the index
        self._session, self._conversation, self._workspace = conversation.session, conversation, workspace
        self._index: ToolIndex
        self._on_change: Callable[[], None] = lambda: None

    def start(self, result_limit: Callable[[], int]) -> None:
        if not self.found.servers:
            return
        from acp_agent.extensions.mcp.manager import McpServers

        host = McpHost(
            cwd=self._session.spec.cwd,
            config_dir=self._session.home.config_dir,
            children=self._workspace.children,
            mask=self._workspace.masker.mask,
            environment=self._workspace.environment,
            limit=result_limit,
            notify=self._conversation.warn,
            elicitor=self._conversation.frontend.elicitor,
            on_change=lambda: self._on_change(),
            track_changes=self._workspace.track_changes,
        )
        self._index = ToolIndex(result_limit)
        self.manager = McpServers(self.found.servers, host)
        self.manager.start(self._session.tasks)

    def watch(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called now, and whenever what the servers offer has changed."""
        self._on_change = on_change
        on_change()

    async def prepare(self) -> Sequence[Tool]:
        """Call before each prompt. Returns the tools to offer directly, and sets `index_tools` and `texts`."""
        if not self.manager:
            return ()
        await self.manager.ready()
        tools, wanted = self.manager.tools(), self._session.settings.tools
        self._workspace.foreign_tools.update(tool.name for tool in tools)
        self._workspace.policy.own_names.update(self.manager.own_names)
        # The `tools` setting names each tool to offer, so it leaves nothing to search for.
        self.index_tools = self._index.update(tools) if wanted is None else ()
        self.texts = [
            prompt("mcp/instructions", server=name, text=listing.instructions)
            for name, listing in sorted(self.manager.listings.items())
            if listing.instructions
        ] + [self._index.text] * bool(self.index_tools)
        return () if self.index_tools else tools

    def names(self, tools: Sequence[Tool]) -> list[str]:
        """The names of these tools, and of those behind the index."""
        return [tool.name for tool in (*tools, *(self.manager.tools() if self.manager and self.index_tools else ()))]

    def select(self, tools: Sequence[Tool], offers: Callable[[str], bool], limit: Callable[[], int]) -> list[Tool]:
        """Those of the session's tools that a sub-agent gets. The session's index would reach all the MCP tools."""
        if not self.index_tools or not self.manager:
            return [tool for tool in tools if offers(tool.name)]
        index_names = {tool.name for tool in self.index_tools}
        indexed = [tool for tool in self.manager.tools() if offers(tool.name)]
        others = [tool for tool in tools if offers(tool.name) and tool.name not in index_names]
        return [*others, *(ToolIndex(limit).update(indexed) or indexed)]
