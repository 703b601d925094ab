"""The policies that bring what the user does into a run: messages, rejections and the pickers."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from acp_agent.loop.hooks import Context, Hooks, NextTurn, Run, Stop, Turn, apply_next_turn, with_added
from acp_agent.loop.messages import Message, ToolCall, ToolResult
from acp_agent.loop.outcomes import Success
from acp_agent.loop.proposals import Decision, Defer, Deny, Proposal
from acp_agent.loop.tools import Invocation, Permit
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.inbox import Inbox, ReadPrompt
from acp_agent.session.models import Models


@dataclass(eq=False)
class Steering(Hooks):
    """Goes last in the chain: nothing may be awaited between taking a message and adding it."""

    inbox: Inbox
    read: ReadPrompt
    limit: int | None
    at_once: bool  # also take what is waiting before the first request

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        return await self.inbox.take_steering(self.read, self.limit) if run.last_turn or self.at_once else ()


@dataclass(eq=False)
class ReviewNotes(Hooks):
    """Brings in what the user rejects during a run. It adds them just before a request, and so never causes one."""

    conversation: Conversation

    async def transform_context(self, run: Run, context: Context) -> Context:
        notes = self.conversation.take_notes("review")
        for note in notes:
            await run.add(note)
        return with_added(run, context, notes) if notes else context


class Pickers(Hooks):
    """Applies the user's model and thinking level only when they change, so that another policy's swap stays."""

    def __init__(self, session: SessionBase, models: Models) -> None:
        self._session, self._models = session, models
        self._applied = NextTurn(model=session.model, thinking=session.thinking)

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        return self._change()

    async def transform_context(self, run: Run, context: Context) -> Context:
        await apply_next_turn(run, self._change())  # a choice made while a gate or a compaction was at work
        return context

    def _change(self) -> NextTurn | None:
        chosen = NextTurn(model=self._session.model, thinking=self._session.thinking)
        if chosen == self._applied:
            return None
        self._applied = chosen
        self._models.preload(self._session.model)
        return chosen


@dataclass(eq=False)
class RejectPausedCall(Hooks):
    """This is a hook and not an approver's answer, since a wider mode or a new grant may mean that nobody is asked."""

    call_id: str
    ends_run: bool

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.id == self.call_id:
            return ToolResult.of(prompt("permissions/rejected"), "rejected")
        return ToolResult.of(prompt("permissions/after_rejection"), "skipped") if self.ends_run else None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return Stop(Success("rejected")) if self.ends_run else None


def never_pausing(permit: Permit, invocation: Invocation | None = None) -> Permit:
    """For calls that are not in the stored context, and so cannot be resumed. The call's clock stops meanwhile."""

    async def ask(call: ToolCall, proposal: Proposal) -> Decision:
        with invocation.waiting_for_person() if invocation else nullcontext():
            decision = await permit(call, proposal)
        return Deny(prompt("subagents/nobody_to_ask")) if isinstance(decision, Defer) else decision

    return ask
