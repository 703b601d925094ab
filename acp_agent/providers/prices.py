"""What a request cost, in US dollars."""

from __future__ import annotations

import runpy
import threading
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    from genai_prices import types

    from acp_agent.loop.messages import Usage
    from acp_agent.providers.presets import Provider
    from acp_agent.providers.settings import ModelPrices

_one_list_at_a_time = threading.Lock()


def cost_at(prices: ModelPrices, usage: Usage) -> float:
    """At the user's own prices."""
    read = prices.input if prices.cache_read is None else prices.cache_read
    write = prices.input if prices.cache_write is None else prices.cache_write
    uncached = max(0, usage.input - usage.cache_read - usage.cache_write)
    cached = usage.cache_read * read + usage.cache_write * write
    return (uncached * prices.input + cached + usage.output * prices.output) / 1e6


async def published_cost(provider: Provider, model: str, usage: Usage) -> float | None:
    """At the prices in genai-prices. It knows a provider of the user's own by its URL, but never a local server."""
    is_hosted = provider.base_url.startswith("https://") and "@" not in provider.base_url
    if not (provider.prices or is_hosted):
        return None
    return await anyio.to_thread.run_sync(_calculate, provider, model, usage, abandon_on_cancel=True)


def _calculate(provider: Provider, model: str, usage: Usage) -> float | None:
    import genai_prices  # slow to import

    with _one_list_at_a_time:
        found = _entry(model, provider.prices or None, provider.base_url)
    tokens = genai_prices.Usage(
        input_tokens=max(usage.input, usage.cache_read + usage.cache_write),
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write if provider.cache_ttl == "1h" and "claude" in model else 0,
    )
    try:
        return float(found[1].calc_price(tokens, found[0]).total_price) if found else None
    except (LookupError, ValueError):
        return None


@lru_cache
def _entry(model: str, provider_id: str | None, url: str) -> tuple[types.Provider, types.ModelInfo] | None:
    """The list of all prices is run and not imported, so that its megabytes are freed once the entry is found."""
    from genai_prices.data_snapshot import DataSnapshot

    everything = DataSnapshot(runpy.run_module("genai_prices.data")["providers"], from_auto_update=False)
    try:
        provider, entry = everything.find_provider_model(model, None, provider_id, url)
    except LookupError:
        return None
    return replace(provider, models=[]), entry
