"""Makes every request to a model: runs the hooks on it, streams the answer, and assembles the reply."""

import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import assert_never, cast

from acp_agent.loop import model as deltas
from acp_agent.loop.events import CallProgress, LoopEvent, MessageStart, MessageUpdate, Notice
from acp_agent.loop.hooks import Run
from acp_agent.loop.messages import AssistantMessage, Block, Json, LlmMessage, StopReason, Text, Thinking, ToolCall
from acp_agent.loop.model import Done, ModelError, ModelRequest, StreamEvent, TextDelta, ThinkingDelta, ended_early
from acp_agent.loop.tools import Tool, find_tool


class _Slot:
    def __init__(self, block: Block, renamed: Mapping[str, str] | None = None) -> None:
        self.block = block
        self.renamed = renamed or {}
        self.pieces: list[str] = []
        self.committed = False

    def finish(self) -> Block:
        text = "".join(self.pieces)
        if not isinstance(self.block, ToolCall):
            return replace(self.block, text=text)
        if (parsed := parse_object(text)) is None:
            return replace(self.block, unparsed=text, cut_off=not self.committed)
        arguments = {self.renamed.get(name, name): value for name, value in parsed.items()}
        return replace(self.block, arguments=arguments, cut_off=not self.committed)


class ReplyBuilder:
    """Assembles a reply from deltas.

    A block is committed at its end event. When a stream breaks off, open text is kept, since the user has seen it;
    open thinking is dropped, since it has no signature; an open call is cut off.
    """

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
            case deltas.TextEnd() | deltas.ThinkingEnd():
                kind = Text if isinstance(event, deltas.TextEnd) else Thinking
                if kind in self._open or event.state is not None:
                    self._slot(kind)
                    self._commit(kind, event.state)
            case deltas.CallStart():
                tool = find_tool(self._tools, event.name)
                call = ToolCall(event.name, {}, provider_id=event.provider_id, kind=tool.kind if tool else "other")
                self._open[event.index] = _Slot(call, event.renamed)
                self._slots.append(self._open[event.index])
                return MessageUpdate(CallProgress(call.id, call.name, call.kind))
            case deltas.CallDelta():
                self._open[event.index].pieces.append(event.text)
                call = cast("ToolCall", self._open[event.index].block)
                return MessageUpdate(CallProgress(call.id, call.name, call.kind, event.text))
            case deltas.CallEnd():
                if event.arguments:
                    self._open[event.index].pieces = [event.arguments]
                self._commit(event.index, event.state)
            case deltas.Retrying():
                self.clear()
                return Notice(event.reason, "warning") if event.reason else None
            case deltas.StreamNotice():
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
        blocks = [slot.finish() for slot in self._slots if slot.committed or not isinstance(slot.block, Thinking)]
        # Some servers close the JSON of a call that the output limit cut, so it may look whole.
        if self.done and self.done.stop_reason == "length" and blocks and isinstance(blocks[-1], ToolCall):
            blocks[-1] = replace(blocks[-1], cut_off=True)
        if error := self.done and self.done.call_error:
            blocks = [replace(it, cut_off=True, error=error) if isinstance(it, ToolCall) else it for it in blocks]
        return tuple(blocks)

    def _slot(self, kind: type[Text] | type[Thinking]) -> _Slot:
        if kind not in self._open:
            self._open[kind] = _Slot(kind(""))
            self._slots.append(self._open[kind])
        return self._open[kind]

    def _commit(self, key: type | int, state: Json | None) -> None:
        slot = self._open.pop(key)
        slot.block, slot.committed = replace(slot.block, state=state), True


def parse_object(text: str) -> Json | None:
    try:
        value = json.loads(text.strip() or "{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


async def stream_reply(run: Run) -> AssistantMessage:
    """Ask the model. However that ends, what it said is added to the history."""
    request = await _build_request(run)
    reply = AssistantMessage((), model=run.model, stop_reason="aborted")
    draft = ReplyBuilder(request.tools)
    await run.emit_shielded(MessageStart(reply))
    try:
        done = await _stream_with_recovery(run, request, draft)
        whole = replace(reply, content=draft.blocks(), model=run.model, stop_reason=done.stop_reason, usage=done.usage)
        reply = await run.hooks.amend_reply(run, whole)
    except BaseException as error:
        stop_reason: StopReason = "error" if isinstance(error, Exception) else "aborted"
        reply = replace(reply, content=draft.blocks(), model=run.model, stop_reason=stop_reason)
        raise
    finally:
        await run.add(reply, started=True)
    return reply


async def _build_request(run: Run) -> ModelRequest:
    context = await run.hooks.transform_context(run, run.context)
    messages = await run.hooks.convert_to_llm(run, context.messages)
    key = await run.hooks.get_api_key(run, run.model.partition("/")[0])
    options = replace(run.options, api_key=key) if key else run.options
    return ModelRequest(run.model, context.system, cast("Sequence[LlmMessage]", messages), context.tools, options)


async def _stream_with_recovery(run: Run, request: ModelRequest, draft: ReplyBuilder) -> Done:
    while True:
        try:
            async with aclosing(run.stream(request)) as events:
                async for event in events:
                    if update := draft.take(event):
                        await run.emit(update)
            if draft.done is None:
                raise ended_early()
            return draft.done
        except ModelError as error:
            context = None if draft.has_spoken else await run.hooks.recover_from_error(run, error)
            if context is None:
                raise
        draft.clear()
        await run.replace_context(context)
        request = await _build_request(run)
