"""Keeps each tool call's card up to date, from the call's first character to its result."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from acp_agent.acp import cards
from acp_agent.acp.client import EditorInfo
from acp_agent.acp.profiles import Profile
from acp_agent.loop.events import CallProgress, ToolProposed, ToolStart, ToolUpdate
from acp_agent.loop.messages import Json, ToolCall, ToolMessage
from acp_agent.session.markdown import fenced

_TITLE_SOURCE_CHARACTERS = 500
_PROGRESS_STEP = 2048  # characters of a call between two updates of its title
_RESET_SCREEN = "\x1bc"


@dataclass(slots=True)
class _CallCard:
    id: str
    title: str = "Tool call"
    status: str = "pending"
    first_arguments: str = ""
    size: int = 0
    terminal_id: str | None = None  # of the terminal that it embeds
    has_display: bool = False  # a terminal that runs nothing and shows what we send; its id is the card's


class CallCards:
    def __init__(
        self, send: Callable[[Json], None], say: Callable[[str], None], client: EditorInfo, profile: Profile
    ) -> None:
        self._send = send
        self._say = say
        self._client = client
        self._profile = profile
        self._open: dict[str, _CallCard] = {}
        self._expected: dict[str, ToolCall] = {}
        self._last_place: Json | None = None

    def show(self, event: CallProgress | ToolProposed | ToolStart | ToolUpdate) -> None:
        match event:
            case CallProgress() if card := self._open.get(event.call_id):
                self._grow(card, event.name, event.text)
            case CallProgress():
                self._update(event.call_id, title=cards.working_title(event.name), kind=event.kind)
            case ToolProposed(call, proposal):
                self._update(call.id, **cards.proposed(proposal, call.arguments))
            case ToolStart(call, proposal):  # a permission request may have left its own heading on the card
                self._update(call.id, status="in_progress", **cards.heading(proposal))
            case ToolUpdate(call_id, output, terminal_id) if card := self._open.get(call_id):
                if terminal_id:
                    self._embed(card, terminal_id)
                elif output and card.has_display:
                    self._display(card, output)
                elif output and not card.terminal_id:
                    self._update(call_id, content=[cards.text_content(fenced(output))])

    def expect(self, calls: Iterable[ToolCall]) -> None:
        """A call that ends before it is proposed has only itself to head its card."""
        self._expected = {call.id: call for call in calls}

    def finish(self, message: ToolMessage) -> None:
        card, proposal, members = self._open.get(message.call_id), message.proposal, cards.finished(message)
        if proposal is None:
            call = self._expected.get(message.call_id) or ToolCall(message.name, {})
            title = cards.working_title(message.name, call.unparsed or json.dumps(message.arguments))
            members |= {"title": title, "kind": call.kind, "rawInput": message.arguments}
        elif card is None:
            members = cards.proposed(proposal, message.arguments) | members
        elif card.status == "pending":
            members["title"] = cards.heading(proposal)["title"]
        if card and card.terminal_id:
            del members["content"]
        card = self._update(message.call_id, **members)
        if card.has_display:
            self._display(card, cards.outcome(message))
        del self._open[card.id]
        self._remember_place(message)
        if not self._profile.shows_output and (ending := cards.command_ending(message)):
            self._say(ending)

    def point_again(self) -> None:
        """Take a following user back to the last call's line, from wherever our own checks of files have led."""
        if self._last_place:
            self._send(self._last_place)

    def stop_pointing(self) -> None:
        self._last_place = None

    def _remember_place(self, message: ToolMessage) -> None:
        proposal = message.proposal
        if self._profile.follows_reads and proposal and any(place.line for place in proposal.locations):
            place = {"toolCallId": message.call_id, "locations": cards.heading(proposal)["locations"]}
            self._last_place = {"sessionUpdate": "tool_call_update", **place}

    def _grow(self, card: _CallCard, name: str, text: str) -> None:
        card.size += len(text)
        if len(card.first_arguments) < _TITLE_SOURCE_CHARACTERS:
            card.first_arguments += text[:_TITLE_SOURCE_CHARACTERS]
        if card.size // _PROGRESS_STEP > (card.size - len(text)) // _PROGRESS_STEP:
            title = cards.working_title(name, card.first_arguments)
            self._update(card.id, title=f"{title} ({card.size // 1024} KB so far)")

    def _embed(self, card: _CallCard, terminal_id: str) -> None:
        if card.terminal_id is None:
            card.terminal_id = terminal_id
            card.has_display &= terminal_id == card.id
            self._update(card.id, content=[{"type": "terminal", "terminalId": terminal_id}])
            self._update(card.id, title=card.title)  # Zed labels a terminal with a title that comes after it

    def _display(self, card: _CallCard, text: str) -> None:
        """Zed shows nothing of a command's card but its title and a terminal."""
        self._embed(card, card.id)
        screen = {"terminal_id": card.id, "data": _RESET_SCREEN + text.replace("\n", "\r\n")}
        self._update(card.id, _meta={"terminal_output": screen})

    def _update(self, call_id: str, **members: Any) -> _CallCard:
        kind = "tool_call_update"
        if (card := self._open.get(call_id)) is None:
            kind, card = "tool_call", self._open.setdefault(call_id, _CallCard(call_id))
            members.setdefault("title", card.title)
            if self._client.output_terminals and members.get("kind") == "execute":  # it cannot be added later
                card.has_display = True
                members["_meta"] = {"terminal_info": {"terminal_id": call_id}}
        card.title = members.get("title", card.title)
        card.status = members.setdefault("status", card.status)  # VS Code takes an update with none for completed
        self._send({"sessionUpdate": kind, "toolCallId": call_id, **members})
        return card
