"""Asks a model for the summary, a chunk at a time, and stops asking one that keeps failing."""

import logging
import re
from collections.abc import Sequence
from math import inf
from time import monotonic
from typing import NamedTuple, Protocol

from acp_agent.compaction.history import SUMMARY_TAG, Split, drop_stale, is_summary
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.compaction.sizes import clip, fair_share, text_size
from acp_agent.loop.events import Todo
from acp_agent.loop.messages import Json, Message, Note, UserMessage, as_transcript, without_thinking
from acp_agent.loop.model import BYTES_PER_TOKEN, ModelError
from acp_agent.prompts import prompt
from acp_agent.shortening import first_bytes

# Shares of the summarizer's window. The rest is for the instructions, the answer and error in the estimate.
CHUNK_SHARE = 0.45
SUMMARY_SHARE = 0.12
REQUEST_SHARE = 0.04
KEPT_SHARE = 0.1
MAX_KEPT_BYTES = 40_000
MAX_SUMMARY_BYTES = 16_000
MIN_WINDOW_TOKENS = 1_000
BYTES_PER_WORD = 10  # generous, so that a summary of the length asked for is never cut
SECTIONS = ("Active Task", "Goal", "Constraints", "Done So Far", "Key Decisions", "Relevant Files", "Remaining Work")
MIN_REAL_SECTIONS = 2
SHOWN_TOOL_BYTES = 1_000  # of a result, or of a call's arguments
SHOWN_MESSAGE_BYTES = 24_000
USER_WORDS_SHARE = 0.2  # of the reader's window; it applies only if that is too small for the setting
MIN_CHARGE = 30  # characters; a one-word message still costs its wrapper

_HEADING = re.compile(rf"^ {{0,3}}## +\**({'|'.join(SECTIONS)})[*: \t\r]*$", re.IGNORECASE | re.MULTILINE)
_PLACEHOLDER = re.compile(
    r"(none|n a|na|nil|null|nothing|tbd|todo|unknown|empty|not \w+|no \w+( \w+)?)"
    r"( (yet|so far|at this time|to report|specified|stated|given|provided|identified|recorded|mentioned|made))*"
)


class CompactionHost(Protocol):
    """What compaction needs from its session."""

    @property
    def todos(self) -> Sequence[Todo]: ...

    def stated_window(self, model: str) -> int: ...

    def summary_window(self) -> int: ...

    async def ask_summarizer(self, system: str, text: str) -> str: ...

    async def visible(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Those that a model may see."""


class SummaryFailed(Exception):
    """Its message is shown to the user."""


class SummaryRecord(NamedTuple):
    """What one summary passes on to the next. It is stored as the note's data, so its field names are fixed."""

    summary: str = ""
    words: Sequence[str] = ()  # the user's compacted messages, oldest first
    omitted: int = 0  # how many of those did not fit
    first: str = ""  # the first prompt, which often holds the whole task and so has a budget of its own

    def updated(self, compacted: Sequence[Message], summary: str, budget: int) -> "SummaryRecord":
        """The newest messages get the budget first. One that is too long is skipped, so older ones can still fit."""
        said = [*self.words, *filter(None, (_typed_text(each) for each in compacted if isinstance(each, UserMessage)))]
        kept = []
        for words in reversed(said):
            if (charge := max(len(words), MIN_CHARGE)) <= budget:
                kept.append(words)
                budget -= charge
        return SummaryRecord(summary, kept[::-1], self.omitted + len(said) - len(kept), self.first)

    def note(self, todos: Sequence[Todo]) -> Note:
        parts = [prompt("compaction/block"), self.summary]
        if self.first or self.words or self.omitted:
            parts.append(prompt("compaction/words"))
            parts += (f"<user>\n{words}\n</user>" for words in (self.first, *self.words) if words)
        if self.omitted:
            parts.append(prompt("compaction/omitted", count=self.omitted))
        if open_todos := [f"- [{todo.status}] {todo.content}" for todo in todos if todo.status != "completed"]:
            parts.append(prompt("compaction/todos", todos="\n".join(open_todos)))
        return Note(SUMMARY_TAG, "\n\n".join(parts), data=self._asdict())


class Summarizer:
    def __init__(self, settings: CompactionSettings, host: CompactionHost) -> None:
        self._settings, self._host = settings, host
        self._failures = 0
        self._cooldown_end = -inf

    @property
    def given_up(self) -> str:
        """A notice for the user. It is empty while summaries are still tried."""
        if self._failures < self._settings.max_failures:
            return ""
        effect = "this session now only prunes old tool output and may run out of room"
        advice = "Check `summary_model`, then load the session again."
        return f"Summarizing failed {self._settings.max_failures} times in a row, so {effect}. {advice}"

    def is_usable(self, *, by_user: bool) -> bool:
        return not self.given_up and (by_user or monotonic() >= self._cooldown_end)

    async def summarize(self, parts: Split, window: int, focus: str) -> SummaryRecord:
        """Merge the middle into its earlier summary, for a reader with this window. Raises SummaryFailed."""
        visible = self._host.visible
        record = SummaryRecord(**next((each.data or {} for each in parts.middle if is_summary(each)), {}))
        compacted = list(await visible(parts.compacted))
        text = _transcript([*(() if record.summary else await visible(parts.head)), *compacted])
        kept = _transcript(await visible(drop_stale(parts.tail)))
        pinned = await visible([each for each in (*parts.head, *parts.middle, *parts.tail) if each.id in parts.pinned])
        request = "\n\n".join(_typed_text(each) for each in pinned if isinstance(each, UserMessage))
        try:
            summary = await self._summarize_chunks(text, kept, record.summary, request, focus, window)
        except Exception as error:
            logging.getLogger(__name__).warning("Summarizing failed: %s", error)
            self._failures += 1
            self._cooldown_end = monotonic() + self._settings.cooldown_seconds
            raise SummaryFailed(str(error) or type(error).__name__) from error
        self._failures, self._cooldown_end = 0, -inf
        is_opening = compacted and compacted[0].id == parts.middle[0].id
        if is_opening and isinstance(compacted[0], UserMessage) and UserMessage not in map(type, parts.head):
            record = record._replace(first=_typed_text(compacted[0]))
            compacted = compacted[1:]
        if text_size(record.first) > parts.room:
            record = record._replace(first="", omitted=record.omitted + 1)
        budget = min(self._settings.user_characters, int(window * BYTES_PER_TOKEN * USER_WORDS_SHARE))
        return record.updated(compacted, summary, budget)

    async def _summarize_chunks(
        self, transcript: str, kept: str, summary: str, request: str, focus: str, reader_window: int
    ) -> str:
        window = max(self._host.summary_window(), MIN_WINDOW_TOKENS)
        while transcript:
            room = window * BYTES_PER_TOKEN
            limit = min(MAX_SUMMARY_BYTES, int(min(window, reader_window) * BYTES_PER_TOKEN * SUMMARY_SHARE))
            chunk = first_chunk(transcript, int(room * CHUNK_SHARE))
            question = prompt(
                "compaction/summarize",
                earlier=clip(summary, 2 * limit),
                transcript=chunk,
                kept=clip(kept, min(MAX_KEPT_BYTES, int(room * KEPT_SHARE))),
                request=clip(request, int(room * REQUEST_SHARE)),
                focus=focus and prompt("compaction/focus", focus=clip(focus, int(room * REQUEST_SHARE))),
                words=limit // BYTES_PER_WORD,
            )
            try:
                answer = await self._host.ask_summarizer(prompt("compaction/summarizer"), question)
            except ModelError as error:
                # Halve what was really sent, which may be far less than the assumed window.
                window = min(error.window or window, int(len(chunk) / CHUNK_SHARE / BYTES_PER_TOKEN / 2))
                if error.kind != "overflow" or window < MIN_WINDOW_TOKENS:
                    raise
                continue
            if not (summary := accept(answer, limit) or ""):
                raise SummaryFailed("The model's answer was too short to be a summary.")
            transcript = transcript[len(chunk) :]
        return summary


def _typed_text(message: UserMessage) -> str:
    """What the user typed, without the files and templates that it was expanded with."""
    return "\n".join(filter(None, map(_typed, message.as_sent))) or message.text


def _typed(part: Json) -> str:
    resource = part.get("resource")
    words = resource.get("uri") if isinstance(resource, dict) else part.get("text") or part.get("uri")
    return words if isinstance(words, str) else ""


def _transcript(messages: Sequence[Message]) -> str:
    return as_transcript(messages, clip, said=SHOWN_MESSAGE_BYTES, notes=SHOWN_MESSAGE_BYTES, tools=SHOWN_TOOL_BYTES)


def first_chunk(text: str, limit: int) -> str:
    """The longest start of the text within `limit` bytes, ending between two entries where it can."""
    chunk = text[: len(first_bytes(text[:limit], limit))]
    gap = chunk.rfind("\n\n")
    return chunk[: gap + 2] if len(chunk) < len(text) and gap > len(chunk) // 2 else chunk


def accept(answer: str, limit: int) -> str | None:
    """The summary within an answer, in at most about `limit` bytes; None if the answer is only a stub."""
    # If the model repeats the summary's tag, it would look like a second summary.
    _, *parts = _HEADING.split(without_thinking(answer).replace("[CONTEXT COMPACTION", "[context compaction"))
    sections: dict[str, str] = {}
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if _has_content(body):
            sections[heading.title()] = f"{sections.get(heading.title(), '')}\n{body.strip()}".strip()
    if len(sections) < MIN_REAL_SECTIONS:
        return None
    share = fair_share([text_size(body) for body in sections.values()], limit)
    return "\n\n".join(f"## {heading}\n{clip(body, share)}" for heading, body in sections.items())


def _has_content(body: str) -> bool:
    lines = (" ".join(re.findall(r"[^\W_]+", line.lower())) for line in body.splitlines())
    return any(line and not _PLACEHOLDER.fullmatch(line) for line in lines)
