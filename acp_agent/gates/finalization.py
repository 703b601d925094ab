"""What happens when the model tries to stop: the gates are asked in order, and the first to object sends it back."""

import logging
from collections.abc import Sequence
from typing import Protocol

from acp_agent.gates.judge import JudgeError
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Message, Note, ToolMessage, UserMessage
from acp_agent.loop.state import Run

log = logging.getLogger(__name__)


class Gate(Protocol):
    name: str

    async def object_to_stop(self, run: Run) -> Note | None:
        """A note that sends the model back to work, or None to let it stop."""


class Finalization(Hooks):
    def __init__(self, gates: Sequence[Gate], max_turns: int) -> None:
        self._gates = gates
        self._max_turns = max_turns

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        if not may_follow_up(run, self._max_turns):
            return ()
        for gate in self._gates:
            try:
                if note := await gate.object_to_stop(run):
                    return [note]
            except Exception as error:  # a broken gate must not hold up the answer
                log.warning("The %s failed", gate.name, exc_info=not isinstance(error, JudgeError))
                await run.emit(Notice(f"The {gate.name} was skipped: {error}", "warning"))
        return ()


def may_follow_up(run: Run, max_turns: int) -> bool:
    """No gate is asked at the turn limit, after a tool ended the run, or after the user rejected a call."""
    if run.turns >= max_turns or (run.last_turn and run.last_turn.results):
        return False
    for message in reversed(run.added):
        if isinstance(message, UserMessage):
            break
        if isinstance(message, ToolMessage) and message.result.status == "rejected":
            return False
        if isinstance(message, Note) and (message.data or {}).get("rejected"):  # a policy's own call has no result
            return False
    return True
