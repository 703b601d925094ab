"""What the readers of all wire formats share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from acp_agent.loop import model as deltas
from acp_agent.loop.messages import Json, Usage
from acp_agent.providers.errors import VendorError
from acp_agent.providers.schemas import DeclaredTool

_OPEN, _CLOSE = "<think>", "</think>"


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
        self._held_calls: dict[int, tuple[DeclaredTool, list[str]]] = {}  # arguments can be renamed only once complete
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
        if tool and tool.original_arguments:
            self._held_calls[index] = tool, []
        self._events.append(deltas.CallStart(index, tool.original_name if tool else string(name), string(call_id)))

    def arguments(self, index: int, value: object) -> None:
        text = string(value)
        if index in self._held_calls:
            self._held_calls[index][1].append(text)
            text = ""  # it still shows that the stream is alive
        self._events.append(deltas.CallDelta(index, text))

    def end_call(self, index: int, state: Json | None = None) -> None:
        if index in self._held_calls:
            tool, pieces = self._held_calls.pop(index)
            text = "".join(pieces)
            with suppress(ValueError, AttributeError, RecursionError):
                names = tool.original_arguments
                text = to_text({names.get(key, key): each for key, each in json.loads(text).items()})
            self.arguments(index, text)
        self._events.append(deltas.CallEnd(index, state))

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


def to_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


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
