"""A no to a paused call."""

from acp_agent.loop.hooks import Hooks, Stop
from acp_agent.loop.messages import ToolCall, ToolResult
from acp_agent.loop.outcomes import Success
from acp_agent.loop.state import Run, Turn
from acp_agent.prompts import prompt


class Rejection(Hooks):
    """A hook and not the approver's answer, since a wider mode or a new grant may mean that nobody is asked again."""

    def __init__(self, call_id: str, *, ends_run: bool) -> None:
        self._call_id = call_id
        self._ends_run = ends_run

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.id == self._call_id:
            return ToolResult.of(prompt("permissions/rejected"), "rejected")
        return ToolResult.of(prompt("permissions/after_rejection"), "skipped") if self._ends_run else None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return Stop(Success("rejected")) if self._ends_run else None
