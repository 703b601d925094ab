"""Builds the request bodies for one model, reusing what earlier requests have encoded. No I/O."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from acp_agent.loop.messages import Json, LlmMessage
from acp_agent.loop.model import ModelRequest
from acp_agent.loop.tools import Tool
from acp_agent.providers.catalogue import ModelInfo
from acp_agent.providers.formats.base import DeclaredTool, Format, RequestSpec, to_bytes
from acp_agent.providers.history import Recipient, UserSide, safe_exchange
from acp_agent.providers.history_cache import HistoryCache
from acp_agent.providers.presets import Provider
from acp_agent.providers.sanitize import safe_argument, safe_name
from acp_agent.providers.schemas import adapt, describe_odd_properties
from acp_agent.providers.settings import ThinkingBudgets

_ANY_OBJECT: Json = {"type": "object", "properties": {}}


class BuiltRequest(NamedTuple):
    path: str
    body: bytes
    tools: list[DeclaredTool]


class RequestBuilder:
    def __init__(self, model: str, provider: Provider, format_class: type[Format], budgets: ThinkingBudgets) -> None:
        self._provider = provider
        self._format_class = format_class
        self._budgets = budgets
        strict_arguments = provider.api == "anthropic" or "claude" in model
        # The client replaces this when a fallback has worked, so that later requests keep the same prefix.
        self.recipient = Recipient(model, provider.quirks, strict_arguments=strict_arguments)
        self._history: tuple[Recipient, HistoryCache] | None = None
        self._declared: WeakKeyDictionary[Tool, DeclaredTool] = WeakKeyDictionary()

    def build(self, request: ModelRequest, info: ModelInfo, recipient: Recipient) -> BuiltRequest:
        spec = self._spec(request, info, recipient)
        image_types = self._format_class.image_types if info.images else frozenset()
        reads_thinking = spec.level != "off" or not info.reasoning.opt_in
        recipient = recipient._replace(image_types=image_types, reads_thinking=reads_thinking)
        wire_format = self._format_class(recipient)
        fields = wire_format.body(spec)
        tools = [self._declare(tool) for tool in request.tools[: recipient.quirks.max_tools]]
        if not recipient.quirks.odd_nested_names:
            tools = [tool._replace(schema=describe_odd_properties(tool.schema)) for tool in tools]
        if tools:
            fields["tools"] = wire_format.tools(tools)
        if self._history is None or self._history[0] != recipient:
            self._history = recipient, HistoryCache(partial(_encode_exchange, wire_format, recipient))
        opening = [to_bytes(item) for item in fields.pop(wire_format.history_field, ())]
        # Titles, summaries and judges have no tools, and are not worth a place in the cache.
        pieces = [*opening, *self._history[1].encode(request.messages, keep=bool(tools))]
        pieces[-1] = wire_format.mark_end(pieces[-1], spec) + b"]}"
        pieces[0] = b'%b,"%b":[%b' % (to_bytes(fields)[:-1], wire_format.history_field.encode(), pieces[0])
        return BuiltRequest(wire_format.path(spec), b",".join(pieces), tools)

    def _spec(self, request: ModelRequest, info: ModelInfo, recipient: Recipient) -> RequestSpec:
        wanted = request.options.thinking
        level = None if wanted in recipient.refused_levels else info.reasoning.clamp(wanted)
        budget: int = 0 if level in (None, "off") else getattr(self._budgets, str(level))
        budget = min(budget, info.reasoning.max_budget or budget)
        if request.options.max_tokens is not None:
            limit: int | None = request.options.max_tokens + budget
        else:
            limit = info.max_output if info.max_output_is_set else recipient.quirks.default_output
        max_tokens = limit and min(limit, info.max_output)
        return RequestSpec(request, info, level, budget, max_tokens, self._provider.cache_ttl)

    def _declare(self, tool: Tool) -> DeclaredTool:
        if tool not in self._declared:
            schema = adapt(tool.parameters, self._provider.api) or _ANY_OBJECT
            names = {safe_argument(name): name for name in schema["properties"]}
            renamed = {safe: name for safe, name in names.items() if safe != name and self.recipient.strict_arguments}
            if renamed:
                schema = schema | {
                    "properties": {safe: schema["properties"][name] for safe, name in names.items()},
                    "required": [safe_argument(name) for name in schema.get("required", ())],
                }
            description = tool.description or tool.name
            self._declared[tool] = DeclaredTool(safe_name(tool.name), description, schema, tool.name, renamed)
        return self._declared[tool]


def _encode_exchange(
    wire_format: Format, recipient: Recipient, messages: Sequence[LlmMessage], used_ids: dict[str, None]
) -> bytes:
    items: list[Json] = []
    for side in safe_exchange(messages, recipient, used_ids):
        items += wire_format.user_items(side) if isinstance(side, UserSide) else wire_format.model_items(side)
    return to_bytes(items)[1:-1]
