"""The one thread that works on the store's file, and the ways in which the event loop waits for it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import anyio

P = ParamSpec("P")
T = TypeVar("T")

BRIEF_SECONDS = 0.25  # the longest that a busy store may hold up an event or a cancel
_DELAY_SECONDS = 0.01  # long enough for the writes of one step to share a transaction


class StoreThread:
    """Does its work in the order in which it was submitted."""

    def __init__(self) -> None:
        self._id: int | None = None
        self._executor = ThreadPoolExecutor(1, "store", lambda: setattr(self, "_id", threading.get_ident()))
        self._due = threading.Event()  # ends the delay of the work that is queued now
        self._overdue: Future[Any] | None = None

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self._id

    def submit(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        self.end_delay()
        return self._executor.submit(work, *args, **kwargs)

    def submit_delayed(self, work: Callable[[], T]) -> Future[T]:
        """The work starts after a short delay, which `submit` and `end_delay` cut short."""
        due = self._due

        def delayed() -> T:
            due.wait(_DELAY_SECONDS)
            return work()

        return self._executor.submit(delayed)

    def end_delay(self) -> None:
        due, self._due = self._due, threading.Event()
        due.set()

    async def wait_briefly(self, future: Future[None]) -> None:
        """It cannot be cancelled. Once it has given up on some work, it does not wait again until that is done."""
        if self._overdue is None or self._overdue.done():
            with anyio.move_on_after(BRIEF_SECONDS, shield=True):
                return await result_of(future)
            self._overdue = future
        return None

    def close(self) -> None:
        """Waits for the queued work."""
        self.end_delay()
        self._executor.shutdown()


async def result_of(future: Future[T]) -> T:
    """`asyncio.wrap_future` would cancel the work along with the wait."""

    def wake(_: Future[T]) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            loop.call_soon_threadsafe(done.set)

    if not future.done():
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(wake)
        await done.wait()
    return future.result()
