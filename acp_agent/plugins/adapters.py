"""A plugin's tools, commands and providers, in the forms that the session takes."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import inf

from acp_agent.loop.messages import Json, ToolResult, UserMessage
from acp_agent.loop.model import ModelError, ModelRequest, StreamEvent, StreamFunction
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.markdown import fenced
from acp_agent.plugins.hooks import Watch
from acp_agent.plugins.loaded import LoadedPlugin
from acp_agent.plugins.plugin import HostedCommand, PluginCommand
from acp_agent.plugins.type_checks import checked
from acp_agent.plugins.worker import Hung, PluginFault, on_agent_loop

_READ_ONLY_KINDS = ("read", "search", "think", "fetch")
_EVENTS_AHEAD = 64  # how far a provider may run ahead of the editor


def hosted_tool(plugin: LoadedPlugin, tool: Tool, watch: Watch) -> Tool:
    is_read_only = tool.kind in _READ_ONLY_KINDS

    async def propose(arguments: Json) -> Action:
        shown = json.dumps(arguments, indent=2, ensure_ascii=False)
        try:
            action: Action = await call(partial(tool.propose, json.loads(shown)), Action)
        except PluginFault as fault:
            raise ToolError(failure(fault)) from None

        async def run(invocation: Invocation) -> ToolResult:
            async with nullcontext() if is_read_only else watch():
                try:
                    result: ToolResult = await call(partial(action.run, invocation), ToolResult)
                except PluginFault as fault:
                    return ToolResult.of(failure(fault), "timeout" if isinstance(fault, Hung) else "error")
            return result

        detail = fenced(shown, "json") if arguments else ""
        return Action(replace(action.proposal, title=f"{plugin.name}: {tool.name}", detail=detail), run)

    def failure(fault: PluginFault) -> str:
        plugin.report(f"the tool {tool.name}", fault)
        return plugin.explain(f"the tool {tool.name}", fault)

    call = partial(plugin.call, seconds=plugin.settings.work_seconds, expected=(ToolError,))
    return replace(tool, propose=propose, sequential=tool.sequential or not is_read_only)


def hosted_command(plugin: LoadedPlugin, command: PluginCommand) -> HostedCommand:
    async def run(text: str) -> str | UserMessage | None:
        answer: str | UserMessage | None
        try:
            function = partial(command.function, text)
            answer = await plugin.call(function, str | UserMessage | None, plugin.settings.work_seconds)
        except PluginFault as fault:
            answer = plugin.explain(f"/{command.name}", fault)
        return answer

    return HostedCommand(command.name, command.description, run, command.hint)


def hosted_stream(plugin: LoadedPlugin, stream: StreamFunction) -> StreamFunction:
    """The session's providers add the retries and the idle timeout."""

    async def hosted(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        events: asyncio.Queue[StreamEvent | Exception | None] = asyncio.Queue(_EVENTS_AHEAD)
        request = replace(request, messages=list(request.messages))
        # A bare task, since a generator may not hold a task group open across a yield.
        pump = asyncio.create_task(_pump(plugin, partial(stream, request), events))
        try:
            while (event := await events.get()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
        finally:
            pump.cancel()

    return hosted


async def _pump(
    plugin: LoadedPlugin,
    start: Callable[[], AsyncGenerator[StreamEvent, None]],
    events: asyncio.Queue[StreamEvent | Exception | None],
) -> None:
    send = on_agent_loop(events.put)

    async def relay() -> None:
        async for event in start():
            await send(checked(event, StreamEvent))

    ending: Exception | None = None
    try:
        await plugin.call(relay, type(None), inf, expected=(ModelError,))
    except ModelError as error:
        ending = error
    except PluginFault as fault:
        ending = ModelError("other", plugin.explain("its provider", fault))
    await events.put(ending)
