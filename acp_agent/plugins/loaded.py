"""One plugin in one session: its loading, every call into it, the check of each answer, and reports of its faults.

Its code runs on a thread and an event loop of its own. A thread cannot be killed, so the agent never waits for one:
it gives up on a call, and moves on to a fresh thread while the old one is blocked.
"""

import asyncio
import json
import logging
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import fields, is_dataclass
from functools import cache
from inspect import isawaitable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import anyio

from acp_agent.loop.events import Notice
from acp_agent.loop.tools import Tool
from acp_agent.plugins.discovery import Source
from acp_agent.plugins.plugin import Additions, Plugin
from acp_agent.plugins.settings import PluginSettings

log = logging.getLogger(__name__)

START_SECONDS = 2  # a loop that takes no call for this long is blocked
MAX_THREADS = 4  # of one plugin in one session
_MAX_REASON = 500
_MAX_PRINT = 200  # in the notice

_on_print: ContextVar[Callable[[str], object]] = ContextVar("on_print")


class PluginFault(Exception):
    """The message completes the sentence "The plugin NAME failed in WHAT: ..."."""


class PluginTimeout(PluginFault):
    """A call did not end in time, or could not start."""


class LoadedPlugin:
    def __init__(self, source: Source, settings: PluginSettings, show: Callable[[Notice], None]) -> None:
        self.name = source.name
        self.settings = settings
        self.added = Additions()
        self._source = source
        self._show = show
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._own_context = Context()  # each call runs in a copy, and so do the tasks that it starts
        self._own_context.run(_on_print.set, self._printed)
        self._threads: list[_LoopThread] = []
        self._is_closed = False
        self._has_printed = False

    async def load(self, cwd: Path, environ: Mapping[str, str]) -> None:
        """What it adds is used only if its setup runs to the end."""
        added = Additions()
        plugin = Plugin(cwd, environ, added, lambda text: self._show_from_thread(Notice(f"[{self.name}] {text}")))

        async def set_up() -> None:
            loaded = self._source.load()
            setup = getattr(loaded, "setup", loaded)
            if not callable(setup):
                raise PluginFault("it has no function `setup(plugin)`")
            if isawaitable(answer := setup(plugin)):
                await answer
            checked(added.tools, list[Tool])

        try:
            await self.call(set_up, self.settings.load_seconds)
            self.added = added
        except PluginFault as fault:
            self.report("loading", fault, "It is off for this session.")
            self.close()
        added.is_open = False

    async def call(
        self, function: Callable[[], Any], seconds: float | None = None, *, expected: tuple[type[Exception], ...] = ()
    ) -> Any:
        """The answer, awaited if need be. Use it only once `checked`. Raises PluginFault, or an `expected` error."""
        seconds = seconds or self.settings.work_seconds  # by default, as long as work may take
        value, error = await self._on_its_thread(function, seconds)
        if error is None:
            return value
        if issubclass(type(error), (PluginFault, *expected)):
            raise error
        log.warning("The plugin %s raised", self.name, exc_info=error)
        raise PluginFault(_describe(error))

    def explain(self, what: str, fault: Exception) -> str:
        return f"The plugin {self.name} failed in {what}: {str(fault).rstrip('.')}."

    def report(self, what: str, fault: Exception, consequence: str) -> None:
        self.warn(f"{self.explain(what, fault)} {consequence}")

    def warn(self, text: str) -> None:
        log.warning("%s", text)
        self._show(Notice(text, "warning"))

    def close(self) -> None:
        self._is_closed = True
        while self._threads:
            self._threads.pop().stop()
        self._source.unload()

    async def _on_its_thread(self, function: Callable[[], Any], seconds: float) -> tuple[Any, BaseException | None]:
        if sys.stdout is not None and not isinstance(sys.stdout, _RedirectingStream):
            sys.stdout = _RedirectingStream(sys.stdout)
        while True:
            thread = self._free_thread()
            begun: Future[None] = Future()  # either the plugin's loop starts the call, or the agent withdraws it
            ended: Future[tuple[Any, BaseException | None]] = Future()
            call = _run_call(function, begun, ended)
            running = self._own_context.run(asyncio.run_coroutine_threadsafe, call, thread.loop)
            try:
                with anyio.move_on_after(min(seconds, START_SECONDS)):
                    await asyncio.wrap_future(begun)
                if not begun.cancel():
                    with anyio.move_on_after(seconds):
                        return await asyncio.wrap_future(ended)
                    raise PluginTimeout(f"it took more than {seconds:g} s")
            finally:
                begun.cancel()
                running.cancel()
            thread.mark_blocked()

    def _free_thread(self) -> "_LoopThread":
        if self._is_closed:
            raise PluginTimeout("its session has ended")
        if all(thread.is_blocked for thread in self._threads):
            if len(self._threads) == MAX_THREADS:
                raise PluginTimeout("its earlier calls still block all its threads")
            self._threads.append(_LoopThread(self.name))
        return next(thread for thread in self._threads if not thread.is_blocked)

    def _printed(self, text: str) -> None:
        if not text.strip():
            return
        self._context.copy().run(log.info, "The plugin %s printed: %s", self.name, text.rstrip())
        if not self._has_printed:
            self._has_printed = True
            notice = f"The plugin {self.name} printed {text.strip()[:_MAX_PRINT]!r}. What it prints goes to the log."
            self._show_from_thread(Notice(notice, "warning"))

    def _show_from_thread(self, notice: Notice) -> None:
        if not self._is_closed:
            with suppress(RuntimeError):  # the agent's loop has ended
                self._loop.call_soon_threadsafe(self._show, notice, context=self._context)


async def _run_call(function: Callable[[], Any], begun: Future[None], ended: Future[Any]) -> None:
    if not begun.set_running_or_notify_cancel():
        return
    begun.set_result(None)
    value, error = None, None
    try:
        value = function()
        if isawaitable(value):
            value = await value
    except BaseException as raised:  # SystemExit too, and a CancelledError of the plugin's own making
        error = raised
    if ended.set_running_or_notify_cancel():
        ended.set_result((value, error))


class _LoopThread:
    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self.is_blocked = False
        self._stopped: asyncio.Future[None] = self.loop.create_future()
        threading.Thread(target=self._serve, name=f"plugin {name}", daemon=True).start()

    def mark_blocked(self) -> None:
        self.is_blocked = True
        with suppress(RuntimeError):  # it has been stopped meanwhile
            self.loop.call_soon_threadsafe(setattr, self, "is_blocked", False)

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self._stopped.set_result, None)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            while not (self._stopped.done() or self.loop.is_closed()):
                with suppress(SystemExit, KeyboardInterrupt, RuntimeError):  # a task of the plugin's stopped the loop
                    self.loop.run_until_complete(self._stopped)


def _describe(error: BaseException) -> str:
    """The error, and the deepest line of the plugin's that led to it."""
    what = traceback.format_exception_only(error)[-1].strip()[:_MAX_REASON]
    if isinstance(error, SyntaxError) and error.filename:
        return f"{what} ({Path(error.filename).name}, line {error.lineno})"
    ours = str(Path(__file__).parents[1])
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith((ours, "<"))]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f"{what} ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else what


class _RedirectingStream:
    """Keeps what plugins print out of stdout, which belongs to the protocol or to the embedding program.

    Python has one `sys.stdout`, so this is the one piece of process-wide state. It is set only once a plugin runs, and
    passes on what anyone else writes.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        _on_print.get(self._stream.write)(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def checked(value: Any, kind: Any, known: Collection[int] = (), where: str = "") -> Any:
    """The value, if it is of this type. Objects whose ids are `known` came from the agent, and are not looked into.

    The check goes to full depth, or a wrong value in a message would fail later, in the store or in every request.
    """
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    kind = next((option for option in options if _is_a(value, option)), None)
    if kind is None:
        raise PluginFault(f"it returned {_name(type(value))} in place of {' or '.join(map(_name, options))}{where}")
    if id(value) in known:
        return value
    if get_origin(kind) is dict:
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            raise PluginFault(f"it returned a dict that is not JSON{where}") from None
    elif get_origin(kind) in (tuple, list, Sequence):
        for item in value:
            checked(item, get_args(kind)[0], known, where)
    elif isinstance(kind, type) and is_dataclass(kind):
        for field, declared in _fields(kind).items():
            checked(getattr(value, field), declared, known, f", in {kind.__name__}.{field}")
    return value


def _is_a(value: Any, kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return isinstance(value, str) and value in get_args(kind)
    return origin is Any or isinstance(value, tuple | list if origin is Sequence else origin)


def _name(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return " or ".join(map(repr, get_args(kind)))
    return {NoneType: "None", Sequence: "list"}.get(origin) or str(origin.__name__)


@cache
def _fields(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind) if field.repr}  # the others are the agent's own
