"""The table of sessions: everything about a session except its messages."""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple, TypeAlias

from acp_agent.shortening import shorten
from acp_agent.store.database import now, pack, unpack
from acp_agent.store.errors import BadCursor, DamagedRecord, UnknownSession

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


def key_of(db: Connection, session_id: str) -> int:
    row = db.execute("SELECT key FROM sessions WHERE id = ?", (session_id,)).fetchone() if session_id.isascii() else ()
    if not row:
        raise UnknownSession(session_id)
    return int(row[0])


def insert(db: Connection, session_id: str, fields: dict[str, Any]) -> None:
    db.execute("INSERT INTO sessions (id, project, updated, fields) VALUES (?, x'', ?, '{}')", (session_id, now()))
    update(db, key_of(db, session_id), **fields)


def get(db: Connection, key: int) -> SessionInfo:
    return _info(*db.execute("SELECT id, updated, fields FROM sessions WHERE key = ?", (key,)).fetchone())


def update(db: Connection, key: int, /, **fields: Any) -> None:
    """Change fields of the SessionInfo. A path is stored as its text."""
    if "cwd" in fields:
        db.execute("UPDATE sessions SET project = ? WHERE key = ?", (_project(fields["cwd"]), key))
    (body,) = db.execute("SELECT fields FROM sessions WHERE key = ?", (key,)).fetchone()
    db.execute("UPDATE sessions SET fields = ? WHERE key = ?", (pack(unpack(body) | fields), key))


def as_title(text: str) -> str:
    return shorten(text.lstrip()[: 4 * MAX_TITLE], MAX_TITLE)


def may_replace_title(current: TitleSource | None, source: TitleSource) -> bool:
    """A prompt replaces no title, and a generated one never the user's."""
    return current is None or (source != "prompt" and (source, current) != ("generated", "user"))


def set_title(db: Connection, key: int, title: str, source: TitleSource) -> None:
    if may_replace_title(get(db, key).title_source, source):
        update(db, key, title=title, title_source=source)


def prefix(db: Connection, key: int) -> Prefix | None:
    row = db.execute("SELECT body FROM prefixes WHERE session = ?", (key,)).fetchone()
    return Prefix(*unpack(row[0])) if row else None


def set_prefix(db: Connection, key: int, value: Prefix) -> None:
    db.execute("REPLACE INTO prefixes VALUES (?, ?)", (key, pack(value)))


def keep_unsent(db: Connection, key: int, message_id: str, blocks: list[Any]) -> None:
    """Keep a prompt until a message with its id is recorded, or it is dropped."""
    db.execute("REPLACE INTO unsent VALUES (?, ?, ?)", (key, message_id, pack(blocks)))


def drop_unsent(db: Connection, key: int, message_id: str) -> None:
    db.execute("DELETE FROM unsent WHERE session = ? AND message_id = ?", (key, message_id))


def unsent(db: Connection, key: int) -> dict[str, list[Any]]:
    rows = db.execute("SELECT message_id, body FROM unsent WHERE session = ? ORDER BY rowid", (key,))
    return {message_id: unpack(body) for message_id, body in rows}


def count_revision(db: Connection, key: int) -> None:
    db.execute("UPDATE sessions SET revision = revision + 1 WHERE key = ?", (key,))


def revision(db: Connection, key: int) -> int:
    return int(db.execute("SELECT revision FROM sessions WHERE key = ?", (key,)).fetchone()[0])


def page(db: Connection, cwd: Path | None, cursor: str | None) -> SessionPage:
    conditions: list[str] = ["prompted = 1"]
    values: list[object] = []
    if cwd is not None:
        conditions.append("project = ?")
        values.append(_project(cwd))
    if cursor is not None:
        if not (position := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", cursor)):
            raise BadCursor
        conditions.append("(updated, key) < (?, ?)")
        values.extend(map(int, position.groups()))
    query = f"SELECT key, id, updated, fields FROM sessions WHERE {' AND '.join(conditions)}"
    rows = db.execute(f"{query} ORDER BY updated DESC, key DESC LIMIT {PAGE_SIZE + 1}", values).fetchall()
    found = [_info(*row[1:]) for row in rows[:PAGE_SIZE]]
    if len(rows) <= PAGE_SIZE:
        return SessionPage(found, None)
    key, _, updated, _ = rows[PAGE_SIZE - 1]
    return SessionPage(found, f"{updated}-{key}")


def delete(db: Connection, key: int) -> None:
    if db.execute("DELETE FROM search WHERE rowid IN (SELECT key FROM entries WHERE session = ?)", (key,)).rowcount:
        db.execute("INSERT INTO search (search) VALUES ('optimize')")  # until then FTS5 only marks them as deleted
    db.execute("DELETE FROM sessions WHERE key = ?", (key,))


def abandoned(db: Connection) -> list[int]:
    """Some of the sessions that were opened long ago and never prompted."""
    cutoff = now() - UNPROMPTED_DAYS * 86_400 * 10**6
    query = "SELECT key FROM sessions WHERE prompted = 0 AND updated < ? LIMIT ?"
    return [key for (key,) in db.execute(query, (cutoff, _MAX_REMOVED_AT_ONCE))]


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
