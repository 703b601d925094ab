"""One session's requests to one provider, and what it learns about the provider's models."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

import anyio
import httpx2

from acp_agent.http_client import NetworkSetupError
from acp_agent.json_values import to_bytes
from acp_agent.loop.messages import Json
from acp_agent.loop.model import BYTES_PER_TOKEN, Done, ModelError, ModelRequest, Retrying, StreamEvent, StreamNotice
from acp_agent.loop.thinking import THINKING_LEVELS
from acp_agent.notices import GivenNotices
from acp_agent.providers.catalogue import MIN_WORKING_WINDOW, ModelInfo, Reasoning, describe, plain_name
from acp_agent.providers.connection import CONNECT_SECONDS, HttpCall, HttpConnection
from acp_agent.providers.errors import VendorError, redact
from acp_agent.providers.formats.reader import count, member, string
from acp_agent.providers.presets import Provider
from acp_agent.providers.request import FORMATS, RequestBuilder, matching_fallbacks
from acp_agent.providers.retry import IdleBudget
from acp_agent.providers.settings import Api

LISTING_SECONDS = 10
WINDOW_SECONDS = 2  # the end of a reply waits for a local server to name its window
_IMAGE_DATA = rb"[A-Za-z0-9+/]{1000,}"
_MIN_SECRET = 8  # characters; redacting a dummy key such as "x" would garble the message
_UNREADABLE = (VendorError, httpx2.RequestError, ValueError, TypeError, AttributeError)

# In its list of models, each provider has its own names for the same few fields.
_WINDOWS = (
    "meta.n_ctx",  # llama.cpp
    "max_input_tokens",  # Anthropic
    "inputTokenLimit",  # Gemini
    "max_model_len",  # vLLM
    "loaded_context_length",  # LM Studio
    "context_length",  # OpenRouter
    "context_window",  # Groq
    "max_context_length",  # Mistral
)
_LOADED_WINDOWS = ("context_length", "config.context_length", "loaded_context_length")
_OUTPUTS = ("max_tokens", "outputTokenLimit", "max_completion_tokens", "top_provider.max_completion_tokens")
_NOT_FOR_CHAT = re.compile(r"embed|whisper|tts|transcribe|moderation|dall-e|image|realtime|rerank|audio|-live")


class ProviderClient:
    def __init__(self, name: str, provider: Provider) -> None:
        self._name = name
        self._provider = provider
        self._builders: dict[str, RequestBuilder] = {}
        self._notices = GivenNotices()
        self._reading_page = anyio.Lock(fast_acquire=True)
        self.connection = HttpConnection(provider)
        # What the provider has said, by model. Only local servers tell the last two.
        self.listed: dict[str, ModelInfo] = {}
        self.model_pages: dict[str, Json] = {}
        self.loaded_windows: dict[str, int] = {}

    async def aclose(self) -> None:
        self._builders.clear()
        await self.connection.aclose()

    async def refresh(self, model: str, key: str | None) -> None:
        if self._provider.cloud:  # these have no list that the same credentials can read
            return
        await self._learn_model_page(model, key)
        await self._learn_window(model, key)
        with anyio.fail_after(LISTING_SECONDS):
            call = HttpCall(FORMATS[self._provider.api].models_path, None, key, self._provider.headers)
            self.listed = read_listing(await self.connection.get(call), model, self._provider.api)

    async def stream(
        self, info_of: Callable[[str], ModelInfo], key: str | None, idle: IdleBudget, request: ModelRequest
    ) -> AsyncGenerator[StreamEvent, None]:
        """Makes one attempt at a request. If the provider refuses a part of it, it is sent again without that."""
        model = request.model
        headers = self._headers(request, key)
        await self._learn_model_page(model, key)
        builder = self._builders.get(model) or self._builders.setdefault(model, RequestBuilder(model, self._provider))
        info = info_of(model)
        recipient = builder.recipient
        built = builder.build(request, info, recipient)
        notices: list[str] = []  # one for each fallback that has not yet been seen to work
        while True:
            call = HttpCall(built.path, built.body, key, headers, idle.timeout)
            reader = FORMATS[self._provider.api].reader(built.tools)
            has_started = False
            try:
                async with aclosing(self.connection.stream(call, reader, idle)) as events:
                    async for event in events:
                        if not has_started:
                            has_started = True
                            await self._check_loaded_window(info, key, built.body)
                            if notices:
                                builder.recipient = recipient
                                yield Retrying(" ".join(filter(None, notices)))
                            if notice := self._tool_limit_notice(request, len(built.tools)):
                                yield StreamNotice(notice)
                        if isinstance(event, Done):
                            self.model_pages.setdefault(model, {})  # if this server has none, stop asking
                            await self._learn_window(model, key)
                            if request.tools and (notice := self._small_window_notice(model)):
                                yield StreamNotice(notice)
                        yield event
                return
            except httpx2.RequestError as error:
                raise self._connection_error(error, _secrets(call)) from None
            except VendorError as error:
                if error.bad_call and request.tools and request.options.allow_tools:
                    for event in reader.reject_calls(error.bad_call, error.explanation(_secrets(call))):
                        yield event
                    return
                fallbacks = matching_fallbacks(error, recipient.quirks.default_output)
                for fallback in () if reader.has_output else fallbacks:
                    candidate = fallback.apply(recipient, request)
                    if (rebuilt := builder.build(request, info, candidate)).body != built.body:
                        recipient, built = candidate, rebuilt
                        notices.append(fallback.notice)
                        break
                else:
                    not_found = self._provider.id_advice.format(name=plain_name(model))
                    raise error.as_error(self._name, _secrets(call), not_found) from None

    def _headers(self, request: ModelRequest, key: str | None) -> dict[str, str]:
        headers = {**self._provider.headers, **request.options.headers}
        if (name := self._provider.quirks.cache_header) and (session := request.options.metadata.get("session_id")):
            headers[name] = session
        # The HTTP library would quote the offending value in its error.
        if key and not _fits_header(key):
            raise ModelError("auth", f"The API key for {self._name} contains invalid characters.")
        if wrong := [name for name, value in headers.items() if not _fits_header(name + value)]:
            raise ModelError("other", f"The header {wrong[0]!r} for {self._name} must be one line of ASCII.")
        return headers

    def _connection_error(self, error: httpx2.RequestError, secrets: list[str]) -> ModelError:
        where = f"{self._name} at {self.connection.host}"
        reason = redact(str(error), secrets).rstrip(".") or type(error).__name__
        if isinstance(error, NetworkSetupError):
            return ModelError("other", f"Could not reach {where}: {reason}.")
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            advice = "Check the network, the base URL and that the server is running."
            return ModelError("unavailable", f"Could not reach {where}: {reason}. {advice}")
        return ModelError("unavailable", f"The connection to {where} broke: {reason}.")

    def _tool_limit_notice(self, request: ModelRequest, limit: int) -> str | None:
        if (left_out := request.tools[limit:]) and self._notices.is_new("tool limit"):
            problem = f"{self._name} takes at most {limit} tools, so the last {len(left_out)} were left out"
            return f"{problem}, starting with {left_out[0].name}. Turn off an MCP server that you do not need."
        return None

    # Local servers

    async def _learn_model_page(self, model: str, key: str | None) -> None:
        if not (path := self._provider.model_page):
            return
        async with self._reading_page:  # the first request and `refresh` both come here, at about the same time
            if model not in self.model_pages:
                body = to_bytes({"model": model.partition("/")[2]})
                call = HttpCall(path, body, key, self._provider.headers, beside_api=True)
                with anyio.move_on_after(CONNECT_SECONDS), suppress(*_UNREADABLE):
                    self.model_pages[model] = read_model_page(await self.connection.get(call))

    async def _learn_window(self, model: str, key: str | None) -> None:
        """Ask for the window, which the server knows once it has loaded the model."""
        for path in self._provider.window_pages:
            with anyio.move_on_after(WINDOW_SECONDS), suppress(*_UNREADABLE):
                call = HttpCall(path, None, key, self._provider.headers, beside_api=True)
                if window := loaded_window(await self.connection.get(call), model):
                    self.loaded_windows[model] = window
                    return

    async def _check_loaded_window(self, info: ModelInfo, key: str | None, body: bytes) -> None:
        """Ollama cuts a request to its window without an error, and names that only once a request has loaded a model.

        Compaction cannot help a window that is too small to work in. The user gets a notice about that instead.
        """
        if len(body) <= MIN_WORKING_WINDOW * BYTES_PER_TOKEN:
            return
        await self._learn_window(info.id, key)
        window = self.loaded_windows.get(info.id, 0)
        is_smaller = MIN_WORKING_WINDOW <= window < info.window
        if is_smaller and len(re.sub(_IMAGE_DATA, b"", body)) > window * BYTES_PER_TOKEN:
            message = f"The request does not fit the {window:,} tokens with which {info.id} is loaded."
            raise ModelError("overflow", message, window=window)

    def _small_window_notice(self, model: str) -> str | None:
        """Given once for each model."""
        listed = self.listed.get(model)
        window = self.loaded_windows.get(model) or (listed.window if listed else MIN_WORKING_WINDOW)
        if not self._provider.window_advice or window >= MIN_WORKING_WINDOW or not self._notices.is_new(model):
            return None
        problem = f"{model} is loaded with a context window of {window:,} tokens, which is too small to work in"
        return f"{problem}: it may forget your request. {self._provider.window_advice}, or more."


def _fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _secrets(call: HttpCall) -> list[str]:
    words = " ".join((call.key or "", *call.headers.values())).split()
    return [word for word in words if len(word) >= _MIN_SECRET]


def read_listing(listing: Json, in_use: str, api: Api) -> dict[str, ModelInfo]:
    provider = in_use.partition("/")[0]
    entries = [entry for entry in listing.get("data") or listing.get("models") or () if isinstance(entry, dict)]
    models: dict[str, ModelInfo] = {}
    for entry in entries:
        name = string(entry.get("id")) or string(entry.get("name")).removeprefix("models/")
        model = f"{provider}/{name}"
        if name and (model == in_use or not _NOT_FOR_CHAT.search(name)):
            models[model] = _refine(describe(model, api), entry)
    if len(entries) == 1 and "meta" in entries[0]:  # llama-server serves its one model under any name
        models[in_use] = _refine(describe(in_use, api), entries[0])
    return models


def loaded_window(page: Json, model: str) -> int:
    """From Ollama's list of running models, or either of LM Studio's lists. Zero if the model is not loaded."""
    name = model.partition("/")[2].lower()
    for entry in page.get("data") or page.get("models") or ():
        for loaded in entry.get("loaded_instances", [entry]):
            names = {string(each.get(key)).lower() for each in (entry, loaded) for key in ("id", "key", "name")}
            if names & {name, f"{name}:latest"}:
                return count(loaded, *_LOADED_WINDOWS)
    return 0


def read_model_page(page: Json) -> Json:
    """The fields of a ModelInfo that Ollama's `/api/show` gives."""
    # Its `/v1` would use 1.0 for these two values, in place of the model's or its own.
    own = re.findall(r"(?m)^(temperature|top_p)\s+(\d*\.?\d+)\s*$", string(page.get("parameters")))
    fields: Json = {"sampling": {"temperature": 0.8, "top_p": 0.9} | {name: float(value) for name, value in own}}
    if isinstance(can := page.get("capabilities"), list):
        fields["images"] = "vision" in can
        if "thinking" not in can:
            fields["reasoning"] = Reasoning()
    return fields


def _refine(info: ModelInfo, entry: Json) -> ModelInfo:
    capabilities = entry["capabilities"] if isinstance(entry.get("capabilities"), dict) else {}
    modalities = member(entry, "architecture.input_modalities")
    images = "image" in modalities if modalities else capabilities.get("vision", _supports(capabilities, "image_input"))
    return info._replace(
        name=string(entry.get("display_name") or entry.get("displayName")) or info.name,
        window=count(entry, *_WINDOWS) or info.window,
        window_is="known" if count(entry, *_WINDOWS) else info.window_is,
        max_output=count(entry, *_OUTPUTS) or info.max_output,
        images=info.images if images is None else bool(images),
        reasoning=_reasoning(capabilities) if isinstance(capabilities.get("thinking"), dict) else info.reasoning,
    )


def _supports(capabilities: Json, path: str) -> bool | None:
    supported = member(capabilities, f"{path}.supported")
    return supported if isinstance(supported, bool) else None


def _reasoning(capabilities: Json) -> Reasoning:
    """From Anthropic's table of capabilities."""
    can_stop = _supports(capabilities, "thinking.types.disabled")
    if _supports(capabilities, "thinking.types.adaptive"):
        efforts = tuple(level for level in THINKING_LEVELS if _supports(capabilities, f"effort.{level}"))
        if can_stop or _supports(capabilities, "thinking.types.between_tools"):
            return Reasoning("effort", ("off", *efforts), off_type="disabled" if can_stop else "between_tools")
        return Reasoning("effort", efforts, always=can_stop is False)
    if _supports(capabilities, "thinking.types.enabled"):
        return Reasoning("budget", THINKING_LEVELS[1:])
    return Reasoning()
