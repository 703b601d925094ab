"""A plugin's hooks and gates as policies of one run. One that fails is left out, except before a tool call."""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from acp_agent.gates.finalization import may_speak
from acp_agent.loop.hooks import Hooks, NextTurn, Stop
from acp_agent.loop.messages import Json, Message, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.state import Context, Run, Turn
from acp_agent.plugins.loaded import LoadedPlugin
from acp_agent.plugins.plugin import GateFunction
from acp_agent.plugins.worker import Hung, PluginFault
from acp_agent.prompts import prompt

Watch: TypeAlias = Callable[[], AbstractAsyncContextManager[None]]  # counts what changes on disk as the agent's work

_MAX_SUMMARY = 200


class PluginHooks(Hooks):
    """A plugin speaks in Notes: a UserMessage would restart the count that ends a runaway turn."""

    def __init__(
        self, guest: LoadedPlugin, hooks: Hooks, watch: Watch, *, max_turns: int, check_model: Callable[[str], None]
    ) -> None:
        self._guest = guest
        self._hooks = hooks
        self._watch = watch
        self._max_turns = max_turns
        self._check_model = check_model
        self._opening_is_due = False
        self._reported: set[str] = set()
        self._hung: set[str] = set()

    async def transform_context(self, run: Run, context: Context) -> Context:
        if self._opening_is_due:
            context = await self._with_opening_notes(run, context)
        if not self._has("transform_context"):
            return context
        answer = await self._ask("transform_context", Context, run, _detached(context), known=_ids(context))
        return _taken_back(answer, context) if answer else context

    async def convert_to_llm(self, run: Run, messages: Sequence[Message]) -> Sequence[Message]:
        if not self._has("convert_to_llm"):
            return messages
        known = set(map(id, messages))
        return await self._ask("convert_to_llm", Sequence[Message], run, list(messages), known=known) or messages

    async def get_api_key(self, run: Run, provider: str) -> str | None:
        key: str | None = await self._ask("get_api_key", str | None, run, provider)
        return key

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        if not self._has("before_tool_call"):
            return None
        given = replace(call, arguments=deepcopy(call.arguments))  # the history holds the original
        try:
            answer = await self._call("before_tool_call", Json | ToolResult | None, run, given)
            if isinstance(answer, ToolResult):
                return answer
            arguments = _as_json(given.arguments if answer is None else answer)
        except PluginFault as fault:
            self._report("before_tool_call", fault, "The call was not run.")
            return ToolResult.of(prompt("plugins/not_run", plugin=self._guest.name), "blocked")
        return None if arguments == call.arguments else arguments

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        result: ToolResult | None
        if message.result.changes and self._has("after_tool_call"):
            async with self._watch():  # a formatter's changes are undone with the edit
                result = await self._ask("after_tool_call", ToolResult | None, run, message)
        else:
            result = await self._ask("after_tool_call", ToolResult | None, run, message)
        # What has landed stays on the card and in the gates' view, whatever the new result says.
        return None if result is None else replace(result, changes=message.result.changes)

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        if not self._has("prepare_next_turn"):
            return None
        swap: NextTurn | None = await self._ask(
            "prepare_next_turn", NextTurn | None, run, turn, known=_ids(run.context)
        )
        try:
            if swap and swap.model:
                self._check_model(swap.model)
        except ValueError as error:
            self._report("prepare_next_turn", PluginFault(error), "The turn goes on without its answer.")
            return None
        return replace(swap, context=_taken_back(swap.context, run.context)) if swap and swap.context else swap

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        stop: Stop | None = await self._ask("should_stop_after_turn", Stop | None, run, turn)
        return stop

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        # The loop's first ask is shielded from a cancel, so the plugin is asked a step later, where it may hang.
        self._opening_is_due = run.last_turn is None
        return () if self._opening_is_due else await self._notes("get_steering_messages", run)

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        return await self._notes("get_followup_messages", run) if may_speak(run, self._max_turns) else ()

    async def _with_opening_notes(self, run: Run, context: Context) -> Context:
        self._opening_is_due = False
        before_first_turn = _copy_of(run)
        before_first_turn.turns = 0
        notes = await self._notes("get_steering_messages", before_first_turn)
        for note in notes:
            await run.add(note)
        is_own = context.messages is run.context.messages
        return context if is_own or not notes else replace(context, messages=[*context.messages, *notes])

    def _has(self, hook: str) -> bool:
        return hook not in self._hung and getattr(type(self._hooks), hook) is not getattr(Hooks, hook)

    async def _ask(self, hook: str, returns: Any, run: Run, *arguments: Any, known: Collection[int] = ()) -> Any:
        """None if the plugin has no such hook, or it fails."""
        try:
            return await self._call(hook, returns, run, *arguments, known=known) if self._has(hook) else None
        except Hung as fault:
            self._hung.add(hook)
            self._guest.report(hook, fault, "That hook is off until the next prompt.")
        except PluginFault as fault:
            self._report(hook, fault, "The turn goes on without its answer.")
        return None

    async def _call(self, hook: str, returns: Any, run: Run, *arguments: Any, known: Collection[int] = ()) -> Any:
        function = partial(getattr(self._hooks, hook), _copy_of(run), *arguments)
        return await self._guest.call(function, returns, self._guest.settings.hook_seconds, known=known)

    def _report(self, hook: str, fault: PluginFault, consequence: str) -> None:
        if hook not in self._reported:
            self._reported.add(hook)
            self._guest.report(hook, fault, consequence)

    async def _notes(self, hook: str, run: Run) -> list[Note]:
        return list(await self._ask(hook, Sequence[Note] | None, run) or ())


class PluginGate:
    def __init__(self, guest: LoadedPlugin, function: GateFunction, rounds: int) -> None:
        self.name = f"gate of the plugin {guest.name}"
        self._guest = guest
        self._function = function
        self._rounds_left = rounds

    async def object_to_stop(self, run: Run) -> Note | None:
        if self._rounds_left <= 0:
            return None
        guest = self._guest
        try:
            text = await guest.call(partial(self._function, _copy_of(run)), str | None, guest.settings.work_seconds)
        except PluginFault as fault:
            self._rounds_left = 0
            guest.report("a gate", fault, "That gate is off until the next prompt.")
            return None
        if not text or not text.strip():
            return None
        self._rounds_left -= 1
        return Note(guest.name, text, summary=text.strip().splitlines()[0][:_MAX_SUMMARY])


def _copy_of(run: Run) -> Run:
    """For another thread to read. It reaches neither the session's listeners nor its permissions."""
    copy = Run(_detached(run.context), run.model, run.stream, Hooks(), options=run.options)
    copy.added, copy.turns, copy.last_turn = list(run.added), run.turns, run.last_turn
    return copy


def _detached(context: Context) -> Context:
    return Context(context.system, list(context.messages), list(context.tools))


def _taken_back(answer: Context, given: Context) -> Context:
    """The same list where nothing changed, so that no history is rewritten. New tools come only by `add_tool`."""
    messages = given.messages if answer.messages == given.messages else list(answer.messages)
    return Context(answer.system, messages, [tool for tool in answer.tools if tool in given.tools])


def _ids(context: Context) -> set[int]:
    return {*map(id, context.messages), *map(id, context.tools)}


def _as_json(arguments: Json) -> Json:
    """A copy that the plugin cannot change once permission has been judged."""
    try:
        return dict(json.loads(json.dumps(arguments, allow_nan=False)))
    except (TypeError, ValueError, RecursionError) as error:
        raise PluginFault(f"it left arguments that are not JSON ({error})") from None
