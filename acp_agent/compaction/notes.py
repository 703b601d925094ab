"""The messages that compaction writes: the warning, the last request, and the block that stands for a fold."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TypeGuard

from acp_agent.loop.events import Todo
from acp_agent.loop.messages import Json, Message, Note, UserMessage
from acp_agent.prompts import prompt

BLOCK_TAG = "CONTEXT COMPACTION — REFERENCE ONLY"
WARNING_TAG = "context-warning"
MIN_CHARGE = 30  # characters; a one-word message still costs its wrapper


def warning(for_user: str) -> Note:
    return Note(WARNING_TAG, prompt("compaction/warning"), summary=for_user)


def last_request() -> Note:
    return Note("context-full", prompt("compaction/full"))


def is_warning(message: Message) -> bool:
    return isinstance(message, Note) and message.tag == WARNING_TAG


def is_block(message: Message) -> TypeGuard[Note]:
    return isinstance(message, Note) and message.tag == BLOCK_TAG


@dataclass(frozen=True, slots=True)
class Memory:
    """What a block hands to the next one. It is stored as the note's data."""

    summary: str = ""
    words: list[str] = field(default_factory=list)  # the user's folded messages, oldest first
    omitted: int = 0  # how many of those did not fit

    @classmethod
    def within(cls, messages: Sequence[Message]) -> "Memory":
        block = next((message for message in messages if is_block(message)), None)
        return cls(**block.data) if block and block.data else cls()

    def after_folding(self, folded: Sequence[Message], summary: str, budget: int) -> "Memory":
        """The newest words get the budget first. One long paste is passed over, so it evicts no older rule."""
        said = [*self.words, *filter(None, (own_words(each) for each in folded if isinstance(each, UserMessage)))]
        kept = []
        for words in reversed(said):
            if (charge := max(len(words), MIN_CHARGE)) <= budget:
                kept.append(words)
                budget -= charge
        return Memory(summary, kept[::-1], self.omitted + len(said) - len(kept))

    def block(self, todos: Sequence[Todo]) -> Note:
        parts = [prompt("compaction/block"), self.summary]
        if self.words or self.omitted:
            parts.append(prompt("compaction/words"))
            parts += (f"<user>\n{words}\n</user>" for words in self.words)
        if self.omitted:
            parts.append(prompt("compaction/omitted", count=self.omitted))
        if open_todos := [f"- [{todo.status}] {todo.content}" for todo in todos if todo.status != "completed"]:
            parts.append(prompt("compaction/todos", todos="\n".join(open_todos)))
        return Note(BLOCK_TAG, "\n\n".join(parts), data=asdict(self))


def own_words(message: UserMessage) -> str:
    """What the user typed, without the files and templates that it was expanded with."""
    return "\n".join(filter(None, map(_typed, message.as_sent))) or message.text


def _typed(part: Json) -> str:
    resource = part.get("resource")
    words = resource.get("uri") if isinstance(resource, dict) else part.get("text") or part.get("uri")
    return words if isinstance(words, str) else ""
