"""Wrappers for any stream function: retry after a temporary failure, and time out when nothing arrives."""

import math
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio

from acp_agent.loop.model import (
    CallStart,
    Done,
    ModelError,
    ModelRequest,
    Retrying,
    StreamEvent,
    StreamFunction,
    StreamOptions,
    TextDelta,
    ended_early,
)
from acp_agent.providers.settings import RetrySettings

MAX_IDLE_TIMEOUTS = 2  # for one reply, as each is minutes long
_JITTER = 0.2
_USUAL_TIMEOUT = StreamOptions().timeout


class IdleTimeout(ModelError):
    def __init__(self, name: str, seconds: float, *, is_final: bool) -> None:
        message = f"{name} sent nothing for {round(seconds, 2):g} s. To wait longer, raise retry.idle_timeout."
        super().__init__("unavailable", message)
        self.is_final = is_final


class IdleBudget:
    """The time that all the tries of one reply may spend waiting for a stream that turns out to be dead."""

    def __init__(self, request: ModelRequest, settings: RetrySettings) -> None:
        has_own_timeout = request.options.timeout != _USUAL_TIMEOUT
        self._timeout = request.options.timeout if has_own_timeout else settings.idle_timeout
        self.seconds_left = MAX_IDLE_TIMEOUTS * self._timeout

    @property
    def timeout(self) -> float:
        """How long the next try may be silent."""
        return min(self._timeout, self.seconds_left)

    def spend(self, name: str, seconds: float) -> IdleTimeout:
        """With less than half a timeout left, another try would have little chance, so none is made."""
        self.seconds_left -= seconds
        return IdleTimeout(name, seconds, is_final=self.seconds_left < self._timeout / 2)


def is_temporary(error: ModelError) -> bool:
    return error.kind in ("rate_limit", "unavailable") and not (isinstance(error, IdleTimeout) and error.is_final)


def with_retries(stream: StreamFunction, settings: RetrySettings) -> StreamFunction:
    """A failure after text or a call is not retried, as the user has seen those."""

    async def retrying(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        for attempt in range(1, settings.tries + 1):
            has_output = done = False
            try:
                async with aclosing(stream(request)) as events:
                    async for event in events:
                        has_output = has_output or is_output(event)
                        done = isinstance(event, Done)
                        yield event
                if not done:
                    raise ended_early()
                return
            except ModelError as error:
                if has_output or not is_temporary(error) or attempt == settings.tries:
                    raise
                wait = _wait_after(error, attempt, settings)
                reason = f"{error} Retrying in {math.ceil(wait)} s (try {attempt + 1} of {settings.tries})."
            yield Retrying(reason)
            await anyio.sleep(wait)

    return retrying


def is_output(event: StreamEvent) -> bool:
    return isinstance(event, CallStart) or (isinstance(event, TextDelta) and bool(event.text))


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


def with_idle_timeout(stream: StreamFunction, budget: IdleBudget) -> StreamFunction:
    """For plugins' stream functions. The built-in ones set the timeout on the socket, which is cheaper."""

    async def watched(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        seconds = budget.timeout
        async with aclosing(stream(request)) as events:
            while True:
                with anyio.move_on_after(seconds) as scope:
                    event = await anext(events, None)
                if scope.cancelled_caught:
                    raise budget.spend(request.model, seconds)
                if event is None:
                    return
                yield event

    return watched
