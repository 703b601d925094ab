"""Turns a session's events into `session/update` notifications."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from acp_agent.acp import cards
from acp_agent.acp.client import Client
from acp_agent.acp.profiles import Profile
from acp_agent.loop.events import (
    CallProgress,
    Compaction,
    MessageEnd,
    MessageUpdate,
    Notice,
    PlanChanged,
    ToolEnd,
    ToolProposed,
    ToolStart,
    ToolUpdate,
)
from acp_agent.loop.messages import (
    Aside,
    AssistantMessage,
    Json,
    Message,
    Note,
    Text,
    Thinking,
    ToolMessage,
    UserMessage,
)
from acp_agent.loop.model import TextDelta, ThinkingDelta
from acp_agent.session.events import (
    CommandsChanged,
    PromptEnded,
    PromptStarted,
    SessionEvent,
    TitleChanged,
    UsageChanged,
)
from acp_agent.session.markdown import fenced

_TITLE_SOURCE_CHARACTERS = 500
_PROGRESS_STEP = 2048  # characters of a call between two updates of its title
_NOTICE_MARKS = {"info": "Note", "warning": "Warning", "error": "Error"}


@dataclass(slots=True)
class _OpenCard:
    title: str = "Tool call"
    status: str = "pending"
    first_arguments: str = ""
    size: int = 0
    has_terminal: bool = False


class Bridge:
    def __init__(self, send: Callable[[Json], None], client: Client, profile: Profile, *, replay: bool = False) -> None:
        self._send = send
        self._client = client
        self._shows_idle_notices = profile.idle_updates or client.notices or replay
        self._profile = profile
        self._replay = replay
        self._cards: dict[str, _OpenCard] = {}
        self._held: list[Notice] = []
        self._in_prompt = False
        self._mid_reply = False
        self._after_text = False

    def show(self, event: SessionEvent) -> None:
        match event:
            case MessageUpdate(TextDelta(text)):
                self._chunk("agent_message_chunk", text if self._mid_reply else self._apart(text))
                self._mid_reply = True
            case MessageUpdate(ThinkingDelta(text)):
                self._chunk("agent_thought_chunk", text)
            case MessageUpdate(CallProgress() as progress):
                self._call_progress(progress)
            case MessageEnd(message):
                self._message(message)
            case ToolProposed() | ToolStart() | ToolUpdate() | ToolEnd():
                self._tool(event)
            case Notice():
                self._held.append(event)
                self._release_notices()
            case PromptStarted() | PromptEnded():
                self._in_prompt = isinstance(event, PromptStarted)
                self._after_text &= not self._in_prompt
                self._release_notices()
            case Compaction():
                self._compaction(event)
            case _:
                self._state(event)

    def say(self, text: str) -> None:
        """A paragraph of the agent's own."""
        self._chunk("agent_message_chunk", self._apart(text))

    def _state(self, event: SessionEvent) -> None:
        match event:
            case PlanChanged(todos):
                entries = [{"content": todo.content, "status": todo.status, "priority": "medium"} for todo in todos]
                self._update("plan", entries=entries)
            case UsageChanged(used, window, cost):
                price = {} if cost is None else {"cost": {"amount": cost, "currency": "USD"}}
                self._update("usage_update", used=used, size=window, **price)
            case TitleChanged(title):
                self._update("session_info_update", title=title)
            case CommandsChanged(commands):
                listed = [
                    {"name": name, "description": what} | ({"input": {"hint": hint}} if hint else {})
                    for name, what, hint in commands
                ]
                self._update("available_commands_update", availableCommands=listed)

    def _message(self, message: Message) -> None:
        match message:
            case UserMessage() | Aside("user") if self._replay:
                for block in _as_sent(message):
                    self._update("user_message_chunk", content=block)
                self._after_text = False
            case Aside("agent", text):
                self.say(text)
            case Note(summary=summary) if summary:
                self.show(Notice(f"[{message.tag}] {summary}"))
            case AssistantMessage():
                for part in message.content if self._replay else ():
                    if isinstance(part, Text) and part.text:
                        self.say(part.text)
                    elif isinstance(part, Thinking) and part.text:
                        self._chunk("agent_thought_chunk", part.text)
                self._mid_reply = False
                self._release_notices()
            case ToolMessage() if self._replay:
                self._finish(message)

    def _call_progress(self, progress: CallProgress) -> None:
        card = self._cards.get(progress.call_id)
        if card is None:
            return self._card(progress.call_id, title=cards.working_title(progress.name), kind=progress.kind)
        card.size += len(progress.text)
        if len(card.first_arguments) < _TITLE_SOURCE_CHARACTERS:
            card.first_arguments += progress.text[:_TITLE_SOURCE_CHARACTERS]
        if card.size // _PROGRESS_STEP > (card.size - len(progress.text)) // _PROGRESS_STEP:
            title = cards.working_title(progress.name, card.first_arguments)
            self._card(progress.call_id, title=f"{title} ({card.size // 1024} KB so far)")
        return None

    def _tool(self, event: ToolProposed | ToolStart | ToolUpdate | ToolEnd) -> None:
        match event:
            case ToolProposed(call, proposal):
                self._card(call.id, **cards.proposed(proposal, call.arguments))
            case ToolStart(call, proposal):  # a permission request may have left its own heading on the card
                self._card(call.id, status="in_progress", **cards.heading(proposal))
            case ToolUpdate(call_id, output, terminal_id) if card := self._cards.get(call_id):
                if terminal_id and not card.has_terminal:
                    card.has_terminal = True
                    self._card(call_id, content=[{"type": "terminal", "terminalId": terminal_id}])
                    self._card(call_id, title=card.title)  # Zed labels a terminal with a title that comes after it
                elif output and not card.has_terminal:
                    self._card(call_id, content=[cards.text_content(fenced(output))])
            case ToolEnd(message) if not self._replay:  # a replay shows results in the order of their calls
                self._finish(message)

    def _finish(self, message: ToolMessage) -> None:
        card = self._cards.get(message.call_id)
        members = cards.finished(message)
        if message.proposal is None:
            title = cards.working_title(message.name, card.first_arguments if card else "")
            members |= {"title": title, "rawInput": message.arguments}
        elif card is None:
            members = cards.proposed(message.proposal, message.arguments) | members
        elif card.status == "pending":
            members["title"] = cards.heading(message.proposal)["title"]
        elif card.has_terminal:
            del members["content"]
        self._card(message.call_id, **members)
        del self._cards[message.call_id]
        if not self._profile.shows_output and (ending := cards.command_ending(message)):
            self.say(ending)

    def _card(self, call_id: str, **members: Any) -> None:
        is_new = call_id not in self._cards
        card = self._cards.setdefault(call_id, _OpenCard())
        card.title = members.get("title", card.title)
        # VS Code takes an update with no status for a completed call.
        card.status = members.setdefault("status", card.status)
        if is_new:
            members["title"] = card.title
        self._update("tool_call" if is_new else "tool_call_update", toolCallId=call_id, **members)

    def _compaction(self, event: Compaction) -> None:
        if self._client.compaction:
            summary = event.summary or event.detail
            more: Json = {"error": event.detail} if event.status == "failed" else {}
            if event.status == "completed" and summary:
                more = {"summary": [{"type": "text", "text": summary}]}
            self._update("compaction_update", compactionId=event.id, status=event.status, **more)
        elif text := event.detail or {"in_progress": "Compacting the conversation…"}.get(event.status):
            self.show(Notice(text, "warning" if event.status == "failed" else "info"))

    def _release_notices(self) -> None:
        """A notice waits rather than split a reply, or go to an editor that would drop it."""
        if self._mid_reply or not (self._in_prompt or self._shows_idle_notices):
            return
        notices, self._held = self._held, []
        for notice in notices:
            if self._client.notices and not self._replay:
                title, _, rest = notice.text.strip().partition("\n")
                more = {"description": rest.strip()} if rest else {}
                self._update("notice", severity=notice.severity, title=title, **more)
            else:
                self.say(f"> **{_NOTICE_MARKS[notice.severity]}:** " + notice.text.replace("\n", "\n> "))

    def _apart(self, text: str) -> str:
        """Editors join chunks, some even across cards, so a new message opens a new paragraph."""
        after_text, self._after_text = self._after_text, True
        return f"\n\n{text}" if after_text else text

    def _chunk(self, kind: str, text: str) -> None:
        self._send({"sessionUpdate": kind, "content": {"type": "text", "text": text}})

    def _update(self, update: str, /, **members: Any) -> None:
        self._send({"sessionUpdate": update, **members})


def _as_sent(message: UserMessage | Aside) -> tuple[Json, ...]:
    if isinstance(message, UserMessage) and message.as_sent:
        return message.as_sent
    return ({"type": "text", "text": message.text},)
