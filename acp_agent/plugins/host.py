"""Loads a session's plugins, and gives their tools, commands and providers the forms that the session takes."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, cast

import anyio
from anyio.abc import TaskGroup

from acp_agent.gates.chain import Finalization
from acp_agent.loop.events import LoopEvent, Notice
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Json, ToolResult, UserMessage
from acp_agent.loop.model import ModelError, ModelRequest, StreamEvent, StreamFunction
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.markdown import fenced
from acp_agent.plugins.discovery import Source
from acp_agent.plugins.hooks import PluginGate, PluginHooks, TrackChanges
from acp_agent.plugins.loaded import LoadedPlugin, PluginFault, PluginTimeout, checked
from acp_agent.plugins.plugin import Listener, PluginCommand
from acp_agent.plugins.settings import PluginSettings

LAST_EVENTS_SECONDS = 1  # how long a closing session waits for its listeners
MAX_WAITING = 50_000  # events
_READ_ONLY_KINDS = ("read", "search", "think", "fetch")
_EVENTS_AHEAD = 64  # how far a provider may run ahead of the editor


class Plugins:
    def __init__(self, settings: PluginSettings, track: TrackChanges, show: Callable[[Notice], None]) -> None:
        self.tools: list[Tool] = []
        self.commands: list[PluginCommand] = []
        self.providers: dict[str, StreamFunction] = {}
        self._settings = settings
        self._show = show
        self._track = track
        self._plugins: list[LoadedPlugin] = []
        self._queues: list[asyncio.Queue[LoopEvent]] = []  # one for each listener

    async def load(self, sources: Sequence[Source], cwd: Path, environ: Mapping[str, str]) -> None:
        """Load them side by side."""
        self._plugins = [LoadedPlugin(source, self._settings, self._show) for source in sources]
        async with anyio.create_task_group() as loading:
            for plugin in self._plugins:
                loading.start_soon(plugin.load, cwd, environ)

    def start(self, tasks: TaskGroup, *, tools: set[str], commands: set[str]) -> None:
        """Take up what they added. `tools` and `commands` are the taken names, which theirs join."""
        for plugin in self._plugins:
            self._take_additions(plugin, tools, commands)
            for listener in plugin.added.listeners:
                self._queues.append(asyncio.Queue())
                tasks.start_soon(self._hand_over, plugin, listener, self._queues[-1])

    def on_event(self, event: LoopEvent) -> None:
        for queue in self._queues:
            queue.put_nowait(event)

    def policies(self, max_turns: int, check_model: Callable[[str], None]) -> list[Hooks]:
        policies: list[Hooks] = [
            PluginHooks(plugin, hooks, self._track, max_turns, check_model)
            for plugin in self._plugins
            for hooks in plugin.added.hooks
        ]
        gates = [PluginGate(plugin, *gate) for plugin in self._plugins for gate in plugin.added.gates]
        return [*policies, Finalization(gates, max_turns)] if gates else policies

    async def aclose(self) -> None:
        with anyio.move_on_after(LAST_EVENTS_SECONDS):
            for queue in list(self._queues):
                await queue.join()
        for plugin in self._plugins:
            plugin.close()

    def _take_additions(self, plugin: LoadedPlugin, tools: set[str], commands: set[str]) -> None:
        for tool in plugin.added.tools:
            if tool.name in tools or tool.name.startswith("mcp__"):
                plugin.warn(f"Left out the tool {tool.name} of the plugin {plugin.name}: that name is taken.")
            else:
                tools.add(tool.name)
                self.tools.append(_hosted_tool(plugin, tool, self._track))
        for command in plugin.added.commands:
            hosted = _hosted_command(plugin, command)
            if command.name in commands:
                hosted = hosted._replace(name=f"{plugin.name}:{command.name}")
                plugin.warn(f"The name /{command.name} is taken, so the plugin {plugin.name}'s is /{hosted.name}.")
            commands.add(hosted.name)
            self.commands.append(hosted)
        for name, stream in plugin.added.providers.items():
            if name in self.providers:
                plugin.warn(f"Several plugins add the provider {name}, so that of the plugin {plugin.name} is used.")
            self.providers[name] = _hosted_stream(plugin, stream)

    async def _hand_over(self, plugin: LoadedPlugin, listener: Listener, events: asyncio.Queue[LoopEvent]) -> None:
        """Calls a listener with each event, in order. The run never waits for it."""
        has_failed = False
        while True:
            event = await events.get()
            try:
                if events.qsize() > MAX_WAITING:
                    raise PluginTimeout(f"it is {MAX_WAITING:,} events behind")
                await plugin.call(partial(listener, event), plugin.settings.hook_seconds)
            except PluginTimeout as fault:
                self._queues.remove(events)
                return plugin.report("a listener", fault, "That listener is off for this session.")
            except PluginFault as fault:
                if not has_failed:
                    plugin.report("a listener", fault, "Its further errors go to the log.")
                has_failed = True
            events.task_done()


def _hosted_tool(plugin: LoadedPlugin, tool: Tool, track: TrackChanges) -> Tool:
    """The proposal is our own, so none of the tool's code runs before the call is allowed."""
    is_read_only = tool.kind in _READ_ONLY_KINDS

    async def propose(arguments: Json) -> Action:
        shown = json.dumps(arguments, indent=2, ensure_ascii=False)
        proposal = Proposal(f"{plugin.name}: {tool.name}", tool.kind, detail=fenced(shown, "json") if arguments else "")
        return Action(proposal, partial(run, json.loads(shown)))

    async def run(arguments: Json, invocation: Invocation) -> ToolResult:
        async def act() -> ToolResult:  # on the plugin's thread
            action = await tool.propose(arguments)
            return await action.run(invocation)

        async with nullcontext() if is_read_only else track():
            try:
                return cast(ToolResult, checked(await plugin.call(act, expected=(ToolError,)), ToolResult))
            except PluginFault as fault:
                plugin.warn(text := plugin.explain(f"the tool {tool.name}", fault))
                return ToolResult.of(text, "timeout" if isinstance(fault, PluginTimeout) else "error")

    return replace(tool, propose=propose, sequential=tool.sequential or not is_read_only)


def _hosted_command(plugin: LoadedPlugin, command: PluginCommand) -> PluginCommand:
    """A failure comes back as the command's answer."""

    async def run(text: str) -> Any:
        try:
            return checked(await plugin.call(partial(command.function, text)), str | UserMessage | None)
        except PluginFault as fault:
            return plugin.explain(f"/{command.name}", fault)

    return command._replace(function=run)


def _hosted_stream(plugin: LoadedPlugin, stream: StreamFunction) -> StreamFunction:
    """The session's providers add the retries and the idle timeout."""

    async def hosted(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        send, events = anyio.create_memory_object_stream[StreamEvent](_EVENTS_AHEAD)
        request = replace(request, messages=list(request.messages))
        agent_loop = asyncio.get_running_loop()

        async def relay() -> None:  # on the plugin's thread
            async for event in stream(request):
                sending = send.send(checked(event, StreamEvent))
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(sending, agent_loop))

        # A generator may not hold a task group open across a yield.
        pump = asyncio.create_task(plugin.call(relay, inf, expected=(ModelError,)))
        pump.add_done_callback(lambda _: send.close())
        try:
            async for event in events:
                yield event
            await pump
        except PluginFault as fault:
            raise ModelError("other", plugin.explain("its provider", fault)) from None
        finally:
            pump.cancel()
            events.close()

    return hosted
