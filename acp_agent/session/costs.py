"""Adds up what a session's requests cost, and how much of their input came from the prompt cache."""

from collections.abc import Callable

import anyio

from acp_agent.loop.messages import Usage
from acp_agent.loop.model import Done
from acp_agent.providers.registry import Providers

PRICE_SECONDS = 3  # the longest that a prompt's answer waits for a price


class Costs:
    def __init__(self, providers: Providers, save: Callable[[float], None]) -> None:
        self._providers = providers
        self._save = save
        self._waiting: list[tuple[str, Usage]] = []  # replies that came before their price was loaded
        self._unpriced_models: set[str] = set()
        self._input = self._cache_read = 0
        self.total: float | None = None

    def charge(self, model: str, done: Done) -> None:
        if usage := done.usage:
            self._input += usage.input
            self._cache_read += usage.cache_read
        if done.cost is not None:
            self._add(done.cost)
        elif usage:
            self._price(model, usage)

    async def settle(self) -> bool:
        """Charge the replies that were waiting for a price. False if there were none."""
        if not self._waiting:
            return False
        with anyio.move_on_after(PRICE_SECONDS):
            for model in {model for model, _ in self._waiting}:
                await self._providers.load_price(model)
        waiting, self._waiting = self._waiting, []
        for model, usage in waiting:
            self._price(model, usage)
        return True

    def describe_cost(self) -> str:
        if not self._unpriced_models:
            return "unknown" if self.total is None else f"${self.total:.4f}"
        known = "unknown" if self.total is None else f"more than ${self.total:.4f}"
        models = ", ".join(sorted(self._unpriced_models))
        return f"{known}, as no price is known for {models}. You can give one in the provider's `prices` setting"

    def describe_cache(self) -> str:
        """Empty until a provider has counted some input."""
        return f"{self._cache_read / self._input:.0%} of {self._input:,} input tokens" if self._input else ""

    def _price(self, model: str, usage: Usage) -> None:
        if self._providers.price_pending(model):
            self._waiting.append((model, usage))
        elif (cost := self._providers.cost(model, usage)) is None:
            self._unpriced_models.add(model)
        else:
            self._add(cost)

    def _add(self, cost: float) -> None:
        self.total = (self.total or 0) + cost
        self._save(self.total)
