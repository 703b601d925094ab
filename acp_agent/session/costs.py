"""What a session's requests cost, and the limit on what one prompt may spend."""

from contextlib import nullcontext
from dataclasses import dataclass

import anyio

from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.model import Done
from acp_agent.loop.outcomes import LimitReached
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Invocation
from acp_agent.session.conversation import Conversation

_UNPRICED_REQUEST = 0.10  # dollars that a request of unknown price counts for against `max_cost`


class Costs:
    """Every request counts toward `max_cost`, and all the runs of a prompt wait for the same answer."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._session = conversation.session
        self._unpriced_models: set[str] = set()
        self._input = self._cache_read = 0
        self._asking = anyio.Lock()
        self.total: float | None = None
        self.begin_prompt()

    def begin_prompt(self) -> None:
        self._dollars, self._unpriced = 0.0, 0  # what this prompt has used
        self._allowed = self._session.settings.max_cost
        self.is_stopped = False

    async def charge(self, model: str, done: Done) -> None:
        if usage := done.usage:
            self._input += usage.input
            self._cache_read += usage.cache_read
        cost = await self._session.providers.cost(model, usage) if usage and done.cost is None else done.cost
        if cost is None:
            self._unpriced += 1
            self._unpriced_models.update([model] if usage else [])
        else:
            self._dollars += cost
            self.total = (self.total or 0) + cost
            self._session.store.update(self._session.id, cost=self.total)

    async def check_limit(self) -> None:
        """At the limit, ask whether to spend as much again. Raises LimitReached unless the user agrees."""
        if self._spent < self._allowed:
            return
        async with self._asking:
            parts = [f"${self._dollars:.2f}"] if self._dollars else []
            parts += [f"{self._unpriced} requests of unknown price"] if self._unpriced else []
            used = " and ".join(parts)
            reason = f"Stopped after {used}. Say “continue” to go on, or raise `max_cost`."
            if self._spent >= self._allowed and not self.is_stopped:
                if await self._conversation.confirm("max_cost", Proposal(f"This prompt has used {used}. Go on?")):
                    self._allowed = self._spent + self._session.settings.max_cost
                else:
                    self.is_stopped = True
                    self._conversation.record(Notice(reason, "warning"))  # here, as the run may be a sub-agent's
        if self.is_stopped:
            raise LimitReached(reason)

    @property
    def _spent(self) -> float:
        return self._dollars + self._unpriced * _UNPRICED_REQUEST

    def describe_cost(self) -> str:
        if not self._unpriced_models:
            return "unknown" if self.total is None else f"${self.total:.4f}"
        known = "unknown" if self.total is None else f"more than ${self.total:.4f}"
        models = ", ".join(sorted(self._unpriced_models))
        return f"{known}, as no price is known for {models}. You can give one in the provider's `prices` setting"

    def describe_cache(self) -> str:
        """Empty until a provider has counted some input."""
        return f"{self._cache_read / self._input:.0%} of {self._input:,} input tokens" if self._input else ""


@dataclass(eq=False)
class CostLimit(Hooks):
    costs: Costs
    started_by: Invocation | None  # the call whose clock stops while the user is asked

    async def transform_context(self, run: Run, context: Context) -> Context:
        if run.turns:  # a judge or a summary has none: stopping it would waste the work before it
            with self.started_by.waiting_for_person() if self.started_by else nullcontext():
                await self.costs.check_limit()
        return context
