"""A session's use of models: builds every run, makes the single requests beside the loop, and keeps the meters."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace

import anyio

from acp_agent.compaction.compactor import Compactor
from acp_agent.compaction.sizes import has_more_tokens, prefix_size, text_size
from acp_agent.extensions.instructions import given_instructions
from acp_agent.loop.events import Compaction, Emit, LoopEvent, MessageEnd, MessageUpdate, Notice, Todo
from acp_agent.loop.hooks import Chain, Context, Hooks, Run, SomeHooks, deny_call, ignore_event
from acp_agent.loop.messages import AssistantMessage, Message, Usage, UserMessage
from acp_agent.loop.model import BYTES_PER_TOKEN, Done, ModelRequest, StreamEvent, StreamOptions
from acp_agent.loop.outcomes import LimitReached
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.reply import stream_reply
from acp_agent.loop.tools import Invocation, Permit
from acp_agent.prompts import prompt
from acp_agent.providers.catalogue import MIN_WORKING_WINDOW
from acp_agent.providers.retry import FallbackModels
from acp_agent.session.base import PromptTooLong
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import ChoicesChanged, UsageChanged
from acp_agent.workspace.files.reader import in_thread

_FIRST_REQUEST_SECONDS = 0.3
_PAUSE_SECONDS = 2
_UNPRICED_REQUEST = 0.10  # dollars that a request of unknown price counts for against `max_cost`


class Models:
    def __init__(self, conversation: Conversation, user_hooks: Callable[[], Sequence[Hooks]]) -> None:
        self._conversation = conversation
        self._session = session = conversation.session
        self._providers = session.providers
        self._user_hooks = user_hooks
        self._preloaded: set[str] = set()
        self._has_replied = anyio.Event()
        self._last_event = time.monotonic()
        self.costs = Costs(conversation)
        self.used = 0  # the tokens that the meter shows
        self.compactor = self.new_compactor()

    def new_run(
        self,
        context: Context,
        policies: Sequence[Hooks | None],
        *,
        emit: Emit = ignore_event,
        permit: Permit = deny_call,
        started_by: Invocation | None = None,
    ) -> Run:
        """Every run of a session is built here: a prompt's, a sub-agent's, and that of a single request."""
        session = self._session
        fallbacks = FallbackModels(session.settings.fallback_models, self.preload)
        masking = self._conversation.masking
        return Run(
            context,
            session.model,
            fallbacks.wrap(self._stream),
            Chain(_CostLimit(self.costs, started_by), masking, *filter(None, policies), fallbacks),
            permit=permit,
            emit=emit,
            options=StreamOptions(thinking=session.thinking, metadata={"session_id": session.id}),
            mask=masking.message,
            result_bytes=self.compactor.result_bytes,
            sequential=session.settings.sequential_tools,
        )

    def new_compactor(self) -> Compactor:
        return Compactor(self._session.settings.compaction, self._session.settings.context_target, self)

    @property
    def todos(self) -> Sequence[Todo]:
        return self._conversation.todos

    def stated_window(self, model: str) -> int:
        return self._session.settings.context_window or self._providers.info(model).window

    def window(self, model: str | None = None) -> int:
        return self.compactor.window(model or self._session.model)

    def summary_window(self) -> int:
        return self.window(self._session.settings.summary_model)

    async def require_room(self, text: str) -> None:
        """Raises PromptTooLong if the model surely cannot take this message. In any doubt, its provider decides."""
        model, tokens = self._session.model, text_size(text) // BYTES_PER_TOKEN
        is_guessed = self._providers.info(model).window_is == "guessed"
        if tokens > (MIN_WORKING_WINDOW if is_guessed else self.stated_window(model)):
            await self._providers.refresh(model)  # the true window may not have come yet
        room, window_is = self.stated_window(model), self._providers.info(model).window_is
        if window_is == "loaded":  # a local server may cut a request without a word, so the estimate has to decide
            room -= min(prefix_size(self._conversation.context) // BYTES_PER_TOKEN, room // 2)
        if tokens <= room or (window_is == "guessed" and not self._session.settings.context_window):
            return
        if window_is == "loaded" or await in_thread(has_more_tokens, text, room):
            why = f"Your message was not sent: it has about {tokens:,} tokens, and {model} has room for {room:,}."
            advice = "Shorten it, put the long part in a file and mention that, or pick a larger model."
            raise PromptTooLong(f"{why} {advice} If this model takes more, set `context_window`.")

    async def ask_summarizer(self, system: str, text: str) -> str:
        reply = await self.ask(system, text, self._session.settings.summary_model)
        if reply.stop_reason in ("length", "refusal"):
            raise ValueError("The model's answer was cut off.")
        return reply.text

    async def judge(self, task: str, text: str) -> str:
        """Ask the critic, or else the session's model. It also sees the instructions that the agent was given."""
        files = "\n\n".join(file.section for file in given_instructions(self._conversation.context).values())
        system = prompt("gates/instructions", task=task, files=files) if files else task
        return (await self.ask(system, text, self._session.settings.critic_model)).text

    async def ask(self, system: str, text: str, model: str | None, *, quietly: bool = False) -> AssistantMessage:
        """A single request to this model, or else to the session's. With `quietly`, retries are not reported."""

        async def warn(event: LoopEvent) -> None:
            if isinstance(event, Notice) and not quietly:
                self._conversation.show(event)

        mask = self._conversation.masking.masker.mask
        run = self.new_run(Context(mask(system), [UserMessage.of(mask(text))]), self._request_hooks(), emit=warn)
        run.model = model or run.model
        run.options = StreamOptions()
        return await stream_reply(run)

    async def visible(self, messages: Sequence[Message]) -> Sequence[Message]:
        """What the user's hooks let a model see. Call it before quoting messages, as that loses their types."""
        run = self.new_run(self._conversation.context, self._request_hooks())
        given = set(map(id, messages))
        seen = await run.hooks.convert_to_llm(run, messages)
        return [replace(it, as_sent=()) if isinstance(it, UserMessage) and id(it) not in given else it for it in seen]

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
        self._session.in_background(self._providers.load_prices, model)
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
                    await self.costs.charge(request.model, event)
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
        self._conversation.show(UsageChanged(used, self.window(model), self.costs.total))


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
            self._session.store.update_soon(self._session.id, cost=self.total)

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
class _CostLimit(Hooks):
    costs: Costs
    started_by: Invocation | None  # the call whose clock stops while the user is asked

    async def transform_context(self, run: Run, context: Context) -> Context:
        if run.turns:  # a judge or a summary has none: stopping it would waste the work before it
            with self.started_by.waiting_for_person() if self.started_by else nullcontext():
                await self.costs.check_limit()
        return context
