"""What a server is busy with. Its answers may be incomplete while it loads the project, or until a build has ended."""

from collections.abc import Callable
from math import inf
from typing import Any

import anyio

STALLED_SECONDS = 10  # progress that stops reporting is not waited for: gopls leaves one open to show an error
BUILD_START_SECONDS = 5  # a build that has not started by then is turned off, or has nothing to build
BUILD_SETTLE_SECONDS = 0.3  # a second save ends the running build, and a new one starts a moment later
_BUILD_TOKEN = "flycheck"  # part of the progress token of rust-analyzer's `cargo check`


class ServerActivity:
    def __init__(self) -> None:
        self.complaint = ""  # what the server says is wrong with the project
        self.build_failure = ""
        self.awaits_build = False  # one was requested and has not started
        self.has_built = False
        self._is_quiescent: bool | None = None  # only rust-analyzer says
        self._tasks: dict[object, float] = {}  # when each open progress token last reported
        self._builds: set[object] = set()
        self._last_event = -inf
        self._is_closed = False
        self._changed = anyio.Event()

    @property
    def is_loading(self) -> bool:
        return self._loaded_at() > anyio.current_time()

    @property
    def is_building(self) -> bool:
        return self._built_at() > anyio.current_time()

    async def wait_until_loaded(self) -> None:
        await self._wait(self._loaded_at)

    async def wait_until_built(self) -> None:
        await self._wait(self._built_at)

    def expect_build(self) -> None:
        self.awaits_build, self.build_failure = True, ""
        self.touch()

    def on_progress(self, params: Any) -> None:
        token, kind = params["token"], params["value"].get("kind")
        if kind == "end":
            self._builds.discard(token)
            self._tasks.pop(token, None)
        elif _BUILD_TOKEN not in str(token):
            self._tasks[token] = anyio.current_time()
        elif kind == "begin":
            self._builds.add(token)
            self.awaits_build, self.has_built = False, True
        self.touch()

    def on_status(self, params: Any) -> None:
        self._is_quiescent = bool(params["quiescent"])
        self.complaint = str(params.get("message") or "") if params.get("health") != "ok" else ""
        self.touch()

    def on_message(self, params: Any) -> None:
        if params["type"] <= 2 and "cargo check" in params["message"].lower():  # an error or a warning
            self.build_failure = params["message"]

    def touch(self) -> None:
        """Restart the waits for a build to start and to settle."""
        self._last_event = anyio.current_time()
        self._changed.set()
        self._changed = anyio.Event()

    def close(self) -> None:
        self._is_closed = True
        self.touch()

    def _loaded_at(self) -> float:
        if self._is_closed or self._is_quiescent:
            return -inf
        return inf if self._is_quiescent is False else max(self._tasks.values(), default=-inf) + STALLED_SECONDS

    def _built_at(self) -> float:
        if self._is_closed:
            return -inf
        pause = BUILD_START_SECONDS if self.awaits_build else BUILD_SETTLE_SECONDS
        return inf if self._builds else max(self._loaded_at(), self._last_event + pause)

    async def _wait(self, done_at: Callable[[], float]) -> None:
        while (deadline := done_at()) > anyio.current_time():
            with anyio.CancelScope(deadline=deadline):
                await self._changed.wait()
