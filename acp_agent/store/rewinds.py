"""Where each prompt began, so that the context can be taken back to there, and forward again.

Between compactions the context only grows, so its length is all that a prompt has to note. Before the context is
replaced, the part that led up to the latest prompt is copied to `old_context`, where it serves every prompt since
the last such copy. A rewind copies the whole context there too, for redo. The transcript is never touched.
"""

from sqlite3 import Connection
from typing import Any, NamedTuple

from acp_agent.store.database import pack, unpack

MAX_PROMPTS = 100  # as many as have checkpoints


class PromptStart(NamedTuple):
    text: str
    time: float  # seconds since 1970
    state: dict[str, Any]  # the caller's own, as it was then
    message_id: str = ""  # older records have none


class StoredRewind(NamedTuple):
    """The prompts that were rewound together."""

    prompts: list[PromptStart]  # the oldest first
    undone_before: float  # the start of the checkpoint record that was next to redo; the rewind undid only older ones
    state: dict[str, Any]  # as it was before the rewind


def start_prompt(db: Connection, session: int, start: PromptStart) -> None:
    """Call ahead of the prompt's first message."""
    _forget_rewound(db, session)
    db.execute(
        """INSERT INTO prompts (session, context_length, start)
        VALUES (:session, (SELECT count(*) FROM context WHERE session = :session), :start)""",
        {"session": session, "start": pack(start)},
    )
    db.execute(
        """DELETE FROM prompts WHERE key IN
        (SELECT key FROM prompts WHERE session = ? ORDER BY key DESC LIMIT -1 OFFSET ?)""",
        (session, MAX_PROMPTS),
    )


def before_replacing_context(db: Connection, session: int) -> None:
    _forget_rewound(db, session)
    for key, length, _ in _latest(db, session, 1):
        if not db.execute("SELECT 1 FROM old_context WHERE prompt = ?", (key,)).fetchone():
            _copy_context(db, session, key, length, for_redo=False)


def latest_prompts(db: Connection, session: int, count: int) -> list[PromptStart]:
    """Up to this many of those that are not rewound, the oldest first."""
    return [PromptStart(*unpack(start)) for *_, start in _latest(db, session, count)]


def rewind(db: Connection, session: int, count: int, undone_before: float, state: dict[str, Any]) -> None:
    key, length, _ = _latest(db, session, count)[0]
    (copied_for,) = db.execute(
        """SELECT min(prompt) FROM old_context JOIN prompts ON prompts.key = prompt
        WHERE session = ? AND prompt >= ? AND rewound_to IS NULL AND NOT for_redo""",
        (session, key),
    ).fetchone()
    _copy_context(db, session, key, -1, for_redo=True)
    _restore_context(db, session, copied_for or key, length, for_redo=copied_for is None)
    db.execute(
        "UPDATE prompts SET rewound_to = ?1 WHERE session = ?2 AND key >= ?1 AND rewound_to IS NULL", (key, session)
    )
    db.execute("UPDATE prompts SET redo = ? WHERE key = ?", (pack([undone_before, state]), key))


def last_rewind(db: Connection, session: int) -> StoredRewind | None:
    """The one that `redo` would take back."""
    rows = db.execute(
        "SELECT start, redo FROM prompts WHERE session = ? AND rewound_to = ? ORDER BY key",
        (session, _last_rewound(db, session)),
    ).fetchall()
    return StoredRewind([PromptStart(*unpack(start)) for start, _ in rows], *unpack(rows[0][1])) if rows else None


def redo(db: Connection, session: int) -> None:
    if key := _last_rewound(db, session):
        _restore_context(db, session, key, -1, for_redo=True)
        db.execute("DELETE FROM old_context WHERE prompt = ? AND for_redo", (key,))
        db.execute(
            "UPDATE prompts SET rewound_to = NULL, redo = NULL WHERE session = ? AND rewound_to = ?", (session, key)
        )


def _last_rewound(db: Connection, session: int) -> int | None:
    key: int | None = db.execute("SELECT min(rewound_to) FROM prompts WHERE session = ?", (session,)).fetchone()[0]
    return key


def _latest(db: Connection, session: int, count: int) -> list[tuple[int, int, bytes]]:
    return db.execute(
        """SELECT key, context_length, start FROM prompts WHERE session = ? AND rewound_to IS NULL
        ORDER BY key DESC LIMIT ?""",
        (session, min(count, MAX_PROMPTS)),
    ).fetchall()[::-1]


def _forget_rewound(db: Connection, session: int) -> None:
    """The conversation goes on from here, so these can no longer be redone."""
    db.execute("DELETE FROM prompts WHERE session = ? AND rewound_to NOT NULL", (session,))


def _copy_context(db: Connection, session: int, prompt: int, length: int, *, for_redo: bool) -> None:
    """A length of -1 means all of it."""
    db.execute(
        """INSERT INTO old_context (prompt, for_redo, entry, body)
        SELECT ?, ?, entry, body FROM context WHERE session = ? ORDER BY key LIMIT ?""",
        (prompt, for_redo, session, length),
    )


def _restore_context(db: Connection, session: int, prompt: int, length: int, *, for_redo: bool) -> None:
    db.execute("DELETE FROM context WHERE session = ?", (session,))
    db.execute("DELETE FROM open_calls WHERE session = ?", (session,))  # a call that awaited approval
    db.execute(
        """INSERT INTO context (session, entry, body)
        SELECT ?, entry, body FROM old_context WHERE prompt = ? AND for_redo = ? ORDER BY key LIMIT ?""",
        (session, prompt, for_redo, length),
    )
