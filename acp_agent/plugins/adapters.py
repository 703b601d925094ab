"""A plugin's tools, commands and providers, in the forms that the session takes."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from acp_agent.loop.messages import Json, ToolResult, UserMessage
from acp_agent.loop.model import ModelError, ModelRequest, StreamEvent, StreamFunction
from acp_agent.loop.outcomes import Outcome
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.plugins.hooks import Watch
from acp_agent.plugins.loaded import LoadedPlugin
from acp_agent.plugins.plugin import PluginCommand
from acp_agent.plugins.type_checks import checked
from acp_agent.plugins.worker import Hung, PluginFault, on_agent_loop
from acp_agent.session.commands.registry import SlashCommand
from acp_agent.session.inbox import Prompt
from acp_agent.session.markdown import fenced

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

_ONLY_LOOKS = ("read", "search", "think", "fetch")
_EVENTS_AHEAD = 64  # that a provider may be of the editor


def hosted_tool(guest: LoadedPlugin, tool: Tool, watch: Watch) -> Tool:
    only_looks = tool.kind in _ONLY_LOOKS

    async def propose(arguments: Json) -> Action:
        shown = json.dumps(arguments, indent=2, ensure_ascii=False)
        try:
            action: Action = await call(partial(tool.propose, json.loads(shown)), Action)
        except PluginFault as fault:
            raise ToolError(failure(fault)) from None

        async def run(invocation: Invocation) -> ToolResult:
            async with nullcontext() if only_looks else watch():
                try:
                    result: ToolResult = await call(partial(action.run, invocation), ToolResult)
                except PluginFault as fault:
                    return ToolResult.of(failure(fault), "timeout" if isinstance(fault, Hung) else "error")
            return result

        detail = fenced(shown, "json") if arguments else ""
        return Action(replace(action.proposal, title=f"{guest.name}: {tool.name}", detail=detail), run)

    def failure(fault: PluginFault) -> str:
        guest.report(f"the tool {tool.name}", fault)
        return guest.explain(f"the tool {tool.name}", fault)

    call = partial(guest.call, seconds=guest.settings.work_seconds, expected=(ToolError,))
    return replace(tool, propose=propose, sequential=tool.sequential or not only_looks)


def hosted_command(guest: LoadedPlugin, command: PluginCommand) -> SlashCommand:
    async def perform(runtime: Runtime, prompt: Prompt, text: str) -> str | Outcome:
        answer: str | UserMessage | None = None
        try:
            function = partial(command.function, text)
            answer = await guest.call(function, str | UserMessage | None, guest.settings.work_seconds)
        except PluginFault as fault:
            answer = guest.explain(f"/{command.name}", fault)
        finally:
            if not isinstance(answer, UserMessage):  # only now is it known that the model will not be asked
                runtime.thread.set_aside(prompt)
        return await runtime.chat(prompt, answer.text) if isinstance(answer, UserMessage) else answer or ""

    return SlashCommand(command.name, command.description, perform, hint=command.hint, reaches_model=True)


def hosted_stream(guest: LoadedPlugin, stream: StreamFunction) -> StreamFunction:
    """The session's providers add the retries and the idle timeout."""

    async def hosted(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        events: asyncio.Queue[StreamEvent | Exception | None] = asyncio.Queue(_EVENTS_AHEAD)
        request = replace(request, messages=list(request.messages))
        # A bare task, since a generator may not hold a task group open across a yield.
        pump = asyncio.create_task(_pump(guest, partial(stream, request), events))
        try:
            while (event := await events.get()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
        finally:
            pump.cancel()

    return hosted


async def _pump(
    guest: LoadedPlugin,
    start: Callable[[], AsyncGenerator[StreamEvent, None]],
    events: asyncio.Queue[StreamEvent | Exception | None],
) -> None:
    send = on_agent_loop(events.put)

    async def relay() -> None:
        async for event in start():
            await send(checked(event, StreamEvent))

    ending: Exception | None = None
    try:
        await guest.call(relay, type(None), inf, expected=(ModelError,))
    except ModelError as error:
        ending = error
    except PluginFault as fault:
        ending = ModelError("other", guest.explain("its provider", fault))
    await events.put(ending)
