"""A session's transcript, which only grows, and its context, which compaction rewrites.

The context points into the transcript, and copies only the messages that differ. So compaction adds little data.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, assert_never

from acp_agent.loop.events import (
    AgentEnd,
    Compaction,
    HistoryReplaced,
    LoopEvent,
    MessageEnd,
    Notice,
    PlanChanged,
    Todo,
    ToolEnd,
    ToolProposed,
    ToolStart,
)
from acp_agent.loop.messages import (
    Aside,
    AssistantMessage,
    Message,
    ToolCall,
    ToolMessage,
    UserMessage,
    unanswered_calls,
)
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.loop.proposals import FileChange
from acp_agent.store import open_calls, rewinds
from acp_agent.store.codec import EncodableEvent, decode, decode_message, encode
from acp_agent.store.database import now
from acp_agent.store.texts import SessionRows

SavedEvent = MessageEnd | Notice | PlanChanged | Compaction | HistoryReplaced | open_calls.CallEvent

_CONTEXT = """SELECT coalesce(context.body, entries.body) FROM context LEFT JOIN entries ON entries.key = entry
    WHERE context.session = ? ORDER BY context.key"""
_ENTRIES = "SELECT key, body FROM entries WHERE session = ?"
PAGE_ENTRIES = 200


class StoredHistory(NamedTuple):
    context: list[Message]
    todos: tuple[Todo, ...]
    changes: list[FileChange]  # all that the session's tools wrote
    last_entry: int
    open_calls: list[LoopEvent]  # the end of the transcript, which is not among its entries yet


def event_to_save(event: LoopEvent) -> SavedEvent | None:
    match event:
        case AgentEnd(AwaitingApproval() as paused):
            return paused
        case Compaction(status="in_progress"):
            return None
        case MessageEnd() | Notice() | PlanChanged() | Compaction() | HistoryReplaced():
            return event
        case ToolProposed() | ToolStart() | ToolEnd():
            return event
    return None


def write(rows: SessionRows, event: SavedEvent) -> None:
    match event:
        case MessageEnd(message):
            _add_message(rows, message)
        case Notice() | PlanChanged() | Compaction():
            _append(rows, event)
        case HistoryReplaced(messages):
            rewinds.before_replacing_context(rows.db, rows.key)
            _replace_context(rows, messages)
        case ToolProposed() | ToolStart() | ToolEnd() | AwaitingApproval():
            open_calls.record(rows, event)
        case _:
            assert_never(event)


def load(rows: SessionRows) -> StoredHistory:
    """One pass over the transcript, which keeps only what a session needs in order to go on."""
    in_context = rows.db.execute(
        "SELECT entry, body FROM context WHERE session = ? ORDER BY key", (rows.key,)
    ).fetchall()
    wanted = {entry for entry, body in in_context if body is None}
    messages: dict[int, Message] = {}
    changes: list[FileChange] = []
    todos: tuple[Todo, ...] = ()
    last_entry = 0
    for last_entry, body in rows.db.execute(_ENTRIES + " ORDER BY key", (rows.key,)):
        match decode(body, rows):
            case PlanChanged() as plan:
                todos = plan.todos
            case MessageEnd(message):
                if last_entry in wanted:
                    messages[last_entry] = message
                if isinstance(message, ToolMessage):
                    changes += message.result.changes
    context = [
        messages[key] if body is None and key in messages else decode_message(body, rows) for key, body in in_context
    ]
    open_events = open_calls.replay(rows, unanswered_calls(context))
    for event in open_events:
        if isinstance(event, MessageEnd) and isinstance(event.message, ToolMessage):
            changes += event.message.result.changes
    return StoredHistory(context, todos, changes, last_entry, open_events)


def transcript_page(rows: SessionRows, after: int, last_entry: int) -> tuple[list[LoopEvent], int]:
    """The events of the next few entries, and the last of those entries."""
    query = _ENTRIES + " AND key > ? AND key <= ? ORDER BY key LIMIT ?"
    found = rows.db.execute(query, (rows.key, after, last_entry, PAGE_ENTRIES)).fetchall()
    events: list[LoopEvent] = []
    for _, body in found:
        if isinstance(event := decode(body, rows), MessageEnd) and isinstance(event.message, ToolMessage):
            events.append(ToolEnd(event.message))
        events.append(event)
    return events, found[-1][0] if found else last_entry


def context(rows: SessionRows) -> list[Message]:
    return [decode_message(body, rows) for (body,) in rows.db.execute(_CONTEXT, (rows.key,))]


def save_subagent(rows: SessionRows, card_id: str, messages: Sequence[Message]) -> None:
    bodies = [(rows.key, card_id, encode(MessageEnd(message), rows)) for message in messages]
    rows.db.execute("DELETE FROM subagent_messages WHERE session = ? AND card_id = ?", (rows.key, card_id))
    rows.db.executemany("INSERT INTO subagent_messages (session, card_id, body) VALUES (?, ?, ?)", bodies)


def subagent(rows: SessionRows, card_id: str) -> list[Message]:
    query = "SELECT body FROM subagent_messages WHERE session = ? AND card_id = ? ORDER BY key"
    return [decode_message(body, rows) for (body,) in rows.db.execute(query, (rows.key, card_id))]


def missing_results(rows: SessionRows) -> list[MessageEnd]:
    """Results for the calls that were open when a process died."""
    return [MessageEnd(answer) for answer in open_calls.results(rows, _unanswered(rows))]


def _unanswered(rows: SessionRows) -> list[ToolCall]:
    def last_turn() -> Iterator[Message]:
        for (body,) in rows.db.execute(f"{_CONTEXT} DESC", (rows.key,)):
            yield (message := decode_message(body, rows))
            if not isinstance(message, ToolMessage):
                return

    return unanswered_calls(list(last_turn())[::-1])


def _append(rows: SessionRows, event: EncodableEvent, message_id: str | None = None) -> int | None:
    return rows.db.execute(
        "INSERT INTO entries (session, time, message_id, body) VALUES (?, ?, ?, ?)",
        (rows.key, now(), message_id, encode(event, rows)),
    ).lastrowid


def _add_message(rows: SessionRows, message: Message) -> None:
    if isinstance(message, Aside):  # it ends no batch, but must follow the cards that were shown before it
        for shown in open_calls.take_ended(rows, keep=_unanswered(rows)):
            _append(rows, MessageEnd(shown))
        _append(rows, MessageEnd(message), message.id)
    else:
        for shown in open_calls.close(rows, message):
            _append(rows, MessageEnd(shown))
        entry = _append(rows, MessageEnd(message), message.id)
        rows.db.execute("INSERT INTO context (session, entry) VALUES (?, ?)", (rows.key, entry))
    if isinstance(message, UserMessage) or (isinstance(message, Aside) and message.speaker == "user"):
        rows.db.execute("UPDATE sessions SET prompted = 1, updated = ? WHERE key = ?", (now(), rows.key))
    elif isinstance(message, AssistantMessage):
        rows.db.execute("UPDATE sessions SET updated = ? WHERE key = ?", (now(), rows.key))


def _replace_context(rows: SessionRows, messages: Sequence[Message]) -> None:
    originals = {
        message_id: (entry, body)
        for message_id, entry, body in rows.db.execute(
            "SELECT message_id, entry, entries.body FROM context JOIN entries ON entries.key = entry"
            " WHERE context.session = ?",
            (rows.key,),
        )
    }
    rows.db.execute("DELETE FROM context WHERE session = ?", (rows.key,))
    for message in messages:
        if not isinstance(message, Aside):
            entry, original = originals.get(message.id, (None, None))
            body = encode(MessageEnd(message), rows)
            rows.db.execute(
                "INSERT INTO context (session, entry, body) VALUES (?, ?, ?)",
                (rows.key, entry, None if body == original else body),
            )
