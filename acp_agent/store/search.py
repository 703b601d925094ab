"""Full-text search over the messages of one project, except those that the session still has in its context.

Messages are indexed when a search needs them, not when they are stored, so a step never pays for the index. Each
method blocks, and has a connection of its own: call it in a thread.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from sqlite3 import Connection

from acp_agent.loop.messages import AssistantMessage, Passage, ToolMessage, UserMessage
from acp_agent.shortening import whole_words
from acp_agent.store.codec import decode
from acp_agent.store.database import DamagedRecord, Database
from acp_agent.store.sessions import SessionRows, find, to_datetime

Mask = Callable[[str], str]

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
_SIBLINGS = f"""SELECT key FROM entries AS near WHERE session = (SELECT session FROM entries WHERE key = :entry)
    AND EXISTS (SELECT 1 FROM search {_SEARCHABLE} AND search.rowid = near.key)"""
_AROUND = f"""SELECT ({_SIBLINGS} AND key = :entry),
    ({_SIBLINGS} AND key < :entry ORDER BY key DESC), ({_SIBLINGS} AND key > :entry ORDER BY key)"""
_BEHIND = "session = sessions.key AND entries.key > indexed AND message_id NOT NULL"  # the entries still to index


class SessionArchive:
    def __init__(self, path: Path, session_id: str) -> None:
        self._path, self._session_id = path, session_id

    def search(self, query: str, offset: int, count: int, mask: Mask = str) -> tuple[list[Passage], int]:
        """Excerpts, the best first, and their total. If none has every word, any word will do."""
        if not (terms := _phrases(query)):
            return [], 0
        matching = f"FROM search CROSS {_SEARCHABLE} AND search MATCH :match"
        with self._up_to_date() as (db, session):
            for match in (" AND ".join(terms), " OR ".join(terms)):
                values = {"session": session, "match": match, "offset": offset, "count": count}
                if total := db.execute(f"SELECT count(*) {matching}", values).fetchone()[0]:
                    break
            order = "ORDER BY bm25(search), entries.key DESC LIMIT :count OFFSET :offset"
            hits = []
            for (entry,) in db.execute(f"SELECT entries.key {matching} {order}", values).fetchall():
                source, text = _source_and_text(db, session, entry)
                masked = mask(text)  # first, since half a secret would not be recognized
                hits.append(Passage(entry, source, _excerpt(_marked(db, entry, match) if masked == text else masked)))
            return hits, total

    def read(self, entry: int) -> Passage | None:
        """The whole text of a message that a search could find."""
        with self._up_to_date() as (db, session):
            is_found, before, after = db.execute(_AROUND, {"session": session, "entry": entry}).fetchone()
            return Passage(entry, *_source_and_text(db, session, entry), before, after) if is_found else None

    @contextmanager
    def _up_to_date(self) -> Iterator[tuple[Connection, int]]:
        with closing(Database(self._path)) as database:
            with database.reading() as db:
                query = f"SELECT key FROM sessions WHERE {_PROJECT} AND EXISTS (SELECT 1 FROM entries WHERE {_BEHIND})"
                session = find(db, self._session_id).key
                behind = db.execute(query, {"session": session}).fetchall()
            for (key,) in behind:
                while _index_batch(database, key):
                    pass
            with database.reading() as db:
                yield db, session


def _index_batch(database: Database, session: int) -> bool:
    """Index a session's next few messages, and say whether there may be more."""
    query = f"SELECT entries.key, body FROM sessions, entries WHERE sessions.key = ? AND {_BEHIND} ORDER BY 1 LIMIT ?"
    with database.reading() as db:
        # Done before taking the write lock, which leaves other processes a gap in which to take it.
        texts = [(entry, _for_index(_describe(body)[1])) for entry, body in db.execute(query, (session, _INDEX_BATCH))]
    if not texts:
        return False
    with database.writing() as db:
        move_on = "UPDATE sessions SET indexed = ? WHERE key = ? AND indexed < ?"
        # It changes nothing if another process was quicker, or the session is gone.
        if db.execute(move_on, (texts[-1][0], session, texts[0][0])).rowcount:
            db.executemany("INSERT INTO search (rowid, text) VALUES (?, ?)", [row for row in texts if row[1]])
    return True


def _source_and_text(db: Connection, session: int, entry: int) -> tuple[str, str]:
    owner, time, body = db.execute("SELECT session, time, body FROM entries WHERE key = ?", (entry,)).fetchone()
    speaker, text = _describe(body)
    title = SessionRows(db, owner).info().title or "untitled"
    where = "this session" if owner == session else f'session "{title}"'
    return f"{whole_words(speaker, _MAX_LABEL_CHARACTERS)}, {to_datetime(time):%Y-%m-%d}, {where}", text


def _describe(body: bytes) -> tuple[str, str]:
    """Who spoke, and the text. The text is empty for a message that search leaves out."""
    try:
        message = decode(body, None)
    except DamagedRecord:  # one damaged message must not end search for the whole project
        return "", ""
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


def _marked(db: Connection, entry: int, match: str) -> str:
    """The indexed text, with its matches in _MARKS. FTS5's own snippet() takes time in the square of their number."""
    query = "SELECT highlight(search, 0, ?, ?) FROM search WHERE search MATCH ? AND rowid = ?"
    return str(db.execute(query, (*_MARKS, match, entry)).fetchone()[0])


def _excerpt(marked: str) -> str:
    """The first stretch that holds the most different matches."""
    text = " ".join(marked.replace(_GAP, "").split())
    matches = list(islice(re.finditer("{}(.*?){}".format(*_MARKS), text), _MAX_MATCHES_COMPARED))

    def variety(start: int) -> int:
        return len({found[1].lower() for found in matches if 0 <= found.start() - start < _AFTER_CHARACTERS})

    best = max((found.start() for found in matches), key=variety, default=0)
    start, end = max(0, best - _BEFORE_CHARACTERS), best + _AFTER_CHARACTERS
    return "…" * (start > 0) + _UNSTORABLE.sub("", text[start:end]) + "…" * (end < len(text))


def _phrases(query: str) -> list[str]:
    """Each word or "quoted phrase" as an FTS5 string, so that nothing in the query is syntax."""
    found = re.findall(r'"([^"]*)"|([^\s"]+)', query[:MAX_QUERY_CHARACTERS])
    terms = [quoted or word for quoted, word in found if word not in ("AND", "OR")]
    terms = [term for term in terms if re.search(r"[^\W_]", term)][:MAX_TERMS]
    return [f'"{_for_index(term)}"' + ("*" if term.endswith("*") else "") for term in terms]


def _plain(value: object, depth: int = 0) -> str:
    """Not JSON, whose escapes would glue an `n` to the first word of every line."""
    if depth > _MAX_ARGUMENT_DEPTH:
        return "…"
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_plain(item, depth + 1)}" for name, item in value.items())
    if isinstance(value, list):
        return "; ".join(_plain(item, depth + 1) for item in value)
    return str(value)
