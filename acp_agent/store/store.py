"""Sessions in one SQLite file that many processes share. Every method is synchronous and may raise StoreError.

This module is on the way to the first `session/new` answer, so whatever needs the loop's types is imported late.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from acp_agent.store import sessions
from acp_agent.store.database import Database, pack, session_lock, unpack
from acp_agent.store.errors import SessionBusy
from acp_agent.store.sessions import SessionFields, SessionInfo, SessionOptions, TitleSource

if TYPE_CHECKING:
    from acp_agent.loop.events import LoopEvent
    from acp_agent.loop.messages import Message
    from acp_agent.loop.outcomes import AwaitingApproval
    from acp_agent.store.history import SavedEvent
    from acp_agent.store.search import SessionArchive


class Prefix(NamedTuple):
    """The start of every request, fixed when a session first calls the model."""

    system: str
    tools: list[dict[str, Any]]


class SessionPage(NamedTuple):
    sessions: list[SessionInfo]
    next_cursor: str | None


class Store:
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self._revisions: dict[str, int] = {}  # a stored revision that differs means that another process wrote
        self._unsaved: dict[str, list[SavedEvent]] = {}

    def close(self) -> None:
        self._database.close()

    def create(
        self,
        cwd: Path,
        additional_directories: Sequence[Path] = (),
        *,
        session_id: str | None = None,
        **fields: Unpack[SessionOptions],
    ) -> SessionInfo:
        session_id = session_id or os.urandom(16).hex()
        folders: SessionFields = {"cwd": cwd, "additional_directories": tuple(additional_directories)}
        with self._database.writing() as db:
            for key in sessions.abandoned(db):
                sessions.delete(db, key)
                self._remove_lock(key)
            info = sessions.get(db, sessions.insert(db, session_id, {**folders, **fields}))
        self._revisions[session_id] = 0
        return info

    def get(self, session_id: str) -> SessionInfo:
        with self._reading(session_id) as (db, key):
            return sessions.get(db, key)

    def update(self, session_id: str, **fields: Unpack[SessionFields]) -> None:
        with self._writing(session_id) as (db, key):
            sessions.update(db, key, fields)

    def set_title(self, session_id: str, title: str, source: TitleSource) -> bool:
        """Whether it was set: a prompt replaces no title, and a generated one never the user's."""
        with self._writing(session_id) as (db, key):
            return sessions.set_title(db, key, title, source)

    def delete(self, session_id: str) -> None:
        """Raises SessionBusy while a prompt runs."""
        with self._reading(session_id) as (_, key):
            lock = self._lock_path(key)
        with session_lock(lock), self._writing(session_id) as (db, key):
            sessions.delete(db, key)
        self._remove_lock(key)
        self.forget(session_id)

    def forget(self, session_id: str) -> None:
        """Drop what this process remembers of a session that it has closed."""
        self._revisions.pop(session_id, None)
        self._unsaved.pop(session_id, None)

    def prefix(self, session_id: str) -> Prefix | None:
        with self._reading(session_id) as (db, key):
            row = db.execute("SELECT body FROM prefixes WHERE session = ?", (key,)).fetchone()
            return Prefix(*unpack(row[0])) if row else None

    def set_prefix(self, session_id: str, prefix: Prefix) -> None:
        with self._writing(session_id) as (db, key):
            db.execute("REPLACE INTO prefixes VALUES (?, ?)", (key, pack(prefix)))

    def record(self, session_id: str, event: LoopEvent) -> None:
        """Commit an event, if its kind is stored. After a failure it is tried again before the next event."""
        from acp_agent.store import history

        if kept := history.event_to_save(event):
            self._unsaved.setdefault(session_id, []).append(kept)
            self._save(session_id)

    def transcript(self, session_id: str) -> list[LoopEvent]:
        """Every event of the session except streaming updates. A finished call is ToolEnd, then MessageEnd."""
        from acp_agent.store import history

        with self._reading(session_id) as (db, key):
            return history.transcript(db, key)

    def context(self, session_id: str) -> list[Message]:
        """The model's messages. The caller must continue from these, and drop any that it held."""
        from acp_agent.store import history

        with self._reading(session_id) as (db, key):
            messages = history.context(db, key)
            self._revisions[session_id] = sessions.revision(db, key)
        self._unsaved.pop(session_id, None)
        return messages

    def awaiting(self, session_id: str) -> AwaitingApproval | None:
        """The call at which a run paused, until it is started or answered."""
        from acp_agent.store import open_calls

        with self._reading(session_id) as (db, key):
            return open_calls.awaiting(db, key)

    def mark_interrupted(self, session_id: str) -> None:
        """Answer the calls that a dead process left open. Does nothing while a prompt runs."""
        from acp_agent.store import history

        with self._reading(session_id) as (db, key):
            missing = history.missing_results(db, key)
        # Taking the lock for nothing could make another process's prompt fail.
        if missing:
            with suppress(SessionBusy), self.turn(session_id):
                pass

    @contextmanager
    def turn(self, session_id: str) -> Iterator[bool]:
        """Hold the session's lock, or raise SessionBusy. Yields whether `context` must be read again."""
        with self._reading(session_id) as (_, key):
            lock = self._lock_path(key)
        with session_lock(lock):
            if self._is_stale(session_id):
                self._unsaved.pop(session_id, None)  # they would land behind another process's prompt
            elif session_id in self._unsaved:
                self._save(session_id)
            self._close_open_calls(session_id)
            yield self._is_stale(session_id)

    def archive(self, session_id: str) -> SessionArchive:
        """The earlier messages that this session may search."""
        from acp_agent.store.search import SessionArchive

        return SessionArchive(self._database.path, session_id)

    def list(self, cwd: Path | None = None, cursor: str | None = None) -> SessionPage:
        """Prompted sessions, the most recently active first."""
        with self._database.reading() as db:
            return SessionPage(*sessions.page(db, cwd, cursor))

    def _save(self, session_id: str) -> None:
        from acp_agent.store import history

        with self._writing(session_id) as (db, key):
            history.write(db, key, self._unsaved[session_id])
        del self._unsaved[session_id]
        if session_id in self._revisions:
            self._revisions[session_id] += 1

    def _close_open_calls(self, session_id: str) -> None:
        from acp_agent.store import history

        with self._reading(session_id) as (db, key):
            missing = history.missing_results(db, key)
        if missing:
            with self._writing(session_id) as (db, key):
                history.write(db, key, missing)

    def _is_stale(self, session_id: str) -> bool:
        with self._reading(session_id) as (db, key):
            return sessions.revision(db, key) != self._revisions.get(session_id)

    @contextmanager
    def _reading(self, session_id: str) -> Iterator[tuple[Connection, int]]:
        with self._database.reading() as db:
            yield db, sessions.key_of(db, session_id)

    @contextmanager
    def _writing(self, session_id: str) -> Iterator[tuple[Connection, int]]:
        with self._database.writing() as db:
            yield db, sessions.key_of(db, session_id)

    def _lock_path(self, key: int) -> Path:
        return Path(f"{self._database.path}-locks", str(key))

    def _remove_lock(self, key: int) -> None:
        with suppress(OSError):
            self._lock_path(key).unlink()
