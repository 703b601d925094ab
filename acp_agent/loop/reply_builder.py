"""Assembles a reply from deltas. No I/O.

A block is committed at its end event. When a stream breaks off, open text is kept, since the
user has seen it; open thinking is dropped, since it has no signature; an open call is cut off.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import assert_never

from acp_agent.loop.events import CallProgress, LoopEvent, MessageUpdate, Notice
from acp_agent.loop.messages import Block, Json, Text, Thinking, ToolCall
from acp_agent.loop.model import (
    CallDelta,
    CallEnd,
    CallStart,
    Done,
    Retrying,
    StreamEvent,
    StreamNotice,
    TextDelta,
    TextEnd,
    ThinkingDelta,
    ThinkingEnd,
)
from acp_agent.loop.tools import Tool
from acp_agent.loop.validation import find_tool


@dataclass(slots=True)
class _Slot:
    block: Block
    pieces: list[str] = field(default_factory=list)
    committed: bool = False


class ReplyBuilder:
    def __init__(self, tools: Sequence[Tool] = ()) -> None:
        self._tools = tools
        self.done: Done | None = None
        self._slots: list[_Slot] = []
        self._open: dict[type | int, _Slot] = {}

    @property
    def has_spoken(self) -> bool:
        return any(not isinstance(slot.block, Thinking) for slot in self._slots)

    def take(self, event: StreamEvent) -> LoopEvent | None:
        """Take one stream event in, and return what listeners should hear of it."""
        match event:
            case TextDelta() | ThinkingDelta():
                if event.text:
                    self._slot(Text if isinstance(event, TextDelta) else Thinking).pieces.append(event.text)
                    return MessageUpdate(event)
            case TextEnd() | ThinkingEnd():
                kind = Text if isinstance(event, TextEnd) else Thinking
                if kind in self._open or event.state is not None:
                    self._slot(kind)
                    self._commit(kind, event.state)
            case CallStart():
                tool = find_tool(self._tools, event.name)
                call = ToolCall(event.name, {}, provider_id=event.provider_id, kind=tool.kind if tool else "other")
                self._open[event.index] = slot = _Slot(call)
                self._slots.append(slot)
                return self._progress(slot, "")
            case CallDelta():
                return self._progress(self._open[event.index], event.text)
            case CallEnd():
                self._commit(event.index, event.state)
            case Retrying():
                self.clear()
                return Notice(event.reason, "warning") if event.reason else None
            case StreamNotice():
                return Notice(event.text, "warning")
            case Done():
                self.done = event
            case _:
                assert_never(event)
        return None

    def clear(self) -> None:
        self._slots.clear()
        self._open.clear()

    def blocks(self) -> tuple[Block, ...]:
        blocks = [block for slot in self._slots if (block := _finish(slot))]
        # Some servers close the JSON of a call that the output limit cut, so it may look whole.
        if self.done and self.done.stop_reason == "length" and blocks and isinstance(blocks[-1], ToolCall):
            blocks[-1] = replace(blocks[-1], cut_off=True)
        if error := self.done and self.done.call_error:
            blocks = [
                replace(each, cut_off=True, error=error) if isinstance(each, ToolCall) else each for each in blocks
            ]
        return tuple(blocks)

    def _progress(self, slot: _Slot, text: str) -> MessageUpdate:
        call = slot.block
        assert isinstance(call, ToolCall)
        slot.pieces.append(text)
        return MessageUpdate(CallProgress(call.id, call.name, call.kind, text))

    def _slot(self, kind: type[Text] | type[Thinking]) -> _Slot:
        if kind not in self._open:
            self._open[kind] = _Slot(kind(""))
            self._slots.append(self._open[kind])
        return self._open[kind]

    def _commit(self, key: type | int, state: Json | None) -> None:
        slot = self._open.pop(key)
        slot.block, slot.committed = replace(slot.block, state=state), True


def _finish(slot: _Slot) -> Block | None:
    text = "".join(slot.pieces)
    if isinstance(slot.block, ToolCall):
        arguments = _parse_object(text)
        unparsed = text if arguments is None else None
        return replace(slot.block, arguments=arguments or {}, unparsed=unparsed, cut_off=not slot.committed)
    if isinstance(slot.block, Thinking) and not slot.committed:
        return None
    return replace(slot.block, text=text)


def _parse_object(text: str) -> Json | None:
    try:
        value = json.loads(text.strip() or "{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")
