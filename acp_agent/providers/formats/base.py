"""What a wire format must supply, and what the formats share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import httpx2
from pydantic_core import to_json

from acp_agent.image_types import IMAGE_TYPES
from acp_agent.loop.messages import Image, Json
from acp_agent.loop.model import Done, ModelRequest, StreamEvent
from acp_agent.loop.thinking import ThinkingLevel
from acp_agent.providers.catalogue import ModelInfo
from acp_agent.providers.fallbacks import Fallback
from acp_agent.providers.history import ModelSide, UserSide
from acp_agent.providers.presets import Quirks


@dataclass(frozen=True, slots=True)
class RequestSpec:
    """A request, with its options limited to what the model accepts."""

    request: ModelRequest
    info: ModelInfo
    level: ThinkingLevel | None  # None: send no thinking field
    budget: int  # tokens of thinking
    max_tokens: int | None  # thinking included
    fallbacks: Set[Fallback]

    @property
    def model(self) -> str:
        return self.info.id.partition("/")[2]

    @property
    def session_id(self) -> str | None:
        return self.request.options.metadata.get("session_id")

    @property
    def forbids_tools(self) -> bool:
        return bool(self.request.tools) and not self.request.options.allow_tools


@dataclass(frozen=True, slots=True)
class HttpCall:
    path: str
    body: bytes | None  # None makes it a GET
    key: str | None
    headers: Mapping[str, str]
    timeout: httpx2.Timeout


class Sdk(Protocol):
    """A vendor's client that sends raw bytes and returns the response unread."""

    async def send(self, call: HttpCall) -> httpx2.Response: ...

    def plain_errors(self) -> AbstractContextManager[None]:
        """Turns the SDK's errors into VendorError for a status, and httpx2's own for a failed connection."""


class StreamReader(Protocol):
    """Turns the events of one response into ours. Raises VendorError for an error among them."""

    def take(self, event: Json) -> Iterator[StreamEvent]: ...

    def close(self) -> Iterator[StreamEvent]:
        """The remaining events, once the stream is complete."""

    @property
    def done(self) -> Done | None:
        """Set once the format's final event has come."""


class Format(ABC):
    history_field: str
    image_types = frozenset(IMAGE_TYPES)
    models_path = "/models"

    def __init__(self, quirks: Quirks) -> None:
        self._quirks = quirks

    @abstractmethod
    def connect(self, http: httpx2.AsyncClient, base_url: str) -> Sdk:
        """Imports the SDK, so it runs in a thread."""

    @abstractmethod
    def path(self, spec: RequestSpec) -> str: ...

    @abstractmethod
    def body(self, spec: RequestSpec) -> Json:
        """All but the tools and the history. Whatever it puts under `history_field` goes before the history."""

    @abstractmethod
    def tools(self, tools: list[tuple[str, str, Json]]) -> list[Json]:
        """From each tool's name, description and schema."""

    @abstractmethod
    def user_items(self, side: UserSide) -> Iterator[Json]: ...

    @abstractmethod
    def model_items(self, side: ModelSide) -> Iterator[Json]: ...

    @abstractmethod
    def reader(self) -> StreamReader: ...


def to_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def to_bytes(value: object) -> bytes:
    try:
        return to_json(value)  # several times as fast as `json`
    except ValueError:
        return to_text(value).encode(errors="replace")  # half of a surrogate pair would fail the whole request


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def count(usage: Any, *path: str) -> int:
    """A count of tokens; zero if it is missing or is not a number."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 < usage < 1e12 else 0


def string(value: object) -> str:
    return value if isinstance(value, str) else ""
