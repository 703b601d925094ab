"""Reminds the model of todos that it touched in this run and left open."""

import re
from collections.abc import Sequence

from acp_agent.gates.settings import GateSettings
from acp_agent.loop.messages import Message, Note, ToolMessage
from acp_agent.loop.state import Run
from acp_agent.prompts import prompt

_CODE = r"(?s)```.*?(?:```|\Z)|`[^`\n]*`"
_QUESTION = r"""\?[*_"'”)\]]*(?:\s|$)|[？؟]"""
_CHOICE = r"\s*(?:[-*•]|\w[.)])\s"


class Todos:
    name = "todo check"

    def __init__(self, settings: GateSettings) -> None:
        self._nudges_left = settings.todo_nudges

    async def object_to_stop(self, run: Run) -> Note | None:
        if not self._nudges_left or not (items := _touched_and_open(run)):
            return None
        if run.last_turn and asks_a_question(run.last_turn.reply.text):
            return None
        self._nudges_left -= 1
        summary = f"{len(items)} {'todo is' if len(items) == 1 else 'todos are'} still open, so the model goes on."
        return Note("todos", prompt("gates/todos", todos="\n".join(f"- {item}" for item in items)), summary=summary)


def asks_a_question(reply: str) -> bool:
    """Whether the last paragraph holds a question. A list of choices counts with what leads into it."""
    for paragraph in reversed(re.split(r"\n\s*\n", re.sub(_CODE, "code", reply).strip())):
        if re.search(_QUESTION, paragraph):
            return True
        if not re.match(_CHOICE, paragraph):
            break
    return False


def _touched_and_open(run: Run) -> list[str]:
    """Each call repeats the whole list, so an item is touched only if it is new or its status changed."""
    writes = _writes(run.added)
    if not writes:
        return []
    own = {write.id for write in writes}
    earlier = [write for write in _writes(run.context.messages) if write.id not in own]
    current = _statuses(earlier[-1]) if earlier else {}
    touched: set[str] = set()
    for write in writes:
        previous, current = current, _statuses(write)
        touched |= {item for item, status in current.items() if previous.get(item) != status}
    return [item for item, status in current.items() if item in touched and status != "completed"]


def _writes(messages: Sequence[Message]) -> list[ToolMessage]:
    calls = (message for message in messages if isinstance(message, ToolMessage))
    return [call for call in calls if call.name == "todo_write" and not call.result.is_error]


def _statuses(write: ToolMessage) -> dict[str, str]:
    return {todo["content"]: todo["status"] for todo in write.arguments["todos"]}
