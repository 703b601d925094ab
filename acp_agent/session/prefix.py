"""Chooses the tools and builds the system prompt. Together they form the prefix, with which every request starts.

The prefix is stored when a session first calls the model and reused from then on, also after a restart, so
that prompt caches hit and signed thinking stays valid. It changes only between prompts, and only
when the tools on offer, the folders or the client's own prompt have changed.
"""

import hashlib
import json
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from acp_agent.compaction.pruning import drop_thinking
from acp_agent.config.misspellings import tool_meant
from acp_agent.loop.events import HistoryReplaced
from acp_agent.loop.hooks import Context
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.extensions import Extensions
from acp_agent.session.overview import ProjectOverview
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.store.store import Prefix


@dataclass(eq=False)
class ToolSet:
    """`result_limit` gives the most bytes that the named tool may return right now."""

    session: SessionBase
    conversation: Conversation
    workspace: SessionWorkspace
    extensions: Extensions
    overview: ProjectOverview
    result_limit: Callable[[str], int]
    added: list[Tool] = field(default_factory=list)  # built-in tools that need more than the workspace
    offered: list[Tool] | None = None  # None until `prepare` has run
    _own: list[Tool] = field(default_factory=list, init=False)
    _digest: str = field(default="", init=False)

    async def prepare(self) -> None:
        """Put the tools that are now on offer, and the system prompt, into the context."""
        session, workspace, extensions = self.session, self.workspace, self.extensions
        if not self._own:
            optional = await extensions.optional_tools(self.result_limit)
            self._own = _strict(
                [*workspace.tools(self.conversation.context, self.result_limit), *self.added, *optional]
            )
        self.conversation.report(*await extensions.files.reload_instructions())
        foreign = await extensions.foreign_tools()
        workspace.foreign_tools.update(tool.name for tool in foreign)
        wanted = session.settings.tools
        everything = (*self._own, *session.spec.tools, *foreign, *extensions.mcp.index_tools)
        tools = [tool for tool in everything if wanted is None or tool.name in wanted]
        if tools != self.offered:
            await self._offer(tools)
        self._drop_stale_thinking()

    async def for_subagent(
        self, offers: Callable[[str], bool], context: Context, result_limit: Callable[[str], int]
    ) -> list[Tool]:
        """Some of the tools that the session offers, made anew for another context."""
        own = (*self.workspace.tools(context, result_limit), *await self.extensions.optional_tools(result_limit))
        tools = {tool.name: tool for tool in (*_strict(own), *self.session.spec.tools)}  # an embedder's replaces ours
        offered = self.extensions.mcp.select(self.conversation.context.tools, offers, partial(result_limit, "mcp"))
        return [tools.get(tool.name, tool) for tool in offered]

    async def _offer(self, tools: list[Tool]) -> None:
        session, conversation, spec = self.session, self.conversation, self.session.spec
        names = {tool.name for tool in tools}
        # A near miss was reported when the session opened.
        if missing := [name for name in session.settings.tools or () if name not in names and not tool_meant(name)]:
            conversation.warn(f"The `tools` setting names tools that are not on offer: {', '.join(missing)}.")
        stored = await session.store.run(session.store.prefix, session.id)
        before = conversation.state.made_for
        client_prompt = spec.system_prompt or before.get("client_prompt", "")
        folders = [str(folder) for folder in (spec.cwd, *spec.additional_directories)]
        made_for = {"folders": folders, "client_prompt": client_prompt}
        system = stored.system if stored and made_for == before else await self._system_prompt(client_prompt)
        ordered = _as_stored(tools, stored.tools if stored else [])
        specs = [{"name": it.name, "description": it.description, "parameters": it.parameters} for it in ordered]
        prefix = Prefix(system, specs)
        if prefix != stored:
            session.store.set_prefix(session.id, prefix)
            with conversation.changing_state() as state:
                state.made_for = made_for
        conversation.context.system, conversation.context.tools = system, ordered
        self._digest = hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()[:16]
        self.offered = tools

    async def _system_prompt(self, client_prompt: str) -> str:
        spec = self.session.spec
        others = ", ".join(map(str, spec.additional_directories))
        own = prompt(
            "session/system",
            cwd=f"{spec.cwd} (also open: {others})" if others else spec.cwd,
            os={"Darwin": "macOS"}.get(platform.system(), platform.system()),
            shell=self.workspace.shell_path.stem,
            date=date.today().isoformat(),
        )
        files = self.extensions.files
        extensions = (files.instructions.text, *files.listings(), *self.extensions.mcp.texts)
        overview, permissions = await self.overview.section(), await self.workspace.permissions.describe()
        parts = filter(None, [own, *extensions, overview, permissions, client_prompt])
        return self.conversation.masking.masker.mask("\n\n".join(parts))

    def _drop_stale_thinking(self) -> None:
        """A provider refuses thinking that was signed for another prefix. A rewind can bring such thinking back."""
        context = self.conversation.context
        is_stale = self.conversation.state.signed_for not in ("", self._digest)
        if is_stale and (kept := [drop_thinking(message) for message in context.messages]) != context.messages:
            context.messages = kept
            self.conversation.record(HistoryReplaced(tuple(kept)))
        with self.conversation.changing_state() as state:
            state.signed_for = self._digest


def _strict(tools: Iterable[Tool]) -> list[Tool]:
    """A built-in tool would ignore an unknown argument, and so do a different thing from the one asked."""
    return [replace(tool, strict=True) for tool in tools]


def _as_stored(tools: Sequence[Tool], specs: list[Json]) -> list[Tool]:
    """Known tools in their stored order and words, then new ones. A tool whose arguments changed is new."""
    offered = {tool.name: tool for tool in tools}
    known = []
    for spec in specs:
        if (tool := offered.get(spec["name"])) and tool.parameters == spec["parameters"]:
            del offered[tool.name]
            same = tool.description == spec["description"]
            known.append(tool if same else replace(tool, description=spec["description"]))
    return [*known, *offered.values()]
