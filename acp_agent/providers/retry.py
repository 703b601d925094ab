"""What follows a failed request: another try, a timeout, the rest of a broken reply, or another model."""

import math
import random
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile

import anyio

from acp_agent.loop import model as deltas
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Context, Hooks, Run, Turn
from acp_agent.loop.messages import AssistantMessage, Message, Note, Text, UserMessage
from acp_agent.loop.model import Done, ModelError, ModelRequest, StreamEvent, StreamFunction, TextDelta, ended_early
from acp_agent.prompts import prompt
from acp_agent.providers.settings import RetrySettings

MAX_IDLE_TIMEOUTS = 2  # for one reply, as each is minutes long
MAX_CONTINUATIONS = 3  # in a row
MIN_REPEAT = 12  # characters; a shorter overlap is likely to be chance
_SENTENCE_END = re.compile(r"[.!?] |\n")
_JITTER = 0.2


class _OutOfTime(ModelError):
    """A timeout after which no other try is made."""


class IdleBudget:
    """The time that all the tries of one reply may spend waiting for a stream that turns out to be dead."""

    def __init__(self, name: str, timeout: float) -> None:
        self._name = name
        self._timeout = timeout
        self.seconds_left = MAX_IDLE_TIMEOUTS * self._timeout

    @property
    def timeout(self) -> float:
        """How long the next try may be silent."""
        return min(self._timeout, self.seconds_left)

    def spend(self, seconds: float) -> ModelError:
        """With less than half a timeout left, another try would have little chance, so none is made."""
        self.seconds_left -= seconds
        message = f"{self._name} sent nothing for {round(seconds, 2):g} s. To wait longer, raise retry.idle_timeout."
        return (_OutOfTime if self.seconds_left < self._timeout / 2 else ModelError)("unavailable", message)


def is_temporary(error: ModelError) -> bool:
    return error.kind in ("rate_limit", "unavailable") and not isinstance(error, _OutOfTime)


async def with_retries(
    stream: StreamFunction, settings: RetrySettings, request: ModelRequest
) -> AsyncGenerator[StreamEvent, None]:
    """Sends a request again after a temporary failure, unless the user has seen some of the reply.

    After text, the model is shown that text and asked to go on, and the new deltas extend the same reply.
    After a call has started, the reply ends there: complete calls run, an incomplete one is answered as cut off,
    and the loop's next request lets the model go on.
    """
    pieces: list[str] = []
    attempt, failures, breaks = request, 0, 0
    while True:
        repeat = _RepeatFilter("".join(pieces))
        has_output = has_call = is_done = False
        try:
            async with aclosing(stream(attempt)) as events:
                async for event in events:
                    has_output = has_output or _is_output(event)
                    has_call = has_call or isinstance(event, deltas.CallStart)
                    is_done = isinstance(event, Done)
                    for passed in repeat.take(event):
                        if isinstance(passed, TextDelta):
                            pieces.append(passed.text)
                        yield passed
            if is_done:
                return
            error = ended_early()
        except ModelError as caught:
            error = caught
        if not is_temporary(error):
            raise error
        if has_output:
            failures, breaks = 0, breaks + 1
            if breaks + _cut_replies(request) > MAX_CONTINUATIONS:
                raise error
            yield deltas.ThinkingEnd()
            yield deltas.TextEnd()
            yield deltas.StreamNotice(f"{error} The model is asked to go on from where it stopped.")
            if has_call:
                yield Done()
                return
            so_far = AssistantMessage((Text("".join(pieces)),), model=request.model, stop_reason="error")
            attempt = replace(request, messages=[*request.messages, so_far, _go_on_note()])
        else:
            failures += 1
            if failures == settings.tries:
                raise error
            wait = _wait_after(error, failures, settings)
            reason = f"{error} Retrying in {math.ceil(wait)} s (try {failures + 1} of {settings.tries})."
            for passed in repeat.take(deltas.Retrying(reason)):
                yield passed
            await anyio.sleep(wait)


def _is_output(event: StreamEvent) -> bool:
    return isinstance(event, deltas.CallStart) or (isinstance(event, TextDelta) and bool(event.text))


def _wait_after(error: ModelError, attempt: int, settings: RetrySettings) -> float:
    asked = error.retry_after
    if asked is not None and asked > settings.longest_retry_after:
        message = f"{error} It asks for a wait of {math.ceil(asked)} s. Try again then, or choose another model."
        raise ModelError(error.kind, message, retry_after=asked) from None
    if asked is not None:
        return asked
    progress = (attempt - 1) / max(settings.tries - 2, 1)
    wait: float = settings.first_wait * (settings.last_wait / settings.first_wait) ** progress
    return wait * random.uniform(1 - _JITTER, 1)


async def with_idle_timeout(
    stream: StreamFunction, budget: IdleBudget, request: ModelRequest
) -> AsyncGenerator[StreamEvent, None]:
    """For plugins' stream functions. The built-in ones set the timeout on the socket, which is cheaper."""
    async with aclosing(stream(request)) as events:
        while True:
            with anyio.move_on_after(budget.timeout) as scope:
                event = await anext(events, None)
            if scope.cancelled_caught:
                raise budget.spend(budget.timeout)
            if event is None:
                return
            yield event


def _go_on_note() -> Note:
    return Note("connection-lost", prompt("providers/continue_reply"))


def _cut_replies(request: ModelRequest) -> int:
    """How many replies in a row, at the end of the history, broke off inside a call."""
    count = 0
    for message in reversed(request.messages):
        calls = message.calls if isinstance(message, AssistantMessage) and message.stop_reason == "stop" else ()
        if any(call.cut_off and not call.error for call in calls):
            count += 1
        elif isinstance(message, AssistantMessage | UserMessage):
            break
    return count


class _RepeatFilter:
    """A model that is asked to go on often starts again, or repeats its last line. That part is dropped."""

    def __init__(self, shown: str) -> None:
        self._shown = shown
        self._held: str | None = ""  # None once the text is known to be new

    def take(self, event: StreamEvent) -> Sequence[StreamEvent]:
        if not self._shown:
            return (event,)
        if isinstance(event, deltas.Retrying):  # it would discard the text from before the break
            notices = [deltas.StreamNotice(event.reason)] if event.reason else []
            return (deltas.ThinkingEnd(), *notices)
        if isinstance(event, deltas.TextEnd | deltas.ThinkingEnd | deltas.CallEnd):
            event = replace(event, state=None)  # it is bound to the request to go on, which is not in the history
        if self._held is None:
            return (event,)
        if isinstance(event, TextDelta):
            self._held += event.text
            return () if self._held.lstrip() in self._shown else (self._release(self._held),)
        if self._held and isinstance(event, deltas.TextEnd | deltas.CallStart | Done):
            return (self._release(self._held), event)
        return (event,)

    def _release(self, held: str) -> TextDelta:
        self._held = None
        text, shown = held.lstrip(), self._shown.strip()
        sizes = range(min(len(text), len(shown)), max(min(MIN_REPEAT, len(shown)), 2) - 1, -1)
        size = next((size for size in sizes if shown.endswith(text[:size])), 0)
        if size:
            trailing_space = self._shown[len(self._shown.rstrip()) :]
            return TextDelta(text[size:].removeprefix(trailing_space))
        # It may have started again, and then chosen other words.
        ends = (found.end() for found in _SENTENCE_END.finditer(text))
        size = max(takewhile(lambda end: shown.startswith(text[:end]), ends), default=0)
        return TextDelta(f"\n{text[size:]}" if size >= MIN_REPEAT else held)


class FallbackModels(Hooks):
    """Moves a run to the next of `fallback_models` when its model is down or out of quota.

    It lives for one run, so the next prompt starts with the main model again. It goes after the compactor.
    """

    def __init__(self, models: Sequence[str], preload: Callable[[str], None]) -> None:
        self._models = models
        self._preload = preload
        self._failed: set[str] = set()
        self._broke_with: ModelError | None = None

    def wrap(self, stream: StreamFunction) -> StreamFunction:
        """The loop retries no reply that the user has seen part of. So end it, and switch for the next turn."""

        async def ending_broken_replies(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
            has_output = False
            try:
                async with aclosing(stream(request)) as events:
                    async for event in events:
                        has_output = has_output or _is_output(event)
                        yield event
            except ModelError as error:
                has_next_turn = bool(request.tools) and request.options.allow_tools
                if not (has_output and has_next_turn and self._next_model(request.model, error)):
                    raise
                self._broke_with = error
                yield Done()

        return ending_broken_replies if self._models else stream

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        if (model := self._next_model(run.model, error)) is None:
            return None
        await run.emit(Notice(f"{error} Switching from {run.model} to {model} for this prompt.", "warning"))
        self._failed.add(run.model)
        self._preload(model)
        run.model = model
        return run.context

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        if self._broke_with and run.model == turn.reply.model:  # unless the user has picked another meanwhile
            await self.recover_from_error(run, self._broke_with)

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        error, self._broke_with = self._broke_with, None
        return [_go_on_note()] if error else ()

    def _next_model(self, current: str, error: ModelError) -> str | None:
        is_down = error.kind in ("unavailable", "rate_limit", "quota") or error.exceeded == "rate_limit"
        # A fallback with a wrong name or no key must not hide the ones after it.
        is_unusable = bool(self._failed) and current in self._models and error.kind in ("auth", "other")
        left = (model for model in self._models if model != current and model not in self._failed)
        return next(left, None) if is_down or is_unusable else None
