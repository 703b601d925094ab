"""The `[providers.NAME]`, `[thinking_budgets]` and `[retry]` settings."""

import json
from dataclasses import field
from typing import Annotated, Any, Literal, TypeAlias

from acp_agent.settings_schema import Constraints, settings_table

Api: TypeAlias = Literal["chat", "responses", "anthropic", "gemini"]
TransportName: TypeAlias = Literal["http", "sdk"]
LOCATION_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9.:_-]*$"

Price = Annotated[float, Constraints(ge=0, allow_inf_nan=False)]
Location = Annotated[str, Constraints(pattern=LOCATION_PATTERN)]
Budget = Annotated[int, Constraints(ge=1, le=1_000_000)]


@settings_table
class ModelPrices:
    """US dollars for a million tokens. Cached tokens cost the same as `input` unless they have a price."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None


@settings_table
class ProviderSettings:
    """A provider of the user's own or, under a preset's name, changes to that preset. None keeps the default."""

    api: Api | None = None
    base_url: Annotated[str, Constraints(pattern=r"^https?://\S+$")] | None = None
    key_env: Annotated[str, Constraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    extra_body: dict[str, Any] = field(default_factory=dict)
    models: list[str] = field(default_factory=list)
    deployments: dict[str, str] = field(default_factory=dict)  # the model that each name stands for
    context_window: Annotated[int, Constraints(ge=1024)] | None = None
    max_output: Annotated[int, Constraints(ge=16)] | None = None
    images: bool | None = None
    transport: TransportName | None = None
    cache_ttl: Literal["5m", "1h"] | None = None
    prices: dict[str, ModelPrices] = field(default_factory=dict)  # by model
    region: Location | None = None
    project: Location | None = None
    resource: Location | None = None

    def __post_init__(self) -> None:
        if taken := self.extra_body.keys() & {"messages", "input", "contents", "tools", "stream"}:
            raise ValueError(f"extra_body cannot replace `{min(taken)}`")
        try:
            json.dumps(self.extra_body, allow_nan=False)
        except TypeError:
            raise ValueError("a date in extra_body needs quotes") from None


@settings_table
class ThinkingBudgets:
    """Tokens of thinking for each level."""

    minimal: Budget = 1024
    low: Budget = 4096
    medium: Budget = 10_000
    high: Budget = 20_000
    xhigh: Budget = 32_000
    max: Budget = 60_000


@settings_table
class RetrySettings:
    """Times are in seconds."""

    tries: Annotated[int, Constraints(ge=1, le=100)] = 5
    first_wait: Annotated[float, Constraints(gt=0, le=3600)] = 1
    last_wait: Annotated[float, Constraints(gt=0, le=3600)] = 16
    longest_retry_after: Annotated[float, Constraints(ge=0, le=86_400)] = 300
    idle_timeout: Annotated[float, Constraints(gt=0, le=86_400)] = 300
