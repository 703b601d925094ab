"""The table of sessions: everything about a session except its messages."""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection, Cursor
from typing import Any, Literal, NamedTuple, TypeAlias

from acp_agent.shortening import shorten
from acp_agent.store.database import BadCursor, DamagedRecord, UnknownSession, now, pack, unpack

PAGE_SIZE = 50
MAX_TITLE = 80
UNPROMPTED_DAYS = 30
_MAX_REMOVED_AT_ONCE = 20  # keeps the start of a session quick

TitleSource: TypeAlias = Literal["prompt", "generated", "user"]


class SessionInfo(NamedTuple):
    """The fields from `cwd` on are stored under their names."""

    id: str
    updated_at: datetime
    cwd: Path
    additional_directories: tuple[Path, ...]
    title: str | None = None
    title_source: TitleSource | None = None
    model: str | None = None
    mode: str | None = None
    thinking: str | None = None
    cost: float | None = None
    state: Mapping[str, Any] = {}  # small values that the store does not interpret


class Prefix(NamedTuple):
    """The start of every request, fixed when a session first calls the model."""

    system: str
    tools: list[dict[str, Any]]


class SessionPage(NamedTuple):
    sessions: list[SessionInfo]
    next_cursor: str | None


class SessionRows:
    """One session's part of the database, for the length of a transaction."""

    def __init__(self, db: Connection, key: int) -> None:
        self.db, self.key = db, key

    def run(self, statement: str, *values: object) -> Cursor:
        """The statement's first parameter is the session's key."""
        return self.db.execute(statement, (self.key, *values))

    def value(self, query: str, *values: object) -> Any:
        """The first that this query finds, or None."""
        return (self.run(query, *values).fetchone() or [None])[0]

    def set(self, column: str, value: object) -> None:
        self.db.execute(f"UPDATE sessions SET {column} = ? WHERE key = ?", (value, self.key))

    def info(self) -> SessionInfo:
        return _info(*self.run("SELECT id, updated, fields FROM sessions WHERE key = ?").fetchone())

    def update(self, /, **fields: Any) -> None:
        """Change fields of the SessionInfo. A path is stored as its text."""
        if "cwd" in fields:
            self.set("project", _project(fields["cwd"]))
        self.set("fields", pack(unpack(self.value("SELECT fields FROM sessions WHERE key = ?")) | fields))

    def set_title(self, title: str, source: TitleSource) -> None:
        if may_replace_title(self.info().title_source, source):
            self.update(title=title, title_source=source)

    def prefix(self) -> Prefix | None:
        body = self.value("SELECT body FROM prefixes WHERE session = ?")
        return None if body is None else Prefix(*unpack(body))

    def set_prefix(self, prefix: Prefix) -> None:
        self.run("REPLACE INTO prefixes VALUES (?, ?)", pack(prefix))

    def keep_unsent(self, message_id: str, blocks: list[Any]) -> None:
        """Keep a prompt until a message with its id is recorded, or it is dropped."""
        self.run("REPLACE INTO unsent VALUES (?, ?, ?)", message_id, pack(blocks))

    def drop_unsent(self, message_id: str) -> None:
        self.run("DELETE FROM unsent WHERE session = ? AND message_id = ?", message_id)

    def unsent(self) -> dict[str, list[Any]]:
        rows = self.run("SELECT message_id, body FROM unsent WHERE session = ? ORDER BY rowid")
        return {message_id: unpack(body) for message_id, body in rows}

    def count_revision(self) -> None:
        self.run("UPDATE sessions SET revision = revision + 1 WHERE key = ?")

    def revision(self) -> int:
        return int(self.value("SELECT revision FROM sessions WHERE key = ?"))

    def delete(self) -> None:
        if self.run("DELETE FROM search WHERE rowid IN (SELECT key FROM entries WHERE session = ?)").rowcount:
            self.db.execute("INSERT INTO search (search) VALUES ('optimize')")  # or FTS5 only marks them as deleted
        self.run("DELETE FROM sessions WHERE key = ?")


def find(db: Connection, session_id: str) -> SessionRows:
    row = db.execute("SELECT key FROM sessions WHERE id = ?", (session_id,)).fetchone() if session_id.isascii() else ()
    if not row:
        raise UnknownSession(session_id)
    return SessionRows(db, row[0])


def insert(db: Connection, session_id: str, fields: dict[str, Any]) -> None:
    db.execute("INSERT INTO sessions (id, project, updated, fields) VALUES (?, x'', ?, '{}')", (session_id, now()))
    find(db, session_id).update(**fields)


def page(db: Connection, cwd: Path | None, cursor: str | None) -> SessionPage:
    query = "SELECT key, id, updated, fields FROM sessions WHERE prompted = 1"
    values: list[object] = []
    if cwd is not None:
        query += " AND project = ?"
        values.append(_project(cwd))
    if cursor is not None:
        if not (position := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", cursor)):
            raise BadCursor
        query += " AND (updated, key) < (?, ?)"
        values.extend(map(int, position.groups()))
    rows = db.execute(f"{query} ORDER BY updated DESC, key DESC LIMIT {PAGE_SIZE + 1}", values).fetchall()
    cursors = [f"{updated}-{key}" for key, _, updated, _ in rows]
    return SessionPage([_info(*row[1:]) for row in rows[:PAGE_SIZE]], cursors[-2] if len(rows) > PAGE_SIZE else None)


def abandoned(db: Connection) -> list[SessionRows]:
    """Some of the sessions that were opened long ago and never prompted."""
    cutoff = now() - UNPROMPTED_DAYS * 86_400 * 10**6
    query = "SELECT key FROM sessions WHERE prompted = 0 AND updated < ? LIMIT ?"
    return [SessionRows(db, key) for (key,) in db.execute(query, (cutoff, _MAX_REMOVED_AT_ONCE))]


def as_title(text: str) -> str:
    return shorten(text.lstrip()[: 4 * MAX_TITLE], MAX_TITLE)


def may_replace_title(current: TitleSource | None, source: TitleSource) -> bool:
    """A prompt replaces no title, and a generated one never the user's."""
    return current is None or (source != "prompt" and (source, current) != ("generated", "user"))


def to_datetime(microseconds: int) -> datetime:
    return datetime.fromtimestamp(microseconds / 10**6, UTC)


def _project(cwd: Path) -> bytes:
    try:
        real = os.path.realpath(cwd)
    except ValueError:  # no folder has such a name, so no session matches it
        real = str(cwd)
    return os.path.normcase(real).encode("utf-8", "surrogatepass")


def _info(session_id: str, updated: int, body: bytes) -> SessionInfo:
    try:
        fields = {name: value for name, value in unpack(body).items() if name in SessionInfo._fields}
        cwd = Path(fields.pop("cwd"))
        others = tuple(map(Path, fields.pop("additional_directories")))
        return SessionInfo(session_id, to_datetime(updated), cwd, others, **fields)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedRecord("a session's record is incomplete") from error
