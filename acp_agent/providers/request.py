"""Builds the request bodies for one model, reusing what earlier requests have encoded. No I/O.

Its fallbacks say what to change in a request that a provider has refused, so that one item cannot end a session.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from acp_agent.json_values import to_bytes
from acp_agent.loop.messages import AssistantMessage, Json, LlmMessage
from acp_agent.loop.model import ModelRequest
from acp_agent.loop.tools import Tool
from acp_agent.providers.catalogue import ModelInfo
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.anthropic import AnthropicFormat
from acp_agent.providers.formats.base import Format
from acp_agent.providers.formats.chat import ChatFormat
from acp_agent.providers.formats.gemini import GeminiFormat
from acp_agent.providers.formats.responses import ResponsesFormat
from acp_agent.providers.history import Recipient
from acp_agent.providers.presets import Provider
from acp_agent.providers.schemas import DeclaredTool, declare, describe_odd_properties
from acp_agent.providers.settings import Api

FORMATS: Mapping[Api, type[Format]] = {
    "chat": ChatFormat,
    "responses": ResponsesFormat,
    "anthropic": AnthropicFormat,
    "gemini": GeminiFormat,
}
MAX_HISTORIES = 8  # that are cached for each model: the conversation and its sub-agents

Encode: TypeAlias = Callable[[Sequence[LlmMessage], dict[str, None]], bytes]


class BuiltRequest(NamedTuple):
    path: str
    body: bytes
    tools: list[DeclaredTool]


class RequestBuilder:
    def __init__(self, model: str, provider: Provider) -> None:
        self._provider = provider
        strict_arguments = provider.api == "anthropic" or "claude" in model
        # The client replaces this when a fallback has worked, so that later requests keep the same prefix.
        self.recipient = Recipient(model, provider.quirks, strict_arguments=strict_arguments)
        self._history = HistoryCache()
        self._history_for = self.recipient
        self._declared: WeakKeyDictionary[Tool, DeclaredTool] = WeakKeyDictionary()

    def build(self, request: ModelRequest, info: ModelInfo, recipient: Recipient) -> BuiltRequest:
        wire = FORMATS[self._provider.api](request, info, recipient, self._provider)
        tools = [self._declare(tool) for tool in request.tools[: recipient.quirks.max_tools]]
        if not recipient.quirks.odd_nested_names:
            tools = [tool._replace(schema=describe_odd_properties(tool.schema)) for tool in tools]
        offered = [{"name": it.name, "description": it.description, wire.schema_field: it.schema} for it in tools]
        fields = _merged({**wire.body(offered), **info.sampling}, self._provider.own.extra_body)
        if self._history_for != wire.recipient:
            self._history, self._history_for = HistoryCache(), wire.recipient
        opening = [to_bytes(item) for item in fields.pop(wire.history_field, ())]
        # Titles, summaries and judges have no tools, and are not worth a place in the cache.
        pieces = [*opening, *self._history.encode(list(request.messages), wire.encode_exchange, keep=bool(tools))]
        pieces[-1] = wire.mark_end(pieces[-1]) + b"]}"
        pieces[0] = b'%b,"%b":[%b' % (to_bytes(fields)[:-1], wire.history_field.encode(), pieces[0])
        return BuiltRequest(wire.path(), b",".join(pieces), tools)

    def _declare(self, tool: Tool) -> DeclaredTool:
        if tool not in self._declared:
            self._declared[tool] = declare(tool, self._provider.api, self.recipient.strict_arguments)
        return self._declared[tool]


def _merged(fields: Json, extra: Mapping[str, Any]) -> Json:
    """Tables are merged key by key, and any other value of `extra` replaces ours."""
    tables = [name for name in extra if isinstance(extra[name], dict) and isinstance(fields.get(name), dict)]
    return {**fields, **extra, **{name: _merged(fields[name], extra[name]) for name in tables}}


class _EncodedHistory(NamedTuple):
    messages: list[LlmMessage]
    used_ids: dict[str, None]
    chunks: list[bytes]  # one for each exchange
    ends: list[tuple[int, int]]  # how many messages and call ids there are at the end of each

    def shared_exchanges(self, messages: list[LlmMessage]) -> int:
        """How many of the cached exchanges `messages` starts with."""
        same = len(self.messages)
        if messages[:same] != self.messages:  # lists compare by identity first, so the usual case costs next to nothing
            pairs = enumerate(zip(messages, self.messages, strict=False))
            same = next((index for index, (new, old) in pairs if new is not old and new != old), len(messages))
        count = bisect_right(self.ends, same, key=lambda end: end[0])
        has_grown = count > 0 and not _ends_exchange(messages, self.ends[count - 1][0])
        return count - 1 if has_grown else count


def _ends_exchange(messages: list[LlmMessage], index: int) -> bool:
    return index == len(messages) or isinstance(messages[index], AssistantMessage)


class HistoryCache:
    """Lets each request convert and encode only its new messages."""

    def __init__(self) -> None:
        self._kept = [_EncodedHistory([], {}, [], [])]  # the most recently used first

    def encode(self, messages: list[LlmMessage], encode: Encode, *, keep: bool) -> list[bytes]:
        """The bytes of each exchange. The cache is updated only if `keep` is set."""
        shares = [each.shared_exchanges(messages) for each in self._kept]
        count = max(shares)
        best = self._kept[shares.index(count)]
        start, id_count = best.ends[count - 1] if count else (0, 0)
        used_ids = dict.fromkeys(islice(best.used_ids, id_count))
        new = _EncodedHistory(messages, used_ids, best.chunks[:count], best.ends[:count])
        # The opening exchange has no reply, and is empty if the history starts with one.
        for end in range(start + 1 if count else 0, len(messages) + 1):
            if _ends_exchange(messages, end):
                new.chunks.append(encode(messages[start:end], used_ids))
                new.ends.append((end, len(used_ids)))
                start = end
        if keep:
            replaced = best if count == len(best.chunks) else None
            self._kept = [new, *(each for each in self._kept if each is not replaced)][:MAX_HISTORIES]
        return new.chunks


class Fallback(NamedTuple):
    error_pattern: str
    quirks: Mapping[str, Any] = {}  # those to change
    leaves_out: Literal["level", "state", "images"] | None = None  # of the request so far
    notice: str = ""

    def apply(self, recipient: Recipient, request: ModelRequest) -> Recipient:
        subjects = [request.options.thinking] if self.leaves_out == "level" else [each.id for each in request.messages]
        refused = recipient.refused | {(self.leaves_out, each) for each in subjects if self.leaves_out}
        return recipient._replace(quirks=recipient.quirks._replace(**self.quirks), refused=refused)


_LEVEL_NOTICE = "The model refused this thinking level, so it will think as it does by default."
_IMAGE_NOTICE = "The model refused an image, so it was sent a note in place of the images so far."
_THINKING_LEVEL = Fallback(r"thinking|reasoning|effort", leaves_out="level", notice=_LEVEL_NOTICE)
_OUTPUT_PROBLEM = "The provider refused the usual output limit, so its own applies and may cut off a long file."
_OUTPUT_NOTICE = f"{_OUTPUT_PROBLEM} Set `max_output` for this provider to choose another."
_OUTPUT_LIMIT = Fallback(r"max_(completion_|output_)?tokens", {"default_output": None}, notice=_OUTPUT_NOTICE)
_BAD_THINKING = r"different conversation|signature|encrypted.content|thinking.{0,40}block"
_BAD_REASONING = r"reasoning(_content|_details| input)|property 'reasoning'|required (following|'reasoning') item"
_REASONING_MISSING = r"reasoning_content.{0,60}(passed back|is missing)|missing.{0,9}reasoning_content"
_TOO_MANY_TOOLS = r"tools.{0,60}(maximum|too long)|(maximum|too many|at most).{0,20}(tools|function.declarations)"
_RULES = (
    Fallback(r"property keys should match", {"odd_nested_names": False}),
    _THINKING_LEVEL._replace(error_pattern=r"must start with a thinking block|encrypted content is not supported"),
    Fallback(_REASONING_MISSING, {"wants_reasoning": True}),
    Fallback(rf"{_BAD_THINKING}|{_BAD_REASONING}|item with id", leaves_out="state"),
    Fallback(r"image|\bvision|multi-?modal|inline_?data", leaves_out="images", notice=_IMAGE_NOTICE),
    Fallback(r"reasoning[. ]summar", {"reasoning_summary": False}),
    Fallback(r"stream_options|include_usage", {"usage_option": False}),
    Fallback(r"max_completion_tokens", {"output_field": "max_completion_tokens"}),
    Fallback(r"\bttl\b", {"long_cache": False}),
    Fallback(r"cache_control", {"top_level_cache": False, "marks_claude_cache": False}),
    Fallback(r"eager_input_streaming", {"eager_arguments": False}),
    Fallback(_TOO_MANY_TOOLS, {"max_tools": 128}),
    _THINKING_LEVEL,
    _OUTPUT_LIMIT,
)


def matching_fallbacks(error: VendorError, default_output: int | None) -> Iterator[Fallback]:
    """The rules that match this error, best first. The caller takes the first one that changes its request."""
    if error.status in (400, 422) and error.kind == "other":
        yield from (rule for rule in _RULES if re.search(rule.error_pattern, error.evidence, re.IGNORECASE))
    elif (rate := error.exceeded_rate) and default_output and rate <= 2 * default_output:
        yield _OUTPUT_LIMIT  # it counts against the rate limit, and leaves too little of that for the conversation
