"""A session's plugins: loads them, and joins what they add to the session."""

from collections.abc import Collection, Mapping, Sequence

import anyio
from anyio.abc import TaskGroup

from acp_agent.gates.finalization import Finalization
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.tools import Tool
from acp_agent.plugins.adapters import hosted_command, hosted_stream, hosted_tool
from acp_agent.plugins.discovery import Source
from acp_agent.plugins.hooks import PluginGate, PluginHooks, Watch
from acp_agent.plugins.listeners import ListenerQueue
from acp_agent.plugins.loaded import LoadedPlugin
from acp_agent.session.commands.registry import SlashCommand
from acp_agent.session.conversation import Conversation
from acp_agent.session.session import Session

LAST_EVENTS_SECONDS = 1  # that a closing session gives its listeners


class Plugins:
    def __init__(self, session: Session, thread: Conversation, watch: Watch) -> None:
        self.tools: list[Tool] = []
        self.commands: list[SlashCommand] = []
        self._session = session
        self._thread = thread
        self._watch = watch
        self._guests: list[LoadedPlugin] = []
        self._relays: list[ListenerQueue] = []
        self._early: list[Notice] | None = []

    async def start(
        self,
        sources: Sequence[Source],
        tasks: TaskGroup,
        environ: Mapping[str, str],
        *,
        tools: Collection[str],
        commands: Collection[str],
    ) -> list[str]:
        """Load them side by side, and return what the user must be told. `tools` and `commands` are taken names."""

        async def load(guest: LoadedPlugin) -> None:
            if not await guest.load(self._session.place.cwd, environ):
                self._guests.remove(guest)

        self._guests = [LoadedPlugin(source, self._session.settings.plugins, self._show) for source in sources]
        async with anyio.create_task_group() as loading:
            for guest in self._guests:
                loading.start_soon(load, guest)
        for guest in self._guests:
            self._join_tools(guest, tools)
            self._join_commands(guest, commands)
            for name, stream in guest.added.providers.items():
                self._session.providers.register(name, hosted_stream(guest, stream))
            self._relays += [ListenerQueue(guest, listener) for listener in guest.added.listeners]
        for relay in self._relays:
            self._thread.listeners.append(relay.hear)
            tasks.start_soon(relay.run)
        early, self._early = self._early or [], None
        return [notice.text for notice in early]

    def policies(self) -> list[Hooks]:
        max_turns, check = self._session.settings.max_turns, self._session.providers.check
        policies: list[Hooks] = [
            PluginHooks(guest, hooks, self._watch, max_turns=max_turns, check_model=check)
            for guest in self._guests
            for hooks in guest.added.hooks
        ]
        gates = [PluginGate(guest, *gate) for guest in self._guests for gate in guest.added.gates]
        return [*policies, Finalization(gates, max_turns)] if gates else policies

    async def aclose(self) -> None:
        with anyio.move_on_after(LAST_EVENTS_SECONDS):
            for relay in self._relays:
                relay.close()
            for relay in self._relays:
                await relay.ended.wait()
        for guest in self._guests:
            guest.close()

    def _join_tools(self, guest: LoadedPlugin, reserved: Collection[str]) -> None:
        for tool in guest.added.tools:
            if tool.name in (*reserved, *(each.name for each in self.tools)) or tool.name.startswith("mcp__"):
                guest.warn(f"Left out the tool {tool.name} of the plugin {guest.name}: that name is taken.")
            else:
                self.tools.append(hosted_tool(guest, tool, self._watch))

    def _join_commands(self, guest: LoadedPlugin, reserved: Collection[str]) -> None:
        for command in guest.added.commands:
            if command.name in (*reserved, *(each.name for each in self.commands)):
                guest.warn(f"Left out the command /{command.name} of the plugin {guest.name}: that name is taken.")
            else:
                self.commands.append(hosted_command(guest, command))

    def _show(self, notice: Notice) -> None:
        """An editor drops what comes before the session is announced, so notices wait while plugins load."""
        if self._early is None:
            self._thread.show(notice)
        else:
            self._early.append(notice)
