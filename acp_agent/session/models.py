"""A session's use of models: their windows, single calls beside the loop, and what it all costs."""

from collections.abc import Callable
from importlib import import_module

import anyio

from acp_agent.compaction.compactor import Compactor
from acp_agent.loop.events import Compaction, LoopEvent, MessageEnd, MessageUpdate
from acp_agent.loop.messages import AssistantMessage, Usage, UserMessage
from acp_agent.loop.model import Complete, ModelRequest, StreamOptions, complete
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import ChoicesChanged, UsageChanged
from acp_agent.session.session import Session

PRICE_SECONDS = 3  # the longest that a prompt's answer waits for a price
_FIRST_REQUEST_SECONDS = 0.3


class Models:
    def __init__(self, session: Session, thread: Conversation, background: Callable[..., None]) -> None:
        self._session = session
        self._thread = thread
        self._background = background
        self._providers = session.providers
        self._prepared: set[str] = set()
        self._unpriced: list[tuple[str, Usage]] = []
        self._has_replied = anyio.Event()
        self.cost: float | None = None
        self.used = 0
        self.compactor = self.new_compactor()
        critic = session.settings.critic_model
        self.judge = self.asking(critic) if critic else None

    def options(self) -> StreamOptions:
        session = self._session
        timeout = session.settings.retry.idle_timeout
        return StreamOptions(thinking=session.thinking, metadata={"session_id": session.id}, timeout=timeout)

    def new_compactor(self) -> Compactor:
        settings = self._session.settings
        return Compactor(
            settings.compaction,
            window=lambda model: settings.context_window or self._providers.info(model).window,
            summarize=self.asking(settings.summary_model),
            summarizer_window=lambda: self.compactor.window(settings.summary_model or self._session.model),
            todos=lambda: self._thread.todos,
        )

    def asking(self, model: str | None = None, *, quietly: bool = False) -> Complete:
        """Single calls without tools, to this model or else to the session's. `quietly` tells of no retry."""

        async def ask(system: str, text: str) -> str:
            chosen = model or self._session.model
            options = StreamOptions(timeout=self._session.settings.retry.idle_timeout)
            request = ModelRequest(chosen, system, [UserMessage.of(text)], options=options)
            answer, done = await complete(self._providers.stream, request, None if quietly else self._thread.warn)
            self.charge(chosen, done.usage)
            return answer

        return ask

    def prepare(self, model: str) -> None:
        """Load a model's SDK, limits and price ahead of need."""

        async def load() -> None:
            await self._providers.warm(model)
            before = self._providers.choices()
            self._background(self._prepare_for_reply, model)
            await self._providers.refresh(model)
            if self._providers.choices() != before:
                self._thread.show(ChoicesChanged())

        if model not in self._prepared:
            self._prepared.add(model)
            self._background(load)

    async def _prepare_for_reply(self, model: str) -> None:
        """Load what the end of a reply needs, but first let a prompt that waited for the SDK send its request."""
        with anyio.move_on_after(_FIRST_REQUEST_SECONDS):
            await self._has_replied.wait()
        self._background(self._providers.load_price, model)
        await anyio.to_thread.run_sync(import_module, "jsonschema", abandon_on_cancel=True)

    def hear(self, event: LoopEvent) -> None:
        match event:
            case MessageUpdate():
                self._has_replied.set()
            case MessageEnd(AssistantMessage(usage=usage) as reply) if reply.stop_reason not in ("error", "aborted"):
                self.charge(reply.model, usage)
                self.show_usage((usage and usage.input) or self.compactor.estimate(self._thread.context, reply.model))
            case Compaction(tokens=int() as tokens):
                self.show_usage(tokens)

    def charge(self, model: str, usage: Usage | None) -> None:
        if usage and self._providers.price_pending(model):
            self._unpriced.append((model, usage))
        elif usage and (price := self._providers.cost(model, usage)) is not None:
            self.cost = (self.cost or 0) + price
            with self._thread.saving():
                self._session.host.store.update(self._session.id, cost=self.cost)

    async def settle_cost(self) -> None:
        """Charge the replies that came before their price was known."""
        if not self._unpriced:
            return
        with anyio.move_on_after(PRICE_SECONDS):
            for model in {model for model, _ in self._unpriced}:
                await self._providers.load_price(model)
        unpriced, self._unpriced = self._unpriced, []
        for model, usage in unpriced:
            self.charge(model, usage)
        self.show_usage(self.used)

    def show_usage(self, used: int) -> None:
        self.used = used
        self._thread.show(UsageChanged(used, self.compactor.window(self._session.model), self.cost))
