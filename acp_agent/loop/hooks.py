"""A run's live state, and the hooks that are handed it. A policy subclasses Hooks; Chain joins several."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TypeVar

import anyio

from acp_agent.loop import messages as conversation
from acp_agent.loop.events import Emit, HistoryReplaced, LoopEvent, MessageEnd, MessageStart, ToolEnd, ToolStart
from acp_agent.loop.messages import AssistantMessage, Json, Message, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.model import ModelError, StreamFunction, StreamOptions
from acp_agent.loop.outcomes import Outcome
from acp_agent.loop.proposals import Decision, Deny, Proposal
from acp_agent.loop.thinking import ThinkingLevel
from acp_agent.loop.tools import DEFAULT_RESULT_BYTES, Permit, Tool

T = TypeVar("T")


async def deny_call(call: ToolCall, proposal: Proposal) -> Decision:
    return Deny("Nobody is there to approve this call.")


async def ignore_event(event: LoopEvent) -> None:
    pass


@dataclass(slots=True)
class Context:
    """What the model is given. A run updates it in place, so it is whole after any ending."""

    system: str = ""
    messages: list[Message] = field(default_factory=list)
    tools: Sequence[Tool] = ()


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model, and the results of its calls."""

    reply: AssistantMessage
    results: tuple[ToolMessage, ...] = ()

    @property
    def continues(self) -> bool:
        """Whether the model has results to answer."""
        return not all(message.result.terminate for message in self.results)


@dataclass(slots=True)
class Run:
    """One call of the loop. Hooks read `context`, `model`, `added`, `turns`, `last_turn` and `finishing`."""

    context: Context
    model: str
    stream: StreamFunction
    hooks: Hooks
    _: KW_ONLY
    permit: Permit = deny_call
    emit: Emit = ignore_event
    options: StreamOptions = field(default_factory=StreamOptions)
    mask: Callable[[Message], Message] = lambda message: message  # applied to each message that joins the history
    result_bytes: Callable[[str], int] = lambda tool: DEFAULT_RESULT_BYTES  # what that tool may return right now
    sequential: bool = False
    tool_seconds: float = 600
    added: list[Message] = field(default_factory=list, init=False)  # also what has been compacted since
    turns: int = field(default=0, init=False)  # since the last prompt
    last_turn: Turn | None = field(default=None, init=False)

    @property
    def finishing(self) -> bool:
        """Whether the model has just tried to stop, so that any steering message would cost a request."""
        return self.last_turn is not None and not self.last_turn.continues

    async def add(self, message: Message, *, started: bool = False) -> None:
        """Append to the history. Shielded, so that the history and the listeners never disagree."""
        message = self.mask(message)
        with anyio.CancelScope(shield=True):
            if not started:
                await self.emit(MessageStart(message))
            self.context.messages.append(message)
            self.added.append(message)
            if isinstance(message, conversation.UserMessage):
                self.turns = 0
            await self.emit(MessageEnd(message))

    async def replace_context(self, context: Context) -> None:
        self.context.system, self.context.tools = context.system, context.tools
        if context.messages is not self.context.messages:
            self.context.messages = context.messages
            await self.emit_shielded(HistoryReplaced(tuple(context.messages)))

    async def emit_shielded(self, event: LoopEvent) -> None:
        """Emit even while the run is being cancelled."""
        # A listener may hold up a call's start or end until it is cancelled, which the shield would prevent.
        with anyio.move_on_after(0 if isinstance(event, ToolStart | ToolEnd) else None, shield=True):
            await self.emit(event)


@dataclass(frozen=True, slots=True)
class NextTurn:
    """What to change for the rest of the run; None keeps what is there."""

    context: Context | None = None
    model: str | None = None
    thinking: ThinkingLevel | None = None


@dataclass(frozen=True, slots=True)
class Stop:
    """Ends the run with this outcome."""

    outcome: Outcome
    last_request: Note | None = None  # asks for one more answer, without tool use


@dataclass(frozen=True, slots=True)
class Repair:
    name: str
    arguments: Json
    remark: str  # tells the model what was repaired


class Hooks:
    """Override any of these; the defaults change nothing.

    If a hook raises, the run ends as Failed, except that in `before_tool_call` and `repair_call` the error becomes
    the call's result. A plugin's hook that raises is instead reported and skipped: see `Plugin.add_hooks`.
    """

    async def transform_context(self, run: Run, context: Context) -> Context:
        """Before each request of a run. Return the context for this request alone."""
        return context

    async def convert_to_llm(self, run: Run, messages: Sequence[Message]) -> Sequence[Message]:
        """Before messages go to any model, also for a summary, a judge or a title. Return those that it may see."""
        return [message for message in messages if not isinstance(message, conversation.Aside)]

    async def get_api_key(self, run: Run, provider: str) -> str | None:
        """Before every request to a model. Return a key, or None for the configured one."""

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        """Before a valid call is proposed and judged. Return None, new arguments, or a result that blocks it."""

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        """After a call that ran. Return None, or a result to replace it."""

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        """After each turn. Return None, or another context, model or thinking level."""

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        """After `prepare_next_turn`. Return a Stop to end the run."""

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        """Before the first turn and after each one. Return messages to add; if `run.finishing`, they cost a request."""
        return ()

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        """When the model tries to stop. Any message that is returned sends it back to work."""
        return ()

    async def repair_call(self, run: Run, call: ToolCall) -> Repair | None:
        """For a call that is invalid but was not cut off. Return a Repair, which is validated again, or None."""

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        """After a reply has streamed, and before it is stored or its calls run. Return the reply to keep."""
        return reply

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        """When a request fails before any text or call has streamed. Return a context to try again with, or None."""


class SomeHooks(Hooks):
    """Only the named hooks of another policy."""

    def __init__(self, hooks: Hooks, *names: str) -> None:
        vars(self).update({name: getattr(hooks, name) for name in names})


class Chain(Hooks):
    """Asks policies in the order given.

    Hooks that change a value pass it from each policy to the next. Steering messages are
    gathered from all. For a key, a block, a stop, follow-ups, a repair or a recovery, the
    first policy that answers wins and the rest are not asked.
    """

    def __init__(self, *policies: Hooks) -> None:
        self.policies = policies

    async def transform_context(self, run: Run, context: Context) -> Context:
        for policy in self.policies:
            context = await policy.transform_context(run, context)
        return context

    async def convert_to_llm(self, run: Run, messages: Sequence[Message]) -> Sequence[Message]:
        for policy in self.policies:
            if overrides(policy, "convert_to_llm"):  # the default walks the whole history
                messages = await policy.convert_to_llm(run, messages)
        return await super().convert_to_llm(run, messages)

    async def get_api_key(self, run: Run, provider: str) -> str | None:
        return await self._first(lambda policy: policy.get_api_key(run, provider))

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        arguments = None
        for policy in self.policies:
            answer = await policy.before_tool_call(run, call)
            if isinstance(answer, ToolResult):
                return answer
            if answer is not None:
                arguments, call = answer, replace(call, arguments=answer)
        return arguments

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        for policy in self.policies:
            if result := await policy.after_tool_call(run, message):
                exit_code = message.result.exit_code if result.exit_code is None else result.exit_code
                message = replace(message, result=replace(result, exit_code=exit_code))
        return message.result

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        for policy in self.policies:
            await apply_next_turn(run, await policy.prepare_next_turn(run, turn))

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return await self._first(lambda policy: policy.should_stop_after_turn(run, turn))

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        return [message for policy in self.policies for message in await policy.get_steering_messages(run)]

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        return await self._first(lambda policy: policy.get_followup_messages(run)) or ()

    async def repair_call(self, run: Run, call: ToolCall) -> Repair | None:
        return await self._first(lambda policy: policy.repair_call(run, call))

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        for policy in self.policies:
            reply = await policy.amend_reply(run, reply)
        return reply

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        return await self._first(lambda policy: policy.recover_from_error(run, error))

    async def _first(self, ask: Callable[[Hooks], Awaitable[T | None]]) -> T | None:
        for policy in self.policies:
            if answer := await ask(policy):
                return answer
        return None


def overrides(hooks: Hooks, name: str) -> bool:
    return getattr(getattr(hooks, name), "__func__", None) is not getattr(Hooks, name)


async def apply_next_turn(run: Run, swap: NextTurn | None) -> None:
    if swap is None:
        return
    if swap.context is not None:
        await run.replace_context(swap.context)
    run.model = swap.model or run.model
    run.options = replace(run.options, thinking=swap.thinking or run.options.thinking)


def with_added(run: Run, context: Context, added: Sequence[Message]) -> Context:
    """For `transform_context`: an earlier policy's copy of the context lacks what has been added to the run since."""
    if context.messages is run.context.messages or not added:
        return context
    return replace(context, messages=[*context.messages, *added])
