"""The contract with a model: a request goes in, deltas come out, and `Done` ends them.

One text block and one thinking block may be open at a time; calls are told apart by `index`.
A stream function reports failure by raising ModelError. It must not hold a cancel scope open
across a `yield`.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

from acp_agent.loop.messages import Json, LlmMessage, Usage
from acp_agent.loop.thinking import ThinkingLevel

if TYPE_CHECKING:
    from acp_agent.loop.tools import Tool

BYTES_PER_TOKEN = 4  # for an estimate, where the provider has given no count


@dataclass(frozen=True, slots=True)
class StreamOptions:
    api_key: str | None = field(default=None, repr=False)
    thinking: ThinkingLevel = "off"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    metadata: Mapping[str, str] = field(default_factory=dict)  # "session_id" keys the prompt cache
    allow_tools: bool = True  # False keeps the tools in the request, so the prefix stays, but forbids calls
    max_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """What a stream function is given, after the hooks have run."""

    model: str  # "provider/model"
    system: str
    messages: Sequence[LlmMessage]
    tools: Sequence[Tool] = ()
    options: StreamOptions = field(default_factory=StreamOptions)


@dataclass(slots=True)
class TextDelta:
    """A piece of the reply's text."""

    text: str


@dataclass(slots=True)
class TextEnd:
    state: Json | None = None


@dataclass(slots=True)
class ThinkingDelta:
    """A piece of the model's thinking. It is kept only if a ThinkingEnd follows."""

    text: str


@dataclass(slots=True)
class ThinkingEnd:
    state: Json | None = None


@dataclass(slots=True)
class CallStart:
    index: int
    name: str
    provider_id: str = ""
    renamed: Mapping[str, str] | None = None  # the tool's own name for each argument that was offered under another


@dataclass(slots=True)
class CallDelta:
    index: int
    text: str  # a piece of the arguments' JSON


@dataclass(slots=True)
class CallEnd:
    """A call that gets none counts as cut off, and never runs."""

    index: int
    state: Json | None = None
    arguments: str = ""  # their whole JSON, which then counts in place of the pieces


@dataclass(slots=True)
class Retrying:
    """The request is about to be sent again: what has streamed so far is discarded."""

    reason: str  # for the user; empty tells them nothing


@dataclass(slots=True)
class StreamNotice:
    """A warning for the user. The reply goes on, and what has streamed so far stays."""

    text: str


@dataclass(slots=True)
class Done:
    """The last event. A stream that ends without it has failed."""

    stop_reason: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage | None = None
    cost: float | None = None  # in US dollars, if the provider states it
    call_error: str = ""  # why the server rejected the reply's calls; none of them runs, and the model is told this


StreamEvent: TypeAlias = (
    TextDelta | TextEnd | ThinkingDelta | ThinkingEnd | CallStart | CallDelta | CallEnd | Retrying | StreamNotice | Done
)
StreamFunction: TypeAlias = Callable[[ModelRequest], AsyncGenerator[StreamEvent, None]]
# One request without tools, for a title, a summary or a judge: a system prompt and a text in, the answer out.
Complete: TypeAlias = Callable[[str, str], Awaitable[str]]

ErrorKind: TypeAlias = Literal["auth", "quota", "rate_limit", "unavailable", "overflow", "refusal", "other"]


class ModelError(Exception):
    """The message says what to do. "rate_limit" and "unavailable" are retried, and "overflow" starts a compaction."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        retry_after: float | None = None,
        window: int | None = None,
        exceeded: Literal["window", "rate_limit", "bytes"] = "window",
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.window = window  # the limit in tokens, when an overflow error names it
        self.exceeded = exceeded  # which limit an overflow ran into


def ended_early() -> ModelError:
    return ModelError("unavailable", "The model's reply ended before it was complete.")
