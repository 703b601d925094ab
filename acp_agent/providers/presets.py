"""The built-in providers: the address, key variables and quirks of each."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from acp_agent.providers.settings import Api


class Quirks(NamedTuple):
    """The ways in which Chat Completions servers differ."""

    effort: Literal["reasoning_effort", "reasoning", "thinking"] = "reasoning_effort"  # the field that sets thinking
    usage_option: bool = True  # takes `stream_options`
    short_ids: bool = False  # a call's id is exactly nine letters and digits
    wants_reasoning: bool = False  # every assistant message needs `reasoning_content`, even if it is empty
    router: bool = False  # it serves several vendors, whose models cannot read each other's thinking
    cache_header: str = ""  # the header that routes a session's requests to the same prompt cache


class Provider(NamedTuple):
    api: Api
    base_url: str = ""
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    url_variable: str = ""
    header_variables: tuple[tuple[str, str], ...] = ()  # (header, variable)
    headers: tuple[tuple[str, str], ...] = ()
    prices: str = ""  # its id in genai-prices
    quirks: Quirks = Quirks()


def _hosted(base_url: str, key_variable: str, prices: str, quirks: Quirks) -> Provider:
    return Provider("chat", base_url, (key_variable,), prices=prices, quirks=quirks)


def _local(base_url: str, key_variable: str) -> Provider:
    return Provider("chat", base_url, (key_variable,), needs_key=False)


# With no model set, the first of these that has a key and a default model is used.
PRESETS: Mapping[str, Provider] = {
    "anthropic": Provider(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        url_variable="ANTHROPIC_BASE_URL",
        prices="anthropic",
    ),
    "openai": Provider(
        "responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        header_variables=(("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")),
        prices="openai",
    ),
    "gemini": Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        url_variable="GOOGLE_GEMINI_BASE_URL",
        prices="google",
    ),
    "openrouter": _hosted(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter", Quirks("reasoning", router=True)
    ),
    "deepseek": _hosted(
        "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek", Quirks("thinking", wants_reasoning=True)
    ),
    "groq": _hosted("https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq", Quirks()),
    "mistral": _hosted(
        "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral", Quirks(usage_option=False, short_ids=True)
    ),
    "xai": _hosted("https://api.x.ai/v1", "XAI_API_KEY", "x-ai", Quirks(cache_header="x-grok-conv-id")),
    "ollama": _local("http://localhost:11434/v1", "OLLAMA_API_KEY"),
    "llamacpp": _local("http://localhost:8080/v1", "LLAMA_API_KEY"),
    "lmstudio": _local("http://localhost:1234/v1", "LMSTUDIO_API_KEY"),
    "vllm": _local("http://localhost:8000/v1", "VLLM_API_KEY"),
    "openai-compatible": _local("", "OPENAI_COMPATIBLE_API_KEY"),
}
