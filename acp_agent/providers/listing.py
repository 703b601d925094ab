"""Parses a provider's list of models. Each provider has its own names for the same few fields."""

import re

from acp_agent.loop.messages import Json
from acp_agent.loop.thinking import THINKING_LEVELS
from acp_agent.providers.catalogue import ModelInfo, Reasoning, describe
from acp_agent.providers.formats.reader import count, member, string
from acp_agent.providers.settings import Api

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
