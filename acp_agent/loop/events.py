"""What a run tells its listeners. docs/architecture.md draws the order."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from acp_agent.loop.messages import AssistantMessage, Message, ToolCall, ToolMessage
from acp_agent.loop.model import TextDelta, ThinkingDelta
from acp_agent.loop.outcomes import Outcome
from acp_agent.loop.proposals import Proposal, ToolKind


@dataclass(slots=True)
class AgentStart:
    pass


@dataclass(slots=True)
class AgentEnd:
    outcome: Outcome


@dataclass(slots=True)
class TurnStart:
    pass


@dataclass(slots=True)
class TurnEnd:
    reply: AssistantMessage | None  # None when the turn ended before the model was asked
    results: tuple[ToolMessage, ...]


@dataclass(slots=True)
class MessageStart:
    message: Message  # a reply is still empty here


@dataclass(slots=True)
class CallProgress:
    """A piece of a tool call as the model writes it; the first one has no text."""

    call_id: str
    name: str
    kind: ToolKind = "other"
    text: str = ""


@dataclass(slots=True)
class MessageUpdate:
    delta: TextDelta | ThinkingDelta | CallProgress


@dataclass(slots=True)
class MessageEnd:
    message: Message


@dataclass(slots=True)
class ToolProposed:
    call: ToolCall
    proposal: Proposal


@dataclass(slots=True)
class ToolStart:
    call: ToolCall
    proposal: Proposal


@dataclass(slots=True)
class ToolUpdate:
    call_id: str
    output: str  # replaces what was shown before
    terminal_id: str | None = None


@dataclass(slots=True)
class ToolEnd:
    message: ToolMessage


@dataclass(slots=True)
class Notice:
    """For the user alone."""

    text: str
    severity: Literal["info", "warning", "error"] = "info"


@dataclass(frozen=True, slots=True)
class Todo:
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


@dataclass(slots=True)
class PlanChanged:
    todos: tuple[Todo, ...]


@dataclass(slots=True)
class HistoryReplaced:
    messages: tuple[Message, ...]


@dataclass(slots=True)
class Compaction:
    id: str
    status: Literal["in_progress", "completed", "failed", "cancelled"]
    detail: str = ""  # one line for the user: what was freed, or why it failed
    summary: str = ""
    tokens: int | None = None  # the estimated size of the next request


LoopEvent: TypeAlias = (
    AgentStart
    | AgentEnd
    | TurnStart
    | TurnEnd
    | MessageStart
    | MessageUpdate
    | MessageEnd
    | ToolProposed
    | ToolStart
    | ToolUpdate
    | ToolEnd
    | Notice
    | PlanChanged
    | HistoryReplaced
    | Compaction
)
Emit: TypeAlias = Callable[[LoopEvent], Awaitable[None]]
