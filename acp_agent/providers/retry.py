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
    def __init__(self, name: str, seconds: float, timeouts: int = 1) -> None:
        message = f"{name} sent nothing for {seconds * timeouts:g} s. To wait longer, raise retry.idle_timeout."
        super().__init__("unavailable", message)
        self.timeouts = timeouts  # how many this reply has used up


def is_temporary(error: ModelError) -> bool:
    is_dead = isinstance(error, IdleTimeout) and error.timeouts >= MAX_IDLE_TIMEOUTS
    return error.kind in ("rate_limit", "unavailable") and not is_dead


def with_retries(stream: StreamFunction, settings: RetrySettings) -> StreamFunction:
    """Wrap once for each reply. A failure after text or a call is not retried, as the user has seen those."""
    timeouts = 0

    async def retrying(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        nonlocal timeouts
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
                if isinstance(error, IdleTimeout):
                    error.timeouts = timeouts = timeouts + error.timeouts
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


def idle_seconds(request: ModelRequest, settings: RetrySettings) -> float:
    """The setting applies unless the request has a timeout of its own."""
    return settings.idle_timeout if request.options.timeout == _USUAL_TIMEOUT else request.options.timeout


def with_idle_timeout(stream: StreamFunction, settings: RetrySettings) -> StreamFunction:
    """For plugins' stream functions. The built-in ones set the timeout on the socket, which is cheaper."""

    async def watched(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        seconds = idle_seconds(request, settings)
        async with aclosing(stream(request)) as events:
            while True:
                with anyio.move_on_after(seconds) as scope:
                    event = await anext(events, None)
                if scope.cancelled_caught:
                    raise IdleTimeout(request.model, seconds)
                if event is None:
                    return
                yield event

    return watched
