"""How a run ends."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from acp_agent.loop.messages import ToolCall
from acp_agent.loop.proposals import Proposal


@dataclass(frozen=True, slots=True)
class Success:
    ending: Literal["finished", "output_limit", "refusal", "rejected"] = "finished"


@dataclass(frozen=True, slots=True)
class ToolLoopLimit:
    reason: str  # for the user


@dataclass(frozen=True, slots=True)
class AwaitingApproval:
    call: ToolCall
    proposal: Proposal


@dataclass(frozen=True, slots=True)
class Failed:
    error: Exception


@dataclass(frozen=True, slots=True)
class Cancelled:
    pass


Outcome: TypeAlias = Success | ToolLoopLimit | AwaitingApproval | Failed | Cancelled
