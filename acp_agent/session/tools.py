"""Chooses the tools that a session offers to its model and to its sub-agents."""

from collections.abc import Callable, Collection
from copy import copy

from acp_agent.config.misspellings import tool_meant
from acp_agent.loop.tools import Tool
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.extensions import Extensions
from acp_agent.session.system_prompt import fix_prefix
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.workspace.files.tracker import FileTracker


class ToolSet:
    """`result_limit` gives the most bytes that the named tool may return right now."""

    def __init__(
        self,
        session: SessionBase,
        conversation: Conversation,
        workspace: SessionWorkspace,
        extensions: Extensions,
        result_limit: Callable[[str], int],
    ) -> None:
        self.offered: list[Tool] | None = None  # None until `prepare` has run
        self._session = session
        self._conversation = conversation
        self._workspace = workspace
        self._extensions = extensions
        self._result_limit = result_limit
        self._built_in = workspace.tools(workspace.files, result_limit)
        self._optional: list[Tool] | None = None

    def add(self, *tools: Tool) -> None:
        self._built_in += tools

    async def prepare(self) -> None:
        """Put the tools that are now on offer, and the system prompt, into the context."""
        session, workspace, extensions = self._session, self._workspace, self._extensions
        if self._optional is None:
            self._optional = await extensions.optional_tools(self._result_limit)
        foreign = await extensions.foreign_tools()
        workspace.foreign_tools.update(tool.name for tool in foreign)
        wanted = session.settings.tools
        everything = (*self._built_in, *self._optional, *session.spec.tools, *foreign)
        tools = [tool for tool in everything if wanted is None or tool.name in wanted]
        if tools == self.offered:
            return
        names = {tool.name for tool in tools}
        # A near miss was reported when the session opened.
        if missing := [name for name in wanted or () if name not in names and not tool_meant(name)]:
            self._conversation.warn(f"The `tools` setting names tools that are not on offer: {', '.join(missing)}.")
        await fix_prefix(session, self._conversation, tools, workspace.shell_path, extensions.prompt_sections)
        self.offered = tools

    async def for_subagent(self, names: Collection[str], result_limit: Callable[[str], int]) -> list[Tool]:
        """Those of the named tools that the session offers, made anew for another context."""
        # `write` replaces only a file that the model has read, and the parent never sees what a sub-agent reads.
        files = copy(self._workspace.files)
        files.tracker = FileTracker()
        own = (*self._workspace.tools(files, result_limit), *await self._extensions.optional_tools(result_limit))
        tools = {tool.name: tool for tool in (*own, *self._session.spec.tools)}  # an embedder's replaces ours
        return [tools.get(tool.name, tool) for tool in self._conversation.context.tools if tool.name in names]
