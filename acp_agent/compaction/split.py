"""The shape of a fold, without I/O.

    head | middle | tail   becomes   head | block | the request being worked on | tail

The head is the first request. The tail starts at a message that is no tool result, so a call is never
parted from its result, and it holds the last reply, whose results the model may not have read yet.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from acp_agent.compaction.notes import is_block
from acp_agent.compaction.pruning import cut_paste, prune, snip, squeeze, unbind
from acp_agent.compaction.sizes import message_size, size_of
from acp_agent.loop.messages import Aside, AssistantMessage, Message, Note, ToolMessage, UserMessage, unanswered_calls

PROTECTED_SHARE = 0.25  # of the window: the most that a hard fold leaves to the last step


@dataclass(frozen=True, slots=True)
class Split:
    head: Sequence[Message]
    middle: Sequence[Message]
    tail: Sequence[Message]
    pinned: Set[str]  # the ids of the request being worked on
    room: float  # the most bytes that an old request may take

    @property
    def folded(self) -> list[Message]:
        """What a summary has to stand for, beyond the last block."""
        unpinned = (message for message in unbind(self.middle) if message.id not in self.pinned)
        return [message for message in unpinned if not is_block(message) and not isinstance(message, Aside)]

    @property
    def snip_gain(self) -> int:
        return size_of(self.middle) - size_of(map(snip, self.middle))

    def snipped(self) -> list[Message]:
        return unbind([*self.head, *map(snip, self.middle), *self.tail])

    def pruned(self) -> list[Message]:
        middle = (each if each.id in self.pinned else cut_paste(prune(each), self.room) for each in self.middle)
        return unbind([*self.head, *middle, *self.tail])

    def around(self, block: Note) -> list[Message]:
        request = (message for message in self.middle if message.id in self.pinned)
        return unbind([*self.head, block, *request, *self.tail])


def split(
    messages: Sequence[Message], pinned: Set[str], window: int, tail_share: float, *, hard: bool, room: float
) -> Split:
    """Sizes are in bytes. A hard fold also takes on a last step that would leave no room to work."""
    allowance = int(window * PROTECTED_SHARE)
    head = messages[: _head_length(messages)]
    if size_of(message for message in head if message.id not in pinned) > room:
        head = []
    rest = messages[len(head) :]
    start = _tail_start(rest, pinned, int(window * tail_share))
    last_reply = max((i for i, message in enumerate(rest) if isinstance(message, AssistantMessage)), default=start)
    if start <= last_reply:
        return Split(head, rest[:start], rest[start:], pinned, room)
    step = squeeze(rest[last_reply:], allowance) if hard else rest[last_reply:]
    too_large = hard and size_of(message for message in unbind(step) if message.id not in pinned) > allowance
    if too_large and not unanswered_calls(list(step)):
        return Split(head, rest[:start], rest[start:], pinned, room)
    return Split(head, rest[:last_reply], step, pinned, room)


def _head_length(messages: Sequence[Message]) -> int:
    for index, message in enumerate(messages):
        if isinstance(message, UserMessage):
            return index + 1
        if isinstance(message, AssistantMessage) or is_block(message):
            break
    return 0


def _tail_start(messages: Sequence[Message], pinned: Set[str], budget: int) -> int:
    start = len(messages)
    for index in reversed(range(len(messages))):
        message = messages[index]
        budget -= 0 if message.id in pinned else message_size(message)
        if budget < 0 or is_block(message):
            break
        if not isinstance(message, ToolMessage | Aside):
            start = index
    return start


def request_ids(history: Sequence[Message], added: Sequence[Message]) -> set[str]:
    """The request being worked on: what opened this run, what the user has said since, and their latest message."""
    first_reply = next((i for i, message in enumerate(added) if isinstance(message, AssistantMessage)), len(added))
    ids = {message.id for message in added[:first_reply] if isinstance(message, Note)}
    said = [message.id for message in added if isinstance(message, UserMessage)]
    return ids.union(said or [message.id for message in history if isinstance(message, UserMessage)][-1:])
