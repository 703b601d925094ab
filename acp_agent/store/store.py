"""Sessions in one SQLite file that many processes share.

All work on the file is done in order by one thread, so that waiting for another process's lock never stalls the event
loop. There are two kinds of method:

- A write, such as `record` or `update`, only queues its work. `saved` waits for it and raises its StoreError. A write
  that fails stays in the queue, and is tried again with the next one.
- Any other method waits for the queue and then blocks for its own work. On the event loop, call it through `run`.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

import anyio

from acp_agent.store import rewinds, sessions
from acp_agent.store.database import Database, SessionBusy, now, session_lock
from acp_agent.store.sessions import SessionInfo, SessionPage, SessionRows

if TYPE_CHECKING:
    from acp_agent.loop.events import LoopEvent, Todo
    from acp_agent.loop.messages import Message
    from acp_agent.loop.proposals import FileChange
    from acp_agent.store.history import History
    from acp_agent.store.search import SessionArchive

P = ParamSpec("P")
T = TypeVar("T")
_Write: TypeAlias = Callable[[SessionRows], object]

BRIEF_SECONDS = 0.25  # the longest that a busy store may hold up an event or a cancel
_DELAY_SECONDS = 0.01  # long enough for the writes of one step to share a transaction


async def _result_of(future: Future[T]) -> T:
    """`asyncio.wrap_future` would cancel the work along with the wait."""

    def wake(_: Future[T]) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            loop.call_soon_threadsafe(done.set)

    if not future.done():
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(wake)
        await done.wait()
    return future.result()


class LoadedSession(NamedTuple):
    info: SessionInfo
    context: list[Message]
    todos: tuple[Todo, ...]
    changes: list[FileChange]  # all that the session's tools and commands wrote
    # As it was at the load. Getting a page blocks. Read all at once, a long one would leave the process larger.
    transcript: Iterator[list[LoopEvent]]
    unsent: dict[str, list[Any]]  # the blocks of each prompt, by its id


class _OpenSession:
    """What this process keeps for a session."""

    def __init__(self, to_create: dict[str, Any] | None = None) -> None:
        self.to_create = to_create  # its fields, until it is in the file
        self.revision = 0 if to_create else None  # a stored revision that differs means that another process wrote
        self.writes: list[tuple[_Write, bool]] = []  # with whether it changes the history
        self.last_save: Future[None] | None = None
        self.is_save_queued = self.has_failed = False


def _history(rows: SessionRows) -> History:
    """It needs the loop's types, which take too long to import before the first `session/new` is answered."""
    from acp_agent.store.history import History

    return History(rows)


def _in_order(method: Callable[Concatenate[Store, P], T]) -> Callable[Concatenate[Store, P], T]:
    @wraps(method)
    def on_store_thread(store: Store, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if threading.get_ident() == store._thread_id:
            return method(store, *args, **kwargs)
        return store._submit(method, store, *args, **kwargs).result()

    return on_store_thread


def _reader(read: Callable[Concatenate[SessionRows, P], T]) -> Callable[Concatenate[Store, str, P], T]:
    """A blocking method that takes a session's id where this function takes its rows."""

    def method(store: Store, session_id: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with store._reading(session_id) as rows:
            return read(rows, *args, **kwargs)

    return _in_order(method)


def _writer(
    write: Callable[Concatenate[SessionRows, P], None], *, history: bool = False
) -> Callable[Concatenate[Store, str, P], None]:
    """The same, for a method that queues a write."""

    def method(store: Store, session_id: str, /, *args: P.args, **kwargs: P.kwargs) -> None:
        store._queue(session_id, lambda rows: write(rows, *args, **kwargs), history=history)

    return method


class Store:
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self._open: dict[str, _OpenSession] = {}
        self._thread_id: int | None = None
        self._thread = ThreadPoolExecutor(1, "store", lambda: setattr(self, "_thread_id", threading.get_ident()))
        self._due = threading.Event()  # ends the delay of the saves that are queued now
        self._overdue: Future[None] | None = None

    def close(self) -> None:
        """Waits for the queued writes."""
        self._due.set()
        self._thread.shutdown()
        self._database.close()

    async def run(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a blocking method without blocking. Its work is done even if the wait is cancelled."""
        return await _result_of(self._submit(method, *args, **kwargs))

    async def saved(self, session_id: str, *, briefly: bool = False) -> None:
        """Wait for the session's writes so far. A brief wait cannot be cancelled, but gives up on a busy store."""
        if (session := self._open.get(session_id)) and session.writes and (save := session.last_save):
            self._due.set()
            await (self._wait_briefly(save) if briefly else _result_of(save))

    @asynccontextmanager
    async def locked(self, session_id: str) -> AsyncIterator[tuple[bool, SessionInfo]]:
        """Hold the session's lock, or raise SessionBusy. Yields whether it must be loaded again, and its fields."""
        lock = ExitStack()
        try:
            yield await self.run(self._lock, session_id, lock)
        finally:
            await self._wait_briefly(self._submit(lock.close))  # behind the writes that were made under it

    # Writes

    update = _writer(SessionRows.update)
    set_title = _writer(SessionRows.set_title)
    set_prefix = _writer(SessionRows.set_prefix)
    keep_unsent = _writer(SessionRows.keep_unsent)
    drop_unsent = _writer(SessionRows.drop_unsent)
    start_prompt = _writer(rewinds.start_prompt, history=True)

    def create(
        self, cwd: Path, additional_directories: Sequence[Path] = (), *, session_id: str | None = None, **fields: Any
    ) -> SessionInfo:
        session_id = session_id or os.urandom(16).hex()
        fields |= {"cwd": cwd, "additional_directories": tuple(additional_directories)}
        self._open[session_id] = _OpenSession(fields)
        self._queue(session_id, lambda rows: None)
        return SessionInfo(session_id, sessions.to_datetime(now()), **fields)

    def record(self, session_id: str, event: LoopEvent, *, urgent: bool = True) -> bool:
        """Returns whether this kind of event is stored. Unless `urgent`, it may wait a moment to share a commit."""
        from acp_agent.store.history import event_to_save

        if kept := event_to_save(event):
            self._queue(session_id, lambda rows: _history(rows).write(kept), history=True, urgent=urgent)
        return kept is not None

    def update_soon(self, session_id: str, **fields: Any) -> None:
        """For fields that change with each turn. They wait a moment to share a commit."""
        self._queue(session_id, lambda rows: rows.update(**fields), urgent=False)

    def save_subagent(self, session_id: str, card_id: str, messages: Sequence[Message]) -> None:
        """Keep a sub-agent's messages for replay. They are in neither the transcript, the context nor search."""
        kept = tuple(messages)
        self._queue(session_id, lambda rows: _history(rows).save_subagent(card_id, kept))

    def forget(self, session_id: str) -> None:
        """Drop what this process keeps for a session that it has closed."""
        if (session := self._open.get(session_id)) and session.writes and session.last_save:
            session.last_save.add_done_callback(lambda _: session.is_save_queued or self._open.pop(session_id, None))
        else:
            self._open.pop(session_id, None)

    # Blocking methods

    get = _reader(SessionRows.info)
    prefix = _reader(SessionRows.prefix)
    latest_prompts = _reader(rewinds.latest_prompts)
    last_rewind = _reader(rewinds.last_rewind)
    subagent = _reader(lambda rows, card_id: _history(rows).subagent(card_id))
    _key = _reader(lambda rows: rows.key)
    awaiting = _reader(lambda rows: _history(rows).awaiting())

    @_in_order
    def flush(self, session_id: str) -> None:
        """Commit the queued writes, those that failed included."""
        session = self._session(session_id)
        session.is_save_queued = False
        if not (writes := list(session.writes)):
            return
        was_failing, session.has_failed = session.has_failed, True
        with self._database.writing() as db:
            if session.to_create:
                for old in sessions.abandoned(db):
                    old.delete()
                    self._remove_lock(old.key)
                sessions.insert(db, session_id, session.to_create)
            rows = sessions.find(db, session_id)
            # What failed earlier must not land behind another process's prompt.
            is_late = was_failing and rows.revision() != session.revision
            for write, _ in () if is_late else writes:
                write(rows)
            if changed := not is_late and any(changes_history for _, changes_history in writes):
                rows.count_revision()
        del session.writes[: len(writes)]
        session.has_failed, session.to_create = False, None
        if changed and session.revision is not None:
            session.revision += 1

    @_in_order
    def load(self, session_id: str) -> LoadedSession:
        """First answers the calls that a dead process left open. The caller must drop the messages that it held."""
        session = self._session(session_id)
        with self._reading(session_id) as rows:
            missing = _history(rows).missing_results()
        if missing:  # taking the lock for nothing could make another process's prompt fail
            with suppress(SessionBusy), ExitStack() as lock:
                self._lock(session_id, lock)
        with self._reading(session_id) as rows:
            history = _history(rows)
            pages = self._pages(session_id, *history.transcript_end())
            loaded = LoadedSession(rows.info(), *history.load(), pages, rows.unsent())
            session.revision = rows.revision()
        if session.has_failed:
            session.writes, session.has_failed = [], False
        return loaded

    @_in_order
    def transcript(self, session_id: str) -> list[LoopEvent]:
        """Every event of the session except streaming updates. A finished call is ToolEnd, then MessageEnd."""
        with self._reading(session_id) as rows:
            pages = self._pages(session_id, *_history(rows).transcript_end())
        return [event for page in pages for event in page]

    def rewind(self, session_id: str, count: int, undone_before: float, state: dict[str, Any]) -> list[Message]:
        """Like `redo`, it returns the new context."""
        return self._move_context(session_id, lambda rows: rewinds.rewind(rows, count, undone_before, state))

    def redo(self, session_id: str) -> list[Message]:
        return self._move_context(session_id, rewinds.redo)

    @_in_order
    def delete(self, session_id: str) -> None:
        """Raises SessionBusy while a prompt runs."""
        key = self._key(session_id)
        with session_lock(self._lock_path(key)), self._database.writing() as db:
            SessionRows(db, key).delete()
        self._remove_lock(key)
        self._open.pop(session_id, None)
        self._database.release_space()

    def archive(self, session_id: str) -> SessionArchive:
        """The earlier messages that this session may search."""
        from acp_agent.store.search import SessionArchive

        return SessionArchive(self._database.path, session_id)

    def _session(self, session_id: str) -> _OpenSession:
        return self._open.get(session_id) or self._open.setdefault(session_id, _OpenSession())

    def _queue(self, session_id: str, work: _Write, *, history: bool = False, urgent: bool = True) -> None:
        session = self._session(session_id)
        session.writes.append((work, history))
        if not session.is_save_queued:  # one save takes all that is waiting, so a locked store is waited for once
            session.is_save_queued = True
            if self._due.is_set() and not urgent:
                self._due = threading.Event()
            session.last_save = self._thread.submit(self._flush_soon, session_id, self._due)
        if urgent:
            self._due.set()

    def _flush_soon(self, session_id: str, due: threading.Event) -> None:
        due.wait(_DELAY_SECONDS)
        self.flush(session_id)

    def _submit(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        self._due.set()
        return self._thread.submit(work, *args, **kwargs)

    async def _wait_briefly(self, future: Future[None]) -> None:
        """It cannot be cancelled. Once it has given up on some work, it does not wait again until that is done."""
        if self._overdue is None or self._overdue.done():
            with anyio.move_on_after(BRIEF_SECONDS, shield=True):
                return await _result_of(future)
            self._overdue = future
        return None

    def _lock(self, session_id: str, lock: ExitStack) -> tuple[bool, SessionInfo]:
        session = self._session(session_id)
        lock.enter_context(session_lock(self._lock_path(self._key(session_id))))
        self.flush(session_id)
        with self._reading(session_id) as rows:
            missing, revision, info = _history(rows).missing_results(), rows.revision(), rows.info()
        if missing:
            with self._database.writing() as db:
                _history(rows := sessions.find(db, session_id)).add_missing_results()
                rows.count_revision()
        return bool(missing) or revision != session.revision, info

    def _pages(self, session_id: str, last_entry: int, open_calls: list[LoopEvent]) -> Iterator[list[LoopEvent]]:
        entry = 0
        while entry < last_entry:
            with self._reading(session_id) as rows:
                page, entry = _history(rows).transcript_page(entry, last_entry)
            yield page
        yield open_calls

    @_in_order
    def _move_context(self, session_id: str, move: _Write) -> list[Message]:
        self.flush(session_id)
        with self._database.writing() as db:
            history = _history(rows := sessions.find(db, session_id))
            history.append_ended_cards()  # such as the question that /rewind has just asked
            move(rows)
            history.add_missing_results()  # for a call that awaited approval at that time
            rows.count_revision()
            messages, revision = history.context(), rows.revision()
        self._session(session_id).revision = revision
        return messages

    @contextmanager
    def _reading(self, session_id: str) -> Iterator[SessionRows]:
        if (session := self._open.get(session_id)) and session.to_create:  # the first try has failed
            self.flush(session_id)
        with self._database.reading() as db:
            yield sessions.find(db, session_id)

    def _lock_path(self, key: int) -> Path:
        return Path(f"{self._database.path}-locks", str(key))

    def _remove_lock(self, key: int) -> None:
        with suppress(OSError):
            self._lock_path(key).unlink()

    @_in_order
    def list(self, cwd: Path | None = None, cursor: str | None = None) -> SessionPage:
        """Prompted sessions, the most recently active first. It comes last, since its name hides the built-in."""
        with self._database.reading() as db:
            return sessions.page(db, cwd, cursor)
