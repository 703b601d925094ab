"""The `[providers.NAME]`, `[thinking_budgets]` and `[retry]` settings."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

Api: TypeAlias = Literal["chat", "responses", "anthropic", "gemini"]
TransportName: TypeAlias = Literal["http", "sdk"]
LOCATION_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9.:_-]*$"


class ModelPrices(BaseModel):
    """US dollars for a million tokens. Cached tokens cost the same as `input` unless they have a price."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class ProviderSettings(BaseModel):
    """A provider of the user's own or, under a preset's name, changes to that preset. None keeps the default."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)

    api: Api | None = None
    base_url: str | None = Field(default=None, pattern=r"^https?://\S+$")
    key_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    headers: dict[str, str] = Field(default={}, repr=False)
    models: list[str] = []
    context_window: int | None = Field(default=None, ge=1024)
    max_output: int | None = Field(default=None, ge=16)
    images: bool | None = None
    transport: TransportName | None = None
    cache_ttl: Literal["5m", "1h"] | None = None
    prices: dict[str, ModelPrices] = {}  # by model
    region: str | None = Field(default=None, pattern=LOCATION_PATTERN)
    project: str | None = Field(default=None, pattern=LOCATION_PATTERN)
    resource: str | None = Field(default=None, pattern=LOCATION_PATTERN)


class ThinkingBudgets(BaseModel):
    """Tokens of thinking for each level."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    minimal: int = Field(default=1024, ge=1, le=1_000_000)
    low: int = Field(default=4096, ge=1, le=1_000_000)
    medium: int = Field(default=10_000, ge=1, le=1_000_000)
    high: int = Field(default=20_000, ge=1, le=1_000_000)
    xhigh: int = Field(default=32_000, ge=1, le=1_000_000)
    max: int = Field(default=60_000, ge=1, le=1_000_000)


class RetrySettings(BaseModel):
    """Times are in seconds."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    tries: int = Field(default=5, ge=1, le=100)
    first_wait: float = Field(default=1, gt=0, le=3600)
    last_wait: float = Field(default=16, gt=0, le=3600)
    longest_retry_after: float = Field(default=300, ge=0, le=86_400)
    idle_timeout: float = Field(default=300, gt=0, le=86_400)
