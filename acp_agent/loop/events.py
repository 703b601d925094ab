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
    """The first event of a run."""


@dataclass(slots=True)
class AgentEnd:
    """The last event of a run. It always comes, also after an error or a cancel."""

    outcome: Outcome


@dataclass(slots=True)
class TurnStart:
    """A turn begins: one reply of the model, and the tool calls in it."""


@dataclass(slots=True)
class TurnEnd:
    """Every TurnStart gets one, after the results of its calls."""

    reply: AssistantMessage | None  # None when the turn ended before the model was asked
    results: tuple[ToolMessage, ...]


@dataclass(slots=True)
class MessageStart:
    """A message is about to join the conversation."""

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
    """A piece of the reply that is streaming."""

    delta: TextDelta | ThinkingDelta | CallProgress


@dataclass(slots=True)
class MessageEnd:
    """A whole message has joined the conversation."""

    message: Message


@dataclass(slots=True)
class ToolProposed:
    """A valid call has said what it would do. Permission is judged next."""

    call: ToolCall
    proposal: Proposal


@dataclass(slots=True)
class ToolStart:
    """The call is allowed, and begins to run."""

    call: ToolCall
    proposal: Proposal


@dataclass(slots=True)
class ToolUpdate:
    """The progress of a running call."""

    call_id: str
    output: str  # replaces what was shown before
    terminal_id: str | None = None


@dataclass(slots=True)
class ToolEnd:
    """Every call gets one, also if it never ran, unless it awaits approval."""

    message: ToolMessage


@dataclass(slots=True)
class Notice:
    """A text for the user, which the model never sees."""

    text: str
    severity: Literal["info", "warning", "error"] = "info"


@dataclass(frozen=True, slots=True)
class Todo:
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


@dataclass(slots=True)
class PlanChanged:
    """The whole new todo list."""

    todos: tuple[Todo, ...]


@dataclass(slots=True)
class HistoryReplaced:
    """The model's context is now these messages, as after a compaction."""

    messages: tuple[Message, ...]


@dataclass(slots=True)
class Compaction:
    """A compaction began or ended; both events have the same id."""

    id: str
    status: Literal["in_progress", "completed", "failed", "cancelled"]
    detail: str = ""  # one line for the user: what was freed, or why it failed
    summary: str = ""
    tokens: int | None = None  # the estimated size of the next request


_RunEvent: TypeAlias = AgentStart | AgentEnd | TurnStart | TurnEnd
_MessageEvent: TypeAlias = MessageStart | MessageUpdate | MessageEnd
_ToolEvent: TypeAlias = ToolProposed | ToolStart | ToolUpdate | ToolEnd
LoopEvent: TypeAlias = _RunEvent | _MessageEvent | _ToolEvent | Notice | PlanChanged | HistoryReplaced | Compaction
# A listener may wait, but must take the event in even if that wait is cancelled.
Emit: TypeAlias = Callable[[LoopEvent], Awaitable[None]]
