"""What a request cost at the prices in genai-prices. It is slow to import."""

import runpy
import threading
from dataclasses import replace
from functools import lru_cache

from genai_prices import types
from genai_prices.data_snapshot import DataSnapshot

from acp_agent.loop.messages import Usage
from acp_agent.providers.presets import Provider

_one_list_at_a_time = threading.Lock()


class PublishedPrice:
    def __init__(self, provider: Provider, model: str) -> None:
        """Blocks."""
        self._caches_for_an_hour = provider.cache_ttl == "1h" and "claude" in model
        with _one_list_at_a_time:
            self._found = _entry(model, provider.prices or None, provider.base_url)

    def cost(self, usage: Usage) -> float | None:
        tokens = types.Usage(
            input_tokens=max(usage.input, usage.cache_read + usage.cache_write),
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            cache_write_1h_tokens=usage.cache_write if self._caches_for_an_hour else 0,
        )
        try:
            return float(self._found[1].calc_price(tokens, self._found[0]).total_price) if self._found else None
        except (LookupError, ValueError):
            return None


@lru_cache
def _entry(model: str, provider_id: str | None, url: str) -> tuple[types.Provider, types.ModelInfo] | None:
    """The list of all prices is run and not imported, so that its megabytes are freed once the entry is found."""
    everything = DataSnapshot(runpy.run_module("genai_prices.data")["providers"], from_auto_update=False)
    try:
        provider, entry = everything.find_provider_model(model, None, provider_id, url)
    except LookupError:
        return None
    return replace(provider, models=[]), entry
