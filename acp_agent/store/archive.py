"""Full-text search over the turns of one project, less what a session still has in its context.

Messages are indexed when a search needs them, not when they are stored, so a step never pays for the index. Each
method blocks, and has a connection of its own: call it in a thread.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from acp_agent.store import sessions
from acp_agent.store.codec import decode_message
from acp_agent.store.database import Database
from acp_agent.store.errors import Unreadable
from acp_agent.store.search_text import MARKS, describe, excerpt, for_index, phrases

_INDEXED_AT_ONCE = 100  # other processes wait for the write lock meanwhile
_LABEL_CHARACTERS = 80

_PROJECT = "sessions.project = (SELECT project FROM sessions WHERE key = :session)"
_IN_REACH = f"""JOIN entries ON entries.key = search.rowid JOIN sessions ON sessions.key = entries.session
    WHERE {_PROJECT} AND entries.key NOT IN (SELECT entry FROM context WHERE session = :session AND entry NOT NULL)"""


@dataclass(frozen=True, slots=True)
class Passage:
    id: int
    source: str  # who said it, when, and in which session
    text: str
    previous: int | None = None  # its neighbours in that session
    next: int | None = None


class SessionArchive:
    def __init__(self, path: Path, session_id: str) -> None:
        self._path = path
        self._session_id = session_id

    def search(self, query: str, offset: int, count: int) -> tuple[list[Passage], int]:
        """Excerpts, the best first, and how many there are in all. If none has every word, any word will do."""
        terms = phrases(query)
        if not terms:
            return [], 0
        with self._up_to_date() as (db, session):
            for operator in (" AND ", " OR "):
                values = {"session": session, "match": operator.join(terms), "offset": offset, "count": count}
                matching = f"FROM search CROSS {_IN_REACH} AND search MATCH :match"
                if total := db.execute(f"SELECT count(*) {matching}", values).fetchone()[0]:
                    break
            rows = db.execute(
                f"SELECT entries.key {matching} ORDER BY bm25(search), entries.key DESC LIMIT :count OFFSET :offset",
                values,
            ).fetchall()
            return [_excerpt(db, session, entry, operator.join(terms)) for (entry,) in rows], total

    def read(self, entry: int) -> Passage | None:
        """The whole text of a message that a search could find."""
        with self._up_to_date() as (db, session):
            values = {"session": session, "entry": entry}
            if not db.execute(f"SELECT 1 FROM search {_IN_REACH} AND search.rowid = :entry", values).fetchone():
                return None
            source, text = _source_and_text(db, session, entry)
            return Passage(entry, source, text, _neighbour(db, values, later=False), _neighbour(db, values, later=True))

    @contextmanager
    def _up_to_date(self) -> Iterator[tuple[Connection, int]]:
        with closing(Database(self._path)) as database:
            with database.reading() as db:
                session = sessions.key_of(db, self._session_id)
                behind = db.execute(
                    f"""SELECT key FROM sessions WHERE {_PROJECT} AND EXISTS
                    (SELECT 1 FROM entries WHERE session = sessions.key AND key > indexed AND message_id NOT NULL)""",
                    {"session": session},
                ).fetchall()
            for (key,) in behind:
                while _index_some(database, key):
                    pass
            with database.reading() as db:
                yield db, session


def _index_some(database: Database, session: int) -> bool:
    """Index a session's next few messages, and say whether there may be more."""
    with database.reading() as db:
        rows = db.execute(
            """SELECT entries.key, body FROM entries JOIN sessions ON sessions.key = session
            WHERE session = ? AND entries.key > indexed AND message_id NOT NULL ORDER BY entries.key LIMIT ?""",
            (session, _INDEXED_AT_ONCE),
        ).fetchall()
        # Done before taking the write lock, which leaves other processes a gap in which to take it.
        texts = [(entry, _searchable(body)) for entry, body in rows]
    if not texts:
        return False
    with database.writing() as db:
        moved = db.execute(
            "UPDATE sessions SET indexed = ? WHERE key = ? AND indexed < ?", (texts[-1][0], session, texts[0][0])
        )
        if moved.rowcount:  # otherwise another process was quicker, or the session is gone
            db.executemany("INSERT INTO search (rowid, text) VALUES (?, ?)", [row for row in texts if row[1]])
    return True


def _searchable(body: bytes) -> str:
    try:
        return for_index(describe(decode_message(body))[1])
    except Unreadable:  # one damaged message must not end search for the whole project
        return ""


def _excerpt(db: Connection, session: int, entry: int, match: str) -> Passage:
    # FTS5's own snippet() takes time in the square of the number of matches.
    (marked,) = db.execute(
        "SELECT highlight(search, 0, ?, ?) FROM search WHERE search MATCH ? AND rowid = ?", (*MARKS, match, entry)
    ).fetchone()
    return Passage(entry, _source_and_text(db, session, entry)[0], excerpt(marked))


def _source_and_text(db: Connection, session: int, entry: int) -> tuple[str, str]:
    owner, time, body = db.execute("SELECT session, time, body FROM entries WHERE key = ?", (entry,)).fetchone()
    speaker, text = describe(decode_message(body))
    where = "this session" if owner == session else f'session "{_label(sessions.get(db, owner).title or "untitled")}"'
    return f"{_label(speaker)}, {sessions.moment(time):%Y-%m-%d}, {where}", text


def _label(text: str) -> str:
    return " ".join(text.split())[:_LABEL_CHARACTERS]


def _neighbour(db: Connection, values: dict[str, int], *, later: bool) -> int | None:
    comparison, order = (">", "ASC") if later else ("<", "DESC")
    row = db.execute(
        f"""SELECT key FROM entries AS near
        WHERE session = (SELECT session FROM entries WHERE key = :entry) AND key {comparison} :entry
        AND EXISTS (SELECT 1 FROM search {_IN_REACH} AND search.rowid = near.key) ORDER BY key {order} LIMIT 1""",
        values,
    ).fetchone()
    return int(row[0]) if row else None
