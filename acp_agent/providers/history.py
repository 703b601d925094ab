"""The pass that makes any history safe for any provider. No I/O.

It works an exchange at a time: a reply and all that follows it up to the next reply. What comes out

- alternates between the user and the model, starting and ending with the user;
- answers every call, in order, in the very next turn, and has no answer without a call;
- has no empty turn, no illegal or repeated id, and no opaque state that another provider made.

An exchange's turns depend only on the history up to its end, so each request only adds to the last.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from acp_agent.loop.messages import (
    AssistantMessage,
    Block,
    Content,
    Image,
    LlmMessage,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    text_of,
)
from acp_agent.prompts import prompt
from acp_agent.providers.sanitize import digest, is_legal_id, is_plain_json, left_out, legal_image, legal_name

_CUT_SHORT = ("interrupted", "skipped")


@dataclass(frozen=True, slots=True)
class CallResult:
    call: ToolCall
    content: tuple[Content, ...]  # never empty
    is_error: bool

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def images(self) -> list[Image]:
        return [part for part in self.content if isinstance(part, Image)]


@dataclass(frozen=True, slots=True)
class UserTurn:
    answers: tuple[CallResult, ...] = ()
    content: tuple[Content, ...] = ()


@dataclass(frozen=True, slots=True)
class ModelTurn:
    blocks: tuple[Block, ...]  # a call's `id` is the one to send; blank text is here only for its state


SafeTurn: TypeAlias = UserTurn | ModelTurn


@dataclass(frozen=True)
class Audience:
    """What the model that will read the history can take."""

    model: str
    image_types: frozenset[str] = frozenset()
    short_ids: bool = False
    own_state_only: bool = False  # it cannot read the state of its provider's other models
    refused_state: frozenset[str] = field(default_factory=frozenset)  # ids of messages
    refused_images: frozenset[str] = field(default_factory=frozenset)

    def reads_state_of(self, reply: AssistantMessage) -> bool:
        if reply.id in self.refused_state or (reply.stop_reason in ("aborted", "error") and not reply.calls):
            return False
        if self.own_state_only:
            return reply.model == self.model
        return reply.model.partition("/")[0] == self.model.partition("/")[0]


def safe_exchange(messages: Sequence[LlmMessage], audience: Audience, used_ids: dict[str, None]) -> list[SafeTurn]:
    """Only the first message may be a reply. The ids that it hands out are added to `used_ids`."""
    if not messages or not isinstance(reply := messages[0], AssistantMessage):
        return [UserTurn(content=_user_content(messages, audience) or _note("go_on"))]
    waiting = {call.id for call in reply.calls}
    results: dict[str, ToolMessage] = {}
    others: list[LlmMessage] = []
    for message in messages[1:]:
        if isinstance(message, ToolMessage) and message.call_id in waiting and message.call_id not in results:
            results[message.call_id] = message
        else:
            others.append(message)
    blocks, answers = _reply(reply, results, audience, used_ids)
    content = _user_content(others, audience)
    was_cancelled = len(results) < len(waiting) or any(each.result.status in _CUT_SHORT for each in results.values())
    if content and was_cancelled:
        return [ModelTurn(blocks), UserTurn(answers), ModelTurn(_note("interrupted")), UserTurn(content=content)]
    return [ModelTurn(blocks), UserTurn(answers, content if content or answers else _note("go_on"))]


def _reply(
    reply: AssistantMessage, results: dict[str, ToolMessage], audience: Audience, used_ids: dict[str, None]
) -> tuple[tuple[Block, ...], tuple[CallResult, ...]]:
    keeps_state = audience.reads_state_of(reply)
    blocks: list[Block] = []
    answers: list[CallResult] = []
    for block in reply.content:
        if block.state is not None and not (keeps_state and is_plain_json(block.state)):
            block = replace(block, state=None)
        if isinstance(block, ToolCall):
            result = results.get(block.id)
            block = _call(block, result, _fresh_id(block, audience, used_ids))
            answers.append(_answer(block, result, audience))
        elif block.state is None and (isinstance(block, Thinking) or not block.text.strip()):
            continue
        blocks.append(block)
    if not answers and not reply.text.strip():
        return _note("interrupted" if reply.stop_reason in ("aborted", "error") else "no_reply"), ()
    return tuple(blocks), tuple(answers)


def _call(call: ToolCall, result: ToolMessage | None, call_id: str) -> ToolCall:
    arguments = result.arguments if result and call.unparsed is not None else call.arguments  # perhaps repaired
    return ToolCall(legal_name(call.name), arguments if is_plain_json(arguments) else {}, id=call_id, state=call.state)


def _fresh_id(call: ToolCall, audience: Audience, used_ids: dict[str, None]) -> str:
    call_id = call.provider_id
    while call_id in used_ids or not is_legal_id(call_id, audience.short_ids):
        call_id = digest(call.id + call_id)
    used_ids[call_id] = None
    return call_id


def _answer(call: ToolCall, message: ToolMessage | None, audience: Audience) -> CallResult:
    if message is None:
        return CallResult(call, _note("no_result"), is_error=True)
    content = _content(message.result.content, message, audience)
    if not any(isinstance(part, Text) for part in content):
        content = _note("image_result" if content else "no_output") + content
    return CallResult(call, content, message.result.is_error)


def _user_content(messages: Iterable[LlmMessage], audience: Audience) -> tuple[Content, ...]:
    content: list[Content] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            content.append(Text(prompt("providers/stray_result", name=message.name)))
            content += _content(message.result.content, message, audience)
        elif not isinstance(message, AssistantMessage):
            content += _content(message.content, message, audience)
    return tuple(content)


def _content(parts: Iterable[Content], message: LlmMessage, audience: Audience) -> tuple[Content, ...]:
    def image(part: Image) -> Content:
        if message.id in audience.refused_images:
            return left_out("the provider refused it")
        return legal_image(part, audience.image_types)

    return tuple(
        image(part) if isinstance(part, Image) else part
        for part in parts
        if isinstance(part, Image) or part.text.strip()
    )


def _note(name: str) -> tuple[Text]:
    return (Text(prompt(f"providers/{name}")),)
