"""Turns a session's events into `session/update` notifications."""

import asyncio
import logging
from typing import assert_never

from acp_agent.acp import cards
from acp_agent.acp.channel import Channel
from acp_agent.acp.rpc import AUTH_REQUIRED, INTERNAL_ERROR, RpcError
from acp_agent.loop.events import Compaction, MessageEnd, MessageStart, MessageUpdate, Notice, PlanChanged
from acp_agent.loop.messages import Aside, AssistantMessage, Json, Message, Note, Text, Thinking, UserMessage, new_id
from acp_agent.loop.model import ModelError, TextDelta, ThinkingDelta
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Failed, Outcome, Success, ToolLoopLimit
from acp_agent.session import events

log = logging.getLogger(__name__)

_REANNOUNCE_SECONDS = (0.5, 3.0)
_TODOS_PLAN_ID = "todos"
_NOTICE_LABELS = {"info": "Note", "warning": "Warning", "error": "Error"}


class Bridge:
    def __init__(self, channel: Channel, *, replay: bool = False) -> None:
        self.channel = channel
        self.is_replay = replay
        self._client = channel.client
        self._update = channel.update
        self._shows_idle_notices = channel.profile.idle_updates or channel.client.notices or replay
        self._cards = cards.CardTracker(channel, self.say, replay=replay)
        self._commands: list[Json] = []
        self._pending_notices: list[Notice] = []
        self._in_prompt = False
        self._reply_id = ""
        self._mid_reply = False
        self._after_text = False

    def show(self, event: events.SessionEvent) -> None:
        match event:
            case MessageUpdate(TextDelta(text)):
                self._chunk(text if self._mid_reply else self._as_paragraph(text), self._reply_id)
                self._mid_reply = True
            case MessageUpdate(ThinkingDelta(text)):
                self._thought(text, self._reply_id)
            case MessageStart(AssistantMessage() as reply):
                self._reply_id = reply.id
            case MessageEnd(message):
                self._message(message)
            case Notice():
                self._pending_notices.append(event)
                self._flush_notices()
            case events.PromptStarted() | events.PromptEnded():
                self._in_prompt = isinstance(event, events.PromptStarted)
                self._after_text &= not self._in_prompt
                self._flush_notices()
            case Compaction():
                self._compaction(event)
            case _:
                self._session_state(event)
        self._cards.show(event)

    def say(self, text: str, message_id: str = "") -> None:
        """Show text as a new paragraph, by default in a message of its own."""
        self._chunk(self._as_paragraph(text), message_id or new_id())

    def echo(self, message: UserMessage | Aside) -> None:
        """Show what the user sent, without what the agent added to it."""
        as_sent = message.as_sent if isinstance(message, UserMessage) else ()
        if as_sent == events.HIDDEN_FROM_REPLAY:
            return
        for block in as_sent or ({"type": "text", "text": message.text},):
            if block != events.CANCELLED_MARK:
                self._update("user_message_chunk", content=block, messageId=message.id)
        self._after_text = False

    def _session_state(self, event: events.SessionEvent) -> None:
        match event:
            case PlanChanged(todos):
                entries = [{"content": todo.content, "status": todo.status, "priority": "medium"} for todo in todos]
                if not self._client.plan_operations:
                    self._update("plan", entries=entries)
                elif entries:
                    self._update("plan_update", plan={"type": "items", "planId": _TODOS_PLAN_ID, "entries": entries})
                else:
                    self._update("plan_removed", planId=_TODOS_PLAN_ID)
            case events.UsageChanged(used, window, cost):
                price = {} if cost is None else {"cost": {"amount": cost, "currency": "USD"}}
                self._update("usage_update", used=used, size=window, **price)
            case events.TitleChanged(title):
                self._update("session_info_update", title=title)
            case events.CommandsChanged(commands):
                self._commands = [
                    {"name": name, "description": what} | ({"input": {"hint": hint}} if hint else {})
                    for name, what, hint in commands
                ]
                self._announce_commands()
                if self.channel.profile.slow_to_listen:
                    for seconds in _REANNOUNCE_SECONDS:
                        asyncio.get_running_loop().call_later(seconds, self._announce_commands)

    def _announce_commands(self) -> None:
        self._update("available_commands_update", availableCommands=self._commands)

    def _message(self, message: Message) -> None:
        match message:
            case UserMessage() | Aside("user") if self.is_replay:
                self.echo(message)
            case Aside("agent", text):
                self._say_apart(text, message.id)
            case Note(summary=summary) if summary:
                self.show(Notice(summary))
            case AssistantMessage():
                for part in message.content if self.is_replay else ():
                    if isinstance(part, Text) and part.text:
                        self.say(part.text, message.id)
                    elif isinstance(part, Thinking) and part.text:
                        self._thought(part.text, message.id)
                self._mid_reply = False
                self._flush_notices()

    def _compaction(self, event: Compaction) -> None:
        if self._client.compaction:
            summary = event.summary or event.detail
            more: Json = {"error": event.detail} if event.status == "failed" else {}
            if event.status == "completed" and summary:
                more = {"summary": [{"type": "text", "text": summary}]}
            self._update("compaction_update", compactionId=event.id, status=event.status, **more)
        elif text := event.detail or {"in_progress": "Compacting the conversation…"}.get(event.status):
            self.show(Notice(text, "warning" if event.status == "failed" else "info"))

    def _flush_notices(self) -> None:
        """Notices wait while they would split a reply, or while the editor would drop them."""
        if self._mid_reply or not (self._in_prompt or self._shows_idle_notices):
            return
        notices, self._pending_notices = self._pending_notices, []
        for notice in notices:
            # An editor may drop a `notice` or show it only briefly, so a report of several lines goes in the chat.
            may_pass = not self.is_replay and "\n" not in notice.text.strip()
            if self._client.chat or (self._client.notices and may_pass):
                self._update("notice", severity=notice.severity, title=notice.text.strip())
            else:
                first, *rest = notice.text.split("\n")
                labelled = f"**{_NOTICE_LABELS[notice.severity]}:** {cards.with_paths_as_code(first)}"
                self._say_apart("\n".join(f"> {line}" for line in (labelled, *rest)))

    def _say_apart(self, text: str, message_id: str = "") -> None:
        if self._in_prompt or self.is_replay:
            self.say(text, message_id)
        else:  # a prompt may be on its way, and its reply must not become part of this text
            self.say(f"{text}\n\n", message_id)
            self._after_text = False

    def _as_paragraph(self, text: str) -> str:
        """Editors join chunks, some even across cards, so a new message opens a new paragraph."""
        after_text, self._after_text = self._after_text, True
        return f"\n\n{text}" if after_text else text

    def _thought(self, text: str, reply_id: str) -> None:
        """In the protocol, a reply's thinking is a message of its own."""
        self._chunk(text, f"{reply_id}-thought", "agent_thought_chunk")

    def _chunk(self, text: str, message_id: str, kind: str = "agent_message_chunk") -> None:
        self._update(kind, messageId=message_id, content={"type": "text", "text": text})


def stop_reason(outcome: Outcome) -> str:
    """The answer to `session/prompt`. A failure is raised, so that it is never mistaken for an empty answer."""
    match outcome:
        case Success(ending):
            return {"output_limit": "max_tokens", "refusal": "refusal"}.get(ending, "end_turn")
        case ToolLoopLimit():
            return "max_turn_requests"
        case AwaitingApproval():
            return "end_turn"
        case Cancelled():
            return "cancelled"
        case Failed(ModelError(kind="refusal")):
            return "refusal"
        case Failed(ModelError() as error):
            log.info("The model failed (%s): %s", error.kind, error)
            raise RpcError(AUTH_REQUIRED if error.kind == "auth" else INTERNAL_ERROR, str(error))
        case Failed(error):
            raise error
        case _:
            assert_never(outcome)
