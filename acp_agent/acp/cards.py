"""A card is how an editor shows one tool call. This keeps it up to date, from the first character to the result."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from acp_agent.acp.channel import Channel
from acp_agent.loop import events
from acp_agent.loop.messages import AssistantMessage, Image, Json, Text, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.proposals import FileChange, Proposal
from acp_agent.markdown import fenced, shown_and_listed
from acp_agent.session.events import PromptEnded, PromptStarted, SessionEvent
from acp_agent.shortening import shorten
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.diffs import ShownChange, with_renames
from acp_agent.workspace.text.invisible import one_line

_MAX_TITLE = 2000
_TITLE_SOURCE_CHARACTERS = 500
_PROGRESS_STEP = 2048  # characters of a call between two updates of its title
_RESET_SCREEN = "\x1bc"
_TAIL_LINES = 12
_TAIL_WIDTH = 200
_PATH = re.compile(r'"path"\s*:\s*("(?:[^"\\]|\\.)*")')
_CODE_SPAN_OR_WORD = re.compile(r"(`+).+?\1|\S+")
_PATH_MARKUP = re.compile(r"\\|(?<![^\W_])_.*_")  # an underscore inside a word is no emphasis
_ANY_MARKUP = re.compile(_PATH_MARKUP.pattern + r"|[*<]|\]\(|~.*~|&\w+;")
_PROVISIONAL_TITLES = {"bash": "Run a command", "todo_write": "Update the plan", "grep": "Search"}


@dataclass(slots=True)
class _OpenCard:
    id: str
    title: str = "Tool call"
    status: str = "pending"
    first_arguments: str = ""
    size: int = 0
    kind: str = "other"
    terminal_id: str | None = None  # of the terminal that it embeds
    has_display: bool = False  # a display is a terminal that only shows text from us; it has the card's id


class CardTracker:
    def __init__(self, channel: Channel, say: Callable[[str], None], *, replay: bool) -> None:
        self._channel = channel
        self._profile = channel.profile
        self._say = say
        self._replay = replay
        self._open: dict[str, _OpenCard] = {}
        self._expected: dict[str, ToolCall] = {}  # to title the card of a call that ends before it is proposed
        self._last_location: Json | None = None

    def show(self, event: SessionEvent) -> None:
        match event:
            case events.MessageUpdate(events.CallProgress() as progress):
                self._show_progress(progress)
            case events.MessageEnd(AssistantMessage(calls=calls)):
                self._expected = {call.id: call for call in calls}
            case events.ToolProposed(call, proposal):
                self._update(call.id, **proposed(proposal, call.name, call.arguments))
            case events.ToolStart(call, proposal):  # a permission request may have left its own heading on the card
                self._update(call.id, status="in_progress", **heading(proposal))
            case events.ToolUpdate(call_id, output, terminal_id) if call_id in self._open:
                self._show_output(self._open[call_id], output, terminal_id)
            case events.ToolEnd(message) if not self._replay:
                self._finish(message)
            case events.MessageEnd(ToolMessage() as message) if self._replay:  # in the order of their calls
                self._finish(message)
            case events.MessageStart(AssistantMessage()) if self._last_location:
                # Our own reads move the view of a user who follows the agent. Move it back to the last call's line.
                self._channel.update("tool_call_update", **self._last_location)
            case PromptStarted() | PromptEnded():
                self._last_location = None

    def _show_progress(self, progress: events.CallProgress) -> None:
        name, text = progress.name, progress.text
        if (card := self._open.get(progress.call_id)) is None:
            self._update(progress.call_id, title=provisional_title(name), name=name, kind=progress.kind)
            return
        card.size += len(text)
        if len(card.first_arguments) < _TITLE_SOURCE_CHARACTERS:
            card.first_arguments += text[:_TITLE_SOURCE_CHARACTERS]
        if card.size // _PROGRESS_STEP > (card.size - len(text)) // _PROGRESS_STEP:
            title = provisional_title(name, card.first_arguments)
            self._update(card.id, title=f"{title} ({card.size // 1024} KB so far)")

    def _show_output(self, card: _OpenCard, output: str, terminal_id: str | None) -> None:
        if not output and (card.terminal_id or not terminal_id):
            # An update with nothing new follows a question that was asked while the call ran, and that used its card.
            terminal = [{"type": "terminal", "terminalId": card.terminal_id}] if card.terminal_id else []
            self._update(card.id, kind=card.kind, content=terminal)
            self._update(card.id, title=card.title)
        elif terminal_id:
            self._embed(card, terminal_id)
        elif card.has_display:
            self._display(card, output)
        elif not card.terminal_id:
            self._update(card.id, content=[text_content(fenced(output))])

    def _finish(self, message: ToolMessage) -> None:
        card = self._open.get(message.call_id)
        proposal, members = message.proposal, finished(message)
        if proposal is None:
            call = self._expected.get(message.call_id) or ToolCall(message.name, {})
            title = provisional_title(message.name, call.unparsed or json.dumps(message.arguments))
            members |= {"title": title, "name": message.name, "kind": call.kind, "rawInput": message.arguments}
        elif card is None:
            members = proposed(proposal, message.name, message.arguments) | members
        elif card.status == "pending":
            members["title"] = heading(proposal)["title"]
        if card and card.terminal_id:
            del members["content"]
        card = self._update(message.call_id, **members)
        if card.has_display:
            self._display(card, result_text(message))
        del self._open[card.id]
        for number, members in enumerate(changed_files(message.result), 1):
            call_id = f"{message.call_id}-file-{number}"
            self._channel.update("tool_call", toolCallId=call_id, kind="edit", status="completed", **members)
        if self._profile.follows_reads and proposal and any(place.line for place in proposal.locations):
            self._last_location = {"toolCallId": message.call_id, "locations": heading(proposal)["locations"]}
        if not self._profile.shows_output and (tail := output_tail(message)):
            self._say(tail)

    def _embed(self, card: _OpenCard, terminal_id: str) -> None:
        if card.terminal_id is None:
            card.terminal_id = terminal_id
            card.has_display &= terminal_id == card.id
            self._update(card.id, content=[{"type": "terminal", "terminalId": terminal_id}])
            self._update(card.id, title=card.title)  # Zed labels a terminal with a title that comes after it

    def _display(self, card: _OpenCard, text: str) -> None:
        """Zed shows nothing of a command's card but its title and a terminal."""
        self._embed(card, card.id)
        screen = {"terminal_id": card.id, "data": _RESET_SCREEN + text.replace("\n", "\r\n")}
        self._update(card.id, _meta={"terminal_output": screen})

    def _update(self, call_id: str, **members: Any) -> _OpenCard:
        kind = "tool_call_update"
        if (card := self._open.get(call_id)) is None:
            kind, card = "tool_call", self._open.setdefault(call_id, _OpenCard(call_id))
            members.setdefault("title", card.title)
            if self._channel.client.output_terminals and members.get("kind") == "execute":  # it cannot be added later
                card.has_display = True
                members["_meta"] = {"terminal_info": {"terminal_id": call_id}}
        card.title = members.get("title", card.title)
        card.kind = members.get("kind", card.kind)
        card.status = members.setdefault("status", card.status)  # VS Code treats a missing status as completed
        self._channel.update(kind, toolCallId=call_id, **members)
        return card


def text_content(text: str) -> Json:
    return {"type": "content", "content": {"type": "text", "text": text}}


def diff_content(changes: Iterable[FileChange]) -> list[Json]:
    return [_diff(change) for change in with_renames(changes)]


def _diff(change: ShownChange) -> Json:
    """The protocol's diff cannot tell a deletion from emptying a file, or show a move. `_meta` does."""
    diff: Json = {"type": "diff", "path": change.path, "oldText": change.old, "newText": change.new or ""}
    if change.source:
        diff["_meta"] = {"acp-agent": {"movedFrom": change.source}}
    elif change.new is None:
        diff["_meta"] = {"acp-agent": {"deleted": True}}
    return diff


def changed_files(result: ToolResult) -> Iterator[Json]:
    """The cards for what a command changed. Zed draws no diff beside a terminal, and names no file in a card."""
    shown, others = shown_and_listed(result)
    paths = {each.path: each for each in result.changed_paths}
    for change in shown:
        path = paths[change.path]
        verb = f"Moved {paths[change.source].name} to" if change.source else path.how.capitalize()
        locations = [] if change.new is None else [{"path": change.path}]
        yield {"title": _escaped(f"{verb} {path.name}"), "content": [_diff(change)], "locations": locations}
    if others:
        title = shorten(f"No diff is shown for {others}", 80)
        yield {"title": _escaped(title), "content": [text_content(fenced(others))]}


def diff_legend(changes: Iterable[FileChange], roots: Roots) -> Json:
    """Says which diff is which, and tells a deleted file from an emptied one."""

    def entry(change: ShownChange) -> str:
        if change.source:
            return _escaped(f"rename {roots.display(change.source)} to {roots.display(change.path)}")
        verb = "**delete**" if change.new is None else "create" if change.old is None else "edit"
        return f"{verb} {_escaped(roots.display(change.path))}"

    return text_content(f"From the top: {', '.join(map(entry, with_renames(changes)))}.")


def provisional_title(name: str, first_arguments: str = "") -> str:
    """The title of a call that the model is still writing."""
    title = _PROVISIONAL_TITLES.get(name) or name.replace("_", " ").capitalize() or "Tool call"
    with suppress(ValueError):
        if path := _PATH.search(first_arguments):
            return _escaped(f"{title} {json.loads(path[1])}")
    return title


def heading(proposal: Proposal) -> Json:
    """A card's title and locations."""
    locations = [{"path": each.path} | ({"line": each.line} if each.line else {}) for each in proposal.locations]
    title = one_line(proposal.title)
    return {"title": title if proposal.kind == "execute" else _escaped(title), "locations": locations}


def proposed(proposal: Proposal, name: str, arguments: Json) -> Json:
    """A card's members before it runs. Diffs come first, as some editors show only the first item."""
    content = diff_content(proposal.changes)
    if proposal.detail:
        content.append(text_content(proposal.detail))
    call = {key: value for key, value in {"name": name, "rawInput": arguments}.items() if value}
    return heading(proposal) | {"kind": proposal.kind, "content": content} | call


def finished(message: ToolMessage) -> Json:
    """A card's members once the call is answered."""
    result, proposal = message.result, message.proposal
    card: Json = {"status": "failed" if result.is_error else "completed"}
    if result.status in ("rejected", "interrupted", "skipped"):  # the protocol calls these failures too
        card["_meta"] = {"acp-agent": {"status": result.status}}
    if result.changes:
        return card | {"content": diff_content(result.changes)}
    content = diff_content(proposal.changes) if proposal and result.is_error else []
    if result.status == "rejected":
        content.append(text_content(result_text(message)))
    elif result.text:
        content.append(text_content(fenced(result_text(message) if result.status == "interrupted" else result.text)))
    for image in result.content:
        if isinstance(image, Image):
            block = {"type": "image", "data": image.data, "mimeType": image.mime_type}
            content.append({"type": "content", "content": block})
    return card | {"content": content}


def result_text(message: ToolMessage) -> str:
    """Of a command, only its output and exit status: the remarks that follow those are written for the model."""
    if message.result.status == "rejected":
        return "Rejected."
    texts = [block.text for block in message.result.content if isinstance(block, Text)]
    return texts[0] if message.name == "bash" and texts else message.result.text


def output_tail(message: ToolMessage) -> str:
    """A command's last lines of output, for the chat of an editor whose cards hold no output."""
    has_run = message.result.status in ("ok", "error", "timeout", "interrupted")
    if not (has_run and message.proposal and message.proposal.command):
        return ""
    lines = result_text(message).splitlines()
    shown = [line if len(line) <= _TAIL_WIDTH else f"{line[:_TAIL_WIDTH]}…" for line in lines[-_TAIL_LINES:]]
    return fenced("\n".join(["…", *shown] if len(lines) > _TAIL_LINES else shown))


def with_paths_as_code(markdown: str) -> str:
    """Markdown would show `__init__.py` as a bold init.py, and drop some backslashes."""
    return _as_code(_PATH_MARKUP, markdown)


def literal(text: str) -> str:
    """For text that is not Markdown, such as a file name that could open a comment and so hide what follows it."""
    return re.sub(r"\S+", partial(_quoted, _ANY_MARKUP), one_line(text))


def _escaped(title: str) -> str:
    """Zed reads any title but a command's as Markdown."""
    return _as_code(_ANY_MARKUP, title[:_MAX_TITLE]) + ("…" if len(title) > _MAX_TITLE else "")


def _as_code(markup: re.Pattern[str], line: str) -> str:
    """The line's own code spans stay as they are."""
    if len(line) > _MAX_TITLE:
        return line
    return _CODE_SPAN_OR_WORD.sub(lambda found: found[0] if "`" in found[0] else _quoted(markup, found), line)


def _quoted(markup: re.Pattern[str], found: re.Match[str]) -> str:
    word = found[0].rstrip(".,:;")
    if "`" in word:
        ticks = "`" * (word.count("`") + 1)
        return f"{ticks} {word} {ticks}{found[0][len(word) :]}"
    return f"`{word}`{found[0][len(word) :]}" if markup.search(word) else found[0]
