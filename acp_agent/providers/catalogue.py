"""Built-in facts about models, used until the provider's own model list arrives."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from acp_agent.loop.thinking import THINKING_LEVELS, ThinkingLevel
from acp_agent.providers.settings import Api

DEFAULT_WINDOW = 128_000
DEFAULT_MAX_OUTPUT = 16_384


class Reasoning(NamedTuple):
    """How a model is told to think."""

    form: Literal["effort", "budget"] = "effort"
    levels: tuple[ThinkingLevel, ...] = ()  # those it accepts, in rising order
    always: bool = False  # it cannot be turned off
    max_budget: int | None = None  # the largest thinking budget

    def clamp(self, wanted: ThinkingLevel) -> ThinkingLevel | None:
        """The highest level up to `wanted`, or else the lowest. None means that no thinking field is sent."""
        if wanted in self.levels:
            return wanted
        on = [level for level in self.levels if level != "off"]
        if not on or (wanted == "off" and not self.always):
            return None
        lower = THINKING_LEVELS[: THINKING_LEVELS.index(wanted)]
        return next((level for level in reversed(on) if level in lower), on[0])


class ModelInfo(NamedTuple):
    id: str  # "provider/model"
    name: str
    window: int = DEFAULT_WINDOW  # the most tokens that a request may hold
    max_output: int = DEFAULT_MAX_OUTPUT
    images: bool = True
    reasoning: Reasoning = Reasoning()


_THREE: tuple[ThinkingLevel, ...] = ("low", "medium", "high")
_ON = THINKING_LEVELS[1:]

# The first row that matches a model's name gives its way of thinking.
_FAMILIES: Mapping[Api, tuple[tuple[str, Reasoning], ...]] = {
    "anthropic": (
        (r"claude-3-(?!7)", Reasoning()),
        (r"claude-(3-7|\w+-4(-[015]|-\d{8}|$))", Reasoning("budget", _ON)),
        (r"claude-\w+-4-6", Reasoning("effort", (*_THREE, "max"))),
        (r"claude-(fable|mythos|opus-5-[5-9]|opus-[6-9])", Reasoning("effort", (*_THREE, "xhigh", "max"), always=True)),
        (r"claude-", Reasoning("effort", ("off", *_THREE, "xhigh", "max"))),
        (r"", Reasoning("budget", _ON)),
    ),
    "responses": (
        (r"^(chat)?gpt-[34]|-chat", Reasoning()),
        (r"^gpt-6.*-astra", Reasoning("effort", (*_THREE, "xhigh", "max"), always=True)),
        (r"^gpt-(6|5\.6)", Reasoning("effort", ("off", *_THREE, "xhigh", "max"))),
        (r"^gpt-5\.[2-5](-mini|-nano|-\d|$)", Reasoning("effort", ("off", *_THREE, "xhigh"))),
        (r"^(gpt-5|o\d)", Reasoning("effort", _THREE, always=True)),
        (r"", Reasoning("effort", _THREE)),
    ),
    "gemini": (
        (r"gemini-2\.5-pro", Reasoning("budget", _ON, always=True, max_budget=32_768)),
        (r"gemini-2\.5", Reasoning("budget", THINKING_LEVELS, max_budget=24_576)),
        (r"gemini-[12]|gemma", Reasoning()),
        (r"gemini-4-(argon|neon|hydrogen)", Reasoning("effort", (*_THREE, "xhigh"), always=True)),
        (r"", Reasoning("effort", _THREE, always=True)),
    ),
    "chat": (
        (r"^deepseek-(v4|flash)", Reasoning("effort", ("off", "high", "max"))),
        (r"^(mistral-|devstral|codestral|ministral|grok-(4|code|build))", Reasoning()),
        (r"", Reasoning("effort", _THREE)),
    ),
}

# The first row of a provider is its default model.
CATALOGUE = (
    ModelInfo("anthropic/claude-sonnet-5-6", "Claude Sonnet 5.6", 1_000_000, 128_000),
    ModelInfo("anthropic/claude-opus-5-6", "Claude Opus 5.6", 1_000_000, 128_000),
    ModelInfo("anthropic/claude-fable-5-2", "Claude Fable 5.2", 1_000_000, 128_000),
    ModelInfo("anthropic/claude-haiku-5-5", "Claude Haiku 5.5", 1_000_000, 128_000),
    ModelInfo("anthropic/claude-sonnet-5-5", "Claude Sonnet 5.5", 1_000_000, 64_000),
    ModelInfo("anthropic/claude-opus-5-5", "Claude Opus 5.5", 1_000_000, 64_000),
    ModelInfo("anthropic/claude-sonnet-4-6", "Claude Sonnet 4.6", 1_000_000, 64_000),
    ModelInfo("anthropic/claude-haiku-4-5", "Claude Haiku 4.5", 200_000, 64_000),
    ModelInfo("openai/gpt-6.2-sol", "GPT-6.2 Sol", 922_000, 128_000),
    ModelInfo("openai/gpt-6.3-astra", "GPT-6.3 Astra", 922_000, 128_000),
    ModelInfo("openai/gpt-6.1-terra", "GPT-6.1 Terra", 922_000, 128_000),
    ModelInfo("openai/gpt-6-luna", "GPT-6 Luna", 922_000, 128_000),
    ModelInfo("openai/gpt-5.5", "GPT-5.5", 872_000, 128_000),
    ModelInfo("openai/gpt-5.4-mini", "GPT-5.4 mini", 272_000, 128_000),
    ModelInfo("gemini/gemini-4-hydrogen", "Gemini 4 Hydrogen", 1_048_576, 65_536),
    ModelInfo("gemini/gemini-4-neon", "Gemini 4 Neon", 1_048_576, 65_536),
    ModelInfo("gemini/gemini-4-argon", "Gemini 4 Argon", 1_048_576, 65_536),
    ModelInfo("gemini/gemini-4-carbon", "Gemini 4 Carbon", 1_048_576, 65_536),
    ModelInfo("gemini/gemini-3.8-flash", "Gemini 3.8 Flash", 1_000_000, 65_536),
    ModelInfo("gemini/gemini-2.5-pro", "Gemini 2.5 Pro", 1_048_576, 65_536),
    ModelInfo("openrouter/anthropic/claude-sonnet-5.5", "Claude Sonnet 5.5 (OpenRouter)", 1_000_000, 64_000),
    ModelInfo("openrouter/openai/gpt-6.1-sol", "GPT-6.1 Sol (OpenRouter)", 922_000, 128_000),
    ModelInfo("deepseek/deepseek-v4-pro", "DeepSeek V4 Pro", 1_000_000, 64_000, images=False),
    ModelInfo("deepseek/deepseek-v4-flash", "DeepSeek V4 Flash", 1_000_000, 64_000, images=False),
    ModelInfo("groq/openai/gpt-oss-120b", "GPT-OSS 120B (Groq)", 131_072, 32_768, images=False),
    ModelInfo("groq/qwen/qwen3.8-27b", "Qwen 3.8 27B (Groq)", 131_072),
    ModelInfo("mistral/mistral-medium-latest", "Mistral Medium", 262_144),
    ModelInfo("mistral/mistral-large-4", "Mistral Large 4", 1_048_576),
    ModelInfo("xai/grok-4.7", "Grok 4.7", 500_000),
    ModelInfo("xai/grok-build-0.1", "Grok Build", 256_000),
)
_BY_ID = {info.id: info for info in CATALOGUE}


def models_of(provider: str) -> list[str]:
    return [model for model in _BY_ID if model.startswith(f"{provider}/")]


@lru_cache  # asked a dozen times in each step
def describe(model: str, api: Api) -> ModelInfo:
    """An unknown model gets the defaults, and a dated snapshot gets the facts of its model."""
    known = _BY_ID.get(model) or _BY_ID.get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model))
    name = model.partition("/")[2]
    reasoning = next(reasoning for pattern, reasoning in _FAMILIES[api] if re.search(pattern, name))
    return (known or ModelInfo(model, model))._replace(id=model, reasoning=reasoning)
