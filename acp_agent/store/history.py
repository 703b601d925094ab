"""A session's transcript, which only grows, and its context, which compaction rewrites.

The context points into the transcript, and copies only the messages that differ. So compaction adds little data.
"""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import assert_never

from acp_agent.loop.events import (
    AgentEnd,
    Compaction,
    HistoryReplaced,
    LoopEvent,
    MessageEnd,
    Notice,
    PlanChanged,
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
from acp_agent.store import open_calls
from acp_agent.store.codec import EncodableEvent, decode, decode_message, encode
from acp_agent.store.database import now

SavedEvent = MessageEnd | Notice | PlanChanged | Compaction | HistoryReplaced | open_calls.CallEvent

_CONTEXT = """SELECT coalesce(context.body, entries.body) FROM context LEFT JOIN entries ON entries.key = entry
    WHERE context.session = ? ORDER BY context.key"""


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


def write(db: Connection, session: int, events: Sequence[SavedEvent]) -> None:
    for event in events:
        match event:
            case MessageEnd(message):
                _add_message(db, session, message)
            case Notice() | PlanChanged() | Compaction():
                _append(db, session, event)
            case HistoryReplaced(messages):
                _replace_context(db, session, messages)
            case ToolProposed() | ToolStart() | ToolEnd() | AwaitingApproval():
                open_calls.record(db, session, event)
            case _:
                assert_never(event)
    db.execute("UPDATE sessions SET revision = revision + 1 WHERE key = ?", (session,))


def transcript(db: Connection, session: int) -> list[LoopEvent]:
    events: list[LoopEvent] = []
    for (body,) in db.execute("SELECT body FROM entries WHERE session = ? ORDER BY key", (session,)):
        event = decode(body)
        if isinstance(event, MessageEnd) and isinstance(event.message, ToolMessage):
            events.append(ToolEnd(event.message))
        events.append(event)
    return events + open_calls.replay(db, session)


def context(db: Connection, session: int) -> list[Message]:
    return [decode_message(body) for (body,) in db.execute(_CONTEXT, (session,))]


def missing_results(db: Connection, session: int) -> list[MessageEnd]:
    """Results for the calls that were open when a process died."""
    return [MessageEnd(answer) for answer in open_calls.results(db, session, _unanswered(db, session))]


def _unanswered(db: Connection, session: int) -> list[ToolCall]:
    def last_turn() -> Iterator[Message]:
        for (body,) in db.execute(f"{_CONTEXT} DESC", (session,)):
            yield (message := decode_message(body))
            if not isinstance(message, ToolMessage):
                return

    return unanswered_calls(list(last_turn())[::-1])


def _append(db: Connection, session: int, event: EncodableEvent, message_id: str | None = None) -> int | None:
    return db.execute(
        "INSERT INTO entries (session, time, message_id, body) VALUES (?, ?, ?, ?)",
        (session, now(), message_id, encode(event)),
    ).lastrowid


def _add_message(db: Connection, session: int, message: Message) -> None:
    if isinstance(message, Aside):  # it ends no batch, but must follow the cards that were shown before it
        for shown in open_calls.take_ended(db, session, keep=_unanswered(db, session)):
            _append(db, session, MessageEnd(shown))
        _append(db, session, MessageEnd(message), message.id)
    else:
        for shown in open_calls.close(db, session, message):
            _append(db, session, MessageEnd(shown))
        entry = _append(db, session, MessageEnd(message), message.id)
        db.execute("INSERT INTO context (session, entry) VALUES (?, ?)", (session, entry))
    if isinstance(message, UserMessage) or (isinstance(message, Aside) and message.speaker == "user"):
        db.execute("UPDATE sessions SET prompted = 1, updated = ? WHERE key = ?", (now(), session))
    elif isinstance(message, AssistantMessage):
        db.execute("UPDATE sessions SET updated = ? WHERE key = ?", (now(), session))


def _replace_context(db: Connection, session: int, messages: Sequence[Message]) -> None:
    originals = {
        message_id: (entry, body)
        for message_id, entry, body in db.execute(
            "SELECT message_id, entry, entries.body FROM context JOIN entries ON entries.key = entry"
            " WHERE context.session = ?",
            (session,),
        )
    }
    db.execute("DELETE FROM context WHERE session = ?", (session,))
    for message in messages:
        if not isinstance(message, Aside):
            entry, original = originals.get(message.id, (None, None))
            body = encode(MessageEnd(message))
            db.execute(
                "INSERT INTO context (session, entry, body) VALUES (?, ?, ?)",
                (session, entry, None if body == original else body),
            )
