"""A session's use of models: builds every run, makes the single requests beside the loop, and counts the cost."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace
from importlib import import_module

import anyio

from acp_agent.compaction.compactor import Compactor
from acp_agent.compaction.summarizer import Summarizer
from acp_agent.loop.events import Compaction, Emit, LoopEvent, MessageEnd, MessageUpdate, Notice
from acp_agent.loop.hooks import Chain, Context, Hooks, Run, SomeHooks, deny_call, ignore_event
from acp_agent.loop.messages import AssistantMessage, Message, Usage, UserMessage
from acp_agent.loop.model import Complete, Done, ModelRequest, StreamEvent, StreamOptions
from acp_agent.loop.outcomes import LimitReached
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.reply import stream_reply
from acp_agent.loop.tools import Invocation, Permit
from acp_agent.providers.retry import FallbackModels
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import ChoicesChanged, UsageChanged

_FIRST_REQUEST_SECONDS = 0.3
_PAUSE_SECONDS = 2
_UNPRICED_REQUEST = 0.10  # dollars that a request of unknown price counts for against `max_cost`


class Models:
    def __init__(
        self, session: SessionBase, conversation: Conversation, user_hooks: Callable[[], Sequence[Hooks]]
    ) -> None:
        self._session = session
        self._conversation = conversation
        self._user_hooks = user_hooks
        self._providers = session.providers
        self._preloaded: set[str] = set()
        self._has_replied = anyio.Event()
        self._last_event = time.monotonic()
        self.limit = CostLimit(session.settings.max_cost, conversation)
        self.costs = Costs(session)
        self.used = 0
        self.compactor = self.new_compactor()
        critic = session.settings.critic_model
        self.judge = self.completer(critic) if critic else None

    def new_run(
        self,
        context: Context,
        policies: Sequence[Hooks],
        *,
        emit: Emit = ignore_event,
        permit: Permit = deny_call,
        started_by: Invocation | None = None,
    ) -> Run:
        """Every run of a session is built here: a prompt's, a sub-agent's, and that of a single request."""
        session = self._session
        options = StreamOptions(thinking=session.thinking, metadata={"session_id": session.id})
        fallbacks = FallbackModels(session.settings.fallback_models, self.preload)
        masking = self._conversation.masking
        return Run(
            context,
            session.model,
            fallbacks.wrap(self._stream),
            Chain(_WithinLimit(self.limit, started_by), masking, *policies, fallbacks),
            permit=permit,
            emit=emit,
            options=options,
            mask=masking.message,
            sequential=session.settings.sequential_tools,
        )

    def new_compactor(self) -> Compactor:
        settings = self._session.settings
        summarizer = Summarizer(
            settings.compaction,
            self.completer(settings.summary_model, whole=True),
            window=lambda: self.compactor.window(settings.summary_model or self._session.model),
            visible=self.visible,
        )
        return Compactor(
            summarizer,
            window=lambda model: settings.context_window or self._providers.info(model).window,
            target=settings.context_target,
            todos=lambda: self._conversation.todos,
        )

    def completer(self, model: str | None = None, *, quietly: bool = False, whole: bool = False) -> Complete:
        """Makes single requests to this model, or else to the session's. With `quietly`, retries are not reported.

        With `whole`, an answer that was cut off is an error.
        """

        async def warn(event: LoopEvent) -> None:
            if isinstance(event, Notice) and not quietly:
                self._conversation.show(event)

        async def complete(system: str, text: str) -> str:
            mask = self._conversation.masking.masker.mask
            run = self.new_run(Context(mask(system), [UserMessage.of(mask(text))]), self._request_hooks(), emit=warn)
            run.model, run.options = model or run.model, StreamOptions()
            reply = await stream_reply(run)
            if whole and reply.stop_reason in ("length", "refusal"):
                raise ValueError("The model's answer was cut off.")
            return reply.text

        return complete

    async def visible(self, messages: Sequence[Message]) -> Sequence[Message]:
        """What the user's hooks let a model see. Call it before quoting messages, as that loses their types."""
        run = self.new_run(self._conversation.context, self._request_hooks())
        given = set(map(id, messages))
        return [
            replace(each, as_sent=()) if isinstance(each, UserMessage) and id(each) not in given else each
            for each in await run.hooks.convert_to_llm(run, messages)
        ]

    def _request_hooks(self) -> list[Hooks]:
        return [SomeHooks(hooks, "convert_to_llm", "get_api_key") for hooks in self._user_hooks()]

    def preload(self, model: str) -> None:
        """Load a model's transport, limits and price before they are needed."""

        async def load() -> None:
            await self._providers.warm(model)
            before = self._providers.choices()
            self._session.in_background(self._preload_for_reply, model)
            await self._providers.refresh(model)
            if self._providers.choices() != before:
                self._conversation.show(ChoicesChanged())

        if model not in self._preloaded:
            self._preloaded.add(model)
            self._session.in_background(load)

    async def _preload_for_reply(self, model: str) -> None:
        """Load what the end of a reply needs, but first let a prompt that is waiting send its request."""
        with anyio.move_on_after(_FIRST_REQUEST_SECONDS):
            await self._has_replied.wait()
        self._session.in_background(self._providers.cost, model, Usage())  # only to load the prices
        await anyio.to_thread.run_sync(import_module, "jsonschema", abandon_on_cancel=True)
        # Importing an SDK slows everything else down, and plain HTTP serves meanwhile. So wait for a pause.
        while (quiet := time.monotonic() - self._last_event) < _PAUSE_SECONDS:
            await anyio.sleep(_PAUSE_SECONDS - quiet)
        await self._providers.warm(model, with_sdk=True)

    def on_event(self, event: LoopEvent) -> None:
        self._last_event = time.monotonic()
        match event:
            case MessageUpdate():
                self._has_replied.set()
            case MessageEnd(AssistantMessage(usage=usage) as reply) if reply.stop_reason not in ("error", "aborted"):
                used = (usage and usage.input) or self.compactor.estimate(self._conversation.context, reply.model)
                self.show_usage(used, reply.model)
            case Compaction(tokens=int() as tokens):
                self.show_usage(tokens)

    async def _stream(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        async with aclosing(self._providers.stream(request)) as events:
            async for event in events:
                if isinstance(event, Done):
                    self.limit.count(await self.costs.charge(request.model, event))
                yield event

    async def warn_of_lost_cache(self) -> None:
        """After the user has chosen another model."""
        model, used = self._session.model, self.used
        if not used:
            return
        cost = await self._providers.cost(model, Usage(used, cache_write=used))
        cached = await self._providers.cost(model, Usage(used, cache_read=used))
        price = f", for about ${cost:.2f}" if cost else ""
        price += f" instead of ${cached:.2f}" if cost and cached and cached < cost else ""
        text = f"The prompt cache does not carry over, so {model} will read all {used:,} tokens anew{price}."
        self._conversation.show(Notice(text))

    def show_stored_usage(self) -> None:
        """After a load or a rewind. An estimate would miss the system prompt and the tools until the first request."""
        context, state = self._conversation.context, self._conversation.state
        self.show_usage(state.context_tokens or self.compactor.estimate(context, self._session.model))

    def show_usage(self, used: int, model: str | None = None) -> None:
        self.used = used
        self._conversation.show(
            UsageChanged(used, self.compactor.window(model or self._session.model), self.costs.total)
        )


class CostLimit:
    """Holds one prompt to `max_cost`. Every request counts, and all its runs wait for the same answer."""

    def __init__(self, max_cost: float, conversation: Conversation) -> None:
        self._max_cost = max_cost
        self._conversation = conversation
        self._asking = anyio.Lock()
        self.begin_prompt()

    def begin_prompt(self) -> None:
        self._dollars, self._unpriced, self._allowed = 0.0, 0, self._max_cost
        self.is_stopped = False

    def count(self, cost: float | None) -> None:
        self._dollars += cost or 0
        self._unpriced += cost is None

    @property
    def _spent(self) -> float:
        return self._dollars + self._unpriced * _UNPRICED_REQUEST

    async def check(self) -> None:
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
                    self._allowed = self._spent + self._max_cost
                else:
                    self.is_stopped = True
                    self._conversation.record(Notice(reason, "warning"))  # here, as the run may be a sub-agent's
        if self.is_stopped:
            raise LimitReached(reason)


@dataclass(eq=False)
class _WithinLimit(Hooks):
    limit: CostLimit
    started_by: Invocation | None  # the call whose clock stops while the user is asked

    async def transform_context(self, run: Run, context: Context) -> Context:
        if run.turns:  # a judge or a summary has none: stopping it would waste the work before it
            with self.started_by.waiting_for_person() if self.started_by else nullcontext():
                await self.limit.check()
        return context


class Costs:
    """Adds up what a session's requests cost, and how much of their input came from the prompt cache."""

    def __init__(self, session: SessionBase) -> None:
        self._session = session
        self._unpriced_models: set[str] = set()
        self._input = self._cache_read = 0
        self.total: float | None = None

    async def charge(self, model: str, done: Done) -> float | None:
        """Returns the cost of this request, if it is known."""
        if usage := done.usage:
            self._input += usage.input
            self._cache_read += usage.cache_read
        cost = await self._session.providers.cost(model, usage) if usage and done.cost is None else done.cost
        if cost is not None:
            self.total = (self.total or 0) + cost
            self._session.store.update(self._session.id, cost=self.total)
        elif usage:
            self._unpriced_models.add(model)
        return cost

    def describe_cost(self) -> str:
        if not self._unpriced_models:
            return "unknown" if self.total is None else f"${self.total:.4f}"
        known = "unknown" if self.total is None else f"more than ${self.total:.4f}"
        models = ", ".join(sorted(self._unpriced_models))
        return f"{known}, as no price is known for {models}. You can give one in the provider's `prices` setting"

    def describe_cache(self) -> str:
        """Empty until a provider has counted some input."""
        return f"{self._cache_read / self._input:.0%} of {self._input:,} input tokens" if self._input else ""
