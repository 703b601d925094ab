"""How the policy asks a person. `acp/` and `cli/` implement Approver."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from acp_agent.loop.messages import ToolCall
from acp_agent.loop.proposals import Proposal

# "unattended" is a denial for want of anyone to ask: unlike "reject", it never ends the run.
Answer: TypeAlias = Literal["allow", "always", "review_hunks", "reject", "defer", "unattended"]


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    call: ToolCall
    proposal: Proposal
    why: str = ""  # an unusual reason for asking, such as "outside the project"
    always: str | None = None  # the label of "always allow", where it is offered
    offer_hunks: bool = False  # whether "Review each hunk" is offered


class Approver(Protocol):
    async def __call__(self, request: ApprovalRequest, /) -> Answer: ...
