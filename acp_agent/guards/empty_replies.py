"""Asks once more when the model ends with no text and no call, and tells the user if that happens again."""

from collections.abc import Sequence

from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Message, Note
from acp_agent.loop.state import Run, Turn
from acp_agent.prompts import prompt


class EmptyReplies(Hooks):
    def __init__(self) -> None:
        self._in_a_row = 0

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        self._in_a_row = 0 if turn.reply.calls or turn.reply.text.strip() else self._in_a_row + 1

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        if self._in_a_row == 1:
            return [Note("empty-reply", prompt("guards/empty_reply"))]
        if self._in_a_row:
            await run.emit(Notice("The model gave no answer, even when asked again. Try another model.", "warning"))
        return ()
