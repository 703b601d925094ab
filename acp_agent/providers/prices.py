"""What a request cost.

genai-prices takes 21 MB and most of a second to load, so a child process reads one model's rates and ends.
"""

from __future__ import annotations

import json
import logging
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import anyio

if TYPE_CHECKING:
    from acp_agent.loop.messages import Usage
    from acp_agent.providers.settings import ModelPrices

LOOKUP_SECONDS = 30
_DAY_SECONDS = 86_400

# For each kind of token, rising tiers of (the prompt's size above which it applies, dollars per million).
Rates: TypeAlias = dict[str, list[tuple[int, float]]]


class PriceQuery(NamedTuple):
    model: str
    provider_id: str
    url: str  # finds the provider when there is no id


# The rates for each half hour of the UTC day; empty if the price is unknown. All sessions share this cache.
_rates_by_query: dict[PriceQuery, list[Rates]] = {}
_lookup_lock = threading.Lock()
_log = logging.getLogger(__name__)


def is_loaded(query: PriceQuery) -> bool:
    return query in _rates_by_query


async def load(query: PriceQuery) -> None:
    if query not in _rates_by_query:
        await anyio.to_thread.run_sync(_look_up, query, abandon_on_cancel=True)


def current_rates(query: PriceQuery) -> Rates | None:
    day = _rates_by_query.get(query)
    return day[int(time.time() % _DAY_SECONDS * len(day) / _DAY_SECONDS)] if day else None


def flat_rates(prices: ModelPrices) -> Rates:
    return {kind: [(-1, price)] for kind, price in vars(prices).items() if price is not None}


def cost(rates: Rates, usage: Usage, cache_ttl: str) -> float:
    write_kind = "cache_write_1h" if cache_ttl == "1h" and "cache_write_1h" in rates else "cache_write"
    counts = {
        "input": max(0, usage.input - usage.cache_read - usage.cache_write),
        "cache_read": usage.cache_read,
        write_kind: usage.cache_write,
        "output": usage.output,
    }
    return sum(count * _rate(rates.get(kind) or rates["input"], usage.input) for kind, count in counts.items()) / 1e6


def _rate(tiers: list[tuple[int, float]], prompt_size: int) -> float:
    return next(rate for start, rate in reversed(tiers) if prompt_size > start)


def _look_up(query: PriceQuery) -> None:
    command = [sys.executable, "-P", str(Path(__file__).with_name("price_lookup.py")), *query]
    with _lookup_lock:
        if query in _rates_by_query:
            return
        try:
            child = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=LOOKUP_SECONDS, check=True
            )
            _rates_by_query[query] = json.loads(child.stdout)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            _log.warning("Could not look up the price of %s: %s", query.model, error)
            _rates_by_query[query] = []
