"""Reads a response: its bytes become the wire format's JSON events, and those become ours. No I/O."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic_core import from_json

from acp_agent.json_values import to_text
from acp_agent.loop import model as deltas
from acp_agent.loop.messages import Json, Usage
from acp_agent.providers.errors import VendorError
from acp_agent.providers.schemas import DeclaredTool

MAX_EVENT = 32 * 1024 * 1024
END_MARKER: Json = {}  # stands for `data: [DONE]`
_OPEN, _CLOSE = "<think>", "</think>"


class EventParser:
    """Unlike a strict reader of server-sent events, it also finds what servers write around them: an
    `error:` field, or a bare JSON body in place of the stream or in the middle of it.
    """

    def __init__(self) -> None:
        self._saw_event = False
        self._partial: list[bytes] = []  # the line so far
        self._data: list[bytes] = []  # the lines of an event that is not yet complete
        self._stray: list[bytes] = []
        self._held = 0  # bytes since the last event

    def feed(self, chunk: bytes) -> list[Json]:
        self._held += len(chunk)
        if self._held > MAX_EVENT:
            raise VendorError(f"invalid stream: one event is larger than {MAX_EVENT >> 20} MB")
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        lines = b"".join(self._partial).split(b"\n")
        self._partial = [lines.pop()]
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                event = self._add_data(line[5:].rstrip())
            elif self._data or (line and not line.startswith(b"event:")):
                event = self._other_line(line.rstrip(b"\r"))
            else:
                continue
            if event is not None:
                events.append(event)
        return events

    def check_stray_text(self) -> None:
        """For a stream that did not end properly: raises VendorError if the lines outside its events say why."""
        stray = b"\n".join(self._stray).decode(errors="replace")
        if '"error"' in stray:
            raise VendorError(stray)
        if stray and not self._saw_event:
            raise VendorError(f"invalid answer, not a stream of events; check the base URL. It was: {stray}")

    def _other_line(self, line: bytes) -> Json | None:
        if line.startswith(b"error:"):
            return {"error": _parse(line[6:]) or line[6:].decode(errors="replace")}
        if not line and self._data:  # part of the reply is missing, so the rest cannot be trusted
            return {"error": {"message": "its stream held an event that is not JSON"}}
        if line and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            self._stray.append(line)
        return None

    def _add_data(self, data: bytes) -> Json | None:
        if data.endswith(b"}"):
            event = _parse(b"\n".join([*self._data, data]) if self._data else data)
            if isinstance(event, dict):
                self._data, self._held, self._saw_event = [], 0, True
                return event
        elif not self._data and data.lstrip() in (b"", b"[DONE]", b"null"):
            return END_MARKER if b"DONE" in data else None
        self._data.append(data)
        return None


def _parse(data: bytes) -> Any:
    with suppress(ValueError):
        return from_json(data, cache_strings="keys")
    with suppress(ValueError, RecursionError):  # slower, but it takes broken UTF-8 and half a surrogate pair
        return json.loads(data.decode(errors="replace"))
    return None


class StreamReader(ABC):
    """Turns the events of one response into ours. A format's `take` reports what it finds by the methods below.

    They restore the names that the request had to change. They also turn the thinking with which a local model starts
    its text, in tags that may be split over several deltas, into a thinking block.
    """

    def __init__(self, tools: Sequence[DeclaredTool] = ()) -> None:
        self.stop_reason: Literal["stop", "length", "refusal"] | None = None  # set by the format's final event
        self.usage: Usage | None = None
        self.cost: float | None = None
        self.has_output = self._has_call = False
        self._events: list[deltas.StreamEvent] = []
        self._tools = {tool.name: tool for tool in tools}
        self._held_text = ""
        self._place: Literal["start", "thinking", "gap", "text"] = "start"  # the gap is the blank lines after the tag

    def read(self, events: list[Json], *, last: bool = False) -> Iterator[deltas.StreamEvent]:
        """Raises VendorError for an error among the events, after yielding what came before it."""
        try:
            for event in events:
                if event.get("error") or event.get("type") == "error" or event.get("object") == "error":
                    raise VendorError(event)
                self.take(event)
            if last and self.stop_reason:
                self.close()
                self._flush_text()
                self._events.append(deltas.Done(self.stop_reason, self.usage, self.cost))
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise VendorError("its stream held an event of an unknown shape") from None
        finally:
            found, self._events = self._events, []
            yield from found

    def reject_calls(self, name: str, reason: str) -> list[deltas.StreamEvent]:
        """The last events of a reply whose calls the server has rejected, perhaps before it sent any."""
        if not self._has_call:
            self.start_call(0, name)
        return [*self._events, deltas.Done(call_error=reason)]

    @abstractmethod
    def take(self, event: Json) -> None: ...

    def close(self) -> None:
        """Ends what is still open, once the stream is complete."""
        self.end_thinking()
        self.end_text()

    def notice(self, text: str) -> None:
        self._events.append(deltas.StreamNotice(text))

    def thinking(self, text: object) -> None:
        self._events.append(deltas.ThinkingDelta(string(text)))

    def end_thinking(self, state: Json | None = None) -> None:
        self._events.append(deltas.ThinkingEnd(state))

    def text(self, value: object) -> None:
        text = string(value)
        self.has_output = self.has_output or bool(text)
        if self._place == "text":
            self._events.append(deltas.TextDelta(text))
        else:
            self._held_text += text
            self._read_tags()

    def end_text(self, state: Json | None = None) -> None:
        if state:  # some formats end a text block between deltas, so a bare end does not decide about a tag
            self._flush_text()
        self._events.append(deltas.TextEnd(state))

    def start_call(self, index: int, name: object, call_id: object = "") -> None:
        self._flush_text()
        self.has_output = self._has_call = True
        tool = self._tools.get(string(name))
        own_name, renamed = (tool.original_name, tool.original_arguments) if tool else (string(name), None)
        self._events.append(deltas.CallStart(index, own_name, string(call_id), renamed))

    def arguments(self, index: int, piece: object) -> None:
        self._events.append(deltas.CallDelta(index, string(piece)))

    def end_call(self, index: int, state: Json | None = None, whole: object = None) -> None:
        """`whole` is all of the arguments, for a server that does not stream them, or not reliably."""
        text = to_text(whole) if whole and not isinstance(whole, str) else string(whole)
        self._events.append(deltas.CallEnd(index, state, text))

    def _read_tags(self) -> None:
        if self._place == "start":
            text = self._held_text.lstrip()
            if text.startswith(_OPEN):
                self._place, self._held_text = "thinking", text.removeprefix(_OPEN)
            elif not _OPEN.startswith(text):
                self._flush_text()
        if self._place == "thinking":
            thought, tag, self._held_text = self._held_text.partition(_CLOSE)
            start = thought.rfind("<")
            if not tag and start >= 0 and _CLOSE.startswith(thought[start:]):
                thought, self._held_text = thought[:start], thought[start:]
            self.thinking(thought)
            if tag:
                self.end_thinking()
                self._place = "gap"
        if self._place == "gap":
            self._held_text = self._held_text.lstrip("\r\n")
            if self._held_text:
                self._flush_text()

    def _flush_text(self) -> None:
        if self._place == "thinking":
            self.thinking(self._held_text)
            self.end_thinking()
        elif self._held_text:
            self._events.append(deltas.TextDelta(self._held_text))
        self._place, self._held_text = "text", ""


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def member(value: Any, path: str) -> Any:
    """The value at a dotted path inside nested objects, or None."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def count(holder: Json, *paths: str) -> int:
    """The first count of tokens that is at one of these paths, or zero."""
    values = (member(holder, path) for path in paths)
    return next((int(value) for value in values if isinstance(value, int | float) and 0 < value < 1e12), 0)


def stated_cost(usage: Json) -> float | None:
    """What the provider says that the request cost, in US dollars."""
    cost = usage.get("cost")
    if isinstance(cost, dict):  # Perplexity
        cost = cost.get("total_cost")
    if ticks := count(usage, "cost_in_usd_ticks"):  # xAI
        return ticks / 1e10
    if not isinstance(cost, int | float) or not 0 <= cost < 1e6:
        return None
    # With the user's own key at the vendor, OpenRouter's cost is only its fee.
    upstream = member(usage, "cost_details.upstream_inference_cost") if usage.get("is_byok") else 0
    return float(cost + (upstream or 0))
