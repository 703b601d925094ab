"""What a conversation is made of. Every value is immutable, so it may be cached by identity."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from acp_agent.loop.proposals import ChangedPath, FileChange, Proposal, ToolKind

Json: TypeAlias = dict[str, Any]


def new_id() -> str:
    return os.urandom(12).hex()


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    state: Json | None = None  # opaque, and replayed only to the provider that made it


@dataclass(frozen=True, slots=True)
class Image:
    data: str  # base64
    mime_type: str


@dataclass(frozen=True, slots=True)
class Thinking:
    text: str
    state: Json | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model made it."""

    name: str
    arguments: Json
    _: KW_ONLY
    id: str = field(default_factory=new_id)  # ours, so unique whatever the model sends
    provider_id: str = ""
    kind: ToolKind = field(default="other", compare=False)  # of the tool that it named, for its card
    unparsed: str | None = None  # the argument text, when it is not a JSON object
    cut_off: bool = False  # the stream ended inside the arguments; such a call never runs
    error: str = ""  # why the provider rejected it, which also sets `cut_off`; it is not stored
    state: Json | None = None


Content: TypeAlias = Text | Image
Block: TypeAlias = Text | Thinking | ToolCall


def text_of(blocks: tuple[Content | Block, ...], separator: str = "\n") -> str:
    return separator.join(block.text for block in blocks if isinstance(block, Text))


def without_thinking(answer: str) -> str:
    """Local models put their thinking in front of the answer. Some servers leave out the opening tag."""
    thinking, closed, rest = answer.partition("</think>")
    if answer.lstrip().startswith("<think>") or (closed and "<think>" not in thinking and rest.startswith("\n")):
        return rest.strip()
    return answer.strip()


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one request, as the provider counted them."""

    input: int = 0  # the whole request, cached tokens included
    output: int = 0  # thinking included
    cache_read: int = 0
    cache_write: int = 0


ToolStatus: TypeAlias = Literal[
    "ok",
    "error",
    "timeout",
    "invalid",  # no such tool, or arguments that do not fit
    "blocked",  # by a hook
    "denied",  # by the permission policy
    "rejected",  # by the user
    "skipped",  # never started
    "interrupted",  # by a cancel or a crash
]


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told of a call. Any status but "ok" is an error."""

    content: tuple[Content, ...]
    status: ToolStatus = "ok"
    _: KW_ONLY
    changes: tuple[FileChange, ...] = ()  # what was really written
    # What a command or an outside tool was seen to change: every file, and the texts of those that can be shown.
    changed_paths: tuple[ChangedPath, ...] = ()
    observed: tuple[FileChange, ...] = ()
    exit_code: int | None = None  # of a command that ran to its end
    # For the verifier, and not stored: the words and exit status of the checks that the shell reported.
    statuses: tuple[tuple[tuple[str, ...], int], ...] | None = field(default=None, compare=False, repr=False)
    terminate: bool = False  # when every result of a batch says so, the model is not asked again

    @classmethod
    def of(cls, text: str, status: ToolStatus = "ok") -> "ToolResult":
        return cls((Text(text),), status)

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def is_error(self) -> bool:
        return self.status != "ok"

    @property
    def changed_files(self) -> bool:
        return bool(self.changed_paths)

    def with_remark(self, remark: str) -> "ToolResult":
        return replace(self, content=(*self.content, Text(remark)))


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A prompt, with its mentions and commands expanded."""

    content: tuple[Content, ...]
    _: KW_ONLY
    as_sent: tuple[Json, ...] = ()  # the front end's own form, before mentions and commands were expanded
    id: str = field(default_factory=new_id, compare=False)

    @classmethod
    def of(cls, text: str) -> "UserMessage":
        return cls((Text(text),))

    @property
    def text(self) -> str:
        return text_of(self.content)


@dataclass(frozen=True, slots=True)
class Note:
    """The agent's own words to the model. They are sent in the user's role, after a tag in brackets."""

    tag: str
    text: str
    _: KW_ONLY
    summary: str = ""  # what the user is shown; empty shows nothing
    data: Json | None = None  # for the policy that wrote it; never sent
    id: str = field(default_factory=new_id, compare=False)

    @property
    def content(self) -> tuple[Content, ...]:
        return (Text(f"[{self.tag}] {self.text}"),)


StopReason: TypeAlias = Literal["stop", "length", "refusal", "error", "aborted"]


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """One reply of the model. It is kept also if its stream failed or was cancelled."""

    content: tuple[Block, ...]
    _: KW_ONLY
    model: str = ""  # "provider/model"
    stop_reason: StopReason = "stop"
    usage: Usage | None = None
    id: str = field(default_factory=new_id, compare=False)

    @property
    def text(self) -> str:
        return text_of(self.content, "")

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.content if isinstance(block, ToolCall)]


@dataclass(frozen=True, slots=True)
class ToolMessage:
    """The answer to one call. `name` and `arguments` are the final ones, after repair and hooks."""

    call_id: str
    name: str
    result: ToolResult
    _: KW_ONLY
    arguments: Json = field(default_factory=dict)
    proposal: Proposal | None = None
    id: str = field(default_factory=new_id, compare=False)


@dataclass(frozen=True, slots=True)
class Aside:
    """Part of the conversation that the model never sees, such as a slash command and its answer."""

    speaker: Literal["user", "agent"]
    text: str
    id: str = field(default_factory=new_id, compare=False, kw_only=True)


LlmMessage: TypeAlias = UserMessage | Note | AssistantMessage | ToolMessage
Message: TypeAlias = LlmMessage | Aside


class Passage(NamedTuple):
    """An earlier message that a search found, or part of one."""

    id: int
    source: str  # who said it, when, and in which session
    text: str
    previous: int | None = None  # its neighbours in that session
    next: int | None = None


def last_reply(messages: Sequence[Message]) -> AssistantMessage | None:
    return next((message for message in reversed(messages) if isinstance(message, AssistantMessage)), None)


def unanswered_calls(messages: list[Message]) -> list[ToolCall]:
    """The calls of the last reply that have no result yet."""
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answered.add(message.call_id)
        elif isinstance(message, AssistantMessage):
            return [call for call in message.calls if call.id not in answered]
        elif not isinstance(message, Aside):
            break
    return []


def as_transcript(
    messages: Sequence[Message], cut: Callable[[str, int], str], said: int, notes: int, tools: int
) -> str:
    """For a judge or a summary. `cut` brings each text down to the length that is given for its kind."""
    entries = []
    for message in messages:
        match message:
            case UserMessage():
                entries.append(f"USER: {cut(message.text, said)}")
            case Note():
                entries.append(f"NOTE [{message.tag}]: {cut(message.text, notes)}")
            case AssistantMessage():
                entries += [f"AGENT: {cut(message.text, said)}"] if message.text.strip() else []
                for call in message.calls:
                    entries.append(f"CALL {call.name}: {cut(json.dumps(call.arguments, ensure_ascii=False), tools)}")
            case ToolMessage(result=result):
                entries.append(f"RESULT of {message.name} ({result.status}): {cut(result.text, tools)}")
    return "\n\n".join(entries)
