"""Policies that bring what the user does into a run: new prompts, the editor's pickers, and a no to a paused call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from acp_agent.loop.hooks import Hooks, NextTurn, Stop, apply_next_turn
from acp_agent.loop.messages import Message, ToolCall, ToolResult
from acp_agent.loop.outcomes import Success
from acp_agent.loop.state import Context, Run, Turn
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.session.inbox import Inbox, ReadPrompt, Rejection


@dataclass(eq=False)
class Steering(Hooks):
    """Goes last in the chain: nothing may be awaited between taking a message and adding it."""

    inbox: Inbox
    read: ReadPrompt
    limit: int | None
    at_once: bool  # also take what is waiting before the first request

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        return await self.inbox.take_steering(self.read, self.limit) if run.last_turn or self.at_once else ()


class Pickers(Hooks):
    """Applies the user's model and thinking level only when they change, so that another policy's swap stays."""

    def __init__(self, session: SessionBase, preload: Callable[[str], None]) -> None:
        self._session = session
        self._preload = preload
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
        self._preload(self._session.model)
        return chosen


class RejectPausedCall(Hooks):
    """This is a hook and not an approver's answer, since a wider mode or a new grant may mean that nobody is asked."""

    def __init__(self, rejection: Rejection) -> None:
        self._call_id, self._ends_run = rejection

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.id == self._call_id:
            return ToolResult.of(prompt("permissions/rejected"), "rejected")
        return ToolResult.of(prompt("permissions/after_rejection"), "skipped") if self._ends_run else None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return Stop(Success("rejected")) if self._ends_run else None
