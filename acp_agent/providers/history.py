"""Converts any history to a form that every provider accepts. No I/O.

It works on one exchange at a time: a reply and everything up to the next reply. The result

- alternates between the user and the model, and starts and ends with the user;
- has a result for every call, in order and right after the reply, and no result without a call;
- has no empty message, no invalid or repeated id, and no opaque state from another provider.

An exchange is converted without looking at later ones, so each request extends the one before it
and the provider's prompt cache stays valid.
"""

import re
from base64 import b64decode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from acp_agent.image_types import IMAGE_TYPES, image_type
from acp_agent.loop.messages import AssistantMessage, Block, Image, LlmMessage, Text, ToolCall, ToolMessage, ToolResult
from acp_agent.prompts import prompt
from acp_agent.providers.presets import Quirks
from acp_agent.providers.schemas import is_plain_json, safe_argument, safe_name
from acp_agent.shortening import short_hash

_CUT_SHORT = ("interrupted", "skipped")
_IMAGE_HEAD = 1400  # characters of base64, which are enough to tell the type

Parts: TypeAlias = tuple[Text | Image, ...]
ModelSide: TypeAlias = tuple[Block, ...]  # a call's `id` is the one to send


class UserSide(NamedTuple):
    results: Sequence[tuple[ToolCall, ToolResult]] = ()  # none has empty content
    content: Parts = ()


class Recipient(NamedTuple):
    """What the model that will read the request accepts."""

    model: str
    quirks: Quirks = Quirks()
    sees_images: bool = True
    strict_arguments: bool = False  # it refuses unusual characters in the name of an argument
    reads_thinking: bool = True
    # Pairs: "level" with a thinking level, and "state" or "images" with the id of a message.
    refused: frozenset[tuple[str, str]] = frozenset()

    def reads_state_of(self, reply: AssistantMessage) -> bool:
        if ("state", reply.id) in self.refused or (reply.stop_reason in ("aborted", "error") and not reply.calls):
            return False
        if self.quirks.own_state_only:
            return reply.model == self.model
        return reply.model.partition("/")[0] == self.model.partition("/")[0]


def safe_exchange(
    messages: Sequence[LlmMessage], recipient: Recipient, used_ids: dict[str, None]
) -> list[UserSide | ModelSide]:
    """Only the first message may be a reply. The call ids that it assigns are added to `used_ids`."""
    if not messages or not isinstance(reply := messages[0], AssistantMessage):
        return [UserSide(content=_user_content(messages, recipient) or _note("go_on"))]
    waiting = {call.id for call in reply.calls}
    answers: dict[str, ToolMessage] = {}
    others: list[LlmMessage] = []
    for message in messages[1:]:
        if isinstance(message, ToolMessage) and message.call_id in waiting and message.call_id not in answers:
            answers[message.call_id] = message
        else:
            others.append(message)
    blocks = _kept_blocks(reply, recipient)
    results = []
    for index, block in enumerate(blocks):
        if isinstance(block, ToolCall):
            blocks[index] = call = _call(block, answers.get(block.id), recipient, used_ids)
            results.append((call, _result(answers.get(block.id), recipient)))
    if not results and not reply.text.strip():
        blocks = [*_note("interrupted" if reply.stop_reason in ("aborted", "error") else "no_reply")]
    content = _user_content(others, recipient)
    was_cancelled = len(answers) < len(waiting) or any(each.result.status in _CUT_SHORT for each in answers.values())
    if content and was_cancelled:
        return [tuple(blocks), UserSide(results), _note("interrupted"), UserSide(content=content)]
    return [tuple(blocks), UserSide(results, content if content or results else _note("go_on"))]


def _kept_blocks(reply: AssistantMessage, recipient: Recipient) -> list[Block]:
    """Thinking and blank text are sent only for their state."""
    keeps_state = recipient.reads_state_of(reply)
    blocks: list[Block] = []
    for block in reply.content:
        if block.state is not None and not (keeps_state and is_plain_json(block.state)):
            block = replace(block, state=None)
        is_wanted_state = block.state is not None and (isinstance(block, Text) or recipient.reads_thinking)
        if is_wanted_state or isinstance(block, ToolCall) or (isinstance(block, Text) and block.text.strip()):
            blocks.append(block)
    return blocks


def _call(call: ToolCall, result: ToolMessage | None, recipient: Recipient, used_ids: dict[str, None]) -> ToolCall:
    valid_id = r"[A-Za-z0-9]{9}" if recipient.quirks.short_ids else r"[A-Za-z0-9_-]{1,40}"
    call_id = call.provider_id
    while call_id in used_ids or not re.fullmatch(valid_id, call_id):
        call_id = short_hash(call.id + call_id, 9)  # of this length, it suits every provider
    used_ids[call_id] = None
    arguments = result.arguments if result and call.unparsed is not None else call.arguments  # perhaps repaired
    if recipient.strict_arguments:
        arguments = {safe_argument(name): value for name, value in arguments.items()}
    return ToolCall(safe_name(call.name), arguments if is_plain_json(arguments) else {}, id=call_id, state=call.state)


def _result(message: ToolMessage | None, recipient: Recipient) -> ToolResult:
    if message is None:
        return ToolResult(_note("no_result"), "interrupted")
    content = _content(message, recipient)
    if not any(isinstance(part, Text) for part in content):
        content = _note("image_result" if content else "no_output") + content
    return ToolResult(content, message.result.status)


def _user_content(messages: Iterable[LlmMessage], recipient: Recipient) -> Parts:
    content: list[Text | Image] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            content.append(Text(prompt("providers/stray_result", name=message.name)))
        content += _content(message, recipient)
    return tuple(content)


def _content(message: LlmMessage, recipient: Recipient) -> Parts:
    parts = message.result.content if isinstance(message, ToolMessage) else message.content
    kept = [part for part in parts if isinstance(part, Image) or (isinstance(part, Text) and part.text.strip())]
    return tuple(_image(part, message, recipient) if isinstance(part, Image) else part for part in kept)


def _image(image: Image, message: LlmMessage, recipient: Recipient) -> Image | Text:
    """The image, or a note in its place. Its bytes were checked as it came in, or else the provider refuses them."""
    with suppress(ValueError):  # a plugin may have given it a wrong type, such as image/jpg
        image = replace(image, mime_type=image_type(b64decode(image.data[:_IMAGE_HEAD])) or image.mime_type)
    if not recipient.sees_images or image.mime_type not in IMAGE_TYPES:
        return Text(prompt("providers/image_left_out", reason=f"this model does not take {image.mime_type}"))
    if ("images", message.id) in recipient.refused:
        return Text(prompt("providers/image_left_out", reason="the provider refused it"))
    return image


def _note(name: str) -> tuple[Text]:
    return (Text(prompt(f"providers/{name}")),)
