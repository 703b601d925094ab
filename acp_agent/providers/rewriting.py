"""Rewrites the events of one reply: restores the names that a request had to change, and finds `<think>` text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from acp_agent.loop.model import (
    CallDelta,
    CallEnd,
    CallStart,
    Done,
    StreamEvent,
    TextDelta,
    TextEnd,
    ThinkingDelta,
    ThinkingEnd,
)
from acp_agent.providers.formats.base import DeclaredTool, to_text

_OPEN, _CLOSE = "<think>", "</think>"


class OriginalNames:
    def __init__(self, tools: Sequence[DeclaredTool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._held: dict[int, tuple[DeclaredTool, list[str]]] = {}  # arguments can be renamed only once complete

    def take(self, event: StreamEvent) -> Iterator[StreamEvent]:
        if isinstance(event, CallStart) and (tool := self._tools.get(event.name)):
            event = replace(event, name=tool.original_name)
            if tool.original_arguments:
                self._held[event.index] = tool, []
        elif isinstance(event, CallDelta) and event.index in self._held:
            self._held[event.index][1].append(event.text)
            return
        elif isinstance(event, CallEnd) and event.index in self._held:
            tool, pieces = self._held.pop(event.index)
            yield CallDelta(event.index, _rename_arguments("".join(pieces), tool))
        yield event


def _rename_arguments(text: str, tool: DeclaredTool) -> str:
    try:
        return to_text({tool.original_arguments.get(name, name): value for name, value in json.loads(text).items()})
    except (ValueError, AttributeError, RecursionError):
        return text


class ThinkTags:
    """Local models start their text with their thinking, in tags that may be split over several deltas."""

    def __init__(self) -> None:
        self._place = "start"  # then "thinking", "gap" (the blank lines after it) and "text"
        self._held = ""

    @property
    def has_ended(self) -> bool:
        """From now on, events pass through unchanged."""
        return self._place == "text"

    def take(self, event: StreamEvent) -> Iterator[StreamEvent]:
        if self.has_ended:
            yield event
        elif isinstance(event, TextDelta):
            self._held += event.text
            yield from self._advance()
        else:
            # Some formats end a text block between deltas, so only a call or the reply's end decides.
            if isinstance(event, CallStart | Done) or (isinstance(event, TextEnd) and event.state):
                yield from self._flush()
            yield event

    def _advance(self) -> Iterator[StreamEvent]:
        if self._place == "start":
            text = self._held.lstrip()
            if text.startswith(_OPEN):
                self._place, self._held = "thinking", text.removeprefix(_OPEN)
            elif not _OPEN.startswith(text):
                yield from self._flush()
        if self._place == "thinking":
            thought, tag, rest = self._held.partition(_CLOSE)
            if tag:
                self._place, self._held = "gap", rest
                yield from (ThinkingDelta(thought), ThinkingEnd())
            else:
                start = thought.rfind("<")
                end = start if start >= 0 and _CLOSE.startswith(thought[start:]) else len(thought)
                self._held = thought[end:]
                yield ThinkingDelta(thought[:end])
        if self._place == "gap":
            self._held = self._held.lstrip("\r\n")
            if self._held:
                yield from self._flush()

    def _flush(self) -> Iterator[StreamEvent]:
        if self._place == "thinking":
            yield from (ThinkingDelta(self._held), ThinkingEnd())
        elif self._held:
            yield TextDelta(self._held)
        self._place, self._held = "text", ""
