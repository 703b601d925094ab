"""Splits a history into the parts that compaction keeps and replaces, and makes them smaller without a model. No I/O.

    head | middle | tail   becomes   head | summary | the prompt being worked on | tail

The head is the notes that open the conversation and, only while it is being worked on, the first prompt.
The tail never starts with a tool result, so a call stays with its result.
It always holds the last reply, because the model may not have read that reply's results yet.

A message whose content changes gets a new id, so that the store keeps the original for replay and search.
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple, TypeGuard

from acp_agent.compaction.sizes import clip, clip_result, fair_share, message_size, result_size, size_of
from acp_agent.loop import messages as conversation
from acp_agent.loop.messages import Aside, AssistantMessage, Message, Note, Text, ToolMessage, UserMessage, new_id

SUMMARY_TAG = "CONTEXT COMPACTION — REFERENCE ONLY"
WARNING_TAG = "context-warning"
PROTECTED_SHARE = 0.25  # of the window: the most that a hard compaction leaves to the last step
KEPT_RESULT_BYTES = 200  # a result this short is cheaper to keep than to ask for again
KEPT_ARGUMENT_BYTES = 600
ARGUMENT_DEPTH = 8  # values nested deeper are left alone
OVERSIZED_BYTES = 4_000
TRUNCATED_BYTES = 2_000
_SEARCH_HINT = "session_search has the original"


def is_warning(message: Message) -> bool:
    return isinstance(message, Note) and message.tag == WARNING_TAG


def is_summary(message: Message) -> TypeGuard[Note]:
    return isinstance(message, Note) and message.tag == SUMMARY_TAG


class Split(NamedTuple):
    head: Sequence[Message]
    middle: Sequence[Message]
    tail: Sequence[Message]
    pinned: Set[str]  # the ids of the prompt being worked on
    room: float  # the most bytes that an old prompt may take

    @property
    def compacted(self) -> list[Message]:
        """The messages that a new summary replaces, apart from the previous summary."""
        unpinned = (message for message in drop_stale(self.middle) if message.id not in self.pinned)
        return [message for message in unpinned if not is_summary(message) and not isinstance(message, Aside)]

    def truncated(self, gain: float) -> list[Message] | None:
        """Cuts oversized results down to their ends, oldest first. None if that cannot free `gain` bytes."""
        middle = list(self.middle)
        for index, message in enumerate(middle):
            if gain > 0 and isinstance(message, ToolMessage) and result_size(message.result) > OVERSIZED_BYTES:
                middle[index] = _with_result(message, clip_result(message.result, TRUNCATED_BYTES, _SEARCH_HINT))
                gain -= message_size(message) - message_size(middle[index])
        return self._around(middle) if gain <= 0 else None

    def pruned(self) -> list[Message]:
        return self._around([each if each.id in self.pinned else prune(each, self.room) for each in self.middle])

    def with_summary(self, summary: Note) -> list[Message]:
        return self._around([summary, *(message for message in self.middle if message.id in self.pinned)])

    def _around(self, middle: list[Message]) -> list[Message]:
        return drop_stale([*self.head, *middle, *self.tail])


def split(
    messages: Sequence[Message], pinned: Set[str], window: int, tail_share: float, *, hard: bool, room: float
) -> Split:
    """Sizes are in bytes. A hard compaction also shrinks a last turn that would leave no room to work."""
    allowance = int(window * PROTECTED_SHARE)
    head = messages[: _head_length(messages, pinned)]
    if size_of(message for message in head if message.id not in pinned) > room:
        head = []
    rest = messages[len(head) :]
    start = _tail_start(rest, pinned, int(window * tail_share))
    last_reply = max((i for i, message in enumerate(rest) if isinstance(message, AssistantMessage)), default=start)
    if last_reply < start:
        step = _shrink(rest[last_reply:], allowance) if hard else list(rest[last_reply:])
        too_large = hard and size_of(message for message in drop_stale(step) if message.id not in pinned) > allowance
        if not too_large or conversation.unanswered_calls(step):
            return Split(head, rest[:last_reply], step, pinned, room)
    return Split(head, rest[:start], rest[start:], pinned, room)


def _head_length(messages: Sequence[Message], pinned: Set[str]) -> int:
    for index, message in enumerate(messages):
        if isinstance(message, UserMessage):
            return index + (message.id in pinned)
        if is_summary(message):
            return index
        if isinstance(message, AssistantMessage):
            break
    return 0


def _tail_start(messages: Sequence[Message], pinned: Set[str], budget: int) -> int:
    start = len(messages)
    for index in reversed(range(len(messages))):
        message = messages[index]
        budget -= 0 if message.id in pinned else message_size(message)
        if budget < 0 or is_summary(message):
            break
        if not isinstance(message, ToolMessage | Aside):
            start = index
    return start


def current_prompt_ids(history: Sequence[Message], added: Sequence[Message]) -> set[str]:
    """The prompt being worked on: what opened it, and what the user has said since.

    A message that follows a final answer starts a new prompt, even within one run.
    """
    is_answered, start = False, 0
    for index, message in enumerate(added):
        if isinstance(message, UserMessage) and is_answered:
            start = index
        if not isinstance(message, Note | Aside):
            is_answered = isinstance(message, AssistantMessage) and not message.calls
    added = added[start:]
    first_reply = next((i for i, message in enumerate(added) if isinstance(message, AssistantMessage)), len(added))
    ids = {message.id for message in added[:first_reply] if isinstance(message, Note)}
    if said := {message.id for message in added if isinstance(message, UserMessage)}:
        return ids | said
    # A resumed run works on the user's latest message, unless an earlier run has answered that.
    own = {message.id for message in added}
    since = list(takewhile(lambda message: not isinstance(message, UserMessage), reversed(history)))
    if any(isinstance(each, AssistantMessage) and not each.calls and each.id not in own for each in since):
        return ids
    return ids.union([message.id for message in history if isinstance(message, UserMessage)][-1:])


def prune(message: Message, room: float = inf) -> Message:
    """Remove what is large and can be fetched again: tool output, long arguments and images.

    A user's message that is still larger than `room` would fail every request, so it is cut down to its two ends.
    """
    match message:
        case ToolMessage(result=result) if result_size(result) > KEPT_RESULT_BYTES or _has_image(result.content):
            return _with_result(message, replace(result, content=(Text(f"[Old output pruned; {_SEARCH_HINT}.]"),)))
        case AssistantMessage():
            content = tuple(map(_shortened, message.content))
            return message if content == message.content else replace(message, content=content, id=new_id())
        case UserMessage() if _has_image(message.content):
            return prune(replace(message, content=_without_images(message.content), id=new_id()), room)
        case UserMessage() if message_size(message) > max(room, OVERSIZED_BYTES):
            as_sent = message.as_sent or ({"type": "text", "text": message.text},)  # a summary quotes only whole ones
            return UserMessage((Text(clip(message.text, TRUNCATED_BYTES, _SEARCH_HINT)),), as_sent=as_sent)
    return message


def _shrink(messages: Sequence[Message], budget: int) -> list[Message]:
    """Bring recent turns within a budget, as far as their results and the arguments of finished calls allow."""
    if size_of(message for message in messages if not isinstance(message, UserMessage)) <= budget:
        return list(messages)
    results = [message for message in messages if isinstance(message, ToolMessage)]
    share = fair_share([result_size(message.result) for message in results], budget // 2)
    answered = {message.call_id for message in results}

    def shrunk(message: Message) -> Message:
        if isinstance(message, AssistantMessage) and all(call.id in answered for call in message.calls):
            return prune(message)
        if isinstance(message, ToolMessage):
            result = clip_result(message.result, share, _SEARCH_HINT)
            result = replace(result, content=_without_images(result.content))
            return message if result == message.result else _with_result(message, result)
        return message

    return list(map(shrunk, messages))


def drop_stale(messages: Sequence[Message]) -> list[Message]:
    """Drop what was valid only in the old history: the warning, and thinking, which is signed with its prefix."""
    return [drop_thinking(message) for message in messages if not is_warning(message)]


def drop_thinking(message: Message) -> Message:
    if isinstance(message, AssistantMessage) and conversation.Thinking in map(type, message.content):
        kept = tuple(block for block in message.content if not isinstance(block, conversation.Thinking))
        return replace(message, content=kept)
    return message


def _with_result(message: ToolMessage, result: conversation.ToolResult) -> ToolMessage:
    # The diffs and the proposal are for the user, who is shown the original.
    arguments = _shortened(message.arguments)
    result = replace(result, changes=(), changed_paths=(), observed=())
    return replace(message, result=result, arguments=arguments, proposal=None, id=new_id())


def _has_image(content: Sequence[conversation.Content]) -> bool:
    return any(isinstance(block, conversation.Image) for block in content)


def _without_images(content: Sequence[conversation.Content]) -> tuple[conversation.Content, ...]:
    return tuple(Text("[Image pruned.]") if isinstance(block, conversation.Image) else block for block in content)


def _shortened(value: Any, depth: int = ARGUMENT_DEPTH) -> Any:
    if isinstance(value, conversation.ToolCall):
        return replace(value, arguments=_shortened(value.arguments), unparsed=_shortened(value.unparsed))
    if isinstance(value, str):
        return clip(value, KEPT_ARGUMENT_BYTES, "pruned from the history after the call")
    if isinstance(value, dict) and depth:
        return {key: _shortened(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list) and depth:
        return [_shortened(item, depth - 1) for item in value]
    return value
