"""A script that prints one model's rates for each half hour of today, in the form that prices.py reads."""

import json
import sys
from datetime import UTC, datetime, timedelta

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, TieredPrices


def _rates(price: ModelPrice) -> dict[str, list[tuple[int, float]]]:
    rates = {}
    for kind in ("input", "cache_read", "cache_write", "cache_write_1h", "output"):
        rate = getattr(price, f"{kind}_mtok", None)
        if isinstance(rate, TieredPrices):
            rates[kind] = [(-1, float(rate.base)), *((tier.start, float(tier.price)) for tier in rate.tiers)]
        elif rate is not None:
            rates[kind] = [(-1, float(rate))]
    return rates


def _day(name: str, provider_id: str, url: str) -> list[dict[str, list[tuple[int, float]]]]:
    try:
        _, model = get_snapshot().find_provider_model(name, None, provider_id or None, url or None)
    except LookupError:
        return []
    start = datetime.now(UTC).replace(hour=0, minute=15)
    day = [_rates(model.get_prices(start + timedelta(minutes=30 * part))) for part in range(48)]
    return day if all("input" in rates and "output" in rates for rates in day) else []


if __name__ == "__main__":
    print(json.dumps(_day(*sys.argv[1:])))
