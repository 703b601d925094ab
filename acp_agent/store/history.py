"""A session's transcript, which only grows, and its context, which compaction rewrites.

The context points into the transcript, and copies only the messages that differ. So compaction adds little data.
"""

from collections.abc import Iterator, Sequence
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
from acp_agent.store import open_calls, rewinds
from acp_agent.store.codec import EncodableEvent, decode, decode_message, encode
from acp_agent.store.database import now
from acp_agent.store.texts import SessionRows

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


def load(rows: SessionRows) -> tuple[list[LoopEvent], list[Message]]:
    """The transcript and the context. A message that is in both is decoded once."""
    events: list[LoopEvent] = []
    messages: dict[int, Message] = {}
    for key, body in rows.db.execute("SELECT key, body FROM entries WHERE session = ? ORDER BY key", (rows.key,)):
        if isinstance(event := decode(body, rows), MessageEnd):
            messages[key] = event.message
            if isinstance(event.message, ToolMessage):
                events.append(ToolEnd(event.message))
        events.append(event)
    found = rows.db.execute("SELECT entry, body FROM context WHERE session = ? ORDER BY key", (rows.key,))
    in_context = [
        messages[key] if body is None and key in messages else decode_message(body, rows) for key, body in found
    ]
    return events + open_calls.replay(rows, unanswered_calls(in_context)), in_context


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
