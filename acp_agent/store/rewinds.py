"""Where each prompt began, so that the context can be taken back to there, and forward again.

Between compactions the context only grows, so its length is all that a prompt has to note. Before the context is
replaced, the part that led up to the latest prompt is copied to `old_context`, where it serves every prompt since
the last such copy. A rewind copies the whole context there too, for redo. The transcript is never touched.
"""

from typing import Any, NamedTuple

from acp_agent.store.database import pack, unpack
from acp_agent.store.sessions import SessionRows

MAX_PROMPTS = 100  # as many as have checkpoints

_ALL = -1  # as a LIMIT
_NOT_REWOUND = "prompts WHERE session = ? AND rewound_to IS NULL"
_LAST_REWOUND = "SELECT min(rewound_to) FROM prompts WHERE session = ?"
_FORGET_REWOUND = "DELETE FROM prompts WHERE session = ? AND rewound_to NOT NULL"  # once the conversation goes on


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


def start_prompt(rows: SessionRows, start: PromptStart) -> None:
    """Call ahead of the prompt's first message."""
    rows.run(_FORGET_REWOUND)
    length = rows.value("SELECT count(*) FROM context WHERE session = ?")
    rows.run("INSERT INTO prompts (session, context_length, start) VALUES (?, ?, ?)", length, pack(start))
    too_old = f"SELECT key FROM {_NOT_REWOUND} ORDER BY key DESC LIMIT -1 OFFSET {MAX_PROMPTS}"
    rows.run(f"DELETE FROM prompts WHERE key IN ({too_old})")


def before_replacing_context(rows: SessionRows) -> None:
    rows.run(_FORGET_REWOUND)
    for prompt, length, _ in _latest(rows, 1):
        if not rows.db.execute("SELECT 1 FROM old_context WHERE prompt = ?", (prompt,)).fetchone():
            _copy_context(rows, prompt, length, for_redo=False)


def latest_prompts(rows: SessionRows, count: int) -> list[PromptStart]:
    return [PromptStart(*unpack(start)) for *_, start in _latest(rows, count)]


def rewind(rows: SessionRows, count: int, undone_before: float, state: dict[str, Any]) -> None:
    """Take the context back to before the last `count` prompts."""
    prompt, length, _ = _latest(rows, count)[0]
    copies = f"SELECT min(prompt) FROM old_context, {_NOT_REWOUND} AND prompts.key = prompt AND NOT for_redo"
    copied_for = rows.value(f"{copies} AND prompt >= ?", prompt)
    _copy_context(rows, prompt, _ALL, for_redo=True)
    _restore_context(rows, copied_for or prompt, length, for_redo=copied_for is None)
    mark = "UPDATE prompts SET rewound_to = ? WHERE session = ? AND key >= ? AND rewound_to IS NULL"
    rows.db.execute(mark, (prompt, rows.key, prompt))
    rows.db.execute("UPDATE prompts SET redo = ? WHERE key = ?", (pack([undone_before, state]), prompt))


def last_rewind(rows: SessionRows) -> StoredRewind | None:
    """The one that `redo` would take back."""
    query = "SELECT start, redo FROM prompts WHERE session = ? AND rewound_to = ? ORDER BY key"
    found = rows.run(query, rows.value(_LAST_REWOUND)).fetchall()
    return StoredRewind([PromptStart(*unpack(start)) for start, _ in found], *unpack(found[0][1])) if found else None


def redo(rows: SessionRows) -> None:
    if prompt := rows.value(_LAST_REWOUND):
        _restore_context(rows, prompt, _ALL, for_redo=True)
        rows.db.execute("DELETE FROM old_context WHERE prompt = ? AND for_redo", (prompt,))
        rows.run("UPDATE prompts SET rewound_to = NULL, redo = NULL WHERE session = ? AND rewound_to = ?", prompt)


def _latest(rows: SessionRows, count: int) -> list[tuple[int, int, bytes]]:
    """Up to this many of the prompts that are not rewound, the oldest first."""
    query = f"SELECT key, context_length, start FROM {_NOT_REWOUND} ORDER BY key DESC LIMIT ?"
    return rows.run(query, min(count, MAX_PROMPTS)).fetchall()[::-1]


def _copy_context(rows: SessionRows, prompt: int, length: int, *, for_redo: bool) -> None:
    source = "SELECT ?, ?, entry, body FROM context WHERE session = ? ORDER BY key LIMIT ?"
    values = prompt, for_redo, rows.key, length
    rows.db.execute(f"INSERT INTO old_context (prompt, for_redo, entry, body) {source}", values)


def _restore_context(rows: SessionRows, prompt: int, length: int, *, for_redo: bool) -> None:
    rows.run("DELETE FROM context WHERE session = ?")
    rows.run("DELETE FROM open_calls WHERE session = ?")  # a call that awaited approval
    source = "SELECT ?, entry, body FROM old_context WHERE prompt = ? AND for_redo = ? ORDER BY key LIMIT ?"
    rows.run(f"INSERT INTO context (session, entry, body) {source}", prompt, for_redo, length)
