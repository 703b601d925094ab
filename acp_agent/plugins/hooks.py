"""A plugin's hooks and gates as policies of one run. One that fails is left out, except before a tool call."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeAlias, cast, get_type_hints

from acp_agent.gates.chain import may_follow_up
from acp_agent.loop.hooks import Context, Hooks, NextTurn, Repair, Run, Stop, Turn, overrides, with_added
from acp_agent.loop.messages import AssistantMessage, Json, Message, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.model import ModelError
from acp_agent.plugins.loaded import LoadedPlugin, PluginFault, PluginTimeout, checked
from acp_agent.plugins.plugin import GateFunction
from acp_agent.prompts import prompt

TrackChanges: TypeAlias = Callable[[], AbstractAsyncContextManager[object]]  # credits changes to the agent

MAX_RECOVERIES = 3  # in one run, since the loop retries for as long as a hook recovers
_MAX_SUMMARY = 200


@dataclass(eq=False)
class PluginHooks(Hooks):
    _plugin: LoadedPlugin
    _hooks: Hooks
    _track: TrackChanges
    _max_turns: int
    _check_model: Callable[[str], None]
    _opening_is_due: bool = False
    _recoveries_left: int = MAX_RECOVERIES
    _reported: set[str] = field(default_factory=set)
    _hung: set[str] = field(default_factory=set)

    async def transform_context(self, run: Run, context: Context) -> Context:
        if self._opening_is_due:
            self._opening_is_due = False
            before_first_turn = _copy_of(run)
            before_first_turn.turns = 0
            notes = await self._notes("get_steering_messages", before_first_turn)
            for note in notes:
                await run.add(note)
            context = with_added(run, context, notes)
        answer = await self._ask("transform_context", run, _shallow_copy(context))
        return _accepted(answer, context) if answer else context

    async def convert_to_llm(self, run: Run, messages: Sequence[Message]) -> Sequence[Message]:
        answer = await self._ask("convert_to_llm", run, list(messages))
        return messages if answer is None else list(answer)

    async def get_api_key(self, run: Run, provider: str) -> str | None:
        return cast(str | None, await self._ask("get_api_key", run, provider))

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        if not self._has("before_tool_call"):
            return None
        given = replace(call, arguments=deepcopy(call.arguments))  # the history holds the original
        try:
            answer = await self._call("before_tool_call", run, given)
            if isinstance(answer, ToolResult):
                return answer
            # A copy, so that the plugin cannot change it once permission has been judged.
            arguments: Json = json.loads(json.dumps(checked(given.arguments if answer is None else answer, Json)))
        except PluginFault as fault:
            self._report("before_tool_call", fault, "The call was not run.")
            return ToolResult.of(prompt("plugins/not_run", plugin=self._plugin.name), "blocked")
        return None if arguments == call.arguments else arguments

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        may_format = message.result.changes and self._has("after_tool_call")
        async with self._track() if may_format else nullcontext():  # a formatter's changes are undone with the edit
            result = await self._ask("after_tool_call", run, message)
        if result is None:
            return None
        # What the call did stays on its card and in the gates' view, whatever the new result says.
        return replace(message.result, content=result.content, status=result.status, terminate=result.terminate)

    async def repair_call(self, run: Run, call: ToolCall) -> Repair | None:
        return cast(Repair | None, deepcopy(await self._ask("repair_call", run, deepcopy(call))))

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        amended = await self._ask("amend_reply", run, reply)
        return replace(amended, id=reply.id) if amended else reply

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        if not self._recoveries_left:
            return None
        answer = await self._ask("recover_from_error", run, error)
        self._recoveries_left -= answer is not None
        return _accepted(answer, run.context) if answer else None

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        swap: NextTurn | None = await self._ask("prepare_next_turn", run, turn)
        try:
            if swap and swap.model:
                self._check_model(swap.model)
        except ValueError as error:
            self._report("prepare_next_turn", error)
            return None
        return replace(swap, context=_accepted(swap.context, run.context)) if swap and swap.context else swap

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return cast(Stop | None, await self._ask("should_stop_after_turn", run, turn))

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        # The loop's first call cannot be cancelled, and a plugin may hang. So it is asked in `transform_context`.
        self._opening_is_due = run.last_turn is None
        return () if self._opening_is_due else await self._notes("get_steering_messages", run)

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        return await self._notes("get_followup_messages", run) if may_follow_up(run, self._max_turns) else ()

    def _has(self, hook: str) -> bool:
        return hook not in self._hung and overrides(self._hooks, hook)

    async def _ask(self, hook: str, run: Run, *arguments: Any) -> Any:
        """None if the plugin has no such hook, or it fails."""
        try:
            return await self._call(hook, run, *arguments) if self._has(hook) else None
        except PluginTimeout as fault:
            self._hung.add(hook)
            self._plugin.report(hook, fault, "That hook is off until the next prompt.")
        except PluginFault as fault:
            self._report(hook, fault)
        return None

    async def _call(self, hook: str, run: Run, *arguments: Any) -> Any:
        function = partial(getattr(self._hooks, hook), _copy_of(run), *arguments)
        known = {id(part) for given in (run.context, *arguments) for part in _fixed_parts(given)}
        return checked(await self._plugin.call(function, self._plugin.settings.hook_seconds), _answer_type(hook), known)

    def _report(self, hook: str, fault: Exception, consequence: str = "The run goes on without its answer.") -> None:
        if hook not in self._reported:
            self._reported.add(hook)
            self._plugin.report(hook, fault, consequence)

    async def _notes(self, hook: str, run: Run) -> list[Note]:
        return list(await self._ask(hook, run) or ())


class PluginGate:
    def __init__(self, plugin: LoadedPlugin, function: GateFunction, rounds: int) -> None:
        self.name = f"gate of the plugin {plugin.name}"
        self._plugin = plugin
        self._function = function
        self._rounds_left = rounds

    async def object_to_stop(self, run: Run) -> Note | None:
        if self._rounds_left <= 0:
            return None
        plugin = self._plugin
        try:
            text = checked(await plugin.call(partial(self._function, _copy_of(run))), str | None)
        except PluginFault as fault:
            self._rounds_left = 0
            plugin.report("a gate", fault, "That gate is off until the next prompt.")
            return None
        if not text or not text.strip():
            return None
        self._rounds_left -= 1
        reason = text.strip().splitlines()[0][:_MAX_SUMMARY]
        return Note(plugin.name, text, summary=f"The plugin {plugin.name} sent the model back: {reason}")


@cache
def _answer_type(hook: str) -> Any:
    """A plugin may add only Notes, since a UserMessage would restart the count of turns that ends a runaway run."""
    if hook.endswith("_messages"):
        return Sequence[Note] | None
    return get_type_hints(getattr(Hooks, hook))["return"]


def _fixed_parts(given: object) -> Sequence[object]:
    """A plugin can change a context or a list in place, so only what they held needs no check."""
    if isinstance(given, Context):
        return (*given.messages, *given.tools)
    return given if isinstance(given, list) else (given,)


def _copy_of(run: Run) -> Run:
    """For another thread to read. It reaches neither the session's listeners nor its permissions."""
    copy = Run(_shallow_copy(run.context), run.model, run.stream, Hooks(), options=run.options)
    copy.added, copy.turns, copy.last_turn = list(run.added), run.turns, run.last_turn
    return copy


def _shallow_copy(context: Context) -> Context:
    return Context(context.system, list(context.messages), list(context.tools))


def _accepted(answer: Context, given: Context) -> Context:
    """The same list where nothing changed, so that no history is rewritten. New tools come only by `add_tool`."""
    messages = given.messages if answer.messages == given.messages else list(answer.messages)
    return Context(answer.system, messages, [tool for tool in answer.tools if tool in given.tools])
