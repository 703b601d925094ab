"""The public names, for embedding and for plugins. Import them from `acp_agent`."""

from acp_agent.embedding.agent import Agent, AgentError, Result
from acp_agent.loop.events import (
    AgentEnd,
    AgentStart,
    CallProgress,
    Compaction,
    HistoryReplaced,
    LoopEvent,
    MessageEnd,
    MessageStart,
    MessageUpdate,
    Notice,
    PlanChanged,
    Todo,
    ToolEnd,
    ToolProposed,
    ToolStart,
    ToolUpdate,
    TurnEnd,
    TurnStart,
)
from acp_agent.loop.hooks import Context, Hooks, NextTurn, Repair, Run, Stop, Turn
from acp_agent.loop.messages import (
    Aside,
    AssistantMessage,
    Image,
    Message,
    Note,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
)
from acp_agent.loop.model import (
    CallDelta,
    CallEnd,
    CallStart,
    Done,
    ModelError,
    ModelRequest,
    Retrying,
    StreamEvent,
    StreamNotice,
    TextDelta,
    TextEnd,
    ThinkingDelta,
    ThinkingEnd,
)
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import FileChange, Location, Proposal
from acp_agent.loop.tools import Tool, ToolError
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.plugins.plugin import Plugin

__all__ = [
    "Agent", "AgentEnd", "AgentError", "AgentStart", "Answer", "ApprovalRequest", "Aside", "AssistantMessage",
    "AwaitingApproval", "CallDelta", "CallEnd", "CallProgress", "CallStart", "Cancelled", "Compaction", "Context",
    "Done", "Failed", "FileChange", "HistoryReplaced", "Hooks", "Image", "Location", "LoopEvent", "Message",
    "MessageEnd", "MessageStart", "MessageUpdate", "ModelError", "ModelRequest", "NextTurn", "Note", "Notice",
    "Outcome", "PlanChanged", "Plugin", "Proposal", "Repair", "Result", "Retrying", "Run", "Stop", "StreamEvent",
    "StreamNotice", "Success", "Text", "TextDelta", "TextEnd", "Thinking", "ThinkingDelta", "ThinkingEnd", "Todo",
    "Tool", "ToolCall", "ToolEnd", "ToolError", "ToolLoopLimit", "ToolMessage", "ToolProposed", "ToolResult",
    "ToolStart", "ToolUpdate", "Turn", "TurnEnd", "TurnStart", "Usage", "UserMessage",
]  # fmt: skip
