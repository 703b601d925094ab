"""The built-in providers (the address, key variables and quirks of each), and how the user's settings change them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from acp_agent.providers.settings import Api, ProviderSettings, ThinkingBudgets, TransportName


class Quirks(NamedTuple):
    """The ways in which servers of one wire format differ."""

    max_tools: int | None = None
    default_output: int | None = None  # the limit to send, where the server's own default would cut off a file
    odd_nested_names: bool = True  # takes any name for a property of an object inside a tool's arguments
    states_cost: bool = False  # each reply says what it cost
    # Chat Completions
    effort: Literal["reasoning_effort", "reasoning", "thinking"] = "reasoning_effort"  # the field that sets thinking
    output_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    usage_option: bool = True  # takes `stream_options`
    short_ids: bool = False  # a call's id is exactly nine letters and digits
    wants_reasoning: bool = False  # every assistant message needs `reasoning_content`, even if it is empty
    own_state_only: bool = False  # its models cannot read each other's thinking
    cache_header: str = ""  # the header that routes a session's requests to the same prompt cache
    marks_claude_cache: bool = False  # it passes `cache_control` on to Anthropic
    # Responses
    reasoning_summary: bool = True
    # Messages
    top_level_cache: bool = True  # takes `cache_control` for the whole request, and not only on a block
    long_cache: bool = True  # takes a `ttl` in `cache_control`
    eager_arguments: bool = False  # takes `eager_input_streaming`


class Provider(NamedTuple):
    api: Api
    base_url: str = ""
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    key_headers: tuple[str, ...] = ()  # carry the key over plain HTTP, in place of the format's usual header
    transport: TransportName = "http"
    url_variable: str = ""
    header_variables: Mapping[str, str] = {}  # the variable that sets each header
    headers: Mapping[str, str] = {}
    prices: str = ""  # its id in genai-prices
    cache_ttl: Literal["5m", "1h"] = "5m"
    quirks: Quirks = Quirks()
    chat_quirks: Quirks | None = None  # used instead if the user sets `api = "chat"`
    window_pages: tuple[str, ...] = ()  # paths that report the window with which a model was loaded
    window_advice: str = ""  # how to raise that window
    model_page: str = ""  # the path that tells what a model can do, and which values it wants
    id_advice: str = ""  # for a model that is not found; `{name}` is its plain name
    cloud: Literal["aws", "google", "azure"] | None = None
    location_variables: Mapping[str, tuple[str, ...]] = {}  # for each setting that says where on the cloud it is
    location: Mapping[str, str] = {}  # their values
    own: ProviderSettings = ProviderSettings()  # the user's table for it
    budgets: ThinkingBudgets = ThinkingBudgets()


_OPENAI_CHAT = Quirks(max_tools=128, output_field="max_completion_tokens")
_GEMINI = Quirks(max_tools=512)
_CLOUD_CLAUDE = Quirks(top_level_cache=False, eager_arguments=True)
_ROUTER = Quirks(effort="reasoning", own_state_only=True, marks_claude_cache=True, states_cost=True)
_DEEPSEEK = Quirks(effort="thinking", wants_reasoning=True)
# Groq's own output limit is under 3,000 tokens. It counts the one that we send against the rate limit.
_GROQ = _OPENAI_CHAT._replace(default_output=16_384)
_MISTRAL = Quirks(usage_option=False, short_ids=True, own_state_only=True)
_GOOGLE_PROJECT = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
_GOOGLE_LOCATION = {"project": _GOOGLE_PROJECT, "region": ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")}
_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_ANTHROPIC = Provider("anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"))
_OPENAI = Provider("responses", "https://api.openai.com/v1", ("OPENAI_API_KEY",), chat_quirks=_OPENAI_CHAT)
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_GOOGLE = Provider("gemini", "https://generativelanguage.googleapis.com", ("GEMINI_API_KEY", "GOOGLE_API_KEY"))
_OWN_PROVIDER = Provider("chat", needs_key=False)
_CLOUD = Provider("responses", needs_key=False, transport="sdk", chat_quirks=_OPENAI_CHAT)
_BEDROCK_URL = "https://bedrock-mantle.{region}.api.aws"
_BEDROCK_IDS = "Bedrock's Mantle API has only newer models, by bare ids: no ARN, `us.`, `global.`, date or version."
_BEDROCK_GPT_IDS = f"{_BEDROCK_IDS} They start with `openai.`, and for gpt-oss the base_url must end in `.api.aws/v1`."
_AWS = _CLOUD._replace(cloud="aws", location_variables={"region": ("AWS_REGION", "AWS_DEFAULT_REGION")})
_BEDROCK = _AWS._replace(key_variables=("AWS_BEARER_TOKEN_BEDROCK",), prices="aws")
_VERTEX = _CLOUD._replace(cloud="google", location_variables=_GOOGLE_LOCATION, prices="google")
_AZURE_URL = "https://{resource}.openai.azure.com/openai/v1"
_FOUNDRY_URL = "https://{resource}.services.ai.azure.com/anthropic"


def _hosted(base_url: str, key_variable: str, prices: str, quirks: Quirks) -> Provider:
    return Provider("chat", base_url, (key_variable,), prices=prices, quirks=quirks)


def _local(port: int, key_variable: str, advice: str, *pages: str) -> Provider:
    url = f"http://localhost:{port}/v1"
    return Provider("chat", url, (key_variable,), needs_key=False, window_advice=advice, window_pages=pages)


def _azure(base_url: str, key_variable: str, resource_variable: str, *key_headers: str) -> Provider:
    azure = _CLOUD._replace(cloud="azure", prices="azure", location_variables={"resource": (resource_variable,)})
    return azure._replace(base_url=base_url, key_variables=(key_variable,), key_headers=key_headers)


_FOUNDRY = _azure(_FOUNDRY_URL, "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_RESOURCE", "x-api-key", "api-key")
_OLLAMA = _local(11434, "OLLAMA_API_KEY", "Restart Ollama with OLLAMA_CONTEXT_LENGTH=32768", "/api/ps")
_LMSTUDIO_ADVICE = "Load it again with `lms load --context-length 32768`"
# With no model set, the first of these that has a key and a default model is used.
PRESETS: Mapping[str, Provider] = {
    "anthropic": _ANTHROPIC._replace(
        transport="sdk", url_variable="ANTHROPIC_BASE_URL", prices="anthropic", quirks=Quirks(eager_arguments=True)
    ),
    "openai": _OPENAI._replace(
        transport="sdk", url_variable="OPENAI_BASE_URL", header_variables=_OPENAI_HEADERS, prices="openai"
    ),
    "gemini": _GOOGLE._replace(url_variable="GOOGLE_GEMINI_BASE_URL", prices="google", quirks=_GEMINI),
    "openrouter": _hosted("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter", _ROUTER),
    "deepseek": _hosted("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek", _DEEPSEEK),
    "groq": _hosted("https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq", _GROQ),
    "mistral": _hosted("https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral", _MISTRAL),
    "xai": _hosted("https://api.x.ai/v1", "XAI_API_KEY", "x-ai", Quirks(max_tools=200, cache_header="x-grok-conv-id")),
    "ollama": _OLLAMA._replace(model_page="/api/show"),
    "llamacpp": _local(8080, "LLAMA_API_KEY", "Restart llama-server with `--ctx-size 32768`"),
    "lmstudio": _local(1234, "LMSTUDIO_API_KEY", _LMSTUDIO_ADVICE, "/api/v1/models", "/api/v0/models"),
    "vllm": _local(8000, "VLLM_API_KEY", "Restart vLLM with `--max-model-len 32768`"),
    "openai-compatible": _OWN_PROVIDER._replace(key_variables=("OPENAI_COMPATIBLE_API_KEY",)),
    "bedrock": _BEDROCK._replace(
        api="anthropic",
        base_url=f"{_BEDROCK_URL}/anthropic",
        url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        quirks=_CLOUD_CLAUDE,
        id_advice=f"{_BEDROCK_IDS} For this model that would be bedrock/anthropic.{{name}}.",
    ),
    "bedrock-openai": _BEDROCK._replace(base_url=f"{_BEDROCK_URL}/openai/v1", id_advice=_BEDROCK_GPT_IDS),
    "vertex": _VERTEX._replace(api="gemini", quirks=_GEMINI),
    "vertex-claude": _VERTEX._replace(api="anthropic", quirks=_CLOUD_CLAUDE, url_variable="ANTHROPIC_VERTEX_BASE_URL"),
    "azure": _azure(_AZURE_URL, "AZURE_OPENAI_API_KEY", "AZURE_RESOURCE_NAME", "api-key"),
    "azure-claude": _FOUNDRY._replace(api="anthropic", quirks=_CLOUD_CLAUDE),
}


def resolve(name: str, own: ProviderSettings, environ: Mapping[str, str], long_cache: bool) -> Provider:
    """The provider of this name, with the user's table and environment applied."""
    preset = PRESETS.get(name, _OWN_PROVIDER)
    # Before the cloud providers were built in, users made their own under the same names.
    if preset.cloud and own.base_url and not (own.transport or own.region or own.project or own.resource):
        preset = _OWN_PROVIDER
    if preset.cloud == "aws" and own.api:  # each API has its own address there
        preset = PRESETS["bedrock" if own.api == "anthropic" else "bedrock-openai"]
    cloud = None if own.transport == "http" else preset.cloud
    location = {each: getattr(own, each) or _location(preset, each, environ) for each in preset.location_variables}
    usual_url = preset.base_url.format_map(location) if all(location.values()) else ""
    if cloud == "google":
        host = _VERTEX_HOSTS.get(location["region"], f"{location['region']}-aiplatform")
        usual_url = f"https://{host}.googleapis.com/v1"
    headers = {header: environ[each] for header, each in preset.header_variables.items() if environ.get(each)}
    return preset._replace(
        api=own.api or preset.api,
        base_url=own.base_url or environ.get(preset.url_variable, "").strip() or usual_url,
        key_variables=(own.key_env,) if own.key_env else preset.key_variables,
        needs_key=preset.needs_key or bool(own.key_env),
        transport=own.transport or preset.transport,
        headers=headers | own.headers,
        cache_ttl=own.cache_ttl or ("1h" if long_cache else "5m"),
        quirks=(own.api == "chat" and preset.chat_quirks) or preset.quirks,
        cloud=cloud,
        location=location,
        own=own,
    )


def _location(preset: Provider, setting: str, environ: Mapping[str, str]) -> str:
    values = (environ.get(variable, "").strip() for variable in preset.location_variables[setting])
    if (value := next(filter(None, values), "")) or setting != "region":
        return value
    return _profile_region(environ) if preset.cloud == "aws" else "global"


def _profile_region(environ: Mapping[str, str]) -> str:
    home = environ.get("HOME") or environ.get("USERPROFILE")
    file = environ.get("AWS_CONFIG_FILE") or (home and f"{home}/.aws/config")
    profile = re.escape(environ.get("AWS_PROFILE") or "default")
    with suppress(OSError):
        text = Path(file).read_text("utf-8-sig", "replace") if file else ""
        if found := re.search(rf"(?m)^\[(?:profile +)?{profile}\].*\n(?:(?!\[).*\n)*?region *= *([\w-]+)", text):
            return found[1]
    return ""
