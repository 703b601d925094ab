"""A session's transcript, which only grows, and its context, which compaction rewrites.

The context points into the transcript, and copies only the messages that differ. So compaction adds little data.
The progress of each call that has no stored result yet is kept too, so that it can be reported after a crash.
"""

from collections.abc import Sequence
from typing import TypeAlias

from acp_agent.loop import events, messages
from acp_agent.loop.events import LoopEvent, MessageEnd, ToolEnd, ToolProposed, ToolStart
from acp_agent.loop.messages import Aside, AssistantMessage, Message, ToolCall, ToolMessage, ToolResult, UserMessage
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.loop.proposals import FileChange
from acp_agent.store import rewinds
from acp_agent.store.codec import Record, Texts, decode, encode
from acp_agent.store.database import DamagedRecord, now
from acp_agent.store.sessions import SessionRows

CallEvent: TypeAlias = ToolProposed | AwaitingApproval | ToolStart | ToolEnd
_OtherEvent: TypeAlias = events.Notice | events.PlanChanged | events.Compaction | events.HistoryReplaced
SavedEvent: TypeAlias = MessageEnd | CallEvent | _OtherEvent

PAGE_ENTRIES = 200
_STAGES = {"proposed": ToolProposed, "awaiting": AwaitingApproval, "started": ToolStart, "ended": ToolEnd}
_WHILE_RUNNING = "Interrupted: the agent was stopped while this ran, so it may have had some effect."
_BEFORE_RUNNING = "Interrupted: the agent was stopped before this ran."
_CONTEXT = """SELECT coalesce(context.body, entries.body) FROM context LEFT JOIN entries ON entries.key = entry
    WHERE context.session = ? ORDER BY context.key"""
_ADD_TO_CONTEXT = "INSERT INTO context (session, entry, body) VALUES (?, ?, ?)"


def event_to_save(event: LoopEvent) -> SavedEvent | None:
    if isinstance(event, events.AgentEnd) and isinstance(event.outcome, AwaitingApproval):
        return event.outcome
    is_unfinished = isinstance(event, events.Compaction) and event.status == "in_progress"
    return event if isinstance(event, SavedEvent) and not is_unfinished else None


class History:
    def __init__(self, rows: SessionRows) -> None:
        self._rows, self._run, self._texts = rows, rows.run, Texts(rows)

    def write(self, event: SavedEvent) -> None:
        match event:
            case MessageEnd(message):
                self._add_message(message)
            case events.HistoryReplaced(context):
                self._replace_context(context)
            case ToolProposed(call, proposal) | ToolStart(call, proposal) | AwaitingApproval(call, proposal):
                self._note_progress(call.id, event, ToolProposed(call, proposal))
            case ToolEnd(message):
                self._note_progress(message.call_id, event, message)
            case _:
                self._append(event)

    def load(self) -> tuple[list[Message], tuple[events.Todo, ...], list[FileChange]]:
        """The context, the todos and all that was written to files, in one pass over the transcript."""
        in_context = self._run("SELECT entry, body FROM context WHERE session = ? ORDER BY key").fetchall()
        wanted = {entry for entry, body in in_context if body is None}
        kept: dict[int, Message] = {}
        changes: list[FileChange] = []
        todos: tuple[events.Todo, ...] = ()
        for entry, body in self._run("SELECT key, body FROM entries WHERE session = ? ORDER BY key"):
            record = decode(body, self._texts)
            if entry in wanted:
                kept[entry] = record
            if isinstance(record, events.PlanChanged):
                todos = record.todos
            elif isinstance(record, ToolMessage):
                changes += (*record.result.changes, *record.result.observed)
        for card in self._ended_cards(self._unanswered()):
            changes += (*card.result.changes, *card.result.observed)
        context = [self._message(body) if body or key not in kept else kept[key] for key, body in in_context]
        return context, todos, changes

    def transcript_page(self, after: int, last_entry: int) -> tuple[list[LoopEvent], int]:
        """The events of the next few entries, and the last of those entries."""
        query = "SELECT key, body FROM entries WHERE session = ? AND key > ? AND key <= ? ORDER BY key LIMIT ?"
        found = self._run(query, after, last_entry, PAGE_ENTRIES).fetchall()
        page: list[LoopEvent] = []
        for _, body in found:
            if isinstance(record := decode(body, self._texts), ToolMessage):
                page.append(ToolEnd(record))
            page.append(MessageEnd(record) if isinstance(record, Message) else record)
        return page, found[-1][0] if found else last_entry

    def transcript_end(self) -> tuple[int, list[LoopEvent]]:
        """The last entry, and the events of the open calls, which follow it."""
        unanswered = [call.id for call in self._unanswered()]
        rest: list[LoopEvent] = []
        for call_id, progress in self._open_calls().items():
            if not isinstance(progress, ToolEnd):
                rest.append(ToolProposed(progress.call, progress.proposal))
            if isinstance(progress, ToolStart | ToolEnd):
                rest.append(progress)
            if isinstance(progress, ToolEnd) and call_id not in unanswered:  # it belongs to no reply, so it is complete
                rest.append(MessageEnd(progress.message))
        return self._rows.value("SELECT max(key) FROM entries WHERE session = ?") or 0, rest

    def context(self) -> list[Message]:
        return [self._message(body) for (body,) in self._run(_CONTEXT)]

    def save_subagent(self, card_id: str, said: Sequence[Message]) -> None:
        self._run("DELETE FROM subagent_messages WHERE session = ? AND card_id = ?", card_id)
        for body in [encode(message, self._texts) for message in said]:
            self._run("INSERT INTO subagent_messages (session, card_id, body) VALUES (?, ?, ?)", card_id, body)

    def subagent(self, card_id: str) -> list[Message]:
        query = "SELECT body FROM subagent_messages WHERE session = ? AND card_id = ? ORDER BY key"
        return [self._message(body) for (body,) in self._run(query, card_id)]

    def _message(self, body: bytes) -> Message:
        if not isinstance(message := decode(body, self._texts), Message):
            raise DamagedRecord("a record is not a message")
        return message

    def _append(self, record: Record, message_id: str | None = None) -> int | None:
        """Search covers the entries that have an id."""
        insert = "INSERT INTO entries (session, time, message_id, body) VALUES (?, ?, ?, ?)"
        return self._run(insert, now(), message_id, encode(record, self._texts)).lastrowid

    def _add_message(self, message: Message) -> None:
        if isinstance(message, ToolMessage):
            self._close_call(message.call_id)
        elif isinstance(message, Aside):  # it ends no batch, but must follow the cards that were shown before it
            self.append_ended_cards()
        else:  # the batch is over
            for card in self._ended_cards(()):
                self._append(card)
            self._run("DELETE FROM open_calls WHERE session = ?")
        entry = self._append(message, message.id)
        if not isinstance(message, Aside):
            self._run(_ADD_TO_CONTEXT, entry, None)
        is_prompt = isinstance(message, UserMessage) or (isinstance(message, Aside) and message.speaker == "user")
        if is_prompt:
            self._rows.drop_unsent(message.id)
            self._rows.set("prompted", 1)
        if is_prompt or isinstance(message, AssistantMessage):
            self._rows.set("updated", now())

    def _replace_context(self, context: Sequence[Message]) -> None:
        rewinds.before_replacing_context(self._rows)
        query = "SELECT message_id, entry, entries.body FROM context JOIN entries ON entries.key = entry"
        originals = {row[0]: row[1:] for row in self._run(f"{query} WHERE context.session = ?")}
        self._run("DELETE FROM context WHERE session = ?")
        for message in context:
            if not isinstance(message, Aside):
                entry, original = originals.get(message.id, (None, None))
                body = encode(message, self._texts)
                self._run(_ADD_TO_CONTEXT, entry, None if body == original else body)

    # Open calls

    def awaiting(self) -> AwaitingApproval | None:
        """The call at which a run paused, until it is started or answered."""
        return next((each for each in self._open_calls().values() if isinstance(each, AwaitingApproval)), None)

    def append_ended_cards(self) -> None:
        for card in self._ended_cards(self._unanswered()):
            self._close_call(card.call_id)
            self._append(card)

    def missing_results(self) -> list[ToolMessage]:
        """A result for each call that was open when a process died, except those that a paused run will resume."""
        calls = self._unanswered()
        known = self._open_calls() if calls else {}
        is_paused = any(isinstance(known.get(call.id), AwaitingApproval) for call in calls)
        results = []
        for call in calls:
            progress = known.get(call.id)
            if isinstance(progress, ToolEnd):
                results.append(progress.message)
            elif isinstance(progress, ToolStart) or not is_paused:
                final, proposal = (progress.call, progress.proposal) if progress else (call, None)
                text = _WHILE_RUNNING if isinstance(progress, ToolStart) else _BEFORE_RUNNING
                result = ToolResult.of(text, "interrupted")
                results.append(ToolMessage(call.id, final.name, result, arguments=final.arguments, proposal=proposal))
        return results

    def add_missing_results(self) -> None:
        for result in self.missing_results():
            self._add_message(result)

    def _unanswered(self) -> list[ToolCall]:
        last_turn: list[Message] = []
        for (body,) in self._run(f"{_CONTEXT} DESC"):
            last_turn.insert(0, self._message(body))
            if not isinstance(last_turn[0], ToolMessage):
                break
        return messages.unanswered_calls(last_turn)

    def _ended_cards(self, unanswered: Sequence[ToolCall]) -> list[ToolMessage]:
        """The results of calls that were shown to the user but belong to no reply, such as a policy's own."""
        ended = [each.message for each in self._open_calls().values() if isinstance(each, ToolEnd)]
        return [message for message in ended if all(call.id != message.call_id for call in unanswered)]

    def _open_calls(self) -> dict[str, CallEvent]:
        found: dict[str, CallEvent] = {}
        query = "SELECT call_id, stage, body FROM open_calls WHERE session = ? ORDER BY rowid"
        for call_id, stage, body in self._run(query).fetchall():
            record = decode(body, self._texts)
            fields = (record,) if stage == "ended" else (record.call, record.proposal)
            found[call_id] = _STAGES[stage](*fields)
        return found

    def _note_progress(self, call_id: str, event: CallEvent, record: Record) -> None:
        stage = next(stage for stage, kind in _STAGES.items() if isinstance(event, kind))
        # A resumed run proposes the call again; if it dies just then, the approval is still wanted.
        statement = """INSERT INTO open_calls VALUES (?, ?, ?, ?) ON CONFLICT (session, call_id) DO UPDATE
            SET stage = excluded.stage, body = excluded.body
            WHERE (stage, excluded.stage) != ('awaiting', 'proposed')"""
        self._run(statement, call_id, stage, encode(record, self._texts))

    def _close_call(self, call_id: str) -> None:
        self._run("DELETE FROM open_calls WHERE session = ? AND call_id = ?", call_id)
