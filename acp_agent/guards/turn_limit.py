"""Ends a run that has used up its turns, with one last request for a best-effort answer."""

from acp_agent.loop.hooks import Hooks, Stop
from acp_agent.loop.messages import Note
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.loop.state import Run, Turn
from acp_agent.prompts import prompt


class TurnLimit(Hooks):
    def __init__(self, max_turns: int) -> None:
        self._max_turns = max_turns

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        if run.turns < self._max_turns or not turn.continues:
            return None
        reason = f"Stopped at the limit of {self._max_turns} turns. Say “continue” to go on, or raise `max_turns`."
        return Stop(ToolLoopLimit(reason), Note("turn-limit", prompt("guards/turn_limit")))
