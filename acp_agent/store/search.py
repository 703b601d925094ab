"""Full-text search over the messages of one project, except those that the session still has in its context.

Messages are indexed when a search needs them, not when they are stored, so a step never pays for the index. Each
method blocks, and has a connection of its own: call it in a thread.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from sqlite3 import Connection

from acp_agent.loop.messages import AssistantMessage, Message, Passage, ToolMessage, UserMessage
from acp_agent.shortening import shorten
from acp_agent.store import sessions
from acp_agent.store.codec import decode_message
from acp_agent.store.database import Database
from acp_agent.store.errors import DamagedRecord

MAX_TERMS = 32
MAX_QUERY_CHARACTERS = 1000
_MARKS = ("\x01", "\x02")

_MAX_ARGUMENT_DEPTH = 16
_BEFORE_CHARACTERS, _AFTER_CHARACTERS = 80, 240
_MAX_MATCHES_COMPARED = 200

# Its own calls and results would match every later search for the same words.
_SEARCH_TOOL = "session_search"
# Thai, kana, Han and Hangul join words without spaces. An invisible gap makes each character a token.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"  # too slow to compile at start-up
_GAP = "\u200b"
_UNSTORABLE = re.compile("[\0-\x02\ud800-\udfff]")

_INDEX_BATCH = 100  # other processes wait for the write lock meanwhile
_MAX_LABEL_CHARACTERS = 80

_PROJECT = "sessions.project = (SELECT project FROM sessions WHERE key = :session)"
_SEARCHABLE = f"""JOIN entries ON entries.key = search.rowid JOIN sessions ON sessions.key = entries.session
    WHERE {_PROJECT} AND entries.key NOT IN (SELECT entry FROM context WHERE session = :session AND entry NOT NULL)"""


class SessionArchive:
    def __init__(self, path: Path, session_id: str) -> None:
        self._path = path
        self._session_id = session_id

    def search(self, query: str, offset: int, count: int) -> tuple[list[Passage], int]:
        """Excerpts, the best first, and how many there are in all. If none has every word, any word will do."""
        terms = _phrases(query)
        if not terms:
            return [], 0
        with self._up_to_date() as (db, session):
            for operator in (" AND ", " OR "):
                values = {"session": session, "match": operator.join(terms), "offset": offset, "count": count}
                matching = f"FROM search CROSS {_SEARCHABLE} AND search MATCH :match"
                if total := db.execute(f"SELECT count(*) {matching}", values).fetchone()[0]:
                    break
            order = "ORDER BY bm25(search), entries.key DESC LIMIT :count OFFSET :offset"
            rows = db.execute(f"SELECT entries.key {matching} {order}", values).fetchall()
            return [_passage(db, session, entry, operator.join(terms)) for (entry,) in rows], total

    def read(self, entry: int) -> Passage | None:
        """The whole text of a message that a search could find."""
        with self._up_to_date() as (db, session):
            values = {"session": session, "entry": entry}
            if not db.execute(f"SELECT 1 FROM search {_SEARCHABLE} AND search.rowid = :entry", values).fetchone():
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
                while _index_batch(database, key):
                    pass
            with database.reading() as db:
                yield db, session


def _index_batch(database: Database, session: int) -> bool:
    """Index a session's next few messages, and say whether there may be more."""
    with database.reading() as db:
        rows = db.execute(
            """SELECT entries.key, body FROM entries JOIN sessions ON sessions.key = session
            WHERE session = ? AND entries.key > indexed AND message_id NOT NULL ORDER BY entries.key LIMIT ?""",
            (session, _INDEX_BATCH),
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
        return _for_index(_describe(decode_message(body, None))[1])
    except DamagedRecord:  # one damaged message must not end search for the whole project
        return ""


def _passage(db: Connection, session: int, entry: int, match: str) -> Passage:
    # FTS5's own snippet() takes time in the square of the number of matches.
    (marked,) = db.execute(
        "SELECT highlight(search, 0, ?, ?) FROM search WHERE search MATCH ? AND rowid = ?", (*_MARKS, match, entry)
    ).fetchone()
    return Passage(entry, _source_and_text(db, session, entry)[0], _excerpt(marked))


def _source_and_text(db: Connection, session: int, entry: int) -> tuple[str, str]:
    owner, time, body = db.execute("SELECT session, time, body FROM entries WHERE key = ?", (entry,)).fetchone()
    speaker, text = _describe(decode_message(body, None))
    where = "this session" if owner == session else f'session "{sessions.get(db, owner).title or "untitled"}"'
    return f"{shorten(speaker, _MAX_LABEL_CHARACTERS)}, {sessions.to_datetime(time):%Y-%m-%d}, {where}", text


def _neighbour(db: Connection, values: dict[str, int], *, later: bool) -> int | None:
    comparison, order = (">", "ASC") if later else ("<", "DESC")
    row = db.execute(
        f"""SELECT key FROM entries AS near
        WHERE session = (SELECT session FROM entries WHERE key = :entry) AND key {comparison} :entry
        AND EXISTS (SELECT 1 FROM search {_SEARCHABLE} AND search.rowid = near.key) ORDER BY key {order} LIMIT 1""",
        values,
    ).fetchone()
    return int(row[0]) if row else None


def _describe(message: Message) -> tuple[str, str]:
    """Who spoke, and the text. The text is empty for a message that search leaves out."""
    match message:
        case UserMessage():
            return "user", message.text
        case AssistantMessage():
            calls = [f"{call.name}({_plain(call.arguments)})" for call in message.calls if call.name != _SEARCH_TOOL]
            return "assistant", "\n".join([message.text, *calls]).strip()
        case ToolMessage(name=name) if name != _SEARCH_TOOL:
            return f"result of {message.proposal.title if message.proposal else name}", message.result.text
    return "", ""


def _for_index(text: str) -> str:
    text = _UNSTORABLE.sub(" ", text)
    return text if text.isascii() else re.sub(_UNSPACED, rf"{_GAP}\g<0>{_GAP}", text)


def _excerpt(marked: str) -> str:
    """The first stretch of indexed text that holds the most different matches, which are enclosed in _MARKS."""
    text = " ".join(marked.replace(_GAP, "").split())
    matches = list(islice(re.finditer("{}(.*?){}".format(*_MARKS), text), _MAX_MATCHES_COMPARED))

    def variety(start: int) -> int:
        return len({match[1].lower() for match in matches if 0 <= match.start() - start < _AFTER_CHARACTERS})

    best = max((match.start() for match in matches), key=variety, default=0)
    start, end = max(0, best - _BEFORE_CHARACTERS), best + _AFTER_CHARACTERS
    return "…" * (start > 0) + _UNSTORABLE.sub("", text[start:end]) + "…" * (end < len(text))


def _phrases(query: str) -> list[str]:
    """Each word or "quoted phrase" as an FTS5 string, so that nothing in the query is syntax."""
    found = re.findall(r'"([^"]*)"|([^\s"]+)', query[:MAX_QUERY_CHARACTERS])
    terms = [quoted or word for quoted, word in found if word not in ("AND", "OR")]
    return [
        f'"{_for_index(term)}"' + ("*" if term.endswith("*") else "") for term in terms if re.search(r"[^\W_]", term)
    ][:MAX_TERMS]


def _plain(value: object, depth: int = 0) -> str:
    """Not JSON, whose escapes would glue an `n` to the first word of every line."""
    if depth > _MAX_ARGUMENT_DEPTH:
        return "…"
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_plain(item, depth + 1)}" for name, item in value.items())
    if isinstance(value, list):
        return "; ".join(_plain(item, depth + 1) for item in value)
    return str(value)
