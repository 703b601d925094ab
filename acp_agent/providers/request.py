"""Builds the request bodies for one model, reusing what earlier requests have encoded. No I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from acp_agent.loop.messages import Json, LlmMessage
from acp_agent.loop.model import ModelRequest
from acp_agent.loop.thinking import ThinkingLevel
from acp_agent.loop.tools import Tool
from acp_agent.providers.catalogue import ModelInfo
from acp_agent.providers.fallbacks import Fallback
from acp_agent.providers.formats.base import Format, RequestSpec, to_bytes
from acp_agent.providers.history import Recipient, UserSide, safe_exchange
from acp_agent.providers.history_cache import HistoryCache
from acp_agent.providers.presets import Provider
from acp_agent.providers.sanitize import safe_name
from acp_agent.providers.schemas import adapt
from acp_agent.providers.settings import ThinkingBudgets

_ANY_OBJECT: Json = {"type": "object", "properties": {}}


class RequestBuilder:
    def __init__(self, provider: Provider, format_class: type[Format], budgets: ThinkingBudgets) -> None:
        self._provider = provider
        self._format = format_class(provider.quirks)
        self._budgets = budgets
        self._recipient = Recipient("", short_ids=provider.quirks.short_ids, own_state_only=provider.quirks.router)
        self._history = HistoryCache(self._encode_exchange)
        self._declared: WeakKeyDictionary[Tool, tuple[str, str, Json]] = WeakKeyDictionary()
        self._fallbacks: defaultdict[ThinkingLevel, set[Fallback]] = defaultdict(set)  # by thinking level

    def build(self, request: ModelRequest, info: ModelInfo) -> tuple[str, bytes, dict[str, str]]:
        """The path, the body, and the original name of each tool that had to be renamed."""
        image_types = self._format.image_types if info.images else frozenset()
        if (self._recipient.model, self._recipient.image_types) != (info.id, image_types):
            self._reset_history(replace(self._recipient, model=info.id, image_types=image_types))
        spec = self._spec(request, info)
        fields = self._format.body(spec)
        declared = [self._declare(tool) for tool in request.tools]
        if declared:
            fields["tools"] = self._format.tools(declared)
        opening = [to_bytes(item) for item in fields.pop(self._format.history_field, ())]
        # Titles, summaries and judges have no tools, and are not worth a place in the cache.
        history = self._history.encode(request.messages, keep=bool(declared))
        pieces = [*opening, *history]
        pieces[0] = b'%b,"%b":[%b' % (to_bytes(fields)[:-1], self._format.history_field.encode(), pieces[0])
        pieces[-1] += b"]}"
        names = {name: tool.name for tool, (name, *_) in zip(request.tools, declared, strict=True) if name != tool.name}
        return self._format.path(spec), b",".join(pieces), names

    def apply_fallback(self, fallback: Fallback, request: ModelRequest) -> None:
        """The fallback also applies to later requests, so that they keep this one as their prefix."""
        recipient = self._recipient
        so_far = frozenset(message.id for message in request.messages)
        match fallback:
            case "old_thinking":
                self._reset_history(replace(recipient, refused_state=recipient.refused_state | so_far))
            case "images":
                self._reset_history(replace(recipient, refused_images=recipient.refused_images | so_far))
            case "add_reasoning":
                self._format = type(self._format)(self._provider.quirks._replace(wants_reasoning=True))
                self._reset_history(recipient)
            case _:
                self._fallbacks[request.options.thinking].add(fallback)

    def _reset_history(self, recipient: Recipient) -> None:
        self._recipient = recipient
        self._history = HistoryCache(self._encode_exchange)

    def _spec(self, request: ModelRequest, info: ModelInfo) -> RequestSpec:
        fallbacks = self._fallbacks[request.options.thinking]
        level = None if "effort" in fallbacks else info.reasoning.clamp(request.options.thinking)
        budget: int = 0 if level in (None, "off") else getattr(self._budgets, str(level))
        budget = min(budget, info.reasoning.max_budget or budget)
        asked = request.options.max_tokens
        max_tokens = None if asked is None else min(asked + budget, info.max_output)
        return RequestSpec(request, info, level, budget, max_tokens, fallbacks)

    def _declare(self, tool: Tool) -> tuple[str, str, Json]:
        if tool not in self._declared:
            schema = adapt(tool.parameters, self._provider.api) or _ANY_OBJECT
            self._declared[tool] = safe_name(tool.name), tool.description or tool.name, schema
        return self._declared[tool]

    def _encode_exchange(self, messages: Sequence[LlmMessage], used_ids: dict[str, None]) -> bytes:
        items: list[Json] = []
        for side in safe_exchange(messages, self._recipient, used_ids):
            items += self._format.user_items(side) if isinstance(side, UserSide) else self._format.model_items(side)
        return to_bytes(items)[1:-1]
