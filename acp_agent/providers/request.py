"""Builds the bytes of the requests to one model, reusing all that earlier requests have encoded. No I/O."""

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
from acp_agent.providers.history import Audience, UserTurn, safe_exchange
from acp_agent.providers.presets import Provider
from acp_agent.providers.sanitize import legal_name
from acp_agent.providers.schemas import adapt
from acp_agent.providers.settings import ThinkingBudgets
from acp_agent.providers.transcripts import Transcripts

_ANY_OBJECT: Json = {"type": "object", "properties": {}}


class RequestBuilder:
    def __init__(self, provider: Provider, format_class: type[Format], budgets: ThinkingBudgets) -> None:
        self._provider = provider
        self._format = format_class(provider.quirks)
        self._budgets = budgets
        self._audience = Audience("", short_ids=provider.quirks.short_ids, own_state_only=provider.quirks.router)
        self._transcripts = Transcripts(self._encode_exchange)
        self._declared: WeakKeyDictionary[Tool, tuple[str, str, Json]] = WeakKeyDictionary()
        self._conceded: defaultdict[ThinkingLevel, set[Fallback]] = defaultdict(set)  # another level may be accepted

    def compose(self, request: ModelRequest, info: ModelInfo) -> tuple[str, bytes, dict[str, str]]:
        """The path, the body, and the true name of each tool that had to be renamed."""
        image_types = self._format.image_types if info.images else frozenset()
        if (self._audience.model, self._audience.image_types) != (info.id, image_types):
            self._start_afresh(replace(self._audience, model=info.id, image_types=image_types))
        order = self._order(request, info)
        fields = self._format.body(order)
        declared = [self._declare(tool) for tool in request.tools]
        if declared:
            fields["tools"] = self._format.tools(declared)
        opening = [to_bytes(item) for item in fields.pop(self._format.history_field, ())]
        # Titles, summaries and judges have no tools, and are not worth a place in the cache.
        history = self._transcripts.encode(request.messages, keep=bool(declared))
        pieces = [*opening, *history]
        pieces[0] = b'%b,"%b":[%b' % (to_bytes(fields)[:-1], self._format.history_field.encode(), pieces[0])
        pieces[-1] += b"]}"
        names = {name: tool.name for tool, (name, *_) in zip(request.tools, declared, strict=True) if name != tool.name}
        return self._format.path(order), b",".join(pieces), names

    def concede(self, concession: Fallback, request: ModelRequest) -> None:
        """It holds for later requests too, so that they still only add to this one."""
        audience = self._audience
        so_far = frozenset(message.id for message in request.messages)
        match concession:
            case "old_thinking":
                self._start_afresh(replace(audience, refused_state=audience.refused_state | so_far))
            case "images":
                self._start_afresh(replace(audience, refused_images=audience.refused_images | so_far))
            case "add_reasoning":
                self._format = type(self._format)(self._provider.quirks._replace(wants_reasoning=True))
                self._start_afresh(audience)
            case _:
                self._conceded[request.options.thinking].add(concession)

    def _start_afresh(self, audience: Audience) -> None:
        self._audience = audience
        self._transcripts = Transcripts(self._encode_exchange)

    def _order(self, request: ModelRequest, info: ModelInfo) -> RequestSpec:
        conceded = self._conceded[request.options.thinking]
        level = None if "effort" in conceded else info.reasoning.clamp(request.options.thinking)
        budget: int = 0 if level in (None, "off") else getattr(self._budgets, str(level))
        budget = min(budget, info.reasoning.most_tokens or budget)
        asked = request.options.max_tokens
        max_tokens = None if asked is None else min(asked + budget, info.max_output)
        return RequestSpec(request, info, level, budget, max_tokens, conceded)

    def _declare(self, tool: Tool) -> tuple[str, str, Json]:
        if tool not in self._declared:
            schema = adapt(tool.parameters, self._provider.api) or _ANY_OBJECT
            self._declared[tool] = legal_name(tool.name), tool.description or tool.name, schema
        return self._declared[tool]

    def _encode_exchange(self, messages: Sequence[LlmMessage], used_ids: dict[str, None]) -> bytes:
        items: list[Json] = []
        for turn in safe_exchange(messages, self._audience, used_ids):
            items += self._format.user_items(turn) if isinstance(turn, UserTurn) else self._format.model_items(turn)
        return to_bytes(items)[1:-1]
