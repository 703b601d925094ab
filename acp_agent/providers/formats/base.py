"""What a wire format must supply to write a request, and what the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from acp_agent.json_values import present, to_bytes
from acp_agent.loop.messages import Content, Image, Json, LlmMessage
from acp_agent.loop.model import ModelRequest
from acp_agent.providers.catalogue import ModelInfo
from acp_agent.providers.formats.reader import StreamReader
from acp_agent.providers.history import ModelSide, Recipient, UserSide, safe_exchange
from acp_agent.providers.presets import Provider


class Format(ABC):
    """Writes one request, with its options limited to what the model accepts."""

    endpoint: str  # unless the path depends on the model
    history_field: str
    schema_field = "parameters"  # of a tool
    text_type: str | None = "text"  # of a part that holds text
    reader: type[StreamReader]
    models_path = "/models"

    def __init__(self, request: ModelRequest, info: ModelInfo, recipient: Recipient, provider: Provider) -> None:
        options, quirks = request.options, recipient.quirks
        self.request = request
        self.info = info
        self.provider = provider
        self.quirks = quirks
        self.model = info.id.partition("/")[2]
        self.forbids_tools = bool(request.tools) and not options.allow_tools
        self.is_vertex = provider.cloud == "google"
        is_refused = ("level", options.thinking) in recipient.refused
        self.level = None if is_refused else info.reasoning.clamp(options.thinking)  # None: send no thinking field
        budget: int = 0 if self.level in (None, "off") else getattr(provider.budgets, str(self.level))
        self.budget = min(budget, info.reasoning.max_budget or budget)  # tokens of thinking
        limit = provider.own.max_output or quirks.default_output
        if options.max_tokens is not None:
            limit = options.max_tokens + self.budget
        self.max_tokens = limit and min(limit, info.max_output)  # thinking included
        is_long = provider.cache_ttl != "5m" and quirks.long_cache
        self.cache_marker = present(type="ephemeral", ttl=provider.cache_ttl if is_long else None)  # Anthropic's form
        reads_thinking = self.level != "off" or not info.reasoning.opt_in
        self.recipient = recipient._replace(sees_images=info.images, reads_thinking=reads_thinking)

    def path(self) -> str:
        return self.endpoint

    @abstractmethod
    def body(self, tools: list[Json]) -> Json:
        """All but the history. Whatever it puts under `history_field` goes before that."""

    @abstractmethod
    def image_part(self, image: Image) -> Json: ...

    @abstractmethod
    def user_items(self, side: UserSide) -> Iterator[Json]: ...

    @abstractmethod
    def model_items(self, blocks: ModelSide) -> Iterator[Json]: ...

    def parts(self, content: Iterable[Content]) -> list[Json]:
        marker = present(type=self.text_type)
        return [self.image_part(part) if isinstance(part, Image) else marker | {"text": part.text} for part in content]

    def mark_end(self, encoded: bytes) -> bytes:
        """A chance to change the last exchange for this request alone."""
        return encoded

    def encode_exchange(self, messages: Sequence[LlmMessage], used_ids: dict[str, None]) -> bytes:
        """Later requests reuse the bytes, so the items must depend on nothing but `recipient`."""
        items: list[Json] = []
        for side in safe_exchange(messages, self.recipient, used_ids):
            items += self.user_items(side) if isinstance(side, UserSide) else self.model_items(side)
        return to_bytes(items)[1:-1]

    def vertex_path(self, usual_publisher: str) -> str:
        """The model is a bare name, PUBLISHER/NAME, or its resource name with or without the project and location."""
        resource, location = self.model.removeprefix("models/"), self.provider.location
        if not resource.startswith(("projects/", "publishers/")):
            publisher, _, name = resource.rpartition("/")
            resource = f"publishers/{publisher or usual_publisher}/models/{name}"
        if not resource.startswith("projects/"):
            resource = f"projects/{location['project']}/locations/{location['region']}/{resource}"
        return quote(f"/{resource}", safe="/@:")


def images_in(content: Iterable[Content]) -> list[Image]:
    return [part for part in content if isinstance(part, Image)]


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"
