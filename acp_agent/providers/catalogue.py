"""Built-in facts about models, used until the provider's own model list arrives.

The patterns match a model's plain name: in lower case, with dashes for dots, and without the prefix, date or
version that a provider adds. So a model has the same limits under any provider.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from acp_agent.loop.thinking import THINKING_LEVELS, ThinkingLevel
from acp_agent.providers.settings import Api

DEFAULT_WINDOW = 128_000
DEFAULT_MAX_OUTPUT = 16_384
MIN_WORKING_WINDOW = 16_000  # the system prompt, the tools and two or three files


class Reasoning(NamedTuple):
    """How a model is told to think."""

    form: Literal["effort", "budget"] = "effort"
    levels: tuple[ThinkingLevel, ...] = ()  # those it accepts, in rising order
    always: bool = False  # it cannot be turned off
    max_budget: int | None = None
    off_type: Literal["disabled", "between_tools"] = "disabled"  # Anthropic's word for `off`
    opt_in: bool = False  # below its lowest level it does not think at all

    def clamp(self, wanted: ThinkingLevel) -> ThinkingLevel | None:
        """The highest level up to `wanted`, or else the lowest. None means that no thinking field is sent."""
        if wanted in self.levels:
            return wanted
        on = [level for level in self.levels if level != "off" or self.opt_in]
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
    sampling: Mapping[str, float] = {}  # values that the model wants, and that its server would not apply by itself
    window_is: Literal["guessed", "known", "loaded"] = "known"  # "loaded": as a local server has loaded the model


# In this table and the next, the first row that matches counts. OpenAI's windows leave out the room for output.
_LIMITS: Mapping[str, tuple[int, int | None]] = {  # the window, and the limit on output if it is known
    r"claude-3-(?!7)": (200_000, 4096),
    r"claude-(opus-4(-[01])?$|4-opus)": (200_000, 32_000),
    r"claude-(3-7|4-sonnet|\w+-4(-[05]\b|$))": (200_000, 64_000),
    r"claude-(\w+-4-|\w+-5$)": (1_000_000, 64_000),
    r"claude-\w+-[5-9]": (1_000_000, 128_000),
    r"gpt-oss": (131_072, 32_768),
    r"gpt-4-1": (1_000_000, 32_768),
    r"gpt-(.*-chat|5-3$)": (128_000, None),
    r"gpt-(6|5-6|5-4(-pro)?$)": (922_000, 128_000),
    r"gpt-5-5": (872_000, 128_000),
    r"gpt-5": (272_000, 128_000),
    r"o[134](-|$)|codex-mini": (200_000, 100_000),
    r"gemini-2-0-flash": (1_048_576, 8192),
    r"gemini-((2-5|4)-|(pro|flash|flash-lite)-latest)": (1_048_576, 65_536),
    r"gemini-3": (1_000_000, 65_536),
    r"deepseek-(v4|flash)": (1_000_000, 384_000),
    r"gemma-4-(26|31)b": (262_144, None),
    r"kimi-k3": (1_048_576, None),
    r"kimi-k2-([5-7]|0905|thinking|turbo)": (262_144, None),
    r"(zai-)?glm-5-[2-4]": (1_000_000, None),
    r"glm-(4-7|5)": (200_000, None),
    r"minimax-m[34]": (1_000_000, None),
    r"minimax-m2": (204_800, None),
    r"qwen3-[68]-27b": (131_072, None),
    r"mistral-large-4": (1_048_576, None),
    r"mistral-(medium-(latest|3-5|2604)|large-2512|small-2603)|(devstral|ministral-\w+)-2512": (262_144, None),
    r"codestral": (256_000, None),
    r"grok-4-[5-7]": (500_000, None),
    r"grok-4-(3|20)": (1_000_000, None),
    r"grok-4-(1-)?fast": (2_000_000, None),
    r"grok-(build|code|4$|4-0709)": (256_000, None),
    r"": (DEFAULT_WINDOW, None),
}
_TEXT_ONLY = r"gpt-oss|deepseek-v4(?![-p]1|-flash-vision)"

_THREE: tuple[ThinkingLevel, ...] = ("low", "medium", "high")
_FIVE: tuple[ThinkingLevel, ...] = (*_THREE, "xhigh", "max")
_ON = THINKING_LEVELS[1:]
_GROK = (
    (r"grok-4-7", Reasoning("effort", (*_THREE, "xhigh"), always=True)),
    (r"grok-(4|code|build)", Reasoning()),
)
_GPT = (
    (r"(chat)?gpt-([34]|.*-chat)", Reasoning()),
    (r"gpt-6(.*-astra|-[1-9]-sol)", Reasoning("effort", _FIVE, always=True)),
    (r"gpt-(6|5-6)", Reasoning("effort", ("off", *_FIVE))),
    (r"gpt-5-[2-5](-mini|-nano|$)", Reasoning("effort", ("off", *_THREE, "xhigh"))),
    (r"gpt-5|o\d", Reasoning("effort", _THREE, always=True)),
)
_REASONING: Mapping[Api, tuple[tuple[str, Reasoning], ...]] = {
    "anthropic": (
        (r"claude-3-(?!7)", Reasoning()),
        (r"claude-(3-7|\w+-4(-[015])?$)", Reasoning("budget", _ON)),
        (r"claude-\w+-4-6", Reasoning("effort", (*_THREE, "max"))),
        (r"claude-sonnet-5-5", Reasoning("effort", ("off", *_FIVE), off_type="between_tools")),
        (r"claude-(fable|mythos|(opus|sonnet)-(5-[5-9]|[6-9]))", Reasoning("effort", _FIVE, always=True)),
        (r"claude-", Reasoning("effort", ("off", *_FIVE))),
        (r"", Reasoning("budget", _ON)),
    ),
    "responses": (*_GPT, *_GROK, (r"", Reasoning("effort", _THREE))),
    "gemini": (
        (r"gemini-2-5-pro", Reasoning("budget", _ON, always=True, max_budget=32_768)),
        (r"gemini-2-5", Reasoning("budget", THINKING_LEVELS, max_budget=24_576)),
        (r"gemini-[12]|gemma", Reasoning()),
        (r"gemini-4-(argon|neon|hydrogen)", Reasoning("effort", (*_THREE, "xhigh"), always=True)),
        (r"", Reasoning("effort", _THREE, always=True)),
    ),
    "chat": (
        *_GPT,
        *_GROK,
        (r"deepseek-(v4|flash)", Reasoning("effort", ("off", "high", "max"))),
        (r"mistral-medium-(latest|3-5|2604)", Reasoning("effort", ("off", "high"), opt_in=True)),
        (r"mistral-|devstral|codestral|ministral", Reasoning()),
        (r"", Reasoning("effort", _THREE)),
    ),
}

# The models that the picker offers. The first of a provider is its default.
_NAMES = {
    "anthropic/claude-sonnet-5-6": "Claude Sonnet 5.6",
    "anthropic/claude-opus-5-6": "Claude Opus 5.6",
    "anthropic/claude-fable-5-2": "Claude Fable 5.2",
    "anthropic/claude-haiku-5-5": "Claude Haiku 5.5",
    "anthropic/claude-sonnet-5-5": "Claude Sonnet 5.5",
    "anthropic/claude-opus-5-5": "Claude Opus 5.5",
    "anthropic/claude-sonnet-4-6": "Claude Sonnet 4.6",
    "anthropic/claude-haiku-4-5": "Claude Haiku 4.5",
    "openai/gpt-6.2-sol": "GPT-6.2 Sol",
    "openai/gpt-6.3-astra": "GPT-6.3 Astra",
    "openai/gpt-6.1-terra": "GPT-6.1 Terra",
    "openai/gpt-6-luna": "GPT-6 Luna",
    "openai/gpt-5.5": "GPT-5.5",
    "openai/gpt-5.4-mini": "GPT-5.4 mini",
    "gemini/gemini-4-hydrogen": "Gemini 4 Hydrogen",
    "gemini/gemini-4-neon": "Gemini 4 Neon",
    "gemini/gemini-4-argon": "Gemini 4 Argon",
    "gemini/gemini-4-carbon": "Gemini 4 Carbon",
    "gemini/gemini-3.8-flash": "Gemini 3.8 Flash",
    "gemini/gemini-2.5-pro": "Gemini 2.5 Pro",
    "openrouter/anthropic/claude-sonnet-5.5": "Claude Sonnet 5.5 (OpenRouter)",
    "openrouter/openai/gpt-6.1-sol": "GPT-6.1 Sol (OpenRouter)",
    "deepseek/deepseek-v4-pro": "DeepSeek V4 Pro",
    "deepseek/deepseek-flash": "DeepSeek Flash",
    "groq/openai/gpt-oss-120b": "GPT-OSS 120B (Groq)",
    "groq/qwen/qwen3.8-27b": "Qwen 3.8 27B (Groq)",
    "mistral/mistral-medium-latest": "Mistral Medium",
    "mistral/mistral-large-4": "Mistral Large 4",
    "xai/grok-4.7": "Grok 4.7",
    "xai/grok-build-0.1": "Grok Build",
}


def models_of(provider: str) -> list[str]:
    return [model for model in _NAMES if model.startswith(f"{provider}/")]


def plain_name(model: str) -> str:
    """Turns `bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0` into `claude-haiku-4-5`."""
    name = re.sub(r"^([a-z-]+\.)+(?=[a-z])|(-v\d+:\d+|[:@].*)$", "", model.rpartition("/")[2].lower())
    return re.sub(r"-\d{4}-?\d\d-?\d\d$", "", name).replace(".", "-")


@lru_cache  # asked a dozen times in each turn
def describe(model: str, api: Api) -> ModelInfo:
    """An unknown model gets the defaults."""
    name = plain_name(model)
    pattern = next(pattern for pattern in _LIMITS if re.match(pattern, name))
    window, max_output = _LIMITS[pattern]
    reasoning = next(reasoning for pattern, reasoning in _REASONING[api] if re.match(pattern, name))
    if api == "chat" and model.partition("/")[0] == "ollama":  # it takes the same levels for every model
        reasoning = Reasoning("effort", ("off", *_THREE))
    images = not re.match(_TEXT_ONLY, name)
    info = ModelInfo(model, _NAMES.get(model, model), window, max_output or DEFAULT_MAX_OUTPUT, images, reasoning)
    return info if pattern else info._replace(window_is="guessed")
